"""Group and class ids of any size, in any order, as the small numbers that the weights index by."""

from typing import NamedTuple

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.weights import Rows


class Ids(NamedTuple):
    values: Tensor
    invalid: (
        Tensor  # whether an eager call would have refused, or warned of, what they were made from
    )


def whole(values: Tensor, counted: Tensor = True) -> Ids:
    """Integer ids from a vector of numbers, or from one-hot rows, where zeros give -1.

    Only the rows that `counted` marks can be invalid.
    """
    if len(values.shape) == 2:
        one_hot = ops.all((values == 0) | (values == 1), axis=1) & (ops.sum(values, axis=1) == 1)
        column = ops.argmax(ops.cast(values, "float32"), axis=1)
        ids = ops.where(ops.max(values, axis=1) > 0, column, -1)
        return Ids(ids, ops.any(~one_hot & counted))
    if "float" not in ops.dtype(values):
        return Ids(values, ops.convert_to_tensor(False))
    return Ids(ops.cast(values, "int32"), ops.any((values != ops.round(values)) & counted))


def sort_order(*keys: Tensor) -> Tensor:
    """The order that sorts by the first key, then by the second, and so on."""
    order = ops.argsort(keys[-1])
    for key in reversed(keys[:-1]):
        order = backend.take(order, ops.argsort(backend.take(key, order)))
    return order


def number_runs(*keys: Tensor) -> Tensor:
    """Number the runs of equal keys from 0."""
    changes = sum(ops.cast(key[1:] != key[:-1], "int32") for key in keys)
    return ops.cumsum(ops.pad(ops.minimum(changes, 1), [[1, 0]]), axis=0)


def unsort(values: Tensor, order: Tensor) -> Tensor:
    return ops.segment_sum(values, order, ops.shape(order)[0])


def identify(groups: Tensor, labels: Tensor | None, weight: Tensor) -> Rows:
    """`labels` are ids, or a matrix of soft labels. A negative id leaves its row out."""
    mass = ops.where((groups >= 0) & (weight > 0), weight, 0)[:, None]
    if labels is None or len(labels.shape) == 2:
        order = sort_order(groups)
        if labels is not None:
            mass = ops.where(mass > 0, mass * ops.maximum(labels, 0), 0)
        return Rows(unsort(number_runs(backend.take(groups, order)), order), None, mass)
    order = sort_order(labels, groups)
    cell = number_runs(backend.take(labels, order), backend.take(groups, order))
    label = number_runs(backend.take(labels, order))
    return Rows(unsort(cell, order), unsort(label, order), ops.where(labels[:, None] < 0, 0, mass))
