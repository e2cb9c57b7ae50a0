"""How each column of a schema's matrix becomes inputs of a network."""

import itertools
from collections.abc import Sequence

import numpy as np

from kmmd.frames.schema import Column
from kmmd.jobs.workflow.layers import TableEncoding
from kmmd.support import anonymity

#: The encoding has about this many outputs at most, shared among the columns.
MOST_OUTPUTS = 3000
#: A ramp is split if it has this many rows, and half of them lie in this share of it at one end.
_ROWS_TO_SPLIT, _SQUEEZED = 40, 0.2


def encoding(
    columns: Sequence[Column], matrix: np.ndarray, units: np.ndarray | None = None
) -> TableEncoding:
    """Finer for more rows, so that a small table is not given the means to memorise them.

    Args:
        matrix: What `schema.to_learn_from` gave.
    """
    rows, budget = len(matrix), MOST_OUTPUTS // len(columns)
    pieces = int(np.clip(min(rows // (30 * len(columns)), rows**0.5 / 12, budget), 1, 16))
    ramps, indicators, missing = [], [], []
    for index, column in enumerate(columns):
        if column.vocabulary is not None:
            indicators += [(index, place + 1) for place in range(len(column.vocabulary))]
            continue
        is_known = ~np.isnan(matrix[:, index])
        values = matrix[is_known, index]
        if not len(values):
            continue
        if anonymity.are_enough(~is_known, units):
            missing.append(index)
        shared = anonymity.shared_values(matrix[:, index], units)
        capped = thinned(shared, pieces)
        if len(np.unique(capped)) > 1:
            tail = 0.002 + anonymity.LEAST_UNITS / 2 / len(capped)  # past the outermost mean
            knots = np.quantile(capped, np.linspace(tail, 1 - tail, pieces + 1), method="nearest")
            knots = _with_tails_split(np.unique(knots), capped, budget)
        else:  # a constant, or so few units that they have only a mean and a spread to give
            reach = 2 * values.std(dtype=float) if np.ptp(values) else 0
            knots = np.unique(values.mean(dtype=float) + np.array([-reach, reach]))
        # The rows' own mean would tell the sum of those on a ramp, who may be very few.
        centre = shared if len(shared) else knots
        for low, high in itertools.pairwise(knots):
            ramps.append((index, low, high, np.clip((centre - low) / (high - low), 0, 1).mean()))
        if 2 < len(np.unique(values)) <= min(rows // 100, budget):  # the numbers may be codes
            codes = np.unique(matrix[anonymity.is_shared(matrix[:, index], units), index])
            indicators += [
                (index, code) for code in codes[(codes + np.float64(column.origin)) % 1 == 0]
            ]
    if not (ramps or indicators or missing):
        raise ValueError(
            "No feature varies, or has a value that occurs more than once, so there is nothing to "
            f"learn from. Received: {rows} sample(s) of {len(columns)} feature(s)"
        )
    return TableEncoding(ramps, indicators, missing, tolerance=1e-3, name="encoding")


def thinned(values: np.ndarray, pieces: int) -> np.ndarray:
    """Sorted values whose quantiles cut a column into that many pieces.

    A value that fills much of the column, such as an amount of 0, is thinned, so that it does not
    use up the quantiles.
    """
    distinct, counts = np.unique(values, return_counts=True)
    return np.repeat(distinct, np.minimum(counts, max(-(-len(values) // (4 * pieces)), 8)))


def _with_tails_split(knots: np.ndarray, ordered: np.ndarray, most: int) -> np.ndarray:
    """A ramp over a long tail, as of incomes, would give most of its rows nearly one value."""
    while len(knots) <= most:
        starts, ends = ordered.searchsorted(knots[:-1], "right"), ordered.searchsorted(knots[1:])
        middles = ordered.take((starts + ends) // 2, mode="clip")
        places = (middles - knots[:-1]) / np.diff(knots)
        is_split = (ends - starts >= _ROWS_TO_SPLIT) & (np.abs(places - 0.5) > 0.5 - _SQUEEZED)
        if not is_split.any():
            break
        knots = np.union1d(knots, middles[is_split][: most + 1 - len(knots)])
    return knots
