"""The rule that a saved name, number or weight must come from 8 units, so that it describes nobody.

A unit is a set of related rows, such as a patient's. Where `units` is None, each row is one.
"""

from typing import Any

import numpy as np
import pandas as pd

LEAST_UNITS = 8
#: With fewer units in a column, those that a split sets aside may number under 8.
_SPARSE_UNITS = 16 * LEAST_UNITS


def is_shared(values: Any, units: np.ndarray | None = None) -> np.ndarray:
    """For each row, whether enough units have its value. A missing value is a value too.

    Everything that a job saves is put to this test. In a matrix, each row is one value.
    """
    if np.ndim(values) == 2:
        values = np.unique(values, axis=0, return_inverse=True)[1]
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    once = codes
    if units is not None:
        once = pd.unique(units.astype("int64") * len(distinct) + codes) % len(distinct)
    return np.bincount(once, minlength=len(distinct))[codes] >= LEAST_UNITS


def are_enough(is_chosen: np.ndarray, units: np.ndarray | None = None) -> bool:
    """Whether enough units have a row among the chosen ones.

    Of a toy table of under 8 rows, which only an estimator takes, all rows are enough.
    """
    count = is_chosen.sum() if units is None else len(pd.unique(units[is_chosen]))
    return bool(count >= min(LEAST_UNITS, len(is_chosen)))


def without_lone_values(matrix: np.ndarray, units: np.ndarray | None = None) -> np.ndarray:
    """The numbers to learn from: those in which no mean or spread can give one unit's value away.

    A sum gives a value away if the value dwarfs all others, or if all others are known, as in a
    column of zeros with one income. So does the difference of two sums over a sparse column, which
    therefore holds only its `shared_values`. Most columns have no such value, and stay as they are.
    """
    result = matrix
    for index in range(matrix.shape[1]):
        values = np.ascontiguousarray(matrix[:, index])
        tame = _with_stand_ins if is_sparse(values, units) else _clipped
        if not np.array_equal(tamed := tame(values, units), values, equal_nan=True):
            result = matrix.copy() if result is matrix else result
            result[:, index] = tamed
    return result


def without_rare_columns(matrix: Any, units: np.ndarray | None = None) -> Any:
    """A sparse matrix with zeros in the columns that too few units use, such as a name's."""
    entries = matrix.tocoo(copy=True)
    entries.eliminate_zeros()
    entries.data *= is_shared(entries.col, entries.row if units is None else units[entries.row])
    entries.eliminate_zeros()
    return entries.tocsr()


def is_sparse(values: np.ndarray, units: np.ndarray | None = None) -> bool:
    """Whether a few units have values of their own, and what the others add to a sum is known."""
    is_known = ~np.isnan(values)
    is_rare = is_known & ~is_shared(values, units)
    if not are_enough(is_rare, units):
        return True
    count = is_rare.sum() if units is None else len(pd.unique(units[is_rare]))
    common = np.unique(values[is_known & ~is_rare])
    return bool(count < _SPARSE_UNITS and len(common) <= 1 and is_rare.mean() < 0.5)


def shared_values(values: np.ndarray, units: np.ndarray | None = None) -> np.ndarray:
    """Sorted numbers with a column's distribution, of which any may be saved.

    A value that enough units share stands for itself, and any other for a mean of 8 units or more.
    Where each unit has one row, those are neighbours. No row counts in two means, and no ordinary
    row in none, or a difference would tell its value. Straight lines join the means.
    """
    shared = np.sort(_with_stand_ins(values, units))
    shared = shared[~np.isnan(shared)]
    is_mean = ~np.isin(shared, values[is_shared(values, units)])
    if is_mean.any():
        means, counts = np.unique(shared[is_mean], return_counts=True)
        middles = counts.cumsum() - counts // 2
        shared[is_mean] = np.interp(np.arange(counts.sum()), middles, means)
    return np.sort(shared)


def _with_stand_ins(values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    is_rare = ~np.isnan(values) & ~is_shared(values, units)
    result = np.where(is_rare, np.nan, values)
    # A far value would dwarf its mean, and its cut-off is a multiple of one unit's value.
    rows = np.flatnonzero(is_rare & (_clipped(values, units) == values))
    owners = rows if units is None else units[rows]
    if len(pd.unique(owners)) >= LEAST_UNITS:
        result[rows] = _means(values[rows], owners)
    known, is_left = np.unique(result[~np.isnan(result)]), is_rare & np.isnan(result)
    if len(known):
        result[is_left] = known[np.searchsorted((known[1:] + known[:-1]) / 2, values[is_left])]
    return result


def _means(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each value, the mean of its block, in which each owner weighs the same.

    The owners are dealt into 8 hands, and a block is one range of quantiles of every hand.
    """
    order = np.argsort(values)
    owner = pd.factorize(owners[order])[0]
    hands = [np.flatnonzero(owner % LEAST_UNITS == hand) for hand in range(LEAST_UNITS)]
    block, count = np.empty_like(owner), min(map(len, hands))
    for hand in hands:  # spare rows join the middle block, so that neither tail is drawn in more
        block[hand] = np.linspace(0, count - 1, len(hand)).round()
    pairs = pd.factorize(owner * count + block)[0]
    weights = 1 / np.bincount(pairs)[pairs]
    means = np.bincount(block, weights * values[order]) / np.bincount(block, weights)
    return means[block][np.argsort(order)]


def _clipped(values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    is_known = ~np.isnan(values)
    if not are_enough(is_known, units):
        return np.full_like(values, np.nan)
    # Values are cut off one width beyond the range whose ends enough units reach.
    lows = highs = values[is_known]
    if units is not None:
        by_unit = pd.Series(lows).groupby(units[is_known])
        lows, highs = by_unit.min().to_numpy(), by_unit.max().to_numpy()
    rank = np.clip(len(lows) // 4, 1, LEAST_UNITS) - 1
    low, high = np.partition(lows, rank)[rank], -np.partition(-highs, rank)[rank]
    return np.clip(values, low - (high - low), high + (high - low))
