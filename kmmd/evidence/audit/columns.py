"""Which features give a group away."""

from typing import Any, NamedTuple

import numpy as np

from kmmd.evidence import arrays
from kmmd.evidence.audit.attack import Attack, Fitted
from kmmd.evidence.features import Features

#: Columns are shuffled one by one, on this many rows, if there are at most this many of them.
SHUFFLED_ROWS, MOST_SHUFFLED = 1500, 300
_BINS = 12


class ColumnLeak(NamedTuple):
    alone: float  # the leak of this column by itself
    needed: float  # how much of their leak the trees lose once it is shuffled


def ranking(features: Features, attack: Attack, group: int, seed: int) -> dict[Any, ColumnLeak]:
    """Every column by name, worst first, for the category with that id.

    The first figure finds columns that stand in for each other, and the second those that leak
    only together.
    """
    index, random = int(np.searchsorted(attack.categories, group)), np.random.default_rng(seed)
    rows = attack.answers[0].rows
    is_member = attack.target[rows] == index
    halves = random.permutation(len(rows)) % 2
    alone = np.zeros(len(features.names))
    for column, source in enumerate(features.sources):
        bins = _binned(features.matrix[rows, column])
        if column in features.keys:
            by_value = _leak_of_bins(features.keys[column][rows], is_member, halves)
            alone[source] = max(alone[source], by_value)
        alone[source] = max(alone[source], _leak_of_bins(bins, is_member, halves))
    needed = np.zeros_like(alone)
    if len(alone) <= MOST_SHUFFLED and attack.trees:
        needed = _losses_when_shuffled(attack.trees, attack.target, index, random)
    order = np.lexsort((-(alone + needed), -np.maximum(alone, needed).round(2)))
    return {features.names[i]: ColumnLeak(float(alone[i]), float(needed[i])) for i in order}


def _score(flags: np.ndarray, is_member: np.ndarray) -> float:
    if is_member.all() or not is_member.any():
        return 0.0
    return float(flags[is_member].mean() - flags[~is_member].mean())


def _binned(values: np.ndarray) -> np.ndarray:
    distinct, ranks = np.unique(values, return_inverse=True)
    if len(distinct) <= 2 * _BINS:
        return ranks
    return arrays.bins(ranks, arrays.quantile_borders(ranks, _BINS))


def _leak_of_bins(bins: np.ndarray, is_member: np.ndarray, halves: np.ndarray) -> float:
    """The bins to flag are chosen on each half of the rows, and scored on the other."""
    flags = np.zeros(len(bins), bool)
    for half in (0, 1):
        sides = [(halves == half) & side for side in (is_member, ~is_member)]
        mine, theirs = (
            np.bincount(bins[s], minlength=bins.max() + 1) / max(s.sum(), 1) for s in sides
        )
        flags[halves != half] = (mine > theirs)[bins[halves != half]]
    return max(_score(flags, is_member), 0.0)


def _losses_when_shuffled(
    trees: Fitted, target: np.ndarray, index: int, random: np.random.Generator
) -> np.ndarray:
    chosen = random.permutation(len(trees.rows))[:SHUFFLED_ROWS]
    points, is_member = trees.points[chosen], target[trees.rows[chosen]] == index
    whole, losses = _score(trees.flags(points)[:, index], is_member), []
    for source in range(trees.sources.max() + 1):
        shuffled, columns = points.copy(), trees.sources == source
        shuffled[:, columns] = random.permutation(points[:, columns])
        losses.append(whole - _score(trees.flags(shuffled)[:, index], is_member))
    return np.maximum(losses, 0)
