"""One view of the rows, centred and rescaled, with a bandwidth for each term of its kernel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import hardware
from kmmd.engine.batch import map_tensors
from kmmd.engine.scaling import Scaling
from kmmd.engine.terms import LinearTerm, RadialTerm, Term
from kmmd.kernels import Kernel, Radial
from kmmd.kernels.distances import Points
from kmmd.kernels.matrices import Matrix


class Pool(NamedTuple):
    """Which rows set the mean and the spread."""

    share: Tensor  # adds up to 1
    kept: Tensor  # (N, 1)

    def masked(self, values: Tensor) -> Tensor:
        """With zeros in the rows that are left out, which may hold anything, NaN included."""
        return ops.where(self.kept, values, 0)


class Part(NamedTuple):
    """One term of a kernel, with the rows that it compares."""

    coefficient: float
    term: Term
    points: Points


class View(NamedTuple):
    centred: Tensor
    last_places: Tensor  # the rounding error of each feature
    mean_square_distance: Tensor
    parts: list[Part]
    #: From the gradient of each part to the gradient of the features. This is where autodiff
    #: follows the scaling and the automatic bandwidths.
    pullback: Callable[[list[Tensor]], Tensor]


def prepare(matrix: Matrix, kernel: Kernel, pool: Pool, scaling: Scaling) -> View:
    terms = kernel.terms()
    is_radial = all(isinstance(term, Radial) for _, term in terms)
    unscaled, mean = _centred(map_tensors(pool.masked, matrix), pool)
    if scaling is not Scaling.NONE:
        mean = ops.zeros_like(mean)

    def rescale(unscaled: Tensor) -> tuple[list[Tensor], tuple[Tensor, list[Tensor]]]:
        centred = scaling.apply(unscaled, pool.share)
        inverses = [
            term.inverse_bandwidth(centred, pool.share) if isinstance(term, Radial) else None
            for _, term in terms
        ]
        compared = [centred if inverse is None else centred * inverse for inverse in inverses]
        return compared, (centred, inverses)

    through_scaling, (centred, inverses) = backend.vjp(rescale, unscaled)

    def pullback(gradients: list[Tensor]) -> Tensor:
        gradient = pool.masked(through_scaling(gradients))
        if scaling is Scaling.NONE or (scaling is Scaling.SOFT and is_radial):
            return gradient  # no kernel depends on where the rows were centred
        return gradient - pool.share[:, None] * ops.sum(gradient, axis=0)

    points = Points.of(centred)
    mean_square = 2 * ops.sum(pool.share * points.norms)
    parts = [
        Part(coefficient, RadialTerm.of(term, inverse, mean_square), points)
        if isinstance(term, Radial)
        else Part(coefficient, LinearTerm(centred, mean), Points.of(centred + mean))
        for (coefficient, term), inverse in zip(terms, inverses, strict=True)
    ]
    precision = float(np.finfo(ops.dtype(centred)).eps) ** (1 if matrix.remainder is None else 2)
    return View(centred, precision * ops.abs(mean), mean_square, parts, pullback)


def _centred(matrix: Matrix, pool: Pool) -> tuple[Tensor, Tensor]:
    """The rows less their mean, and the mean."""
    # Taking off one of the rows first leaves exact zeros where a feature is constant.
    pivot = ops.argmax(ops.cast(pool.share, "float32"))
    offsets = matrix.less_row(pivot)
    rest = backend.matmul(pool.share[None], offsets)[0]
    centred = hardware.stored(pool.masked(offsets - rest))
    return centred, backend.take(matrix.values, pivot) + rest
