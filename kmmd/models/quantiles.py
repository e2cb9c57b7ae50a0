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
#: The kinds of column: any real number, a whole one, or only a value that many rows have.
REAL, WHOLE, FEW_VALUES = 1.0, 2.0, 3.0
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
        self.kinds = self.add_weight((columns,), "zeros", trainable=False, name="kinds")

    @property
    def is_adapted(self) -> bool:
        return bool(np.all(self.kinds.numpy()))

    def adapt(self, rows: np.ndarray) -> None:
        """Keep each column's quantiles, and its kind."""
        table, kinds = zip(*map(_described, rows.T, range(self.columns)), strict=True)
        self.table.assign(np.transpose(table))
        self.kinds.assign(np.array(kinds, "float32"))

    def call(self, scores: Tensor) -> Tensor:
        """The values at those scores."""
        shares = (1 + ops.erf(ops.cast(scores, "float32") / 2**0.5)) / 2
        place = ops.clip(shares * QUANTILES - 0.5, 0, QUANTILES - 1)
        below = ops.cast(ops.minimum(ops.floor(place), QUANTILES - 2), "int32")
        low, high = (ops.take_along_axis(self.table, below + i, axis=0) for i in (0, 1))
        rows = low + (place - ops.cast(below, "float32")) * (high - low)
        rows = ops.where(ops.equal(self.kinds, WHOLE), ops.round(rows), rows)
        return ops.where(ops.equal(self.kinds, FEW_VALUES), low, rows)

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


def _described(column: np.ndarray, index: int) -> tuple[np.ndarray, float]:
    """Quantiles from which no row's value can be worked out, and the column's kind."""
    from kmmd.support import anonymity  # it loads pandas

    is_shared, distinct = anonymity.is_shared(column), len(np.unique(column))
    is_category = distinct <= min(_MOST_CATEGORIES, len(column) / 2)
    if is_category and (lost := 1 - is_shared.mean()) > _NOTABLE_LOSS:
        warn(
            f"In the column {index}, {lost:.0%} of the rows have a value that under "
            f"{anonymity.LEAST_UNITS} rows share. Such values are not kept, so give more rows."
        )
    # The mean of some categories is no category.
    kept = column[is_shared] if is_category and is_shared.any() else column
    values, kind = anonymity.shared_values(kept.astype(float)), FEW_VALUES
    if not np.isin(values, column[is_shared]).all():
        kind = REAL if np.any(column % 1) else WHOLE
    return np.quantile(values, (np.arange(QUANTILES) + 0.5) / QUANTILES, method="nearest"), kind
