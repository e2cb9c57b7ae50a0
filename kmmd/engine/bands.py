"""Rows cut into bands of equal size. Two bands make a tile."""

from typing import Any, NamedTuple

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.batch import map_tensors


class Layout(NamedTuple):
    """Each is an int, or a tensor where the number of rows is unknown while tracing."""

    bands: Any
    size: Any


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def cut(values: Any, layout: Layout) -> Any:
    """Nested `(N, ...)` tensors as `(bands, size, ...)`, padded with zeros."""

    def one(x: Tensor) -> Tensor:
        padding = [[0, layout.bands * layout.size - ops.shape(x)[0]]]
        padded = ops.pad(x, padding + [[0, 0]] * (len(x.shape) - 1))
        return ops.reshape(padded, [*layout, *x.shape[1:]])

    return map_tensors(one, values)


def join(stack: Tensor, rows: Any) -> Tensor:
    """The reverse of `cut`, for one matrix."""
    return ops.reshape(stack, [-1, stack.shape[-1]])[:rows]


def pick(stacks: Any, index: Tensor) -> Any:
    return map_tensors(lambda x: backend.take(x, index), stacks)


def put(stack: Tensor, index: Tensor, value: Tensor) -> Tensor:
    start = [index] + [ops.zeros_like(index)] * (len(stack.shape) - 1)
    return ops.slice_update(stack, ops.stack(start), value[None])


def add_at(stack: Tensor, index: Tensor, value: Tensor) -> Tensor:
    return put(stack, index, backend.take(stack, index) + value)
