"""Sums whose cost is linear in the rows: the linear kernel, blocks, and Fourier features."""

from typing import Any

import numpy as np
from keras import ops

from kmmd.backend import Tensor, draw, matmul, take
from kmmd.engine import geometry, tiles, weights
from kmmd.engine.weights import Rows, Weights
from kmmd.kernels import Radial

#: Frequencies handled at a time, which bounds the Fourier pass's memory.
FREQUENCY_CHUNK = 16


def linear_sum(centred: Tensor, mean: Tensor, a: Weights) -> tuple[Tensor, Tensor]:
    """The sum for the linear kernel on the rows `centred + mean`, and its gradient."""
    product = weights.multiply(a, centred)
    shift = a.row_sums[:, None] * mean
    return ops.sum(centred * (product + 2 * shift)), 2 * (product + shift)


def block_sum(
    points: Tensor,
    rows: Rows,
    reach: tiles.Reach,
    *,
    size: int,
    seed: Tensor,
    two_sample: bool,
    gradient: bool,
) -> tuple[Tensor, Tensor]:
    """The mean of the unbiased estimate over blocks of at most `size` rows, and its gradient.

    Rows are shuffled within their cell and dealt out in turn, like cards, so each block holds
    every group in its proportion whatever order the rows came in.
    """
    n, width = ops.shape(points)
    count = tiles.ceil_div(n, size)
    length = tiles.ceil_div(n, count)
    kept = ops.max(rows.mass, axis=1) > 0
    shuffle = draw("uniform", (n,), seed[0], seed[1])
    order = weights.sort_order(ops.where(kept, rows.cell, n), shuffle)
    hands = ops.transpose(tiles.cut(order + 1, length, count))  # 0 marks padding

    def block(i: Tensor, state: Any) -> Any:
        values, used, gradients = state
        hand = take(hands, i)
        index = ops.maximum(hand - 1, 0)
        mine = tiles.pick(rows, index)
        mine = Rows(
            weights.number_runs(mine.cell),
            None if mine.label is None else weights.number_runs(mine.label),
            ops.where(hand[:, None] > 0, mine.mass, 0),
        )
        a = weights.weigh(mine, unbiased=True, two_sample=two_sample)
        h = take(points, index)
        band = tiles.Band(h, geometry.squared_norms(h), a.factors)
        value, found = tiles.small_sum(band, reach, gradient=gradient)
        if gradient:
            gradients = tiles.add_at(gradients, i, found)
        return tiles.add_at(values, i, value), used + ops.cast(a.compared, used.dtype), gradients

    dtype = ops.dtype(points)
    empty = ops.zeros((count, length, width) if gradient else (), dtype)
    values, used, gradients = ops.fori_loop(
        0, count, block, (ops.zeros((count,), dtype), ops.zeros((), dtype), empty)
    )
    share = 1 / ops.maximum(used, 1)
    if not gradient:
        return share * ops.sum(values), ops.zeros_like(points)
    dealt = weights.unsort(weights.positions(order), order)
    home = dealt % count * length + dealt // count
    return share * ops.sum(values), share * take(ops.reshape(gradients, [-1, width]), home)


def fourier_sum(
    points: Tensor, a: Weights, kernel: Radial, *, frequencies: int, seed: Tensor, gradient: bool
) -> tuple[Tensor, Tensor]:
    """The sum with `k(x, y)` as the mean of `cos(w · (x - y))` over random `w`; its gradient."""
    dtype, width = ops.dtype(points), points.shape[1]
    each = tiles.ceil_div(frequencies, len(kernel.rates))
    total = each * len(kernel.rates)
    chunks = tiles.ceil_div(total, FREQUENCY_CHUNK)
    quantiles = (np.arange(each) + np.random.default_rng(0).random(each)) / each
    lengths = np.sqrt(2 * np.outer(kernel.rates, kernel.precisions(quantiles))).ravel()
    # A frequency of 0 is a constant kernel, which adds nothing: the padding is free of effect.
    lengths = np.pad(lengths, (0, chunks * FREQUENCY_CHUNK - total)).reshape(chunks, -1, 1)
    directions = draw("normal", (chunks, FREQUENCY_CHUNK, width), seed[0], seed[1])
    spectrum = ops.cast(directions, dtype) * ops.convert_to_tensor(lengths, dtype)

    def chunk(i: Tensor, state: Any) -> Any:
        value, found = state
        w = take(spectrum, i)
        phase = matmul(points, w, transpose_b=True)
        cos, sin = ops.cos(phase) - 1, ops.sin(phase)  # A ignores the shift; rounding gains
        a_cos, a_sin = weights.multiply(a, cos), weights.multiply(a, sin)
        if gradient:
            found = found + matmul((cos + 1) * a_sin - sin * a_cos, w)
        return value + ops.sum(cos * a_cos + sin * a_sin), found

    value, found = ops.fori_loop(0, chunks, chunk, (ops.zeros((), dtype), ops.zeros_like(points)))
    return value / total, 2 / total * found
