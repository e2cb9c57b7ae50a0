"""Products of a kernel matrix with many columns, by the engine's tiled pass.

Rows and columns are padded to a few fixed sizes and bandwidths are plain inputs, so one compilation
serves other data, other sizes and other bandwidths.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras import ops
from scipy import sparse
from scipy.spatial.distance import pdist

from kmmd.backend import Tensor, backend
from kmmd.engine import tiles
from kmmd.engine.terms import RadialTerm
from kmmd.evidence import arrays
from kmmd.kernels import Kernel, Radial, distances
from kmmd.kernels.distances import Points

#: Columns handled in one pass, which bounds its memory.
MOST_COLUMNS = 1024
#: Up to this many distinct rows, equal ones are merged, and nothing is compiled.
MOST_MERGED = 256


class Component(NamedTuple):
    """One term of a kernel, or one bandwidth of it."""

    weight: float
    shape: Radial | None  # with a widest bandwidth of 1; None for the linear kernel
    bandwidth: float


def components(kernel: Kernel, centred: np.ndarray, seed: int, *, split: bool) -> list[Component]:
    """The kernel's parts, with bandwidths that depend on the rows and not on their order.

    Args:
        split: Whether each bandwidth is a part, and so takes a pass of its own.
    """
    parts = []
    for weight, term in kernel.terms():
        if not isinstance(term, Radial):
            parts.append(Component(weight, None, 1.0))
            continue
        base = 1.0
        if term.bandwidth == "auto":
            base = float(np.sqrt(2 * centred.var(axis=0).sum()))
        elif term.bandwidth == "median":
            rows = np.random.default_rng(seed).permutation(len(centred))[: distances.MEDIAN_ROWS]
            apart = pdist(centred[rows])
            base = float(np.median(apart[apart > 0])) if apart.any() else 0.0
        for widths in [[width] for width in term.widths] if split else [term.widths]:
            shape, share = copy.deepcopy(term), len(widths) / len(term.widths)
            shape.bandwidth, shape.scale = [width / widths[0] for width in widths], None
            shape.smooth = False  # so that repeated rows coincide exactly, and their ties count
            parts.append(Component(weight * share, shape, (base or 1) * widths[0]))
    return parts


@functools.lru_cache(maxsize=32)
def _compiled(shape: Radial, folded: bool) -> Callable[..., Any]:
    def multiply(points: Tensor, columns: Tensor, rows: Tensor, mean_square: Tensor) -> Any:
        term, whole = RadialTerm.of(shape, 1.0, mean_square), Points.of(points)
        product = tiles.multiply(term, whole, columns, rows=rows, folded=folded)
        return product, term.with_itself(whole) - term.typical

    return backend.compile(multiply)


def _padded(values: np.ndarray, multiple: int) -> Tensor:
    rows = 1 << (len(values) - 1).bit_length()
    # The pass skips whole bands of padding, so many sizes can share 2048 rows at little cost.
    rows = max(rows, 128) if rows <= 256 else max(rows, 2048)
    padded = np.zeros((rows, values.shape[1] + -values.shape[1] % multiple), "float32")
    padded[: len(values), : values.shape[1]] = values
    return ops.convert_to_tensor(padded)


class _Product(NamedTuple):
    """Of `K` less a constant."""

    off_diagonal: np.ndarray
    diagonal_entry: float


def _multiply(
    part: Component, centred: np.ndarray, columns: np.ndarray, *, folded: bool
) -> _Product:
    assert part.shape is not None
    points = centred / part.bandwidth
    rows = _padded(points, distances.NARROW if points.shape[1] <= distances.NARROW else 16)
    count = ops.convert_to_tensor(len(points), "int32")
    mean_square = ops.convert_to_tensor(np.float32(2 * points.var(axis=0).sum()))
    result = np.empty(columns.shape, "float32")
    for start in range(0, columns.shape[1], MOST_COLUMNS):
        chunk = columns[:, start : start + MOST_COLUMNS]
        products, own = _compiled(part.shape, folded)(rows, _padded(chunk, 128), count, mean_square)
        result[:, start : start + MOST_COLUMNS] = np.asarray(products)[
            : len(chunk), : chunk.shape[1]
        ]
    return _Product(result, float(own))


class _Cells(NamedTuple):
    """Rows that take few distinct values."""

    cell: np.ndarray  # of each row
    points: np.ndarray
    columns: np.ndarray  # their sums over each cell

    @classmethod
    def of(cls, centred: np.ndarray, columns: np.ndarray) -> "_Cells | None":
        cell = arrays.distinct_rows(centred)
        if cell.max() >= MOST_MERGED or not arrays.is_code(cell):
            return None
        member = sparse.csr_matrix((np.ones(len(cell), "float32"), (cell, np.arange(len(cell)))))
        return cls(cell, centred[np.unique(cell, return_index=True)[1]], member @ columns)

    def gram(self, part: Component) -> np.ndarray:
        if part.shape is None:
            return self.points @ self.points.T
        points = (self.points / part.bandwidth).astype("float32")
        gram = np.asarray(part.shape(points, points), "float64")
        return gram - gram[0, 0]  # so that one cell gives exactly 0


def quadratic_forms(parts: list[Component], centred: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`vᵀ K v` for each part and each column `v`, whose entries must add up to 0."""
    if cells := _Cells.of(centred, columns):
        return np.array(
            [(cells.gram(p) @ cells.columns * cells.columns).sum(axis=0) for p in parts]
        )
    return np.array([_quadratic_forms(part, centred, columns) for part in parts])


def _quadratic_forms(part: Component, centred: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if part.shape is None:
        return np.square(centred.T @ columns).sum(axis=0)
    others, own = _multiply(part, centred, columns, folded=True)
    others += np.float32(own) * columns
    return np.sum(np.multiply(others, columns, out=others), axis=0, dtype="float64")


def normalised_forms(part: Component, centred: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`vᵀ K v` off the diagonal, with each row of `v` over the root of that row's sum in `K`.

    So a sparse region counts as much as a dense one, whose noise would drown it. The kernel must be
    positive, and 1 on the diagonal.
    """
    ones = np.ones((len(centred), 1), "float32")
    if _Cells.of(centred, ones):
        sums, own = product(part, centred, ones), 0.0
    else:
        sums, own = _multiply(part, centred, ones, folded=False)
    constant = 1 - own  # which the products lack
    scales = np.maximum(sums + constant * (len(ones) - 1) + 1, 1).astype("float32") ** -0.5
    forms = []
    for start in range(0, columns.shape[1], MOST_COLUMNS):
        scaled = scales * columns[:, start : start + MOST_COLUMNS]
        total, diagonal = (x.sum(axis=0, dtype=float) for x in (scaled, np.square(scaled)))
        forms.append(quadratic_forms([part], centred, scaled)[0] + constant * total**2 - diagonal)
    return np.concatenate(forms)


def product(part: Component, centred: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`K @ columns` without the diagonal of `K`, and up to a constant added to the kernel."""
    if cells := _Cells.of(centred, columns):
        gram = cells.gram(part)
        return (gram @ cells.columns)[cells.cell] - np.diag(gram)[cells.cell, None] * columns
    if part.shape is None:
        return centred @ (centred.T @ columns) - np.square(centred).sum(axis=1)[:, None] * columns
    return _multiply(part, centred, columns, folded=False).off_diagonal.astype("float64")
