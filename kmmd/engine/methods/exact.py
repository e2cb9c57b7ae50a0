"""The sum over all pairs."""

import enum

from keras import ops

from kmmd.engine import tiles
from kmmd.engine.methods import Estimator, PairSum
from kmmd.engine.pair_weights import PairWeights
from kmmd.engine.terms import LinearTerm
from kmmd.engine.tiles import Summed


class Exact(Estimator, enum.StrEnum):
    """The V-statistic and the U-statistic. Each equals its name."""

    BIASED = "biased"
    UNBIASED = "unbiased"

    @property
    def unbiased(self) -> bool:
        return self is Exact.UNBIASED

    @property
    def shares_tiles(self) -> bool:
        return True

    def sum(self, problem: PairSum) -> Summed:
        return tiles.weighted_sum(problem.summand, problem.points, problem.work)

    def get_config(self) -> str:
        return self.value


def linear_sum(term: LinearTerm, weights: PairWeights) -> Summed:
    """The linear kernel alone needs only `A @ H`, so every estimator takes it exactly."""
    product = weights.multiply(term.centred)
    shift = weights.row_sums[:, None] * term.mean
    return Summed(ops.sum(term.centred * (product + 2 * shift)), [2 * (product + shift)])
