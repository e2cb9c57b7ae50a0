"""Training and scoring one method on the faces."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from kmmd.datasets import synthetic_faces, yale, yale_splits
from kmmd.datasets.yale import GROUPS, Faces
from kmmd.datasets.yale_splits import Split
from kmmd.experiments import results, training
from kmmd.experiments.job import Job
from kmmd.experiments.yale.recipes import ROUND, Config, Options
from kmmd.models.classifier import classifier
from kmmd.models.preprocessing import LocalContrast
from kmmd.report.progress import progress


def preprocess(config: Config, pixels: keras.KerasTensor) -> keras.KerasTensor:
    x = layers.Reshape((*yale.SHAPE, 1))(pixels)
    if config.local_contrast:
        x = layers.AveragePooling2D(4)(x)
        x = LocalContrast()(layers.Reshape(x.shape[1:3])(x))
    else:
        x = layers.Rescaling(1 / 255)(layers.MaxPooling2D(1, strides=8)(x))
    return layers.Flatten()(x)


class Study:
    """The faces as the network sees them, and the training and scoring of one method."""

    def __init__(self, job: Job[Options]) -> None:
        if job.options.split and not job.data:
            raise ValueError("--split names real images, so it needs --data too.")
        self.job = job
        self.faces: Faces = yale.load(job.data) if job.data else synthetic_faces.render()
        self.given = yale_splits.read(job.options.split, self.faces) if job.options.split else None
        self.everyone = self.faces.people
        self.people = np.unique(self.everyone[self.split(job.seeds[0]).train])
        self.labels = np.searchsorted(self.people, self.everyone)
        self.validation = yale_splits.in_validation(self.faces.names)
        self.pixels = keras.Input(yale.SHAPE, name="pixels")
        self.prepared = preprocess(job.config, self.pixels)
        front = keras.Model(self.pixels, self.prepared)
        self.x = front.predict(self.faces.images, batch_size=256, verbose=0)

    def split(self, seed: int) -> Split:
        return self.given or yale_splits.draw(self.faces, seed)

    def learner(self, config: Config, method: str) -> training.Reusable:
        dropout = (config.input_dropout, config.dropout, config.second_dropout)
        shape = (self.x.shape[1], (256, config.second_units), len(self.people))
        rate = keras.optimizers.schedules.CosineDecay(config.learning_rate, config.steps)
        return training.Reusable(
            lambda seed: classifier(*shape, dropout=dropout, seed=seed),
            config.penalty(0, kernel="linear" if method == "linear" else config.kernel()),
            keras.optimizers.Adam(rate),
            ROUND,
        )

    def accuracy(self, learner: training.Reusable, rows: np.ndarray) -> float | None:
        if not len(rows):
            return None
        return float(np.mean(learner.probabilities(self.x[rows]).argmax(1) == self.labels[rows]))

    def train(
        self,
        learner: training.Reusable,
        config: Config,
        method: str,
        seed: int,
        callbacks: list[Any],
    ) -> dict[str, list[float]]:
        """Full-batch updates on the training images."""
        rows, _, lighting = self.split(seed)
        weight = {"plain": 0, "linear": config.linear_weight, "gaussian": config.weight}[method]
        learner.restart(seed, weight)
        batch = ((self.x[rows], lighting[rows].astype("int32")), self.labels[rows])
        return learner.model.fit(
            tf.data.Dataset.from_tensors(batch).repeat(),
            epochs=-(-config.steps // ROUND),
            steps_per_epoch=ROUND,
            callbacks=callbacks,
            shuffle=False,
            verbose=0,
        ).history

    def leak(
        self, learner: training.Reusable, split: Split, rows: np.ndarray, **options: Any
    ) -> dict[str, Any]:
        rows = rows[split.lighting[rows] >= 0]
        features, people = learner.features(self.x[rows]), self.everyone[rows]
        return results.leak(features, split.lighting[rows], names=GROUPS, labels=people, **options)

    def leak_within_people(self, learner: training.Reusable, split: Split) -> dict[str, Any]:
        """The probes once each person's mean is taken off, which leaves what the light changes."""
        rows = split.test[split.lighting[split.test] >= 0]
        features, people = learner.features(self.x[rows]), self.everyone[rows]
        means = {person: features[people == person].mean(axis=0) for person in set(people)}
        found = results.leak(features - [means[person] for person in people], split.lighting[rows])
        return {f"{name}_within": found[name] for name in results.PROBES}

    def once(
        self, learner: training.Reusable, method: str, seed: int, page: Path | None
    ) -> tuple[dict[str, Any], dict[str, list[float]]]:
        """One run's figures and curves."""
        config, split = self.job.config, self.split(seed)
        with progress(-(-config.steps // ROUND) * ROUND, f"{method}, seed {seed}") as bar:

            def watch(epoch: int, logs: dict[str, Any]) -> None:
                logs["accuracy"] = self.accuracy(learner, split.test)
                bar.update(ROUND)

            callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=watch)]
            if self.job.protocol == "paper":
                keep_best = {"mode": "max", "patience": config.steps, "restore_best_weights": True}
                callbacks.append(keras.callbacks.EarlyStopping("accuracy", **keep_best))
            curves = self.train(learner, config, method, seed, callbacks)
        chosen_on = self.validation[split.test]
        figures = {
            "seed": seed,
            "accuracy": self.accuracy(learner, split.test),
            "validation_accuracy": self.accuracy(learner, split.test[chosen_on]),
            "held_out_accuracy": self.accuracy(learner, split.test[~chosen_on]),
            **self.leak(learner, split, split.test, page=page),
            **self.leak_within_people(learner, split),
            "problems": learner.penalty.problems(),
        }
        return figures, curves
