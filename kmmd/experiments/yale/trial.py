"""Training and scoring one method on one split."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kmmd.callbacks.warm_up import WarmUp
from kmmd.experiments import results
from kmmd.experiments.datasets.yale import GROUPS
from kmmd.experiments.yale.recipes import ROUND
from kmmd.experiments.yale.study import Method, Study
from kmmd.models.classifier import with_preprocessing
from kmmd.support.progress import progress

Curves = dict[str, list[float]]


def relative_spread(x: np.ndarray) -> np.ndarray:
    """Each pixel's deviation over the mean one. A pixel that hardly varies is not blown up."""
    deviations = x.std(axis=0)
    return np.maximum(deviations / (deviations.mean() or 1), 0.1)


class TrainedNetwork:
    """Its network holds until another trial of the same method trains."""

    def __init__(self, study: Study, method: Method, seed: int) -> None:
        self.study, self.method, self.seed = study, method, seed
        self.learner, self.split = method.learner, study.split(seed)
        seen = study.x[self.split.train]
        self.mean = seen.mean(axis=0) * method.config.centred
        self.spread = relative_spread(seen) if method.config.equal_spread else np.ones_like(seen[0])
        self.x = (study.x - self.mean) / self.spread
        #: The images outside training on which settings may be chosen.
        self.validation = self.split.test[study.validation[self.split.test]]

    def train(self, callbacks: Sequence[keras.callbacks.Callback] = ()) -> Curves:
        """Full-batch updates on the training images."""
        rows, _, lighting = self.split
        self.learner.restart(self.seed, self.method.weight)
        batch = ((self.x[rows], lighting[rows].astype("int32")), self.study.labels[rows])
        rounds = -(-self.method.config.steps // ROUND)
        if rise := round(self.method.config.warm_up * rounds):
            callbacks = [WarmUp(epochs=rise, weight=self.method.weight), *callbacks]
        return self.learner.model.fit(
            tf.data.Dataset.from_tensors(batch).repeat(),
            epochs=rounds,
            steps_per_epoch=ROUND,
            callbacks=list(callbacks),
            shuffle=False,
            verbose=0,
        ).history

    def train_and_watch(self) -> Curves:
        """With a progress bar, and the test accuracy among the curves."""
        steps = self.method.config.steps
        with progress(-(-steps // ROUND) * ROUND, f"{self.method.name}, seed {self.seed}") as bar:

            def watch(epoch: int, logs: dict[str, Any]) -> None:
                logs["accuracy"] = self.accuracy(self.split.test)
                bar.update(ROUND)

            callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=watch)]
            if self.study.job.protocol == "paper":
                keep_best = {"mode": "max", "patience": steps, "restore_best_weights": True}
                callbacks.append(keras.callbacks.EarlyStopping("accuracy", **keep_best))
            return self.train(callbacks)

    def accuracy(self, rows: np.ndarray) -> float | None:
        if not len(rows):
            return None
        guesses = self.learner.probabilities(self.x[rows]).argmax(axis=1)
        return float(np.mean(guesses == self.study.labels[rows]))

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self.learner.features(self.x[rows])

    def in_a_group(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows whose light belongs to one of the five groups."""
        return rows[self.split.lighting[rows] >= 0]

    def figures(self, curves: Curves, page: Path | None) -> dict[str, Any]:
        test = self.split.test
        rows = self.in_a_group(test)
        probed = self.study.job.is_probed(self.seed)
        return {
            "seed": self.seed,
            "accuracy": self.accuracy(test),
            "validation_accuracy": self.accuracy(self.validation),
            "held_out_accuracy": self.accuracy(np.setdiff1d(test, self.validation)),
            "best_test_accuracy": max(curves["accuracy"]),
            **(self.probes(rows, page) if probed else results.unprobed(self.features(rows))),
            "problems": self.learner.penalty.problems(),
        }

    def probes(self, rows: np.ndarray, page: Path | None) -> dict[str, Any]:
        """How well the lighting of these images can be read, overall and within people."""
        features, people = self.features(rows), self.study.everyone[rows]
        lighting = self.split.lighting[rows]
        # Taking each person's mean off leaves what the light changes.
        means = {person: features[people == person].mean(axis=0) for person in set(people)}
        within = results.leak(features - [means[person] for person in people], lighting)
        return {
            **results.leak(features, lighting, page=page, names=GROUPS, labels=people),
            **{f"{name}_within": within[name] for name in results.PROBES},
        }

    def model(self) -> keras.Model:
        """The trained network, from raw pixels."""
        x = self.study.prepared
        if self.method.config.centred or self.method.config.equal_spread:
            variance = np.square(self.spread).tolist()
            x = keras.layers.Normalization(mean=self.mean.tolist(), variance=variance)(x)
        return with_preprocessing(self.study.pixels, x, self.learner.network)
