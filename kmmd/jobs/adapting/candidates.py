"""The candidates, how each is fitted, and the search among them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from kmmd.evidence import splitting
from kmmd.frames.schema import Column
from kmmd.jobs.adapting import choosing, inputs, logistic, matching
from kmmd.jobs.adapting.choosing import Comparison, Trial
from kmmd.jobs.adapting.embedding import Embedding, Features
from kmmd.jobs.adapting.inputs import Encoding, Matrix
from kmmd.jobs.adapting.matching import Problem, Setting
from kmmd.jobs.adapting.predicting import Model

SOURCE_ONLY = "source only"
#: A local model gives neighbours like outputs, and a broad one has a large ridge instead.
SETTINGS = {
    "broad control": Setting(mmd=0.0, neighbours=0.0, ridge=2.0, self_training=1.0),
    "broad with MMD": Setting(mmd=1.0, neighbours=0.0, ridge=2.0, self_training=1.0),
    "local control": Setting(mmd=0.0, neighbours=0.3, ridge=0.05, self_training=0.45),
    "local with MMD": Setting(mmd=4.0, neighbours=0.3, ridge=0.05, self_training=0.45),
}
#: The candidates are judged on this many rows of each domain at most, and fitted on all.
MOST_JUDGED = 4000
FOLDS = 3
#: Errors alone can seem to move this share of the target's rows to other classes. So a smaller
#: change in the class shares is ignored, and only one of twice this size is believed in full.
DOUBTED_SHARE = 0.2


class Search(NamedTuple):
    """What a fit found.

    Attributes:
        before, after: The domains as they came, and in the embedding. They are None with no target.
    """

    encoding: Encoding
    models: dict[str, Model]
    table: pd.DataFrame
    before: Comparison | None = None
    after: Embedding | None = None

    @property
    def chosen(self) -> str:
        return self.table.name[self.table.chosen].item()


@dataclasses.dataclass(frozen=True)
class _Labels:
    """The source's classes, and the folds of the rows that the candidates are judged on."""

    classes: np.ndarray  # for each row, 1 in the column of its class
    judged: np.ndarray
    folds: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, units: np.ndarray | None, seed: int) -> "_Labels":
        judged = choosing.sample(len(ids), MOST_JUDGED, seed)
        folds = splitting.folds(
            [ids[judged]], None if units is None else units[judged], FOLDS, seed
        )
        return cls(np.eye(ids.max() + 1, dtype="float32")[ids], judged, folds)

    @property
    def truth(self) -> np.ndarray:
        return self.classes[self.judged].argmax(axis=1)

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the rows to fit on and the rows to hold out."""
        return [(self.judged[self.folds != k], self.judged[self.folds == k]) for k in range(FOLDS)]

    def joined(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """Outputs for each fold's held-out rows, in the order of `judged`."""
        return np.concatenate(by_fold)[np.argsort(np.argsort(self.folds, kind="stable"))]

    def decided(self, outputs: np.ndarray) -> np.ndarray:
        return np.eye(self.classes.shape[1], dtype="float32")[outputs.argmax(axis=1)]


def search(
    columns: Sequence[Column],
    source: Matrix,
    ids: np.ndarray,
    sources: np.ndarray | None,
    units: np.ndarray | None,
    target: Matrix | None,
    seed: int,
) -> Search:
    """Fit every candidate, and choose one. `ids` and `sources` number classes and domains."""
    labels = _Labels.of(ids, units, seed)
    offered = inputs.encodings(columns, [source] if target is None else [source, target], units)
    encoding, ridge, held_out = _tune_on_source(offered, source, labels)
    source = inputs.encode(encoding, source)
    plain = logistic.fit(source, labels.classes, ridge)
    models: dict[str, Model] = {SOURCE_ONLY: plain._asdict()}
    if target is None:
        accuracy = np.mean(held_out == labels.truth)
        row = {"name": SOURCE_ONLY, "mmd_weight": 0.0, "source_accuracy": accuracy, "chosen": True}
        return Search(encoding, models, pd.DataFrame([row]))

    target = inputs.encode(encoding, target)
    some = choosing.sample(target.shape[0], MOST_JUDGED, seed)
    returned = _reverse_validate_source_only(ridge, source, labels, target[some])
    trials = {SOURCE_ONLY: Trial(0.0, held_out, returned, plain(target[some]).argmax(1))}

    before = choosing.compare(source, target, seed)
    sources = np.zeros(len(ids), int) if sources is None else sources
    is_table = inputs.is_table(columns, encoding)
    embedding = Embedding.of(source, sources, target, is_table=is_table, seed=seed)
    del source, target  # the largest arrays, which would raise the peak of memory
    embedding = embedding.with_shares(labels.classes, sources, _shares(embedding, labels, seed))
    features = Features.of(embedding, seed)
    problem = Problem(features.source, labels.classes, features.target, features.roughness)
    space = {key: getattr(embedding, key) for key in ("projection", "offset", "slack")}
    for name, setting in SETTINGS.items():
        fitted = problem.solve(setting)
        outputs, returned = _reverse_validate(setting, features, labels, some)
        trials[name] = Trial(
            setting.mmd, outputs.argmax(1), returned, fitted(features.target[some]).argmax(1)
        )
        sharpness = _sharpness(outputs, labels.truth)
        weights, bias = sharpness * features.whitening @ fitted.weights, sharpness * fitted.bias
        models[name] = {**space, "landmarks": features.landmarks, "weights": weights, "bias": bias}

    judged = embedding.take(labels.judged, some)
    table = choosing.judge(trials, labels.truth, judged, before.differ, is_table)
    return Search(encoding, models, table, before, embedding)


def _tune_on_source(
    offered: Sequence[Encoding], source: Matrix, labels: _Labels
) -> tuple[Encoding, float, np.ndarray]:
    """The encoding and the ridge that cross-validate best, with their held-out predictions."""
    classes, results = labels.classes[labels.judged], []
    for encoding in offered:
        x, by_ridge = inputs.encode(encoding, source[labels.judged]), []
        for ridge in logistic.RIDGES:
            parts = [labels.folds == k for k in range(FOLDS)]
            outputs = [logistic.fit(x[~p], classes[~p], ridge)(x[p]) for p in parts]
            by_ridge.append((encoding, ridge, labels.joined(outputs).argmax(axis=1)))
        results.append(max(by_ridge, key=lambda result: np.mean(result[2] == labels.truth)))
    gain, error = choosing.gain(results[-1][2] == labels.truth, results[0][2] == labels.truth)
    return results[-1] if gain > 2 * error else results[0]


def _shares(embedding: Embedding, labels: _Labels, seed: int) -> np.ndarray:
    """An estimate of the target's class shares. It has no MMD in it, since controls use it too."""
    some = choosing.sample(len(embedding.target), MOST_JUDGED, seed)
    features = Features.of(embedding.take(labels.judged, some), seed)
    classes = labels.classes[labels.judged]
    problem = Problem(features.source, classes, features.target, features.roughness)
    outputs = problem.solve(SETTINGS["local control"])(features.target)
    change = matching.soft_classes(outputs, problem.shares).mean(axis=0) - problem.shares
    moved = np.abs(change).sum() / 2
    return problem.shares + change * np.clip(moved / DOUBTED_SHARE - 1, 0, 1)


def _reverse_validate_source_only(
    ridge: float, source: Matrix, labels: _Labels, target: Matrix
) -> np.ndarray:
    """The classes that held-out source rows get on the way back."""
    returned = []
    for kept, held in labels.splits():
        forward = logistic.fit(source[kept], labels.classes[kept], ridge)
        backward = logistic.fit(target, labels.decided(forward(target)), ridge)
        returned.append(backward(source[held]).argmax(axis=1))
    return labels.joined(returned)


def _reverse_validate(
    setting: Setting, features: Features, labels: _Labels, some: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs for held-out source rows, and the classes that they get on the way back."""
    source, target, outputs, returned = features.source, features.target[some], [], []
    for kept, held in labels.splits():
        problem = Problem(source[kept], labels.classes[kept], target, features.roughness)
        forward = problem.solve(setting)
        predicted = labels.decided(forward(target))
        backward = Problem(target, predicted, source[labels.judged], features.roughness)
        outputs.append(forward(source[held]))
        returned.append(backward.solve(setting)(source[held]).argmax(axis=1))
    return labels.joined(outputs), labels.joined(returned)


def _sharpness(outputs: np.ndarray, truth: np.ndarray) -> float:
    """The factor that turns held-out outputs into the logits of the least log loss."""

    def loss(factor: float) -> float:
        return -special.log_softmax(factor * outputs, axis=1)[np.arange(len(truth)), truth].mean()

    return float(optimize.minimize_scalar(loss, bounds=(0.5, 30)).x)
