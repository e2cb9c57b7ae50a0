"""The rule that a saved name, number or weight must come from 8 units, so that it describes nobody.

A unit is a set of related rows, such as a patient's. Where `units` is None, each row is one.
"""

from typing import Any

import numpy as np
import pandas as pd

LEAST_UNITS = 8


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
    column of zeros with one income. Most columns have no such value, and stay as they are.
    """
    result = matrix
    for index in range(matrix.shape[1]):
        values = np.ascontiguousarray(matrix[:, index])
        if not np.array_equal(tamed := _tamed(values, units), values, equal_nan=True):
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


def shared_values(values: np.ndarray, units: np.ndarray | None = None) -> np.ndarray:
    """Sorted numbers with a column's distribution, of which any may be saved.

    A value that enough units share stands for itself. The units with other values are dealt into 8
    hands, and each stand-in is the mean of one quantile of all hands. Where each unit has one row,
    that is the mean of 8 neighbours. No row counts in two means, or their difference would tell it.
    """
    values = _tamed(values, units)
    is_common, is_known = is_shared(values, units), ~np.isnan(values)
    common, is_rare = values[is_known & is_common], is_known & ~is_common
    if not are_enough(is_rare, units) or is_rare.sum() < LEAST_UNITS:
        return np.sort(common)
    rows = np.flatnonzero(is_rare)[np.argsort(values[is_rare], kind="stable")]
    dealt = pd.factorize(rows if units is None else units[rows])[0] % LEAST_UNITS
    hands = [values[rows[dealt == hand]].astype(float) for hand in range(LEAST_UNITS)]
    turns = min(map(len, hands))
    shares = np.linspace(0, 1, turns) if turns > 1 else [0.5]
    means = np.mean([np.quantile(hand, shares, method="nearest") for hand in hands], axis=0)
    stand_ins = means[np.arange(len(rows)) * turns // len(rows)]
    return np.sort(np.r_[common, stand_ins.astype(values.dtype)])


def _tamed(values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    is_known = ~np.isnan(values)
    if not are_enough(is_known, units):
        return np.full_like(values, np.nan)
    is_rare = is_known & ~is_shared(values, units)
    common = np.unique(values[is_known & ~is_rare])
    if len(common) and not are_enough(is_rare, units):
        values = values.copy()
        values[is_rare] = common[np.abs(values[is_rare, None] - common).argmin(axis=1)]
        return values
    # Values are cut off one width beyond the range whose ends enough units reach.
    lows = highs = values[is_known]
    if units is not None:
        by_unit = pd.Series(lows).groupby(units[is_known])
        lows, highs = by_unit.min().to_numpy(), by_unit.max().to_numpy()
    rank = np.clip(len(lows) // 4, 1, LEAST_UNITS) - 1
    low, high = np.partition(lows, rank)[rank], -np.partition(-highs, rank)[rank]
    return np.clip(values, low - (high - low), high + (high - low))
