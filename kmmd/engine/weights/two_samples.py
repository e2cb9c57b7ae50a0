"""`A` for the biased equation 2: `A_ij = s_i s_j`, with `s` a row's signed share of its sample."""

from typing import NamedTuple

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.pair_weights import Membership, PairWeights
from kmmd.engine.weights import groups
from kmmd.kernels.distances import ratio


class SignedShares(NamedTuple):
    factors: Tensor
    compared: Tensor
    is_cheap: bool = True

    @property
    def diagonal(self) -> Tensor:
        return self.factors * self.factors

    @property
    def row_sums(self) -> Tensor:
        return ops.zeros_like(self.factors)

    def between(self, left: Tensor, right: Tensor) -> Tensor:
        return left[:, None] * right

    def multiply(self, columns: Tensor) -> Tensor:
        return self.factors[:, None] * backend.matmul(self.factors[None], columns)


def weigh(rows: Membership, *, unbiased: bool) -> PairWeights:
    """For rows whose cells are 0 and 1."""
    if unbiased:
        return groups.weigh(rows, unbiased=True, two_sample=True)
    mass = rows.mass[:, 0]
    first, second = (ops.sum(ops.where(rows.cell == side, mass, 0)) for side in (0, 1))
    compared = (first > 0) & (second > 0)
    shares = mass * ops.where(rows.cell == 0, ratio(1.0, first), -ratio(1.0, second))
    return SignedShares(ops.where(compared, shares, 0), compared)
