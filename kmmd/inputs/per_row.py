"""Weights, ids and a nuisance as tensors, checked as far as their values are known."""

from typing import Any

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.geometry import matrices
from kmmd.geometry.matrices import Matrix
from kmmd.inputs import categories
from kmmd.support import checks


def known(values: Any) -> np.ndarray | None:
    """The values of an array or a tensor, or None while it is being traced."""
    return values if isinstance(values, np.ndarray) else backend.concrete(values)


def _shaped(name: str, values: Any, like: Tensor, ranks: tuple[int, ...]) -> Any:
    if len(values.shape) == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if len(values.shape) not in ranks:
        expected = "(rows,) or (rows, columns)" if 2 in ranks else "(rows,)"
        raise ValueError(f"`{name}` must have the shape {expected}. Received: {values.shape}")
    checks.same_rows(name, values.shape[0], like.shape[0])
    return values


def weight(name: str, values: Any, like: Tensor) -> Tensor | None:
    if values is None:
        return None
    values = _shaped(name, matrices.numbers(name, values), like, (1,))
    if (array := known(values)) is not None:
        checks.every_row(name, np.isfinite(array) & (array >= 0), "numbers of 0 or more", array)
    return matrices.as_dtype(values, ops.dtype(like))


def groups(name: str, values: Any, like: Tensor) -> Tensor:
    """A vector of ids or, while tracing, perhaps one-hot rows."""
    values = _column(name, values, like)
    if (array := known(values)) is not None:
        # Numbering them here keeps 64-bit ids apart where the backend has 32 bits.
        return ops.convert_to_tensor(categories.checked(name, array).ids)
    dtype = ops.dtype(values)
    if dtype == "string":
        raise ValueError(
            f"`{name}` must hold integer ids inside a model. Received: strings. "
            "keras.layers.StringLookup turns names into ids."
        )
    if "float" in dtype or len(values.shape) == 2:
        return ops.cast(values, "float64" if dtype == "float64" else "float32")
    return ops.cast(values, "int64" if dtype in ("int64", "uint64") else "int32")


def labels(name: str, values: Any, like: Tensor) -> Tensor | None:
    """A vector of class ids, or a matrix with the probability of each class."""
    if values is None:
        return None
    values = _column(name, values, like)
    if len(values.shape) == 1:
        return groups(name, values, like)
    if (array := known(values)) is not None:
        good = np.isfinite(array) & (array >= 0)
        checks.every_row(name, good, "probabilities of 0 or more", array)
    return matrices.as_dtype(values, ops.dtype(like))


def nuisance(name: str, values: Any, like: Tensor) -> Matrix:
    found = matrices.matrix(name, matrices.numbers(name, values), ops.dtype(like))
    checks.same_rows(name, found.values.shape[0], like.shape[0])
    return found


def _column(name: str, values: Any, like: Tensor) -> Any:
    is_tensor = matrices.is_tensor(values)
    values = ops.convert_to_tensor(values) if is_tensor else categories.column(name, values)
    return _shaped(name, values, like, (1, 2))
