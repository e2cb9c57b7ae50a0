"""The balanced accuracy of the four named probes."""

import dataclasses

import numpy as np

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import features as feature_matrix
from kmmd.evidence.audit import attackers, scores
from kmmd.evidence.audit.attack import Attack, Options, attack
from kmmd.evidence.leak import Leak, Target
from kmmd.evidence.rates import Probe
from kmmd.evidence.rows import Rows
from kmmd.support.warning import collected


@dataclasses.dataclass(frozen=True)
class Probes:
    """Each is a balanced accuracy, with its interval."""

    linear: Probe
    rbf: Probe
    chance: float
    rows: int  # that every probe read; all but the RBF probe may have read more
    tree: Probe
    mlp: Probe

    @property
    def by_name(self) -> dict[str, Probe]:
        return {"linear": self.linear, "rbf": self.rbf, "tree": self.tree, "mlp": self.mlp}

    @property
    def best(self) -> Probe:
        return max(self.by_name.values())

    @classmethod
    def of(cls, attacked: Attack) -> "Probes":
        linear, rbf, tree, mlp = (
            _score(attacked, name) for name in ("linear", "RBF", "trees", "network")
        )
        rows = min(len(answers.rows) for answers in attacked.answers)
        return cls(linear, rbf, 1 / len(attacked.categories), rows, tree, mlp)


def quick(features: np.ndarray, ids: np.ndarray, options: Options) -> tuple[Probes, Leak]:
    """The probes and the leak without the rest of an audit, for ids from 0."""
    attacked, targets = _attack(features, ids, options), range(ids.max() + 1)
    every = scores.of_attack(attacked, [Target("groups", group) for group in targets])
    return Probes.of(attacked), scores.largest(every, options.setup.seed)


def linear(features: np.ndarray, ids: np.ndarray, options: Options) -> float:
    """The linear probe alone, in a small part of the time that all of them take."""
    options = dataclasses.replace(options, kernel_rows=0, fast={"linear": attackers.linear})
    return _score(
        _attack(features, np.unique(ids, return_inverse=True)[1], options), "linear"
    ).score


def _attack(features: np.ndarray, ids: np.ndarray, options: Options) -> Attack:
    table = feature_matrix.read("features", features, ids >= 0)
    groups = Categories(ids, list(range(ids.max() + 1)))
    judged = Rows({"groups": groups}, units=options.units)
    with collected(shown=False):  # the audit of the same rows names the copies
        judged = judged.with_copies(table.matrix)
    options = dataclasses.replace(options, units=judged.units, mass=judged.mass)
    if (attacked := attack(table, ids, options)) is None:
        raise ValueError("There are too few held-out rows in each group for the probes.")
    return attacked


def _score(attacked: Attack, name: str) -> Probe:
    """Where a probe has several stages, each fold takes the one that does best in the others."""
    stages = [answers for answers in attacked.answers if answers.probe == name]
    rows, folds = stages[0].rows, stages[0].folds
    target = attacked.target[rows]
    share = attacked.mass[rows] / np.bincount(target, attacked.mass[rows])[target]
    by_fold = np.array([np.bincount(folds, share * (stage.guesses == target)) for stage in stages])
    chosen = (by_fold.sum(axis=1, keepdims=True) - by_fold).argmax(axis=0)
    right = np.choose(chosen[folds], [stage.guesses for stage in stages]) == target
    # A mean of recalls is as certain as a plain accuracy on this many rows, or more so.
    independent = share.sum() ** 2 / np.sum(np.bincount(attacked.units[rows], share) ** 2)
    return Probe.of(np.average(right, weights=share), independent / scores.MOST_INFLATION)
