"""Columns of any shape and unit as normal scores, and back."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor
from kmmd.support.registry import register
from kmmd.support.warning import warn

#: The quantiles that are kept of each column. It is a power of 2, for the bisection.
QUANTILES = 512
#: From fewer rows, the quantiles would describe single ones.
LEAST_ROWS = 20
#: The kinds of quantile: one that stands for any real number nearby, for a whole one, or only for
#: itself, as a value that many rows have does.
REAL, WHOLE, COMMON = 1.0, 2.0, 3.0
#: A column with at most this many values holds categories. Losing this share of its rows is told.
_MOST_CATEGORIES, _NOTABLE_LOSS = 20, 0.05


@register
class Quantiles(keras.layers.Layer):
    """Turns standard normal scores into values with each column's own distribution.

    A network before it need only learn how the columns go together.

    Args:
        columns: Their number.
        **kwargs: As for `keras.layers.Layer`.
    """

    def __init__(self, columns: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.columns, self.built = columns, True
        self.table = self.add_weight((QUANTILES, columns), "zeros", trainable=False, name="table")
        self.kinds = self.add_weight((QUANTILES, columns), "zeros", trainable=False, name="kinds")

    @property
    def is_adapted(self) -> bool:
        return bool(np.all(self.kinds.numpy()))

    def adapt(self, rows: np.ndarray) -> None:
        """Keep each column's quantiles, and their kinds."""
        units = _people(rows)
        table, kinds = zip(*(_described(x, i, units) for i, x in enumerate(rows.T)), strict=True)
        self.table.assign(np.transpose(table))
        self.kinds.assign(np.transpose(kinds).astype("float32"))

    def call(self, scores: Tensor) -> Tensor:
        """The values at those scores."""
        shares = (1 + ops.erf(ops.cast(scores, "float32") / 2**0.5)) / 2
        place = ops.clip(shares * QUANTILES - 0.5, 0, QUANTILES - 1)
        below = ops.cast(ops.minimum(ops.floor(place), QUANTILES - 2), "int32")
        low, high, kind, next_kind = (
            ops.take_along_axis(x, below + i, axis=0)
            for x in (self.table, self.kinds)
            for i in (0, 1)
        )
        share = place - ops.cast(below, "float32")
        rows = low + share * (high - low)
        rows = ops.where(ops.equal(kind, WHOLE), ops.round(rows), rows)
        # No row may lie in the gap beside a common value, such as an amount of 0.
        is_gap = ops.equal(ops.maximum(kind, next_kind), COMMON)
        nearest = ops.where(share < 0.5, low, high)
        return ops.where(is_gap, nearest, rows)

    def scores(self, rows: Tensor, draws: Tensor) -> Tensor:
        """The inverse. `draws` are uniform, and spread equal values over their ranks."""
        under, up_to = (self._count(rows, compare) for compare in (ops.less, ops.less_equal))
        shares = (under + draws * (up_to - under + 1)) / (QUANTILES + 1)
        return 2**0.5 * ops.erfinv(ops.clip(2 * shares - 1, -0.9999, 0.9999))

    def _count(self, rows: Tensor, compare: Any) -> Tensor:
        """For each cell, how many of its column's quantiles compare so with it, by bisection."""
        count = ops.zeros_like(rows, "int32")
        for step in [*(QUANTILES >> i for i in range(1, QUANTILES.bit_length())), 1]:
            quantile = ops.take_along_axis(self.table, count + step - 1, axis=0)
            count += step * ops.cast(compare(quantile, rows), "int32")
        return ops.cast(count, "float32")

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "columns": self.columns}


def _people(rows: np.ndarray) -> np.ndarray | None:
    """A number for each row, which its repeats share, so that they do not pass for many people.

    Unlike `copies.people`, it takes large whole numbers for measurements, since quantiles are
    handed out as rows. The values of one column alone repeat by nature.
    """
    from kmmd.evidence import arrays, copies  # they load pandas

    same = arrays.distinct_rows(rows)
    distinct = rows[np.unique(same, return_index=True)[1]]
    if rows.shape[1] < 2 or not LEAST_ROWS <= len(distinct) < len(rows):
        return None
    has_measurement = any(
        len(set(x)) > 0.9 * len(x) and (np.any(x % 1) or np.ptp(x) > 10 * len(x))
        for x in distinct.T
    )
    if not (has_measurement or copies.are_too_varied(distinct)):
        return None
    same = copies.apart(same, np.count_nonzero(rows, axis=1) == 0)
    if (repeats := 1 - (same.max() + 1) / len(rows)) > 0.5:
        warn(
            f"{repeats:.0%} of the rows repeat an earlier one, and may be one person's. So a value "
            "is generated exactly only if 8 different rows have it."
        )
    return same


def _described(column: np.ndarray, index: int, units: Any) -> tuple[np.ndarray, np.ndarray]:
    """Quantiles from which no row's value can be worked out, and their kinds."""
    from kmmd.support import anonymity  # it loads pandas

    is_shared, distinct = anonymity.is_shared(column, units), len(np.unique(column))
    is_whole = not np.any(column % 1)
    is_category = is_whole and distinct <= min(_MOST_CATEGORIES, len(column) / 2)
    if is_category and (lost := 1 - is_shared.mean()) > _NOTABLE_LOSS:
        warn(
            f"In the column {index}, {lost:.0%} of the rows have a value that under "
            f"{anonymity.LEAST_UNITS} {'rows' if units is None else 'different rows'} share. Such "
            "values are not kept."
        )
    # The mean of some categories is no category.
    kept = np.where(is_shared, column, np.nan) if is_category and is_shared.any() else column
    values = anonymity.shared_values(kept.astype(float), units)
    table = np.quantile(values, (np.arange(QUANTILES) + 0.5) / QUANTILES, method="nearest")
    table = table.round() if is_whole else table
    is_common = np.isin(table, column[is_shared])
    return table, np.where(is_common, COMMON, WHOLE if is_whole else REAL)
