"""Users' arrays as the tensors that the engine takes, checked as far as their values are known."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd import backend, checks
from kmmd.backend import Tensor


def is_tensor(values: Any) -> bool:
    if isinstance(values, keras.KerasTensor):
        raise ValueError(
            "A symbolic Keras tensor has no values to compare. While building a model, use "
            "kmmd.MMDRegularization in place of the function."
        )
    return isinstance(values, keras.Variable) or ops.is_tensor(values)


def _array(name: str, values: Any) -> Any:
    return ops.convert_to_tensor(values) if is_tensor(values) else checks.numeric(name, values)


def _known(values: Any) -> np.ndarray | None:
    return values if isinstance(values, np.ndarray) else backend.concrete(values)


def _as_dtype(values: Any, dtype: str) -> Tensor:
    if isinstance(values, np.ndarray):
        return ops.convert_to_tensor(values.astype(dtype, copy=False), dtype)
    return ops.cast(values, dtype)


def samples(named: dict[str, Any]) -> list[Tensor]:
    """Each sample as a matrix. They are float64 if one of them is, and else float32."""
    arrays = {name: _array(name, values) for name, values in named.items()}
    wide = any("float64" in str(values.dtype) for values in arrays.values())
    wide = wide and keras.config.x64_mode() != "off"
    matrices = []
    for name, values in arrays.items():
        shape = tuple(values.shape)
        checks.has_rows(name, shape)
        if None in shape[1:] or "complex" in str(values.dtype):
            raise ValueError(
                f"`{name}` must hold real numbers in rows of a known size. "
                f"Received: shape {shape}, {values.dtype}"
            )
        values = _as_dtype(values, "float64" if wide else "float32")
        matrices.append(ops.reshape(values, [-1, math.prod(shape[1:])]))
    if len(matrices) == 2:
        first, second = named
        checks.same_width((first, second), matrices[0].shape[1], matrices[1].shape[1])
    return matrices


def _per_row(name: str, values: Any, like: Tensor, *, matrix: bool) -> Any:
    """`values` with one entry, or if allowed one row, for each row of `like`."""
    if len(values.shape) == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if len(values.shape) not in ((1, 2) if matrix else (1,)):
        expected = "(rows,) or (rows, columns)" if matrix else "(rows,)"
        raise ValueError(f"`{name}` must have the shape {expected}. Received: {values.shape}")
    checks.same_rows(name, values.shape[0], like.shape[0])
    return values


def weight(name: str, values: Any, like: Tensor) -> Tensor:
    values = _per_row(name, _array(name, values), like, matrix=False)
    if (known := _known(values)) is not None:
        checks.every_row(name, np.isfinite(known) & (known >= 0), "numbers of 0 or more", known)
    return _as_dtype(values, ops.dtype(like))


def host_ids(name: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ids from 0 for a vector of integers or names, with -1 for negative ones; and the names."""
    if values.dtype.kind == "O":
        missing = np.array([value is None or value != value for value in values])
        checks.every_row(name, ~missing, "an id or a name in every row", values)
        values = np.array(values.tolist())
    kept = np.ones(len(values), bool)
    if values.dtype.kind not in "US":
        if values.dtype.kind not in "iub":
            whole = np.isfinite(values) & (values == np.round(values))
            checks.every_row(name, whole, "whole numbers or names", values)
        kept = values >= 0
    ids = np.full(len(values), -1, "int32")
    names, ids[kept] = np.unique(values[kept], return_inverse=True)
    return ids, names


def from_one_hot(name: str, rows: np.ndarray) -> np.ndarray:
    """The column of each row's 1, or -1 for a row of zeros."""
    good = np.isin(rows, (0, 1)) & (rows.sum(axis=1, keepdims=True) <= 1)
    checks.every_row(name, good, "ids, or one-hot rows with a single 1 at most", rows)
    return np.where(rows.any(axis=1), rows.argmax(axis=1), -1).astype("int32")


def ids(name: str, values: Any, like: Tensor, *, soft: bool = False) -> Tensor:
    """A vector of ids. A matrix is one-hot, or with `soft` is kept as shares of classes."""
    values = ops.convert_to_tensor(values) if is_tensor(values) else np.asarray(values)
    values = _per_row(name, values, like, matrix=True)
    known = _known(values)
    if len(values.shape) == 2:
        if known is not None and soft:
            good = np.isfinite(known) & (known >= 0)
            checks.every_row(name, good, "probabilities of 0 or more", known)
        elif known is not None:
            return ops.convert_to_tensor(from_one_hot(name, known))
        values = _as_dtype(values, ops.dtype(like))
        if soft:
            return values
        return ops.where(
            ops.max(values, axis=1) > 0, ops.argmax(ops.cast(values, "float32"), axis=1), -1
        )
    if known is not None:
        # Numbering them here keeps 64-bit ids apart where the backend has 32 bits.
        return ops.convert_to_tensor(host_ids(name, known)[0])
    dtype = ops.dtype(values)
    if dtype == "string":
        raise ValueError(
            f"`{name}` must hold integer ids inside a model. Received: strings. "
            "keras.layers.StringLookup turns names into ids."
        )
    if "float" in dtype:
        return ops.cast(values, "float64" if dtype == "float64" else "float32")
    return ops.cast(values, "int64" if dtype in ("int64", "uint64") else "int32")


def require_finite(name: str, given: Any, kept: np.ndarray | None) -> None:
    """Refuse NaN in a NumPy array. A tensor passes it on, as loss scaling expects."""
    if not is_tensor(given) and kept is not None:
        values = checks.numeric(name, given).reshape(len(kept), -1)
        checks.every_row(name, np.isfinite(values) | ~kept[:, None], "finite numbers", values)
