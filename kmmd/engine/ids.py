"""Group and class ids of any size, in any order, as the small numbers that the weights index by."""

from typing import NamedTuple

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import hardware
from kmmd.engine.pair_weights import Membership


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


def _numbered(*keys: Tensor) -> list[Tensor]:
    """For the first key, the first two and so on: ids below the number of rows, in their order."""
    order = sort_order(*keys)
    ordered = [backend.take(key, order) for key in keys]
    return [unsort(number_runs(*ordered[: last + 1]), order) for last in range(len(keys))]


def _numbered_groups(groups: Tensor) -> Tensor:
    """Most batches' ids are small already, and need no sorting. Nor do those of few rows."""
    if hardware.compares_all_ids(groups.shape[0]):
        return groups
    if groups.shape[0] is None:
        return _numbered(groups)[0]
    return ops.cond(
        ops.cast(ops.max(groups), "float32") < groups.shape[0],
        lambda: ops.cast(ops.maximum(groups, 0), "int32"),
        lambda: _numbered(groups)[0],
    )


def totals(values: Tensor, ids: Tensor | None) -> Tensor:
    """For each row, the sum of `values` over the rows that share its id (None: over all)."""
    if ids is None:
        return ops.sum(values, axis=0, keepdims=True)
    if hardware.compares_all_ids(ids.shape[0]):
        return backend.matmul(ops.cast(ids[:, None] == ids[None, :], ops.dtype(values)), values)
    return backend.take(ops.segment_sum(values, ids, ops.shape(ids)[0]), ids)


def identify(groups: Tensor, labels: Tensor | None, weight: Tensor) -> Membership:
    """`labels` are ids, or a matrix of soft labels. A negative id leaves its row out."""
    mass = ops.where((groups >= 0) & (weight > 0), weight, 0)[:, None]
    if labels is None:
        return Membership(_numbered_groups(groups), None, mass)
    if len(labels.shape) == 2:
        mass = ops.where(mass > 0, mass * ops.maximum(labels, 0), 0)
        return Membership(_numbered_groups(groups), None, mass)
    label, cell = _numbered(labels, groups)
    return Membership(cell, label, ops.where(labels[:, None] < 0, 0, mass))
