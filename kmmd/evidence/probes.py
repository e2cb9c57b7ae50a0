"""The balanced accuracy of the four named probes."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from kmmd.evidence import features as feature_matrix
from kmmd.evidence import leak, repeats
from kmmd.evidence.attack import Attack, Options, attack, linear_attack


class Probe(NamedTuple):
    """A share of rows that are right, with its 95% interval."""

    score: float
    low: float
    high: float

    @classmethod
    def of(cls, score: float, rows: int, confidence: float = 0.95) -> "Probe":
        test = stats.binomtest(round(score * rows), rows)
        low, high = test.proportion_ci(confidence, method="wilson")
        return cls(score, min(float(low), score), max(float(high), score))


@dataclasses.dataclass(frozen=True)
class Probes:
    """It unpacks and indexes as `(linear, rbf, chance, rows)`."""

    linear: Probe
    rbf: Probe
    chance: float
    rows: int  # that every probe read; all but the RBF probe may have read more
    tree: Probe
    mlp: Probe

    def __iter__(self) -> Iterator[Any]:
        return iter((self.linear, self.rbf, self.chance, self.rows))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    @property
    def by_name(self) -> dict[str, Probe]:
        return {"linear": self.linear, "rbf": self.rbf, "tree": self.tree, "mlp": self.mlp}

    @property
    def best(self) -> Probe:
        return max(self.by_name.values())

    @classmethod
    def of(cls, found: Attack) -> "Probes":
        linear, rbf, tree, mlp = (
            _score(found, name) for name in ("linear", "RBF", "trees", "network")
        )
        rows = min(len(reading.rows) for reading in found.readings)
        return cls(linear, rbf, 1 / len(found.categories), rows, tree, mlp)


def quick(features: np.ndarray, ids: np.ndarray, options: Options) -> tuple[Probes, leak.Leak]:
    """The probes and the leak without the rest of an audit, for ids from 0."""
    table = feature_matrix.read("features", features, ids >= 0)
    found = attack(table, ids, _copies_in_one_fold(table.matrix, ids, options))
    if found is None:
        raise ValueError("There are too few held-out rows in each group for the probes.")
    targets = [leak.Target("groups", group) for group in range(ids.max() + 1)]
    return Probes.of(found), leak.largest(leak.contests(found, targets), options.setup.seed)


def linear(features: np.ndarray, ids: np.ndarray, options: Options) -> float:
    """The linear probe alone, in a small part of the time that all of them take."""
    ids = np.unique(ids, return_inverse=True)[1]
    table = feature_matrix.read("features", features, ids >= 0)
    guesses = linear_attack(table, ids, _copies_in_one_fold(table.matrix, ids, options)).guesses
    return float(np.mean(np.bincount(ids, guesses == ids) / np.bincount(ids)))


def _copies_in_one_fold(matrix: np.ndarray, ids: np.ndarray, options: Options) -> Options:
    same = repeats.copies(matrix, repeats.numbered(matrix, ids >= 0), ids)
    if same is None:
        return options
    return dataclasses.replace(options, units=repeats.merged(options.units, same))


def _score(found: Attack, name: str) -> Probe:
    """Where a probe has several stages, each fold takes the one that does best in the others."""
    stages = [reading for reading in found.readings if reading.probe == name]
    target, folds = found.target[stages[0].rows], stages[0].folds
    sizes = np.bincount(target)
    credit = [(stage.guesses == target) / sizes[target] / len(sizes) for stage in stages]
    by_fold = np.array([np.bincount(folds, each) for each in credit])
    chosen = (by_fold.sum(axis=1, keepdims=True) - by_fold).argmax(axis=0)
    right = np.choose(chosen[folds], [stage.guesses for stage in stages]) == target
    # A mean of recalls is as certain as a plain accuracy on this many rows, or more so.
    effective = round(len(sizes) ** 2 / np.sum(1 / sizes))
    return Probe.of(float(np.mean(np.bincount(target, right) / sizes)), effective)
