"""A cost on rectified features that are seldom 0.

A network that matches the groups on its training rows still carries them in the fine detail of its
active units. A unit that is exactly 0 carries nothing, on new rows too. Other kinds of
unit would only come near 0, where attackers still read them, and so they have no such cost.
"""

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.hardware import row_sums
from kmmd.engine.views import Pool
from kmmd.kernels.distances import inverse_root

#: A row or a unit fades out of the cost under these shares of the features' mean square.
_FAINT_ROW, _FAINT_UNIT = 0.1, 1e-4
#: The factor on the units' part. By itself that part would kill units which the task needs.
_OF_UNITS = 1 / 6


def cost(features: Tensor, pool: Pool, factor: Tensor) -> tuple[Tensor, Tensor]:
    """`factor` times the cost of the rows and of the units, and its gradient."""
    h, share = pool.masked(features), pool.share[:, None]
    factor = ops.where(ops.min(ops.where(share > 0, h, 1)) == 0, factor, 0)
    squares = backend.matmul(pool.share[None], h * h)
    of_rows, row_slopes = _of_rows(h, share, _FAINT_ROW * ops.mean(squares))
    of_units, unit_slopes = _of_units(h, backend.matmul(pool.share[None], h), squares)
    value, slopes = of_rows + _OF_UNITS * of_units, row_slopes + _OF_UNITS * unit_slopes
    return factor * value, factor * share * slopes


def _of_rows(h: Tensor, share: Tensor, faint: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of `(sum - length) / length`, which is 0 for a row with one active unit or none."""
    squares = row_sums(h * h)
    inverse, softened = inverse_root(squares), inverse_root(squares + faint)
    costs = (row_sums(h) - squares * inverse) * softened
    pull = costs * softened * softened
    through_faint = ops.sum(share * pull) * (_FAINT_ROW / h.shape[1])
    return ops.sum(share * costs), softened - h * (softened * inverse + pull + through_faint)


def _of_units(h: Tensor, means: Tensor, squares: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of `mean / root mean square`, over the root of the number of units."""
    inverse = inverse_root(squares + _FAINT_UNIT * ops.mean(squares))
    scales = inverse / h.shape[1] ** 0.5
    pull = means * scales * inverse * inverse
    return ops.sum(means * scales), scales - h * (pull + _FAINT_UNIT * ops.mean(pull))
