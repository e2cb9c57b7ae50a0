"""Columns of any shape and unit as normal scores, and back."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor
from kmmd.support.registry import register

#: The quantiles that are kept of each column. It is a power of 2, for the bisection.
QUANTILES = 512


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
        self.is_whole = self.add_weight((columns,), "zeros", trainable=False, name="is_whole")

    @property
    def is_adapted(self) -> bool:
        return bool(np.any(self.table.numpy()))

    def adapt(self, rows: np.ndarray) -> None:
        """No quantile is a value that only a few rows have."""
        from kmmd.support.anonymity import shared_values  # it loads pandas

        shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
        table = [np.quantile(shared_values(column), shares, method="nearest") for column in rows.T]
        self.table.assign(np.transpose(table))
        self.is_whole.assign(np.all(rows % 1 == 0, axis=0).astype("float32"))

    def call(self, scores: Tensor) -> Tensor:
        """A column of whole numbers stays one."""
        shares = (1 + ops.erf(ops.cast(scores, "float32") / 2**0.5)) / 2
        place = ops.clip(shares * QUANTILES - 0.5, 0, QUANTILES - 1)
        below = ops.cast(ops.minimum(ops.floor(place), QUANTILES - 2), "int32")
        low, high = (ops.take_along_axis(self.table, below + i, axis=0) for i in (0, 1))
        rows = low + (place - ops.cast(below, "float32")) * (high - low)
        return ops.where(self.is_whole > 0, ops.round(rows), rows)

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
