"""Standardising and whitening centred rows, with the gradient flowing through."""

import enum

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.kernels.distances import inverse_root

_PURIFICATIONS = 5
#: Soft standardising adds this share of the mean variance to each, which bounds the gradient.
_SOFTNESS = 0.01


class Scaling(enum.Enum):
    NONE = enum.auto()
    SOFT = enum.auto()
    STANDARDIZE = enum.auto()
    WHITEN = enum.auto()

    @classmethod
    def chosen(cls, *, standardize: bool | str, whiten: bool) -> "Scaling":
        """Whitening includes standardising."""
        if standardize == "soft" and not whiten:
            return cls.SOFT
        return cls.WHITEN if whiten else cls.STANDARDIZE if standardize else cls.NONE

    def apply(self, centred: Tensor, share: Tensor) -> Tensor:
        if self is Scaling.NONE:
            return centred
        variances = ops.sum(share[:, None] * centred * centred, axis=0)
        if self is Scaling.SOFT:
            variances += _SOFTNESS * ops.mean(variances)
        unit = centred * inverse_root(variances)
        return _whitened(unit, share) if self is Scaling.WHITEN else unit


def _whitened(unit: Tensor, share: Tensor) -> Tensor:
    """Standardised rows, turned so that their covariance is 1 in every direction that they span.

    No invertible map changes the result, up to a rotation that no kernel sees. So a map that is
    held fixed can do nearly all the work, and autodiff need only follow one last Newton step.
    """
    multiply = backend.differentiable_matmul
    rows = multiply(unit, ops.stop_gradient(_whitening_map(ops.stop_gradient(unit), share)))
    covariance = multiply(ops.transpose(share[:, None] * rows), rows)
    return 1.5 * rows - 0.5 * multiply(rows, covariance)


def _whitening_map(unit: Tensor, share: Tensor) -> Tensor:
    """A matrix that whitens the directions which the rows span, and sends the others to 0."""
    width, dtype = unit.shape[1], ops.dtype(unit)
    identity = ops.eye(width, dtype=dtype)
    # The shift is just over the rounding error of a covariance, so that Cholesky cannot fail. Two
    # rounds leave a direction of variance v with about v / (v + both shifts' product). With a
    # smaller second shift, rounding would give duplicate units large and opposite gradients.
    shift = 8 * float(np.finfo(dtype).eps) * max(width, 64)
    weighted, transform = ops.sqrt(share)[:, None] * unit, identity

    def covariance_under(transform: Tensor) -> Tensor:
        rows = backend.matmul(weighted, transform)
        return backend.matmul(ops.transpose(rows), rows)

    for factor in (1, 16):
        step = backend.inverse_cholesky(covariance_under(transform) + factor * shift * identity)
        transform = backend.matmul(transform, step, transpose_b=True)

    # What is left of dead and duplicate units is rounding noise, with a huge gradient. Each round
    # takes a standard deviation s to s³ (5 - 3 s²) / 2, which settles at exactly 0 or 1.
    def purify(_: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        transform, covariance = state
        step = backend.matmul(covariance, 2.5 * identity - 1.5 * covariance)
        covariance = backend.matmul(backend.matmul(ops.transpose(step), covariance), step)
        return backend.matmul(transform, step), covariance

    return ops.fori_loop(0, _PURIFICATIONS, purify, (transform, covariance_under(transform)))[0]
