"""The exact pass: value and gradient from the upper triangle of tiles.

For `k = f(d²)` and `P = A ∘ f′(d²)`, the gradient is `4 (diag(P 1) H - P H)`. A tile of `P` is used
twice, once for its rows and once for its columns, and then dropped.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from keras import ops, tree

from kmmd import backend
from kmmd.backend import Tensor, matmul, take
from kmmd.engine import geometry, weights
from kmmd.engine.weights import Factors, Signs, Weights
from kmmd.kernels import Radial

#: Up to this width the rows are transposed for the columns' gradient, and above it the tile.
NARROW_ROWS = 256
#: Rows are padded with zeros to a multiple of this width. A CPU takes 64 features faster than 61.
LANES = 4
#: With this many rows, a CPU takes a lone tile as a triangle of three smaller ones. Above that, XLA
#: shares the whole tile's products among cores, which gains more. It pays only with `Signs`: XLA
#: would work out the `Factors` anew for each piece.
HALVED_ROWS = range(160, 300)


class Band(NamedTuple):
    """What a tile needs to know of its rows, or of its columns."""

    rows: Tensor
    norms: Tensor
    factors: Factors | Signs


class Reach(NamedTuple):
    """A kernel at its bandwidth. Gradients are those for the rows times `inverse`."""

    kernel: Radial
    inverse: Tensor  # one over the bandwidth
    #: A typical value of the kernel. The entries of `A` add up to 0, so taking it off changes
    #: nothing but the rounding error, which it makes much smaller.
    level: Tensor


def largest_tile(n: Any = 0) -> tuple[Any, Any]:
    """For `n` rows, the most rows in a tile, and the number that they are a multiple of."""
    if backend.on_accelerator():
        return 4096, 128
    # Large tiles keep several cores busy, and small ones waste less work on the diagonal.
    large = int(n > 3072) if isinstance(n, int) else ops.cast(n > 3072, "int32")
    return 512 + 512 * large, 16 + 48 * large


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def layout(n: Any, step: int) -> tuple[Any, Any]:
    """The number of bands for `n` rows, which is a multiple of `step`, and the rows in each."""
    most, multiple = largest_tile(n)
    fewest = step * ceil_div(n, step * most)
    options = [(c, multiple * ceil_div(n, c * multiple)) for c in (fewest, fewest + step)]
    return min(options, key=math.prod) if isinstance(n, int) else options[0]  # the least padding


def cut(values: Any, count: Any, size: Any) -> Any:
    """Nested `(N, ...)` tensors as `(count, size, ...)`, padded with zeros."""

    def one(x: Tensor) -> Tensor:
        padding = [[0, count * size - ops.shape(x)[0]]] + [[0, 0]] * (len(x.shape) - 1)
        return ops.reshape(ops.pad(x, padding), [count, size, *x.shape[1:]])

    return tree.map_structure(one, values, none_is_leaf=False)


def pick(stacks: Any, index: Tensor) -> Any:
    return tree.map_structure(lambda x: take(x, index), stacks, none_is_leaf=False)


def pick_rows(band: Band, rows: slice) -> Band:
    return tree.map_structure(lambda x: x[rows], band, none_is_leaf=False)


def put(stack: Tensor, index: Tensor, value: Tensor) -> Tensor:
    start = [index] + [ops.zeros_like(index)] * (len(stack.shape) - 1)
    return ops.slice_update(stack, ops.stack(start), value[None])


def add_at(stack: Tensor, index: Tensor, value: Tensor) -> Tensor:
    return put(stack, index, take(stack, index) + value)


def row_sums(tile: Tensor) -> Tensor:
    # On a CPU a product with a vector adds up a tile faster than a reduction does.
    return matmul(tile, ops.ones_like(tile[0])[:, None])


def column_sums(tile: Tensor) -> Tensor:
    return ops.transpose(matmul(ops.ones_like(tile[:, 0])[None], tile))


def visit(reach: Reach, left: Band, right: Band, offset: Any) -> tuple[Tensor, Tensor]:
    """One tile's part of the value, and its `P`, without the pairs `i = j`.

    Args:
        offset: How many rows `right` starts after `left`.
    """
    u = geometry.squared_distances(
        left.rows, right.rows, left.norms, right.norms, snap=not reach.kernel.smooth
    )
    value, slope = geometry.evaluate(reach.kernel, u * (reach.inverse * reach.inverse))
    itself = weights.positions(left.rows)[:, None] == weights.positions(right.rows) + offset
    a = ops.where(itself, 0, weights.tile(left.factors, right.factors))
    return ops.sum(row_sums(a * (value - reach.level))), a * slope


def trace_term(reach: Reach, a: Weights) -> Tensor:
    """What the pairs `i = j` add. Their distance is known to be 0."""
    kernel, _, level = reach
    at_zero = geometry.evaluate(kernel, ops.zeros_like(level))[0]
    return ops.zeros_like(level) if a.unbiased else ops.sum(a.diagonal) * (at_zero - level)


def small_sum(band: Band, reach: Reach, *, gradient: bool) -> tuple[Tensor, Tensor]:
    """The sum over the pairs `i != j` of rows that fit in one tile, and its gradient."""
    n = band.rows.shape[0]
    halved = n in HALVED_ROWS and isinstance(band.factors, Signs)
    if not halved or backend.on_accelerator():
        value, p = visit(reach, band, band, 0)
        sums, product = row_sums(p), matmul(p, band.rows)
    else:  # three quarters of the distances
        top, bottom = (pick_rows(band, part) for part in (slice(n // 2), slice(n // 2, n)))
        first, p = visit(reach, top, top, 0)
        second, q = visit(reach, bottom, bottom, 0)
        between, r = visit(reach, top, bottom, n // 2)
        value = first + second + 2 * between
        sums = ops.concatenate([row_sums(p) + row_sums(r), row_sums(q) + column_sums(r)])
        upper = matmul(p, top.rows) + matmul(r, bottom.rows)
        lower = matmul(q, bottom.rows) + matmul(backend.transpose(r), top.rows)
        product = ops.concatenate([upper, lower])
    if not gradient:
        return value, ops.zeros_like(band.rows)
    return value, 4 * reach.inverse * (sums * band.rows - product)


class Totals(NamedTuple):
    """What the tiles have added up so far, with one entry for each band."""

    values: Tensor
    sums: Tensor  # P 1
    products: Tensor  # P H, and the gradient once the band is done
    flipped: Tensor  # for narrow rows, the part of (P H)ᵀ from below the diagonal


def tile_row(bands: Band, reach: Reach, live: Any, i: Tensor, totals: Totals) -> Totals:
    """Add the tiles of band `i` from the diagonal on, which completes that band.

    Args:
        live: How many leading bands need a gradient, or None for the value alone.
    """
    count, size = ops.shape(bands.norms)
    left = pick(bands, i)
    narrow = left.rows.shape[1] <= NARROW_ROWS
    flipped = ops.transpose(left.rows)

    def step(j: Tensor, state: Any, *, mirror: bool) -> Any:
        """Add a tile and, with `mirror`, the gradient from its image below the diagonal."""
        (value, sums, product), totals = state
        right = pick(bands, j)
        part, p = visit(reach, left, right, (j - i) * size)
        value += ops.where(j > i, 2 * part, part)
        if live is not None:
            sums, product = sums + row_sums(p), product + matmul(p, right.rows)
        if mirror:
            totals = totals._replace(sums=add_at(totals.sums, j, column_sums(p)))
            if narrow:
                totals = totals._replace(flipped=add_at(totals.flipped, j, matmul(flipped, p)))
            else:
                theirs = matmul(backend.transpose(p), left.rows)
                totals = totals._replace(products=add_at(totals.products, j, theirs))
        return (value, sums, product), totals

    # This loop takes the diagonal tile, then those past `live`. Outside a loop, XLA fuses the
    # slicing of `left` into the work on each entry, which runs eight times slower on a CPU.
    skipped = 0 if live is None else live - i - 1
    state = ops.fori_loop(
        i,
        count - skipped,
        lambda j, state: step(ops.where(j > i, j + skipped, i), state, mirror=False),
        (pick(totals[:3], i), totals),
    )
    if live is None:
        return totals._replace(values=put(totals.values, i, state[0][0]))
    (value, sums, product), totals = ops.fori_loop(i + 1, live, partial(step, mirror=True), state)
    if narrow:
        product += ops.transpose(take(totals.flipped, i))
    gradient = 4 * reach.inverse * (sums * left.rows - product)
    return totals._replace(
        values=put(totals.values, i, value), products=put(totals.products, i, gradient)
    )


def tiled_sum(whole: Band, a: Weights, reach: Reach, live: Any) -> tuple[Tensor, Tensor]:
    """The sum and its gradient, for centred rows.

    Args:
        live: How many leading rows need a gradient. None means all of them.
    """
    n, width = ops.shape(whole.rows)
    if width > geometry.NARROW and (extra := -width % LANES):
        padded = whole._replace(rows=ops.pad(whole.rows, [[0, 0], [0, extra]]))
        value, gradient = tiled_sum(padded, a, reach, live)
        return value, gradient[:, :width]
    value_only = isinstance(live, int) and live == 0
    if isinstance(n, int) and n <= largest_tile()[0]:
        value, gradient = small_sum(whole, reach, gradient=not value_only)
        return value + trace_term(reach, a), gradient
    # In an even number of bands, equal samples meet at the edge of a tile.
    count, size = layout(n, 1 if live is None or value_only else 2)
    bands = cut(whole, count, size)

    flipped = (count, width, size) if width <= NARROW_ROWS else ()
    shapes = (count,), (count, size, 1), (count, size, width), flipped
    totals = Totals(*(ops.zeros(shape, ops.dtype(whole.rows)) for shape in shapes))
    # Still zeros. XLA now makes them after the norms, in the memory that those have used.
    totals = totals._replace(products=totals.products + ops.minimum(bands.norms, 0)[..., None])
    border = 0 if value_only else count if live is None else ceil_div(live, size)
    if not value_only:
        totals = ops.fori_loop(0, border, partial(tile_row, bands, reach, border), totals)
    if live is not None:
        totals = ops.fori_loop(border, count, partial(tile_row, bands, reach, None), totals)
    value = ops.sum(totals.values) + trace_term(reach, a)
    return value, ops.reshape(totals.products, [-1, width])[:n]
