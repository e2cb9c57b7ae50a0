"""The leak of any features on the judged rows, quickly enough to steer training by."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kmmd.evidence import arrays, counts, verdict
from kmmd.evidence import features as feature_matrix
from kmmd.evidence.audit import attackers, scores
from kmmd.evidence.audit.attack import Answers, Attack, Options, attack
from kmmd.evidence.audit.attackers import Attacker
from kmmd.evidence.leak import Leak, naming
from kmmd.evidence.rows import Rows
from kmmd.evidence.strata import Stratum


class Effort(NamedTuple):
    """How hard continuous features are attacked. A discrete code is simply counted."""

    attackers: Mapping[str, Attacker]
    rows: int
    kernel_rows: int
    folds: int
    #: Whether the interval allows for what so few rows cannot teach of so many features.
    allows_for_width: bool = False


QUICK = Effort(attackers.BRIEF, 8000, kernel_rows=0, folds=2)
THOROUGH = Effort(attackers.FAST, 30_000, kernel_rows=3000, folds=5, allows_for_width=True)


class Check(NamedTuple):
    leak: Leak
    #: Whether chance could explain all of it, so that more weight might only chase noise.
    within_noise: bool


def measure(
    features: np.ndarray, judged: Rows, effort: Effort = QUICK, training: Rows | None = None
) -> Leak:
    return check(features, judged, effort, training).leak


def check(
    features: np.ndarray, judged: Rows, effort: Effort = QUICK, training: Rows | None = None
) -> Check:
    """The leak of the judged rows' features.

    Args:
        training: The model's training rows, with the same kind of features. An attacker may have
            those too, so a second attack learns from them. They are never scored.
    """
    judged.require_two_groups()
    table = feature_matrix.read("features", features, judged.kept)
    if arrays.is_code(table.cells[judged.kept]):
        return check_cells(table.cells, judged)
    options = Options(
        kernel_rows=effort.kernel_rows,
        units=judged.units,
        mass=judged.mass,
        fast=effort.attackers,
        most_rows=effort.rows,
        most_folds=effort.folds,
    )
    every, unread = [], []
    for stratum in judged.strata:
        ids, targets = stratum.ids_among(len(judged)), stratum.targets
        found = attack(table, ids, options)
        unread += [t for i, t in enumerate(targets) if not found or i not in found.categories]
        if found and training:
            found.answers.extend(_from_training_rows(features, found, stratum, training, options))
        every += scores.of_attack(found, targets) if found else []
    width = int(np.count_nonzero(np.ptp(table.matrix[judged.kept], axis=0)))
    width *= effort.allows_for_width
    leak = scores.largest(every, width=width) if every else Leak(0.0, 0.0, 1.0, unread[0], "none")
    return Check(leak._replace(high=1.0) if unread else leak, within_noise=leak.low == 0)


def _from_training_rows(
    features: np.ndarray, found: Attack, stratum: Stratum, training: Rows, options: Options
) -> list[Answers]:
    """What attackers that learn from the training rows say of the rows of an earlier attack."""
    compared = stratum.nuisance, stratum.within
    theirs = [s for s in training.strata if (s.nuisance, s.within) == compared]
    if not theirs:
        return []
    number = {stratum.groups.names[group]: i for i, group in enumerate(found.categories)}
    numbers = np.array([*(number.get(name, -1) for name in theirs[0].groups.names), -1])
    ids = numbers[theirs[0].ids_among(len(training))]
    seen, count = arrays.subsample(ids, options.most_rows // 2, 0), len(features)
    if not len(seen):
        return []
    options = dataclasses.replace(
        options,
        units=None,
        mass=np.r_[found.mass, training.mass[seen]],
        is_training=np.arange(count + len(seen)) >= count,
    )
    both = np.vstack([features, training.features[seen]])
    ids = np.r_[found.target, ids[seen]]
    second = attack(feature_matrix.read("features", both, ids >= 0), ids, options)
    answers = second.answers if second else []
    return [each for each in answers if np.bincount(ids[each.rows], minlength=len(number)).all()]


def check_cells(cells: np.ndarray, judged: Rows) -> Check:
    """For a code whose cells are numbered from 0."""
    found = counts.distances(cells, judged.strata)
    return Check(counts.largest(found), within_noise=not counts.beyond_chance(found))


def resolution_warning(judged: Rows, max_leak: float) -> str | None:
    """Names the groups that could not meet the target even if their rows showed no leak at all."""
    blank = counts.distances(np.zeros(len(judged), int), judged.strata)
    coarse = sorted((d for d in blank if d.high > verdict.ceiling(max_leak)), key=lambda d: -d.high)
    if not coarse:
        return None
    return (
        f"max_leak={max_leak:g} is finer than the validation rows can resolve for "
        f"{naming([d.target for d in coarse], most=4)}. Even with no leak, they could not rule out "
        f"one of {coarse[0].high:.3f}. Give more rows, or raise max_leak."
    )
