"""`A` for HSIC: the kernel matrix `L` of a continuous nuisance, centred.

With shares `w` and the row means `m = L w`, the biased `A` is `H L H / N²` for equal shares:

    A_ij = w_i w_j (L_ij - m_i - m_j + w·m).

The unbiased one is the weighted mean of `K_ij (L_ij + L_qr - L_iq - L_jr)` over all four distinct
rows. Both have the form `L ∘ (a few outer products) + (a few outer products)`, so a tile makes its
own part of `L`, and only the row means take a pass beforehand.
"""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import tiles
from kmmd.engine.pair_weights import Membership
from kmmd.engine.terms import Term
from kmmd.kernels.distances import Points, ratio


class Outer(NamedTuple):
    """The matrix `left_i right_j`."""

    left: Tensor
    right: Tensor


class NuisanceKernel(NamedTuple):
    """`L`, less a typical value, which centring would take off anyway."""

    coefficients: Sequence[float]
    terms: Sequence[Term]
    used: Tensor | None  # if given, the rows past this many are padding

    def between(self, left: Sequence[Points], right: Sequence[Points]) -> Tensor:
        each = zip(self.coefficients, self.terms, left, right, strict=True)
        return sum(c * (term.between(a, b)[0] - term.typical) for c, term, a, b in each)

    def with_itself(self, points: Sequence[Points]) -> Tensor:
        each = zip(self.coefficients, self.terms, points, strict=True)
        return sum(c * (term.with_itself(rows) - term.typical) for c, term, rows in each)

    def multiply(self, points: Sequence[Points], columns: Tensor) -> Tensor:
        """Without the pairs `i = j`."""
        each = zip(self.coefficients, self.terms, points, strict=True)
        return sum(c * tiles.multiply(t, rows, columns, rows=self.used) for c, t, rows in each)


class NuisanceFactors(NamedTuple):
    points: tuple[Points, ...]
    times_kernel: tuple[Outer, ...]
    added: tuple[Outer, ...]


class NuisanceWeights(NamedTuple):
    kernel: NuisanceKernel
    factors: NuisanceFactors
    diagonal: Tensor | None
    row_sums: Tensor
    compared: Tensor
    is_cheap: bool = False

    def between(self, left: NuisanceFactors, right: NuisanceFactors) -> Tensor:
        def total(mine: Sequence[Outer], theirs: Sequence[Outer]) -> Tensor:
            return sum(a.left[:, None] * b.right for a, b in zip(mine, theirs, strict=True))

        kernel = self.kernel.between(left.points, right.points)
        return kernel * total(left.times_kernel, right.times_kernel) + total(
            left.added, right.added
        )

    def multiply(self, columns: Tensor) -> Tensor:
        f = self.factors
        product = 0.0 if self.diagonal is None else self.diagonal[:, None] * columns
        for left, right in f.times_kernel:
            product += left[:, None] * self.kernel.multiply(f.points, right[:, None] * columns)
        for left, right in f.added:
            others = backend.matmul(right[None], columns) - right[:, None] * columns
            product += left[:, None] * others
        return product


def weigh(kernel: NuisanceKernel, rows: Membership, *, unbiased: bool) -> NuisanceWeights:
    w, points = ratio(rows.mass[:, 0], ops.sum(rows.mass)), rows.nuisance
    values = points[0].rows
    first = backend.take(values, ops.argmax(ops.cast(w, "float32")))
    compared = ops.any((w[:, None] > 0) & (values != first))
    if unbiased:
        compared &= ops.sum(ops.cast(w > 0, "int32")) >= 4
    w = ops.where(compared, w, 0)
    factors, diagonal = (_unbiased if unbiased else _biased)(kernel, points, w)
    return NuisanceWeights(kernel, factors, diagonal, ops.zeros_like(w), compared)


def _biased(
    kernel: NuisanceKernel, points: tuple[Points, ...], w: Tensor
) -> tuple[NuisanceFactors, Tensor | None]:
    own = kernel.with_itself(points)
    means = kernel.multiply(points, w[:, None])[:, 0] + w * own
    offset = w * (ops.sum(w * means) / 2 - means)
    factors = NuisanceFactors(points, (Outer(w, w),), (Outer(w, offset), Outer(offset, w)))
    return factors, w * (w * own + 2 * offset)


def _unbiased(
    kernel: NuisanceKernel, points: tuple[Points, ...], w: Tensor
) -> tuple[NuisanceFactors, Tensor | None]:
    """The sums over `q` and `r` are those over all rows, less the terms that repeat a row."""
    squares = w * w
    means, square_means = ops.unstack(kernel.multiply(points, ops.stack([w, squares], 1)), axis=1)
    second, third, fourth = ops.sum(squares), ops.sum(squares * w), ops.sum(squares * squares)
    quadruples = 1 - 6 * second + 3 * second * second + 8 * third - 6 * fourth
    scale = ratio(1.0, ops.where(quadruples > 1e-6, quadruples, 0))
    offset = w * (ops.sum(w * means) / 2 - (1 + w) * means + square_means)
    times_kernel = (
        Outer(scale * w * (1 - second - w), w),
        Outer(scale * w * (2 * w - 1), squares),
    )
    added = (
        Outer(scale * w, offset),
        Outer(scale * offset, w),
        Outer(scale * w * means, squares),
        Outer(scale * squares, w * means),
    )
    return NuisanceFactors(points, times_kernel, added), None
