"""Centring, standardising, bandwidths and distances."""

import numpy as np
from keras import ops

from kmmd.backend import Tensor, matmul, take
from kmmd.engine.weights import positions
from kmmd.kernels import Radial

#: Below this a variance counts as none: its inverse must stay finite in float32.
NO_SPREAD = 1e-24
#: The median distance is taken over this many rows at most.
MEDIAN_ROWS = 512
#: Up to this width distances come from differences. Rows in few dimensions often lie closer
#: together than a Gram matrix can resolve.
NARROW = 4


def mean_parts(features: Tensor, share: Tensor, *, gradient: bool) -> tuple[Tensor, Tensor]:
    """The mean of the rows under `share`, in two parts: one of the rows, and the rest."""
    # Taking them off in turn leaves exact zeros where a feature is constant.
    pivot = ops.stop_gradient(take(features, ops.argmax(ops.cast(share, "float32"))))
    if gradient:
        return pivot, ops.sum(share[:, None] * (features - pivot), axis=0)
    return pivot, ops.stop_gradient(matmul(share[None], features - pivot)[0])  # faster on a CPU


def inverse_root(variance: Tensor) -> Tensor:
    """`1 / sqrt(variance)`, and 1 with no gradient where there is no spread."""
    return ops.rsqrt(ops.where(variance < NO_SPREAD, 1, variance))


def variances(centred: Tensor, share: Tensor) -> Tensor:
    return ops.sum(share[:, None] * centred * centred, axis=0)


def mean_square_distance(centred: Tensor, share: Tensor) -> Tensor:
    return 2 * ops.sum(share * squared_norms(centred))


def squared_norms(rows: Tensor) -> Tensor:
    return ops.sum(rows * rows, axis=-1)


def squared_distances(
    a: Tensor, b: Tensor, a_norms: Tensor, b_norms: Tensor, *, snap: bool
) -> Tensor:
    """All squared distances. With `snap`, those within rounding error of 0 are exactly 0."""
    if a.shape[1] <= NARROW:
        return sum(ops.square(a[:, k, None] - b[None, :, k]) for k in range(a.shape[1]))
    norms = a_norms[:, None] + b_norms[None, :]
    distances = norms - 2 * matmul(a, b, transpose_b=True)
    noise = 8 * float(np.finfo(ops.dtype(a)).eps) * norms if snap else 0
    return ops.where(distances <= noise, 0, distances)


def sample_pairs(centred: Tensor, share: Tensor, size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Up to `size` evenly spaced rows of those in use, their distances, and which pairs count."""
    kept = share > 0
    count = ops.sum(ops.cast(kept, "int32"))
    slot = ops.arange(size, dtype="int32")
    # slot * count // size, in a form that cannot overflow
    rank = ops.where(count > size, slot * (count // size) + slot * (count % size) // size, slot)
    ranks = ops.where(kept, ops.cumsum(ops.cast(kept, "int32"), axis=0) - 1, ops.shape(share)[0])
    by_rank = ops.segment_sum(positions(share), ranks, ops.shape(share)[0] + 1)
    rows = take(centred, take(by_rank, ops.minimum(rank, ops.maximum(count - 1, 0))))
    fixed = ops.stop_gradient(rows)
    norms = squared_norms(fixed)
    distances = ops.stop_gradient(squared_distances(fixed, fixed, norms, norms, snap=True))
    return rows, distances, (slot[:, None] < slot[None, :]) & (slot[None, :] < count)


def median_square_distance(centred: Tensor, share: Tensor) -> Tensor:
    """The square of the median distance between distinct rows, differentiable."""
    size = ops.shape(share)[0]
    size = min(size, MEDIAN_ROWS) if isinstance(size, int) else ops.minimum(size, MEDIAN_ROWS)
    rows, distances, pairs = sample_pairs(centred, share, size)
    pairs = pairs & (distances > 0)
    count = ops.sum(ops.cast(pairs, "int32"))
    order = ops.argsort(ops.reshape(ops.where(pairs, distances, np.inf), [-1]))
    middle = take(order, ops.stack([ops.maximum(count - 1, 0) // 2, count // 2]))
    squares = squared_norms(take(rows, middle // size) - take(rows, middle % size))
    return ops.square(ops.mean(1 / inverse_root(squares)))


def inverse_bandwidth(kernel: Radial, centred: Tensor, share: Tensor) -> Tensor:
    """One over the kernel's widest bandwidth."""
    if kernel.scale is None:
        return ops.convert_to_tensor(1 / kernel.widths[0], ops.dtype(centred))
    measure = mean_square_distance if kernel.bandwidth == "auto" else median_square_distance
    return inverse_root(measure(centred, share)) / kernel.widths[0]


def evaluate(kernel: Radial, u: Tensor) -> tuple[Tensor, Tensor]:
    """The kernel's value and slope, both finite at a distance of 0."""
    if kernel.smooth:
        return kernel.mixture(u)
    value, slope = kernel.mixture(ops.where(u == 0, 1, u))
    at_zero = kernel.profile(ops.zeros((), ops.dtype(u)))
    return ops.where(u == 0, at_zero, value), ops.where(u == 0, 0, slope)
