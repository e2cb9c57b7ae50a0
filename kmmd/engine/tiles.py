"""The exact pass: value and gradient from the upper triangle of tiles.

For `k = f(d²)` and `P = A ∘ f′(d²)`, the gradient is `4 (diag(P 1) H - P H)`. A tile of `P` is used
twice, once for its rows and once for its columns, and then dropped.
"""

from typing import Any, NamedTuple

from keras import ops, tree

from kmmd import backend
from kmmd.backend import Tensor, matmul, take
from kmmd.engine import geometry, weights
from kmmd.engine.weights import Factors, Weights
from kmmd.kernels import Radial

#: Up to this width the rows are transposed for the columns' gradient, and above it the tile.
NARROW_ROWS = 256


class Band(NamedTuple):
    """What a tile needs to know of its rows, or of its columns."""

    rows: Tensor
    norms: Tensor
    factors: Factors


class Reach(NamedTuple):
    """A kernel at its bandwidth. Gradients are those for the rows times `inverse`."""

    kernel: Radial
    inverse: Tensor  # one over the bandwidth
    #: A typical value of the kernel. The entries of `A` add up to 0, so taking it off changes
    #: nothing but the rounding error, which it makes much smaller.
    level: Tensor


def largest_tile() -> tuple[int, int]:
    """The most rows in a tile, and the number that its rows are a multiple of."""
    if backend.on_accelerator():
        return 4096, 128
    return 512, 16  # a tile and its temporaries then stay in the cache


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def cut(values: Any, count: Any, size: Any) -> Any:
    """Nested `(N, ...)` tensors as `(count, size, ...)`, padded with zeros."""

    def one(x: Tensor) -> Tensor:
        padding = [[0, count * size - ops.shape(x)[0]]] + [[0, 0]] * (len(x.shape) - 1)
        return ops.reshape(ops.pad(x, padding), [count, size, *x.shape[1:]])

    return tree.map_structure(one, values, none_is_leaf=False)


def pick(stacks: Any, index: Tensor) -> Any:
    return tree.map_structure(lambda x: take(x, index), stacks, none_is_leaf=False)


def add_at(stack: Tensor, index: Tensor, value: Tensor) -> Tensor:
    start = [index] + [ops.zeros_like(index)] * (len(stack.shape) - 1)
    return ops.slice_update(stack, ops.stack(start), (take(stack, index) + value)[None])


def row_sums(tile: Tensor) -> Tensor:
    # On a CPU a product with a vector adds up a tile faster than a reduction does.
    return matmul(tile, ops.ones_like(tile[0])[:, None])


def pull(p: Tensor, own: Tensor, others: Tensor) -> Tensor:
    """A quarter of the gradient that a tile gives to its rows: `diag(P 1) H - P H`."""
    return row_sums(p) * own - matmul(p, others)


def visit(reach: Reach, left: Band, right: Band, *, diagonal: bool) -> tuple[Tensor, Tensor]:
    """One tile's part of the value, and its `P`, without the pairs `i = j`."""
    u = geometry.squared_distances(
        left.rows, right.rows, left.norms, right.norms, snap=not reach.kernel.smooth
    )
    value, slope = geometry.evaluate(reach.kernel, u * (reach.inverse * reach.inverse))
    a = weights.tile(left.factors, right.factors)
    if diagonal:
        index = weights.positions(left.rows)
        a = ops.where(index[:, None] == index[None, :], 0, a)
    return ops.sum(row_sums(a * (value - reach.level))), a * slope


def trace_term(reach: Reach, a: Weights) -> Tensor:
    """What the pairs `i = j` add. Their distance is known to be 0."""
    kernel, _, level = reach
    at_zero = geometry.evaluate(kernel, ops.zeros_like(level))[0]
    return ops.zeros_like(level) if a.unbiased else ops.sum(a.diagonal) * (at_zero - level)


def single_tile(band: Band, reach: Reach, *, gradient: bool) -> tuple[Tensor, Tensor]:
    """The sum over the pairs `i != j` of rows that fit in one tile, and its gradient."""
    value, p = visit(reach, band, band, diagonal=True)
    if not gradient:
        return value, ops.zeros_like(band.rows)
    return value, 4 * reach.inverse * pull(p, band.rows, band.rows)


def tiled_sum(whole: Band, a: Weights, reach: Reach, live: Any) -> tuple[Tensor, Tensor]:
    """The sum and its gradient, for centred rows.

    Args:
        live: How many leading rows need a gradient. None means all of them.
    """
    rows = whole.rows
    n, width = ops.shape(rows)
    most, multiple = largest_tile()
    value_only = isinstance(live, int) and live == 0
    if isinstance(n, int) and n <= most:
        value, gradient = single_tile(whole, reach, gradient=not value_only)
        return value + trace_term(reach, a), gradient
    count = ceil_div(n, most)
    if live is not None and not value_only:
        count = 2 * ceil_div(count, 2)  # equal samples then meet at the edge of a tile
    size = ceil_div(ceil_div(n, count), multiple) * multiple
    bands = cut(whole, count, size)
    flip = width <= NARROW_ROWS

    def tile_row(i: Tensor, state: Any, stop: Any, gradient: bool) -> Any:
        """Tile row `i` from the diagonal on. Columns from `stop` on get no gradient."""
        values, by_row, by_column = state
        left = pick(bands, i)
        # With a row of ones, one product gives both Hᵀ P and the column sums of P.
        flipped = ops.transpose(ops.pad(left.rows, [[0, 0], [0, 1]], constant_values=1))

        def step(j: Tensor, state: Any, columns: bool) -> Any:
            value, mine, stack = state
            right = pick(bands, j)
            part, p = visit(reach, left, right, diagonal=False)
            if gradient:
                mine = mine + pull(p, left.rows, right.rows)
            if columns and flip:
                stack = add_at(stack, j, matmul(flipped, p))
            elif columns:
                sums = ops.transpose(matmul(ops.ones_like(left.norms)[None], p))
                theirs = sums * right.rows - matmul(backend.transpose(p), left.rows)
                stack = add_at(stack, j, theirs)
            return value + 2 * part, mine, stack

        value, p = visit(reach, left, left, diagonal=True)
        mine = pull(p, left.rows, left.rows) if gradient else value
        inner = (value, mine, by_column if flip else by_row)
        inner = ops.fori_loop(i + 1, stop, lambda j, s: step(j, s, gradient), inner)
        if stop is not count:
            inner = ops.fori_loop(stop, count, lambda j, s: step(j, s, False), inner)
        value, mine, stack = inner
        by_row, by_column = (by_row, stack) if flip else (stack, by_column)
        return add_at(values, i, value), add_at(by_row, i, mine) if gradient else by_row, by_column

    by_column = ops.zeros((count, width + 1, size) if flip else (), ops.dtype(rows))
    state = (ops.zeros_like(bands.norms[:, 0]), ops.zeros_like(bands.rows), by_column)
    border = count if live is None else ceil_div(live, size)
    if not value_only:
        state = ops.fori_loop(0, border, lambda i, s: tile_row(i, s, border, True), state)
    if live is not None:
        start = 0 if value_only else border
        state = ops.fori_loop(start, count, lambda i, s: tile_row(i, s, count, False), state)
    values, gradient, by_column = state
    value = ops.sum(values) + trace_term(reach, a)
    if value_only:
        return value, ops.zeros_like(rows)
    if flip:
        sums = ops.transpose(by_column, (0, 2, 1))
        gradient = gradient + sums[..., -1:] * bands.rows - sums[..., :-1]
    return value, 4 * reach.inverse * ops.reshape(gradient, [-1, width])[:n]
