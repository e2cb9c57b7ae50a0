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


class Band(NamedTuple):
    """What a tile needs to know of its rows, or of its columns."""

    rows: Tensor
    norms: Tensor
    factors: Factors


def largest_tile(width: int) -> tuple[int, int]:
    """The most rows in a tile, and the number that its rows are a multiple of."""
    if backend.on_accelerator():
        return 4096, 128
    return 512, 16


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


def with_ones(rows: Tensor) -> Tensor:
    """A column of ones beside the rows, so that `P H` and `P 1` are one product."""
    return ops.concatenate([rows, ops.ones_like(rows[..., :1])], axis=-1)


def gradient_from(sums: Tensor, rows: Tensor) -> Tensor:
    return 4 * (sums[..., -1:] * rows - sums[..., :-1])


def visit(
    kernel: Radial, level: Tensor, left: Band, right: Band, *, diagonal: bool
) -> tuple[Tensor, Tensor]:
    """One tile's part of the value, and its `P`, without the pairs `i = j`."""
    u = geometry.squared_distances(
        left.rows, right.rows, left.norms, right.norms, snap=not kernel.smooth
    )
    value, slope = geometry.evaluate(kernel, u)
    a = weights.tile(left.factors, right.factors)
    if diagonal:
        index = weights.positions(left.rows)
        a = ops.where(index[:, None] == index[None, :], 0, a)
    terms = a * (value - level)
    # On CPU a product with a vector adds up a tile faster than a reduction does.
    return ops.sum(matmul(terms, ops.ones_like(right.norms)[:, None])), a * slope


def trace_term(kernel: Radial, level: Tensor, a: Weights) -> Tensor:
    """What the pairs `i = j` add. Their distance is known to be 0."""
    at_zero = geometry.evaluate(kernel, ops.zeros_like(level))[0]
    return ops.zeros_like(level) if a.unbiased else ops.sum(a.diagonal) * (at_zero - level)


def tiled_sum(
    rows: Tensor, a: Weights, kernel: Radial, level: Tensor, live: Any
) -> tuple[Tensor, Tensor]:
    """The sum and its gradient, for centred rows in units of the bandwidth.

    Args:
        level: A typical value of the kernel. The entries of `A` add up to 0, so taking it off
            changes nothing but the rounding error, which it makes much smaller.
        live: How many leading rows need a gradient. None means all of them.
    """
    n, width = ops.shape(rows)
    most, multiple = largest_tile(width)
    value_only = isinstance(live, int) and live == 0
    count = ceil_div(n, most)
    if live is not None and not value_only:
        count = 2 * ceil_div(count, 2)  # equal samples then meet at the edge of a tile
    size = ceil_div(ceil_div(n, count), multiple) * multiple
    bands = cut(Band(rows, geometry.squared_norms(rows), a.factors), count, size)
    extended = with_ones(bands.rows)
    # Hᵀ P in place of Pᵀ H spares transposing the tile.
    flipped = ops.transpose(extended, (0, 2, 1))

    def step(i: Tensor, j: Tensor, state: Any, diagonal: bool, to_i: bool, to_j: bool) -> Any:
        values, by_row, by_column = state
        value, p = visit(kernel, level, pick(bands, i), pick(bands, j), diagonal=diagonal)
        values = add_at(values, i, value if diagonal else 2 * value)
        if to_i:
            by_row = add_at(by_row, i, matmul(p, take(extended, j)))
        if to_j:
            by_column = add_at(by_column, j, matmul(take(flipped, i), p))
        return values, by_row, by_column

    def sweep(start: Any, stop: Any, state: Any, gradient: bool, rest: bool) -> Any:
        """The tile rows from `start` to `stop`; with `rest`, the columns past `stop` too."""

        def tile_row(i: Tensor, state: Any) -> Any:
            state = step(i, i, state, True, gradient, False)
            state = ops.fori_loop(
                i + 1, stop, lambda j, s: step(i, j, s, False, gradient, gradient), state
            )
            if rest:
                state = ops.fori_loop(
                    stop, count, lambda j, s: step(i, j, s, False, gradient, False), state
                )
            return state

        return ops.fori_loop(start, stop, tile_row, state)

    state = (ops.zeros_like(bands.norms[:, 0]), ops.zeros_like(extended), ops.zeros_like(flipped))
    if live is None or value_only:
        state = sweep(0, count, state, not value_only, False)
    else:
        border = ceil_div(live, size)
        state = sweep(border, count, sweep(0, border, state, True, True), False, False)
    values, by_row, by_column = state
    value = ops.sum(values) + trace_term(kernel, level, a)
    if value_only:
        return value, ops.zeros_like(rows)
    gradient = gradient_from(by_row + ops.transpose(by_column, (0, 2, 1)), bands.rows)
    return value, ops.reshape(gradient, [-1, width])[:n]
