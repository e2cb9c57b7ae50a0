"""The ways to add up the pairs: exactly, in blocks, or with random Fourier features."""

import dataclasses
from typing import Any, NamedTuple, Self

from kmmd.backend import Tensor
from kmmd.engine.batch import Work
from kmmd.engine.comparisons import Weigh
from kmmd.engine.pair_weights import Membership
from kmmd.engine.tiles import Summand, Summed
from kmmd.kernels.distances import Points


class Seed(NamedTuple):
    """Two int32 tensors, so that other random numbers need no new compilation."""

    base: Tensor
    draw: Tensor


class PairSum(NamedTuple):
    """A sum over pairs that an estimator is asked for."""

    summand: Summand
    points: tuple[Points, ...]  # one for each view
    rows: Membership
    weigh: Weigh
    work: Work
    seed: Seed
    features: tuple[Tensor, ...]  # of each view, before they were centred and rescaled


class Estimator:
    """Base of the estimators. A subclass is immutable, since it is part of a cache's key."""

    @property
    def unbiased(self) -> bool:
        """Whether the pairs `i = j` are left out."""
        raise NotImplementedError

    @property
    def random_seed(self) -> int | None:
        """None for an estimator that draws nothing."""
        return None

    @property
    def shares_tiles(self) -> bool:
        """Whether `sum` adds only the part of `problem.work.device`."""
        return False

    def without_seed(self) -> Self:
        """The same for all seeds, so that they share a compiled function."""
        return self

    def sum(self, problem: PairSum) -> Summed:
        """Add up the pairs, inside a compiled function.

        Args:
            problem: The weights, the kernels and the rows, and which gradients are needed.

        Returns:
            The sum, and its gradient for each view.
        """
        raise NotImplementedError

    def get_config(self) -> Any:
        """What a saved file holds."""
        raise NotImplementedError

    def require_rows(self, what: str, rows: int, total: int, least: int = 2) -> None:
        """Refuse a sample or a group that is too small.

        Args:
            what: Its name in the message.
            rows: How many rows it has.
            total: How many rows the whole batch has.
            least: How many an unbiased estimate needs.

        Raises:
            ValueError: If it has too few.
        """
        if self.unbiased and rows < least:
            received = "one row" if rows == 1 else f"{rows} rows"
            raise ValueError(
                f"An unbiased estimate needs at least {least} rows in each sample, and {what} has "
                f'{received}. Use estimator="biased".'
            )


@dataclasses.dataclass(frozen=True)
class RandomEstimator(Estimator):
    """One with a size and a seed. Its class's name, in lower case, is its name in a saved file."""

    size: int
    seed: int = 0

    @property
    def random_seed(self) -> int:
        return self.seed

    def without_seed(self) -> Self:
        return dataclasses.replace(self, seed=0)

    def get_config(self) -> dict[str, Any]:
        return {"name": type(self).__name__.lower(), **dataclasses.asdict(self)}
