"""How each column of a schema's matrix becomes inputs of a network."""

import itertools
from collections.abc import Sequence

import numpy as np

from kmmd.frames.schema import LEAST_UNITS, Column, once_per_unit
from kmmd.workflow.layers import TableEncoding

#: The encoding has about this many outputs at most, shared among the columns.
MOST_OUTPUTS = 3000
#: A ramp is split if it has this many rows, and half of them lie in this share of it at one end.
_ROWS_TO_SPLIT, _SQUEEZED = 40, 0.2


def encoding(
    columns: Sequence[Column], matrix: np.ndarray, units: np.ndarray | None = None
) -> TableEncoding:
    """Finer for more rows, so that a small table is not given the means to memorise them.

    Each number in it is shared by several units, or is the mean of several. None is one person's.
    """
    rows, budget = len(matrix), MOST_OUTPUTS // len(columns)
    pieces = int(np.clip(min(rows // (30 * len(columns)), rows**0.5 / 12, budget), 1, 16))
    ramps, indicators, missing = [], [], []
    for index, column in enumerate(columns):
        if column.vocabulary is not None:
            indicators += [(index, place + 1) for place in range(len(column.vocabulary))]
            continue
        values = matrix[:, index][~np.isnan(matrix[:, index])]
        missing += [index] * (0 < len(values) < rows)
        of_units = once_per_unit(matrix[:, index], units)
        if not len(capped := shared_values(of_units, pieces)):
            continue
        knots = np.unique(
            np.quantile(capped, np.linspace(0.002, 0.998, pieces + 1), method="nearest")
        )
        knots = knots if len(knots) > 1 else np.unique(capped[[0, -1]])
        for low, high in itertools.pairwise(_with_tails_split(knots, capped, budget)):
            ramps.append((index, low, high, np.clip((values - low) / (high - low), 0, 1).mean()))
        distinct, counts = np.unique(of_units[~np.isnan(of_units)], return_counts=True)
        if 2 < len(distinct) <= min(rows // 100, budget):  # the numbers may be codes
            indicators += [(index, value) for value in distinct[counts >= LEAST_UNITS]]
    if not (ramps or indicators or missing):
        raise ValueError(
            "No feature varies, or has a value that occurs more than once, so there is nothing to "
            f"learn from. Received: {rows} sample(s) of {len(columns)} feature(s)"
        )
    return TableEncoding(ramps, indicators, missing, name="encoding")


def shared_values(values: np.ndarray, pieces: int) -> np.ndarray:
    """Sorted values whose quantiles cut a column into that many pieces, and give no row away.

    Each is the mean of a few neighbours. A value that fills much of the column, such as an amount
    of 0, is thinned, so that it does not use up the quantiles.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if counts.sum() < 2:
        return np.empty(0, "float32")
    most = max(-(-counts.sum() // (4 * pieces)), LEAST_UNITS)
    ordered = np.repeat(distinct, np.minimum(counts, most))
    width = int(np.clip(len(ordered) // 2, 2, LEAST_UNITS))
    windows = np.lib.stride_tricks.sliding_window_view(ordered, width)
    return windows.mean(axis=1, dtype=float).astype("float32")


def _with_tails_split(knots: np.ndarray, ordered: np.ndarray, most: int) -> np.ndarray:
    """A ramp over a long tail, as of incomes, would give most of its rows nearly one value."""
    while len(knots) <= most:
        starts, ends = (
            np.searchsorted(ordered, knots[:-1], "right"),
            ordered.searchsorted(knots[1:]),
        )
        middles = ordered[(starts + ends) // 2]
        places = (middles - knots[:-1]) / np.diff(knots)
        is_split = (ends - starts >= _ROWS_TO_SPLIT) & (np.abs(places - 0.5) > 0.5 - _SQUEEZED)
        if not is_split.any():
            break
        knots = np.union1d(knots, middles[is_split][: most + 1 - len(knots)])
    return knots
