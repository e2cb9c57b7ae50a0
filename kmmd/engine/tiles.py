"""The tiled pass, which visits the pairs of rows one tile at a time and then drops the tile.

For a view with `k = f(d²)`, let `P = A ∘ f′(d²) ∘ (the other views' kernels)`. The gradient is then
`4 (diag(P 1) H - P H)`. `P` is symmetric, so a tile above the diagonal serves twice: for its rows
and for its columns. One pass over the upper triangle gives the value and every gradient.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import hardware
from kmmd.engine.bands import ceil_div, cut, join, pick, put
from kmmd.engine.batch import Device, Work, map_tensors
from kmmd.engine.hardware import GradientStore, column_sums, row_sums
from kmmd.engine.pair_weights import PairWeights
from kmmd.engine.terms import Term
from kmmd.kernels.distances import Points, positions


class Summed(NamedTuple):
    """A sum over pairs, with its gradient."""

    value: Tensor
    gradients: Sequence[Tensor]  # one for each view


class Band(NamedTuple):
    """What a tile needs to know of its rows, or of its columns."""

    points: tuple[Points, ...]  # one for each view
    factors: Any  # of `A`


class Summand(NamedTuple):
    """`A_ij Π_v k_v(i, j)`."""

    weights: PairWeights
    terms: tuple[Term, ...]  # one for each view

    def tile(self, left: Band, right: Band, offset: Any) -> tuple[Tensor, list[Tensor]]:
        """The sum over one tile without the pairs `i = j`, and each view's `P` there.

        Args:
            offset: How many rows `right` starts after `left`.
        """
        itself = _same_row(left.points[0], right.points[0], offset)
        a = ops.where(itself, 0, self.weights.between(left.factors, right.factors))
        return self.weighted(a, left.points, right.points)

    def weighted(
        self, a: Tensor, left: Sequence[Points], right: Sequence[Points]
    ) -> tuple[Tensor, list[Tensor]]:
        """The same for any weights `a` on the pairs of two sets of points."""
        each = zip(self.terms, left, right, strict=True)
        values, slopes = zip(*(term.between(x, y) for term, x, y in each), strict=True)
        total = ops.sum(row_sums(a * (_product(values) - self.typical)))
        return total, [_product([a, slope, *_others(values, v)]) for v, slope in enumerate(slopes)]

    @property
    def typical(self) -> Tensor:
        return _product([term.typical for term in self.terms])

    def with_diagonal(self, summed: Summed, points: Sequence[Points], work: Work) -> Summed:
        """Add the pairs `i = j` to the sum over all others."""
        diagonal = self.weights.diagonal
        if diagonal is None:
            return summed
        diagonal = work.once(diagonal)
        values = [term.with_itself(view) for term, view in zip(self.terms, points, strict=True)]
        gradients = [
            summed.gradients[v]
            + term.gradient_with_itself(points[v].rows, _product([diagonal, *_others(values, v)]))
            for v, term in enumerate(self.terms)
        ]
        own = diagonal * (_product(values) - self.typical)
        return Summed(summed.value + ops.sum(own), gradients)


def _product(factors: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.mul, factors)


def _others(values: Sequence[Tensor], view: int) -> list[Tensor]:
    return [value for other, value in enumerate(values) if other != view]


def _same_row(left: Points, right: Points, offset: Any) -> Tensor:
    return positions(left.rows)[:, None] == positions(right.rows) + offset


def weighted_sum(summand: Summand, points: Sequence[Points], work: Work) -> Summed:
    """The sum over all pairs, and its gradient."""
    whole = Band(tuple(points), summand.weights.factors)
    if work.device is None and hardware.fits_one_tile(ops.shape(points[0].rows)[0]):
        summed = lone_tile(summand, whole, work)
    else:
        summed = _many_tiles(summand, whole, work)
    return summand.with_diagonal(summed, points, work)


def lone_tile(summand: Summand, band: Band, work: Work) -> Summed:
    """The sum over the pairs `i != j` of rows that fit in one tile."""
    rows = [view.rows for view in band.points]
    if summand.weights.is_cheap and rows[0].shape[0] in hardware.HALVED_ROWS:
        value, parts = _three_quarters(summand, band)
    else:
        value, tiles = summand.tile(band, band, 0)
        parts = [(row_sums(p), backend.matmul(p, h)) for p, h in zip(tiles, rows, strict=True)]
    if not work.gradient:
        return Summed(value, [ops.zeros_like(h) for h in rows])
    return Summed(
        value, [term.gradient(rows[v], *parts[v]) for v, term in enumerate(summand.terms)]
    )


def merged_sum(
    summand: Summand, points: Sequence[Points], centres: Sequence[Points], member: Tensor
) -> Summed:
    """The sum over all pairs, where each row equals the centre that its row of `member` marks.

    Equal rows make equal columns, so one tile with a column for each centre holds them all.
    """
    value, tiles = summand.weighted(summand.weights.multiply(member), points, centres)
    each = zip(summand.terms, points, centres, tiles, strict=True)
    return Summed(
        value, [t.gradient(h.rows, row_sums(p), backend.matmul(p, c.rows)) for t, h, c, p in each]
    )


def _three_quarters(summand: Summand, band: Band) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """A lone tile from its upper triangle of quarters: the value, and each view's `P 1`, `P H`."""
    half = band.points[0].rows.shape[0] // 2
    top, bottom = map_tensors(lambda x: x[:half], band), map_tensors(lambda x: x[half:], band)
    first, upper_left = summand.tile(top, top, 0)
    second, lower_right = summand.tile(bottom, bottom, 0)
    between, upper_right = summand.tile(top, bottom, half)
    parts = []
    for v, (p, q, r) in enumerate(zip(upper_left, lower_right, upper_right, strict=True)):
        above, below = top.points[v].rows, bottom.points[v].rows
        sums = ops.concatenate([row_sums(p) + row_sums(r), row_sums(q) + column_sums(r)])
        upper = backend.matmul(p, above) + backend.matmul(r, below)
        lower = backend.matmul(q, below) + backend.matmul(backend.transpose(r), above)
        parts.append((sums, ops.concatenate([upper, lower])))
    return first + second + 2 * between, parts


class _Totals(NamedTuple):
    """What the tiles have added up so far."""

    values: Tensor  # one for each band
    stores: tuple[GradientStore, ...]  # one for each view


class _BandSums(NamedTuple):
    """The same for the band at hand: its value and, for each view, `P 1` and `P H`."""

    value: Tensor
    sums: tuple[Tensor, ...]
    products: tuple[Tensor, ...]


class _Triangle(NamedTuple):
    """The tiles on and above the diagonal, band by band."""

    summand: Summand
    bands: Band
    band_count: Any  # those in use
    size: Any
    device: Device | None

    def end(self, i: Tensor, stop: Any) -> Any:
        """Where a loop over the tiles of band `i` stops: at once, if another device takes it."""
        return stop if self.device is None else ops.where(self.device.takes(i), stop, 0)

    def tile(self, left: Band, i: Tensor, j: Tensor) -> tuple[Tensor, list[Tensor], Band]:
        right = pick(self.bands, j)
        value, tiles = self.summand.tile(left, right, (j - i) * self.size)
        return ops.where(j > i, 2 * value, value), tiles, right

    def add_value(self, i: Tensor, totals: _Totals) -> _Totals:
        """Add the tiles of a band that needs no gradient."""
        left, start = pick(self.bands, i), backend.take(totals.values, i)
        end = self.end(i, self.band_count)
        value = ops.fori_loop(i, end, lambda j, v: v + self.tile(left, i, j)[0], start)
        return totals._replace(values=put(totals.values, i, value))

    def add_gradient(self, border: Any, i: Tensor, totals: _Totals) -> _Totals:
        """Add the tiles that complete band `i`. Bands from `border` on need no gradient."""
        left = pick(self.bands, i)
        rows = [view.rows for view in left.points]
        transposed = [ops.transpose(h) for h in rows]

        def add_tile(j: Tensor, mine: _BandSums) -> tuple[_BandSums, list[Tensor]]:
            value, tiles, right = self.tile(left, i, j)
            sums = tuple(mine.sums[v] + row_sums(p) for v, p in enumerate(tiles))
            products = tuple(
                mine.products[v] + backend.matmul(p, right.points[v].rows)
                for v, p in enumerate(tiles)
            )
            return _BandSums(mine.value + value, sums, products), tiles

        def add_with_mirror_image(j: Tensor, state: Any) -> Any:
            mine, tiles = add_tile(j, state[0])
            return mine, tuple(
                store.with_mirror_image(j, tiles[v], rows[v], transposed[v])
                for v, store in enumerate(state[1])
            )

        mine = _BandSums(
            backend.take(totals.values, i),
            tuple(backend.take(store.sums, i) for store in totals.stores),
            tuple(backend.take(store.products, i) for store in totals.stores),
        )
        # This loop takes the diagonal tile, then those past the border. Outside a loop, XLA fuses
        # the slicing of `left` into the work on each entry, which is eight times slower on a CPU.
        skipped = border - i - 1
        mine = ops.fori_loop(
            i,
            self.end(i, self.band_count - skipped),
            lambda j, mine: add_tile(ops.where(j > i, j + skipped, i), mine)[0],
            mine,
        )
        end = self.end(i, border)
        mine, stores = ops.fori_loop(i + 1, end, add_with_mirror_image, (mine, totals.stores))
        finished = []
        for v, (term, store) in enumerate(zip(self.summand.terms, stores, strict=True)):
            product = store.completed(i, mine.products[v])
            finished.append(store.with_gradient(i, term.gradient(rows[v], mine.sums[v], product)))
        return _Totals(put(totals.values, i, mine.value), tuple(finished))


def _many_tiles(summand: Summand, whole: Band, work: Work) -> Summed:
    rows = ops.shape(whole.points[0].rows)[0]
    # In an even number of bands, two equal samples meet at the edge of a tile.
    step = 1 if work.leading is None else 2
    layout = hardware.layout(rows, step if work.device is None else 2 * work.device.among)
    count = layout.bands if work.used is None else ceil_div(work.used, layout.size)
    triangle = _Triangle(summand, cut(whole, layout), count, layout.size, work.device)
    values = ops.zeros((layout.bands,), ops.dtype(whole.points[0].rows))
    totals = _Totals(values, tuple(map(GradientStore.empty, triangle.bands.points)))
    border = 0
    if work.gradient:
        border = count if work.leading is None else ceil_div(work.leading, layout.size)
        totals = ops.fori_loop(0, border, functools.partial(triangle.add_gradient, border), totals)
    if not work.gradient or work.leading is not None:
        totals = ops.fori_loop(border, count, triangle.add_value, totals)
    return Summed(ops.sum(totals.values), [join(store.products, rows) for store in totals.stores])


def multiply(
    term: Term, points: Points, columns: Tensor, *, rows: Tensor | None = None, folded: bool = False
) -> Tensor:
    """`(K - typical) @ columns`, without the pairs `i = j`.

    Args:
        rows: How many leading rows are in use. The others are padding, with zeros in `columns`.
        folded: Count each tile above the diagonal twice, and none below it. That halves the work,
            and `vᵀ K v` stays the same.
    """

    def product(left: Points, right: Points, block: Tensor, offset: Any) -> Tensor:
        tile = term.between(left, right)[0] - term.typical
        return backend.matmul(ops.where(_same_row(left, right, offset), 0, tile), block)

    total = ops.shape(columns)[0]
    if hardware.fits_one_tile(total):
        return product(points, points, columns, 0)
    layout = hardware.layout(total)
    bands, blocks = cut((points, columns), layout)
    count = layout.bands if rows is None else ceil_div(ops.minimum(rows, total), layout.size)

    def add_band(i: Tensor, result: Tensor) -> Tensor:
        left = pick(bands, i)

        def add_tile(j: Tensor, mine: Tensor) -> Tensor:
            part = product(left, pick(bands, j), pick(blocks, j), (j - i) * layout.size)
            return mine + (ops.where(j > i, 2 * part, part) if folded else part)

        return put(result, i, ops.fori_loop(i if folded else 0, count, add_tile, pick(result, i)))

    return join(ops.fori_loop(0, count, add_band, ops.zeros_like(blocks)), total)
