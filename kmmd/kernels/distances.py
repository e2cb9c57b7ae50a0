"""Distances between rows, and their typical size. `share` weighs the rows, and adds up to 1."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend

#: Below this a variance counts as none: its inverse must stay finite in float32.
NO_SPREAD = 1e-24
#: The median distance is taken over this many rows at most.
MEDIAN_ROWS = 512
#: Up to this width distances come from differences. Rows in few dimensions often lie closer
#: together than a Gram matrix can resolve.
NARROW = 4


class Points(NamedTuple):
    rows: Tensor
    norms: Tensor  # squared

    @classmethod
    def of(cls, rows: Tensor) -> "Points":
        return cls(rows, squared_norms(rows))


class SampledRows(NamedTuple):
    """Evenly spaced rows of those in use. The first `count` are distinct; the rest is padding."""

    rows: Tensor
    count: Tensor
    squared_distances: Tensor
    apart: Tensor  # the pairs i < j of distinct rows whose distance is above 0


def positions(like: Tensor) -> Tensor:
    return ops.arange(ops.shape(like)[0], dtype="int32")


def ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """`top / bottom`, and 0 where `bottom` is 0."""
    return ops.where(bottom > 0, top / ops.where(bottom > 0, bottom, 1), 0)


def inverse_root(variance: Tensor) -> Tensor:
    """`1 / sqrt(variance)`, and 1 with no gradient where there is no spread."""
    return ops.rsqrt(ops.where(variance < NO_SPREAD, 1, variance))


def squared_norms(rows: Tensor) -> Tensor:
    return ops.sum(rows * rows, axis=-1)


def needs_light_steps(shape: Sequence[int | None]) -> bool:
    """Whether a matrix of this shape is best made in more steps, each with little arithmetic.

    On a CPU, XLA shares a step among cores if it does over one operation for each byte that it
    moves. At these sizes, waking a core takes longer than the whole step.
    """
    return None not in shape and 40**2 <= math.prod(shape) < 145**2  # type: ignore[arg-type]


def _differences_by_product(a: Tensor, b: Tensor) -> list[Tensor]:
    """For each feature, `a_i - b_j`. The product only multiplies by 0 and 1, so it is exact."""
    rows, width = b.shape
    picks = ops.convert_to_tensor(np.repeat(np.eye(width), rows, axis=1), ops.dtype(b))
    right = ops.concatenate([picks, -ops.reshape(ops.transpose(b), [1, -1])])
    differences = backend.matmul(ops.pad(a, [[0, 0], [0, 1]], constant_values=1), right)
    return [differences[:, k * rows : (k + 1) * rows] for k in range(width)]


def squared_distances(
    a: Points, b: Points, *, snap: bool, products: Tensor | None = None
) -> Tensor:
    """All squared distances between two sets of centred rows.

    Args:
        snap: Make the distances that are within rounding error of 0 exactly 0.
        products: `a @ bᵀ`, from a caller that needs to differentiate through it.
    """
    width = a.rows.shape[1]
    if width <= NARROW:
        if products is None and needs_light_steps((a.rows.shape[0], b.rows.shape[0])):
            return sum(map(ops.square, _differences_by_product(a.rows, b.rows)))
        columns = ops.transpose(b.rows)
        if products is None:
            # XLA stores a product's result. It would fold a transposition, and all the steps that
            # made the rows, into its work on each pair, which is seven times slower on a CPU.
            columns = backend.matmul(ops.eye(width, dtype=ops.dtype(columns)), columns)
        return sum(ops.square(a.rows[:, k, None] - columns[k]) for k in range(width))
    if products is None:
        products = backend.matmul(a.rows, b.rows, transpose_b=True)
    norms = a.norms[:, None] + b.norms[None, :]
    distances = norms - 2 * products
    noise = 8 * float(np.finfo(ops.dtype(a.rows)).eps) * norms if snap else 0
    return ops.where(distances <= noise, 0, distances)


def mean_square_distance(centred: Tensor, share: Tensor) -> Tensor:
    return 2 * ops.sum(share * squared_norms(centred))


def sample_rows(centred: Tensor, share: Tensor, size: Tensor) -> SampledRows:
    kept, total = share > 0, ops.shape(share)[0]
    so_far = ops.cumsum(ops.cast(kept, "int32"), axis=0)
    count = so_far[-1]
    slot = ops.arange(size, dtype="int32")
    # slot * count // size, in a form that cannot overflow
    rank = ops.where(count > size, slot * (count // size) + slot * (count % size) // size, slot)
    ranks = ops.where(kept, so_far - 1, total)
    by_rank = ops.segment_sum(positions(share), ranks, total + 1)
    chosen = backend.take(by_rank, ops.minimum(rank, ops.maximum(count - 1, 0)))
    rows = backend.take(centred, chosen)
    points = Points.of(ops.stop_gradient(rows))
    squares = ops.stop_gradient(squared_distances(points, points, snap=True))
    apart = (slot[:, None] < slot[None, :]) & (slot[None, :] < count) & (squares > 0)
    return SampledRows(rows, ops.minimum(count, size), squares, apart)


def median_square_distance(centred: Tensor, share: Tensor) -> Tensor:
    """The square of the median distance between distinct rows, differentiable."""
    size = ops.shape(share)[0]
    size = min(size, MEDIAN_ROWS) if isinstance(size, int) else ops.minimum(size, MEDIAN_ROWS)
    sample = sample_rows(centred, share, size)
    pairs = ops.sum(ops.cast(sample.apart, "int32"))
    order = ops.argsort(
        ops.reshape(ops.where(sample.apart, sample.squared_distances, np.inf), [-1])
    )
    middle = backend.take(order, ops.stack([ops.maximum(pairs - 1, 0) // 2, pairs // 2]))
    first, second = (backend.take(sample.rows, index) for index in (middle // size, middle % size))
    return ops.square(ops.mean(1 / inverse_root(squared_norms(first - second))))
