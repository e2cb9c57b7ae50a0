"""The leak of any features on the judged rows, quickly enough to steer training by."""

import dataclasses
from typing import NamedTuple

import numpy as np

from kmmd.evidence import arrays, counts, verdict
from kmmd.evidence import features as feature_matrix
from kmmd.evidence.audit import scores
from kmmd.evidence.audit.attack import Answers, Attack, Options, attack
from kmmd.evidence.audit.attackers import Setup
from kmmd.evidence.audit.examination import Measured
from kmmd.evidence.leak import Leak, naming
from kmmd.evidence.rows import Rows
from kmmd.evidence.strata import Stratum

#: These say how hard continuous features are attacked. A discrete code is simply counted.
QUICK = Options(
    Setup(brief=True), kernel_rows=0, most_rows=8000, most_folds=2, allows_for_width=False
)
THOROUGH = Options(kernel_rows=3000, most_rows=30_000)


class Check(NamedTuple):
    leak: Leak
    #: Whether chance could explain all of it, so that more weight might only chase noise.
    within_noise: bool


def measure(
    features: np.ndarray, judged: Rows, effort: Options = QUICK, training: Rows | None = None
) -> Leak:
    return check(features, judged, effort, training).leak


def check(
    features: np.ndarray, judged: Rows, effort: Options = QUICK, training: Rows | None = None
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
    options = dataclasses.replace(effort, units=judged.units, mass=judged.mass)
    measured = Measured([], [], [])
    for stratum in judged.strata:
        attacked = attack(table, stratum.ids_among(len(judged)), options)
        if attacked and training:
            attacked.answers.extend(
                _from_training_rows(features, attacked, stratum, training, options)
            )
        measured += Measured.of(attacked, stratum.targets)
    width = int(np.count_nonzero(np.ptp(table.matrix[judged.kept], axis=0)))
    leak = measured.attackers_leak(width if effort.allows_for_width else 0)
    return Check(leak, within_noise=leak.low == 0)


def _from_training_rows(
    features: np.ndarray, attacked: Attack, stratum: Stratum, training: Rows, options: Options
) -> list[Answers]:
    """What attackers that learn from the training rows say of the rows of an earlier attack."""
    compared = stratum.nuisance, stratum.within
    theirs = [s for s in training.strata if (s.nuisance, s.within) == compared]
    if not theirs:
        return []
    number = {stratum.groups.names[group]: i for i, group in enumerate(attacked.categories)}
    numbers = np.array([*(number.get(name, -1) for name in theirs[0].groups.names), -1])
    ids = numbers[theirs[0].ids_among(len(training))]
    seen, count = arrays.subsample(ids, options.most_rows // 2, 0), len(features)
    if not len(seen):
        return []
    options = dataclasses.replace(
        options,
        units=None,
        mass=np.r_[attacked.mass, training.mass[seen]],
        is_training=np.arange(count + len(seen)) >= count,
    )
    both = np.vstack([features, training.features[seen]])
    ids = np.r_[attacked.target, ids[seen]]
    second = attack(feature_matrix.read("features", both, ids >= 0), ids, options)
    answers = second.answers if second else []
    return [each for each in answers if np.bincount(ids[each.rows], minlength=len(number)).all()]


def check_cells(cells: np.ndarray, judged: Rows) -> Check:
    """The leak of a code whose cells are numbered from 0."""
    distances = counts.distances(cells, judged.strata)
    return Check(counts.largest(distances), within_noise=not counts.beyond_chance(distances))


def resolution_warning(judged: Rows, max_leak: float, width: int = 0) -> str | None:
    """Names the groups whose rows are too few for a pass, even if they showed next to no leak.

    Args:
        width: The number of continuous features, or 0 for a code.
    """
    if width:
        pairs = [(s.target(i), s.errors[i]) for s in judged.strata for i in s.compared]
        highs = [(scores.high_end(max_leak / 3, error, width), target) for target, error in pairs]
    else:
        blank = counts.distances(np.zeros(len(judged), int), judged.strata)
        highs = [(distance.high, distance.target) for distance in blank]
    coarse = sorted((x for x in highs if x[0] > verdict.ceiling(max_leak)), key=lambda x: -x[0])
    if not coarse:
        return None
    features = f" in {width:,} features" if width else ""
    return (
        f"max_leak={max_leak:g} is finer than the validation rows can resolve for "
        f"{naming([target for _, target in coarse], most=4)}. Even with next to no leak{features}, "
        f"they could not rule out one of {coarse[0][0]:.3f}. Give more rows, or raise max_leak."
    )
