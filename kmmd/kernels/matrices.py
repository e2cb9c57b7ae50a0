"""Arrays and tensors of any dtype as float matrices, without rounding their differences away."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.support import checks

_LONG_INTEGERS = ("int32", "uint32", "int64", "uint64")


class Matrix(NamedTuple):
    """One sample in each row. The true numbers are `values + remainder`."""

    values: Tensor
    #: What the cast to float rounded off, if it can have. In float32, times near 1.7e9 seconds
    #: lie 128 apart; the remainder brings their differences back once the rows are centred.
    remainder: Tensor | None = None

    def less_row(self, index: Tensor) -> Tensor:
        """Each row less the one at `index`, through which no gradient flows."""
        offsets = self.values - ops.stop_gradient(backend.take(self.values, index))
        if self.remainder is None:
            return offsets
        return offsets + (self.remainder - backend.take(self.remainder, index))


def is_tensor(values: Any) -> bool:
    if isinstance(values, keras.KerasTensor):
        raise ValueError(
            "A symbolic Keras tensor has no values to compare. While building a model, use a "
            "layer such as kmmd.MMDRegularization in place of the function."
        )
    return isinstance(values, keras.Variable) or ops.is_tensor(values)


def numbers(name: str, values: Any) -> Any:
    """A tensor as it is, a variable as its value, and anything else as a NumPy array."""
    return backend.tensor(values) if is_tensor(values) else checks.numeric(name, values)


def as_dtype(values: Any, dtype: str) -> Tensor:
    if isinstance(values, np.ndarray):
        return ops.convert_to_tensor(values.astype(dtype, copy=False), dtype)
    return ops.cast(values, dtype)


def common_dtype(arrays: list[Any]) -> str:
    """float64 if one of the arrays is and the backend has it, and else float32."""
    wide = any("float64" in str(values.dtype) for values in arrays)
    return keras.backend.result_type("float64", "float32") if wide else "float32"


def row_count(name: str, values: Any) -> int | None:
    """For the result of `numbers`, which is refused if it cannot become a matrix."""
    shape = tuple(values.shape)
    checks.has_rows(name, shape)
    if None in shape[1:] or "complex" in str(values.dtype):
        raise ValueError(
            f"`{name}` must hold real numbers in rows of a known size. "
            f"Received: shape {shape}, {values.dtype}"
        )
    return shape[0]


def matrix(name: str, values: Any, dtype: str) -> Matrix:
    """The result of `numbers` with its rows flattened."""
    row_count(name, values)
    rounded, flat = as_dtype(values, dtype), [-1, math.prod(values.shape[1:])]
    remainder = _remainder(values, rounded)
    return Matrix(
        ops.reshape(rounded, flat), None if remainder is None else ops.reshape(remainder, flat)
    )


def matching(named: dict[str, Any]) -> list[Matrix]:
    """Two samples as matrices of one dtype, with the same features in the same order."""
    arrays = {name: numbers(name, x) for name, x in checks.matched_columns(named).items()}
    dtype = common_dtype(list(arrays.values()))
    first, second = (matrix(name, values, dtype) for name, values in arrays.items())
    checks.same_width(tuple(named), first.values.shape[1], second.values.shape[1])
    return [first, second]


def stacked(matrices: list[Matrix]) -> Matrix:
    """The rows of all the matrices."""
    values = ops.concatenate([part.values for part in matrices])
    if all(part.remainder is None for part in matrices):
        return Matrix(values)
    rests = [ops.zeros_like(m.values) if m.remainder is None else m.remainder for m in matrices]
    return Matrix(values, ops.concatenate(rests))


def _remainder(values: Any, rounded: Tensor) -> Tensor | None:
    dtype = ops.dtype(rounded)
    if isinstance(values, np.ndarray):
        if np.can_cast(values.dtype, dtype) and values.dtype.name not in _LONG_INTEGERS:
            return None
        exact = values.astype(np.longdouble if values.dtype.kind in "iu" else values.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            remainder = np.nan_to_num(exact - values.astype(dtype), posinf=0, neginf=0)
        return as_dtype(remainder, dtype) if remainder.any() else None
    if ops.dtype(values) not in _LONG_INTEGERS:
        return None
    difference = values - ops.cast(rounded, ops.dtype(values))
    return ops.cast(ops.cast(difference, ops.dtype(values).removeprefix("u")), dtype)
