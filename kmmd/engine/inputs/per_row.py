"""Weights, ids and a nuisance as tensors, checked as far as their values are known."""

from typing import Any

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.inputs import categories
from kmmd.engine.inputs.padding import Room
from kmmd.kernels import matrices
from kmmd.kernels.matrices import Matrix
from kmmd.support import checks


def known(values: Any) -> np.ndarray | None:
    """The values of an array or a tensor, or None while it is being traced."""
    return values if isinstance(values, np.ndarray) else backend.concrete(values)


def _shaped(name: str, values: Any, room: Room, ranks: tuple[int, ...]) -> Any:
    """A NumPy array where the values are known, and else a padded tensor."""
    is_column = len(values.shape) == 2 and values.shape[1] == 1
    if not is_column and len(values.shape) not in ranks:
        expected = "(rows,) or (rows, columns)" if 2 in ranks else "(rows,)"
        raise ValueError(f"`{name}` must have the shape {expected}. Received: {values.shape}")
    checks.same_rows(name, values.shape[0], room.given)
    array = known(values)
    values = room.pad(values) if array is None else array
    return values[:, 0] if is_column else values


def weight(name: str, values: Any, room: Room) -> Tensor | None:
    if values is None:
        return None
    values = _shaped(name, matrices.numbers(name, values), room, (1,))
    if isinstance(values, np.ndarray):
        checks.every_row(name, np.isfinite(values) & (values >= 0), "numbers of 0 or more", values)
    return matrices.as_dtype(room.pad(values), room.dtype)


def groups(name: str, values: Any, room: Room) -> Tensor:
    """A vector of ids or, while tracing, perhaps one-hot rows."""
    return _ids(name, _column(name, values, room), room)


def _ids(name: str, values: Any, room: Room) -> Tensor:
    if isinstance(values, np.ndarray):
        # Numbering them here keeps 64-bit ids apart where the backend has 32 bits.
        return ops.convert_to_tensor(room.pad(categories.checked(name, values).ids))
    dtype = ops.dtype(values)
    if dtype == "string":
        raise ValueError(
            f"`{name}` must hold integer ids inside a model. Received: strings. "
            "keras.layers.StringLookup turns names into ids."
        )
    if "float" in dtype or len(values.shape) == 2:
        return ops.cast(values, "float64" if dtype == "float64" else "float32")
    return ops.cast(values, "int64" if dtype in ("int64", "uint64") else "int32")


def labels(name: str, values: Any, room: Room) -> Tensor | None:
    """A vector of class ids, or a matrix with the probability of each class."""
    if values is None:
        return None
    values = _column(name, values, room)
    if len(values.shape) == 1:
        return _ids(name, values, room)
    if isinstance(values, np.ndarray):
        good = np.isfinite(values) & (values >= 0)
        checks.every_row(name, good, "probabilities of 0 or more", values)
    return matrices.as_dtype(room.pad(values), room.dtype)


def class_ids(name: str, given: Any) -> bool | tuple[int, ...]:
    """True for all classes, False for none, or the ids of some."""
    if isinstance(given, bool | np.bool_ | None):
        return bool(given)
    ids = np.atleast_1d(given)
    if ids.ndim > 1 or not ids.size or ids.dtype.kind not in "biu" or ids.min() < 0:
        raise ValueError(f"`{name}` must be True or a list of class ids. Received: {given!r}")
    return tuple(map(int, ids))


def within(classes: bool | tuple[int, ...], values: Any) -> Any:
    """Labels that leave out the rows of all other classes."""
    if isinstance(classes, bool):
        return values
    values = ops.cast(values, "float32")
    if len(values.shape) == 1 or values.shape[1] == 1:
        is_chosen = ops.any(ops.stack([values == each for each in classes]), axis=0)
        return ops.where(is_chosen, values, -1)
    if max(classes) >= values.shape[1]:
        raise ValueError(
            f"`within_class` must hold ids under {values.shape[1]}, the number of classes. "
            f"Received: {list(classes)}"
        )
    return values * np.isin(np.arange(values.shape[1]), classes).astype("float32")


def nuisance(name: str, values: Any, room: Room) -> Matrix:
    values = matrices.numbers(name, values)
    checks.same_rows(name, matrices.row_count(name, values), room.given)
    return matrices.matrix(name, room.pad(values), room.dtype)


def _column(name: str, values: Any, room: Room) -> Any:
    is_tensor = matrices.is_tensor(values)
    values = backend.tensor(values) if is_tensor else categories.column(name, values)
    return _shaped(name, values, room, (1, 2))
