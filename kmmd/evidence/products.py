"""Products of a kernel matrix with many columns, one tile at a time.

Tiles are padded to a few fixed shapes and bandwidths are plain inputs, so one compilation serves
other data, other sizes and other bandwidths.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops
from scipy.spatial.distance import pdist

from kmmd import backend
from kmmd.backend import Tensor
from kmmd.engine import geometry
from kmmd.kernels import Kernel, Radial


class Component(NamedTuple):
    """One bandwidth of one term of a kernel."""

    weight: float
    shape: Radial | None  # at a bandwidth of 1; None for the linear kernel
    bandwidth: float


def components(kernel: Kernel, centred: np.ndarray, seed: int) -> list[Component]:
    """The kernel's parts, with bandwidths that depend on the rows and not on their order."""
    parts = []
    for weight, term in kernel.terms():
        if not isinstance(term, Radial):
            parts.append(Component(weight, None, 1.0))
            continue
        base = 1.0
        if term.bandwidth == "auto":
            base = float(np.sqrt(2 * centred.var(axis=0).sum()))
        elif term.bandwidth == "median":
            rows = np.random.default_rng(seed).permutation(len(centred))[: geometry.MEDIAN_ROWS]
            distances = pdist(centred[rows])
            base = float(np.median(distances[distances > 0])) if distances.any() else 0.0
        shape = copy.deepcopy(term)
        shape.bandwidth, shape.scale = 1.0, None
        parts += [Component(weight / len(term.widths), shape, (base or 1) * w) for w in term.widths]
    return parts


@functools.lru_cache(maxsize=32)
def compiled(shape: Radial) -> Callable[..., Any]:
    def tile(a: Tensor, b: Tensor, columns: Tensor, typical: Tensor) -> Tensor:
        norms = geometry.squared_norms(a), geometry.squared_norms(b)
        u = geometry.squared_distances(a, b, *norms, snap=True)
        level = geometry.evaluate(shape, typical)[0]
        return backend.matmul(geometry.evaluate(shape, u)[0] - level, columns)

    return backend.compile_rows(tile)


def _bands(values: np.ndarray, size: int, multiple: int) -> list[Tensor]:
    def band(start: int) -> Tensor:
        part = values[start : start + size].astype("float32")
        padding = [(0, size - len(part)), (0, -part.shape[1] % multiple)]
        return ops.convert_to_tensor(np.pad(part, padding))

    return [band(start) for start in range(0, len(values), size)]


def _tile_products(
    part: Component, centred: np.ndarray, columns: np.ndarray, *, upper: bool
) -> Iterator[tuple[slice, np.ndarray]]:
    """For each band of rows, its part of `K @ columns`; or of the upper triangle's, doubled."""
    assert part.shape is not None
    size = 128 if len(centred) <= 256 else 512
    points = centred / part.bandwidth
    rows = _bands(points, size, geometry.NARROW if points.shape[1] <= geometry.NARROW else 16)
    weights = _bands(columns, size, 128)
    typical = ops.convert_to_tensor(np.float32(2 * points.var(axis=0).sum()))
    tile = compiled(part.shape)
    for i, left in enumerate(rows):
        total = np.zeros(weights[0].shape, "float64")
        for j in range(i if upper else 0, len(rows)):
            total += np.asarray(tile(left, rows[j], weights[j], typical)) * (1 + (upper and j > i))
        yield slice(i * size, (i + 1) * size), total[: len(centred) - i * size, : columns.shape[1]]


def quadratic_forms(part: Component, centred: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`vᵀ K v` for each column `v`, whose entries must add up to 0."""
    if part.shape is None:
        return np.square(centred.T @ columns).sum(axis=0)
    bands = _tile_products(part, centred, columns, upper=True)
    return np.sum([np.sum(columns[rows] * total, axis=0) for rows, total in bands], axis=0)


def product(part: Component, centred: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`K @ columns` without the diagonal of `K`, and up to a constant added to the kernel."""
    if part.shape is None:
        return centred @ (centred.T @ columns) - np.square(centred).sum(axis=1)[:, None] * columns
    u = np.array([0, 2 * centred.var(axis=0).sum() / part.bandwidth**2], "float32")
    at_zero, level = np.asarray(part.shape.profile(ops.convert_to_tensor(u)))
    bands = _tile_products(part, centred, columns, upper=False)
    return np.concatenate([total for _, total in bands]) - (at_zero - level) * columns
