"""A cost on rectified features that are seldom 0.

A network that matches the groups on its training rows still carries them in the fine detail of its
active units. A unit that is exactly 0 carries nothing, on new rows too. Other kinds of
unit would only come near 0, where attackers still read them, and so they have no such cost.
"""

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.views import Pool
from kmmd.geometry.distances import inverse_root

#: A unit fades out of the cost once its mean square is under this share of the average unit's.
_FAINT = 1e-4


def cost(features: Tensor, pool: Pool, factor: Tensor) -> tuple[Tensor, Tensor]:
    """`factor` times the units' sum of `mean h / rms h` over the root of their number.

    The second result is its gradient. With a plain mean, a wide layer would keep too many units.
    """
    h, share = pool.masked(features), pool.share[None]
    is_rectified = ops.min(ops.where(pool.share[:, None] > 0, h, 1)) == 0
    means, squares = backend.matmul(share, h), backend.matmul(share, h * h)
    inverse = ops.where(is_rectified, inverse_root(squares + _FAINT * ops.mean(squares)), 0)
    scales = inverse * (factor / h.shape[1] ** 0.5)
    pull = means * scales * inverse * inverse
    slopes = scales - h * (pull + _FAINT * ops.mean(pull))
    return ops.sum(means * scales), pool.share[:, None] * slopes
