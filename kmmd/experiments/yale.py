"""Section 3.2: features of faces that keep the person and lose the lighting."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from kmmd.datasets import synthetic_faces, yale, yale_splits
from kmmd.datasets.yale import GROUPS, Faces
from kmmd.datasets.yale_splits import Split
from kmmd.evidence import plots
from kmmd.evidence.report import Section, Table
from kmmd.experiments import results, training
from kmmd.experiments.job import Job, Outcome, Problem, Score
from kmmd.experiments.settings import Amount, Count, Flag, Positive, Rate, Recipe, Width
from kmmd.models.classifier import behind, classifier
from kmmd.models.preprocessing import LocalContrast


@dataclasses.dataclass(frozen=True)
class Config(Recipe):
    weight: Amount = 1.5
    linear_weight: Amount = 0.0964
    steps: Count = 2500
    learning_rate: Positive = 1e-3
    dropout: Rate = 0.2
    second_dropout: Rate = 0.1
    input_dropout: Rate = 0.0
    #: Take 4×4 means through `LocalContrast`, in place of every 8th raw pixel.
    local_contrast: Flag = False
    second_units: Width = 128


RECIPES = {
    "paper": Config(bandwidth=8.0, relative=False, ladder=3),
    "best": Config(
        bandwidth=0.5,
        ladder=3,
        weight=5.0,
        steps=1500,
        input_dropout=0.7,
        dropout=0.3,
        second_units=32,
        local_contrast=True,
    ),
}
#: The synthetic faces are a first look, which should be quick.
WITHOUT_DATA = {"paper": {"steps": 1000}}
METHODS = {"paper": ("plain", "linear", "gaussian"), "best": ("plain", "gaussian")}
PAPER = {"plain": 72, "linear": 78, "gaussian": 82}
#: Updates between two points of a training curve.
ROUND = 50
SYNTHETIC = (
    "These faces are synthetic, so the figures are not comparable with the paper's. "
    "For the real set, pass --data CroppedYale.zip."
)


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

    def __init__(self, job: Job) -> None:
        if job.split and not job.data:
            raise ValueError("--split names real images, so it needs --data too.")
        self.job = job
        self.faces: Faces = yale.load(job.data) if job.data else synthetic_faces.render()
        self.given = yale_splits.read(job.split, self.faces) if job.split else None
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
        """The probes once each person's mean is taken off, so that people cannot mask lights."""
        rows = split.test[split.lighting[split.test] >= 0]
        features, people = learner.features(self.x[rows]), self.everyone[rows]
        means = {person: features[people == person].mean(axis=0) for person in set(people)}
        found = results.leak(features - [means[person] for person in people], split.lighting[rows])
        return {f"{name}_within": found[name] for name in ("linear_probe", "rbf_probe")}

    def once(
        self, learner: training.Reusable, method: str, seed: int, page: Path | None
    ) -> tuple[dict[str, Any], dict[str, list[float]]]:
        """One run's figures and curves."""
        config, split = self.job.config, self.split(seed)
        with training.progress(-(-config.steps // ROUND) * ROUND, f"{method}, seed {seed}") as bar:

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

    def figure_1(self, learner: training.Reusable, caption: str) -> Any:
        rows, _, lighting = self.split(self.job.seeds[0])
        points = plots.project(learner.features(self.x[rows]))
        tags = [name[-2:] for name in self.everyone[rows]]
        images = self.faces.images[rows, ::4, ::4]
        return plots.thumbnails(points, images, tags, lighting[rows], GROUPS, caption)


def run(job: Job, folder: Path) -> Outcome:
    study, first = Study(job), job.seeds[0]
    faces = "real faces" if job.data else "synthetic faces"
    # The plain network is the Gaussian one at a weight of 0, which also logs its MMD.
    learners = functools.cache(functools.partial(study.learner, job.config))
    methods, curves, figures = {}, {}, []
    for method in job.methods:
        learner, runs = learners("linear" if method == "linear" else "gaussian"), []
        for seed in job.seeds:
            page = folder / method / "audit.html" if seed == first and job.data else None
            found, history = study.once(learner, method, seed, page)
            runs.append(found)
            if seed == first:
                curves[method] = history
                model = behind(study.pixels, study.prepared, learner.network)
                results.save(model, folder / method, "hidden")
                if not job.data:
                    (folder / method / "SYNTHETIC.txt").write_text(SYNTHETIC + "\n", "utf-8")
                if method != "linear":
                    figures.append(study.figure_1(learner, f"Method: {method}; {faces}"))
        methods[method] = results.summary(runs)

    split = study.split(first)
    if job.data:
        yale_splits.write(folder / "split.csv", study.faces, split)
    data = {
        "name": "Extended Yale B" if job.data else "synthetic faces",
        "synthetic": not job.data,
        "fingerprint": study.faces.fingerprint,
        "split": job.split.name if job.split else "drawn by seed",
        "train": len(split.train),
        "test": len(split.test),
        "people": study.people.tolist(),
    }
    return _outcome(job, data, methods, curves, figures)


def _outcome(
    job: Job, data: dict[str, Any], methods: dict[str, Any], curves: dict[str, Any], figures: Any
) -> Outcome:
    columns = {
        "accuracy": "Accuracy",
        "held_out_accuracy": "Outside validation",
        "linear_probe": "Linear probe",
        "rbf_probe": "RBF probe",
        "linear_probe_within": "Linear, within",
        "rbf_probe_within": "RBF, within",
    }
    stop = "at the last step"
    if job.protocol == "paper":
        stop = "at the step with the best test accuracy (the paper's protocol)"
    table = Table(
        ["Method", "Paper", *columns.values()],
        [[m, PAPER[m], *(results.cell(r, c) for c in columns)] for m, r in methods.items()],
        f"Percent, on {data['name']}, {stop}. The recipe was chosen on a validation third of the "
        "real images. Probes read the lighting group from test images; chance is 20. "
        "Tight clusters of people can push a probe below chance, so those within people take each "
        "person's mean off first.",
    )
    titles = {"loss": "Training loss", "mmd": "Gaussian MMD", "accuracy": "Test accuracy"}
    panels = {
        title: {m: c[key] for m, c in curves.items() if (m, key) != ("linear", "mmd")}
        for key, title in titles.items()
    }
    chart = plots.curves(panels, "updates", f"The first seed, on {data['name']}", ROUND)
    text = "The second layer for the training images, with each person's id."
    return Outcome(
        f"Lighting-invariant features: {data['name']}",
        f"{len(data['people'])} people, {data['train']} training and {data['test']} test images.",
        data,
        methods,
        table,
        [Section("Training", "", [chart]), Section("Figure 1", text, figures)],
        [SYNTHETIC] * data["synthetic"] + results.warnings_of(methods),
    )


def problem(job: Job) -> Problem:
    """Validation accuracy less a tenth of the linear probe; for `plain`, the accuracy alone."""
    study, (method,) = Study(job), job.methods
    reach = (0.1, 1.5) if job.config.relative else (3.0, 20.0)
    space = {
        "plain": {"dropout": (0.03, 0.7), "learning_rate": (2e-4, 1e-2)},
        "linear": {"linear_weight": (1e-3, 10.0)},
        "gaussian": {"weight": (0.5, 10.0), "bandwidth": reach},
    }[method]

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.but(**values, steps=max(1, round(share * job.config.steps)))
        learner, scores = study.learner(config, method), []
        for seed in job.seeds:
            split = study.split(seed)
            rows = split.test[study.validation[split.test]]
            study.train(learner, config, method, seed, [])
            probe = study.leak(learner, split, rows)["linear_probe"]
            scores.append((study.accuracy(learner, rows), probe))  # None becomes NaN
        accuracy, probe = np.array(scores, float).mean(axis=0)
        return Score(accuracy - 0.1 * probe * (method != "plain"), accuracy, probe)

    rows = study.given and [part.tolist() for part in study.given]
    identity = {"data": study.faces.fingerprint, "split": rows}
    faces = "" if job.data else " (synthetic faces)"
    return Problem(
        space, evaluate, identity, f"validation accuracy{faces}", "linear lighting probe"
    )
