"""A table's columns as a network's inputs, in layers that are exported with the model."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor
from kmmd.support.registry import register


@register
class TableEncoding(keras.layers.Layer):
    """Turns `(rows, columns)` numbers, where NaN is a missing value, into numbers near 0.

    Categories come as their numbers. Each list has an entry for each output, in this order.

    Args:
        ramps: `(column, low, high, mean)`: a rise from 0 at `low` to 1 at `high`, less its mean. A
            missing value gives 0. Ramps between quantiles tame a skewed column.
        indicators: `(column, value)`: 1 where the column has that value.
        missing: Columns: 1 where the value is missing.
        tolerance: How far rounding may have moved a value from an indicator's.
        **kwargs: Those of `keras.layers.Layer`.
    """

    def __init__(
        self,
        ramps: Sequence[Sequence[float]] = (),
        indicators: Sequence[Sequence[float]] = (),
        missing: Sequence[int] = (),
        tolerance: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.ramps = np.array(ramps, "float32").reshape(-1, 4)
        self.indicators = np.array(indicators, "float32").reshape(-1, 2)
        self.missing, self.tolerance = np.array(missing, "int32"), tolerance

    def call(self, table: Tensor) -> Tensor:
        """Encode a batch.

        Args:
            table: Numbers of the shape `(rows, columns)`.

        Returns:
            A column for each ramp, indicator and missing value.
        """
        by_column = ops.transpose(table)  # whole rows are much faster to gather than entries

        def columns(indices: np.ndarray) -> Tensor:
            return ops.take(by_column, indices.astype("int32"), axis=0)

        parts = []
        if len(self.ramps):
            source, low, high, mean = self.ramps.T[:, :, None]
            values = columns(source[:, 0])
            risen = ops.clip((values - low) / (high - low), 0, 1) - mean
            parts.append(ops.where(ops.isnan(values), 0, risen))
        if len(self.indicators):
            source, value = self.indicators.T
            has_value = ops.abs(columns(source) - value[:, None]) <= self.tolerance
            parts.append(ops.cast(has_value, "float32"))
        if len(self.missing):
            parts.append(ops.cast(ops.isnan(columns(self.missing)), "float32"))
        return ops.transpose(ops.concatenate(parts, axis=0))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], len(self.ramps) + len(self.indicators) + len(self.missing)

    def get_config(self) -> dict[str, Any]:
        names = ("ramps", "indicators", "missing")
        arrays = {name: getattr(self, name).tolist() for name in names}
        return {**super().get_config(), **arrays, "tolerance": self.tolerance}


@register
class Centring(keras.layers.Layer):
    """Subtracts a column's origin in float64, so that float32 can then tell its values apart."""

    def __init__(self, origin: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float64"})
        self.origin = origin

    def call(self, values: Tensor) -> Tensor:
        return ops.cast(values - ops.convert_to_tensor(self.origin, "float64"), "float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "origin": self.origin}
