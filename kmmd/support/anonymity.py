"""The rule that a saved name, number or weight must come from 8 units, so that it describes nobody.

A unit is a set of related rows, such as a patient's. Where `units` is None, each row is one.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kmmd.support.warning import warn

LEAST_UNITS = 8
#: With fewer units in a column, those that a split sets aside may number under 8.
_SPARSE_UNITS = 16 * LEAST_UNITS
#: A value is far if it lies this many widths beyond the range whose ends enough units reach.
_FAR = 3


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


def rounded(values: Any, spreads: Any) -> np.ndarray:
    """On a grid whose step is the largest power of 2 within `spreads`. A spread of 0 has none."""
    steps = 2 ** np.floor(np.log2(np.where(spreads > 0, spreads, 1.0)))
    return np.where(spreads > 0, np.round(values / steps) * steps, values)


def without_heavy_units(units: np.ndarray) -> np.ndarray:
    """The places of rows among which no unit has over a quarter, so that a mean is not its own."""
    _, owners, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if len(sizes) < LEAST_UNITS or 4 * sizes.max() <= len(units):
        return np.arange(len(units))
    # Where k units are cut, all the others share the remaining 4 - k quarters.
    others = len(units) - np.sort(sizes)[::-1][:3].cumsum()
    most = np.min(others // [3, 2, 1])
    order = np.random.default_rng(0).permutation(len(units))
    kept = np.sort(order[pd.Series(order).groupby(owners[order]).cumcount() < most])
    warn(
        f"Training sees only {len(kept):,} of {len(units):,} rows. One unit has over a quarter of "
        "them, and the model would describe it. Give more rows of other units."
    )
    return kept


def without_lone_values(matrix: np.ndarray, units: np.ndarray | None = None) -> np.ndarray:
    """The numbers to learn from: those in which no mean or spread can give one unit's value away.

    A sum gives a value away if the value dwarfs all others, or if all others are known, as in a
    column of zeros with one income. So does the difference of two sums over a sparse column, which
    therefore holds only means of 8 units. Most columns have no such value, and stay as they are.
    """

    def tamed(column: np.ndarray) -> np.ndarray:
        values, is_rare = _top_coded(column, units)
        if is_rare.any() and (not are_enough(is_rare, units) or _is_sparse(values, is_rare, units)):
            return _with_stand_ins(values, is_rare, units)
        return values

    return _with_columns(matrix, tamed)


def to_judge_by(matrix: np.ndarray, units: np.ndarray | None = None) -> np.ndarray:
    """The same for rows that only judge a model, where means could hide its leak.

    Far values stay far, and a sparse column keeps its values if 8 units have such.
    """

    def tamed(column: np.ndarray) -> np.ndarray:
        if not are_enough(is_known := ~np.isnan(column), units):
            return np.full_like(column, np.nan)
        values, is_rare = column, is_known & ~is_shared(column, units)
        for side in _far_sides(column, units):
            is_far = side.sign * column.astype(float) > side.fence
            values = np.where(is_far, side.sign * side.fence, values).astype(column.dtype)
            is_rare &= ~is_far
        if is_rare.any() and not are_enough(is_rare, units):
            return _with_stand_ins(values, is_rare, units)
        return values

    return _with_columns(matrix, tamed)


def without_rare_columns(matrix: Any, units: np.ndarray | None = None) -> Any:
    """A sparse matrix with zeros in the columns that too few units use, such as a name's."""
    entries = matrix.tocoo(copy=True)
    entries.eliminate_zeros()
    entries.data *= is_shared(entries.col, entries.row if units is None else units[entries.row])
    entries.eliminate_zeros()
    return entries.tocsr()


def shared_values(values: np.ndarray, units: np.ndarray | None = None) -> np.ndarray:
    """Sorted numbers with a column's distribution, of which any may be saved.

    A value that enough units share stands for itself, and any other for a mean of 8 units or more.
    Where each unit has one row, those are neighbours. No row counts in two means, and no ordinary
    row in none, or a difference would tell its value. Straight lines join the means.
    """
    values, is_rare = _top_coded(values, units)
    shared = np.sort(_with_stand_ins(values, is_rare, units))
    shared = shared[~np.isnan(shared)]
    is_mean = ~np.isin(shared, values[~is_rare])
    if is_mean.any():
        means, counts = np.unique(shared[is_mean], return_counts=True)
        middles = counts.cumsum() - counts // 2
        shared[is_mean] = np.interp(np.arange(counts.sum()), middles, means)
    return np.sort(shared)


def _is_sparse(values: np.ndarray, is_rare: np.ndarray, units: np.ndarray | None) -> bool:
    """Whether a few units have values of their own, and what the others add to a sum is known."""
    owners = np.arange(len(values)) if units is None else units
    holders, common = len(pd.unique(owners[is_rare])), values[~is_rare & ~np.isnan(values)]
    return holders < min(_SPARSE_UNITS, len(pd.unique(owners)) / 2) and len(np.unique(common)) <= 1


def _with_stand_ins(values: np.ndarray, is_rare: np.ndarray, units: np.ndarray | None) -> Any:
    result, rows = np.where(is_rare, np.nan, values), np.flatnonzero(is_rare)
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


def _top_coded(values: np.ndarray, units: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The values with no far one, which would dwarf any mean, and which of them are rare.

    On a side with far values, the 8 outermost units get one round number. Where the range ends at a
    value that enough units share, that value serves instead.
    """
    is_known = ~np.isnan(values)
    if not are_enough(is_known, units):
        return np.full_like(values, np.nan), np.zeros_like(is_known)
    result, is_rare = values, is_known & ~is_shared(values, units)
    for side in _far_sides(values, units):
        outward = side.sign * values.astype(float)
        place = side.mean if is_rare[outward == side.end].any() else side.end
        result = np.where(outward >= side.end, side.sign * place, result).astype(values.dtype)
        is_rare = is_rare & ~is_shared(result, units)
    return result, is_rare


class _Side(NamedTuple):
    """One side of a column. Its numbers are values times `sign`, so that outer ones are larger.

    The fence and the mean are rounded, or they would be multiples of the value at the end.
    """

    sign: int
    end: float  # which 8 units reach
    fence: float  # beyond which a value is far
    mean: float  # of those 8, with the far ones at the fence


def _far_sides(values: np.ndarray, units: np.ndarray | None) -> Iterator[_Side]:
    """The sides of a column that have far values."""
    is_known = ~np.isnan(values)
    lows = highs = values[is_known]
    if units is not None:
        by_unit = pd.Series(lows).groupby(units[is_known])
        lows, highs = by_unit.min().to_numpy(), by_unit.max().to_numpy()
    count = np.clip(len(lows) // 4, 1, LEAST_UNITS)
    tails = {-1: np.partition(-lows, -count)[-count:], 1: np.partition(highs, -count)[-count:]}
    width = float(tails[1][0]) + float(tails[-1][0])
    for sign, tail in tails.items():
        end = float(tail[0])
        fence = float(rounded(end + _FAR * width, width / 32))
        if tail.max() > fence:
            mean = np.minimum(tail.astype(float), fence).mean()
            yield _Side(sign, end, fence, float(rounded(mean, width / 32)))


def _with_columns(matrix: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The matrix with each column changed. It is copied only if that alters a value."""
    result = matrix
    for index in range(matrix.shape[1]):
        column = np.ascontiguousarray(matrix[:, index])
        if not np.array_equal(changed := change(column), column, equal_nan=True):
            result = matrix.copy() if result is matrix else result
            result[:, index] = changed
    return result
