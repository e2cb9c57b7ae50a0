"""The matrix `A` of an estimator, held as a few numbers for each row. Its entries add up to 0."""

from typing import Any, NamedTuple, Protocol

from kmmd.backend import Tensor
from kmmd.kernels.distances import Points


class Membership(NamedTuple):
    """Who each row is.

    Ids run from 0 and stay below the number of rows, unless `hardware.compares_all_ids` of those.
    """

    cell: Tensor  # (N,) the rows of one group in one class share a cell
    label: Tensor | None  # (N,) hard classes
    mass: Tensor  # (N, 1) weights, or (N, C) weights times soft labels; 0 leaves a row out
    nuisance: tuple[Points, ...] = ()  # a continuous one, as each term of its kernel sees it


class PairWeights(Protocol):
    @property
    def factors(self) -> Any:
        """Nested tensors with one entry for each row. Zeros give a row the weight 0."""

    @property
    def diagonal(self) -> Tensor | None:
        """`A_ii`, or None for an unbiased estimator, which leaves those pairs out."""

    @property
    def row_sums(self) -> Tensor:
        """`A 1`. It is 0, except for unequal weights in the unbiased estimator for groups."""

    @property
    def compared(self) -> Tensor:
        """Whether the batch holds anything to compare. If not, `A` is 0."""

    @property
    def is_cheap(self) -> bool:
        """Whether `factors` take so little work that XLA may repeat it for pieces of a tile."""

    def between(self, left: Any, right: Any) -> Tensor:
        """The entries of `A` for `i != j`, from the `factors` of two sets of rows."""

    def multiply(self, columns: Tensor) -> Tensor:
        """`A @ columns`."""
