"""A bound on the leak to every attacker, for discrete codes. docs/auditing.md has the proof."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import manhattan_distances

from kmmd.evidence import arrays, counts
from kmmd.evidence.counts import Distance
from kmmd.evidence.leak import LEAST_TO_JUDGE, Target
from kmmd.evidence.rows import Rows
from kmmd.evidence.strata import Stratum
from kmmd.support import checks


@dataclasses.dataclass(frozen=True, repr=False)
class Certificate:
    """With probability `confidence`, no attacker's leak is above `leak`.

    Attributes:
        confidence: The chance that a bound holds.
        rows: The number of rows that it rests on.
        cells: The number of distinct codes among them.
        comparisons: Each group's distance from all the other rows.
        gap: A bound on the distance between any two groups. So it bounds the parity gap of every
            model on the code or, with `labels`, its odds gap.
        units: The number of units, if rows are related. The bounds are then for the average unit.
        weighted: Whether the bounds are for weighted rows.
    """

    confidence: float
    rows: int
    cells: int
    comparisons: list[Distance]
    gap: float = 1.0
    units: int | None = None
    weighted: bool = False

    @classmethod
    def of(
        cls, cells: np.ndarray, judged: Rows, strata: Sequence[Stratum], confidence: float
    ) -> "Certificate":
        """For cells that are numbered from 0, one for each of the judged rows."""
        rows = np.unique(np.concatenate([stratum.rows for stratum in strata]))
        used, is_code = cells[rows], arrays.is_code(cells[rows])
        return cls(
            confidence,
            len(used),
            len(np.unique(used)),
            list(map(_without_figures, counts.distances(cells, strata))),
            gap=max(_pair_bound(cells, each, confidence) for each in strata) if is_code else 1.0,
            units=None if judged.units is None else len(np.unique(judged.units[rows])),
            weighted=judged.weights is not None,
        )

    @classmethod
    def from_plain(cls, fields: dict[str, Any]) -> "Certificate":
        comparisons = [Distance(Target(*first), *rest) for first, *rest in fields["comparisons"]]
        return cls(**{**fields, "comparisons": comparisons})

    def to_plain(self) -> dict[str, Any]:
        comparisons = [[list(first), *rest] for first, *rest in self.comparisons]
        return {**vars(self), "comparisons": comparisons}

    @property
    def continuous(self) -> bool:
        """Whether too few rows share a code for histograms to mean anything."""
        return 2 * self.cells > self.rows

    @property
    def worst(self) -> Distance:
        """The group that sets the bound."""
        return max(self.comparisons, key=lambda c: c.distance + c.margin(self.confidence))

    @property
    def leak(self) -> float:
        """The bound on the leak, for every group, however small."""
        return 1.0 if self.continuous else self.worst.bound(self.confidence)

    @property
    def accuracy(self) -> float:
        """The same bound, as the balanced accuracy at telling a group from all the others."""
        return (1 + self.leak) / 2

    @property
    def assumes(self) -> str:
        """What the bounds rest on, and what they cover."""
        what = "rows" if self.units is None else f"{self.units:,} units"
        return (
            f"It assumes that the {what} are independent, and played no part in training or in any "
            "choice. It holds for the population that they came from, "
            + ("" if self.units is None else "for its average unit, ")
            + ("with the rows weighted as given, " if self.weighted else "")
            + "for the rows whose group is known and the groups that occur in them, and for "
            "attackers who see one row's code and nothing else."
        )

    def rows_needed(self, leak: float) -> int | None:
        """Estimate what it would take to certify a smaller leak.

        Args:
            leak: The bound that is wanted.

        Returns:
            About how many rows like these would certify it; None if they leak more than that.

        Raises:
            ValueError: If `leak` is not a number above 0.
        """
        checks.number("leak", leak)
        if self.continuous or any(c.true_distance >= leak for c in self.comparisons):
            return None
        factors = [
            (c.distance - c.true_distance + c.margin(self.confidence)) / (leak - c.true_distance)
            for c in self.comparisons
        ]
        return math.ceil(self.rows * max(factors) ** 2)

    @property
    def statement(self) -> str:
        """The bounds in words."""
        if self.continuous:
            return (
                f"Nothing is certified, so the bound is 1: the features are continuous, with "
                f"{self.cells:,} distinct values in {self.rows:,} rows. An attacker could hide in "
                "their last digits. A certificate needs discrete codes, as kmmd.Bottleneck makes."
            )
        worst = self.worst
        text = (
            f"With {100 * self.confidence:g}% confidence, no attacker's leak is above "
            f"{self.leak:.3f}, a balanced accuracy of {self.accuracy:.1%}. The worst case is "
            f"{worst.target}, with {worst.members:,} rows: {worst.distance:.3f} between the "
            f"histograms over {self.cells:,} codes, and {worst.margin(self.confidence):.3f} for "
            "sampling."
        )
        larger = [c.bound(self.confidence) for c in self.comparisons if c.members >= LEAST_TO_JUDGE]
        if larger and worst.members < LEAST_TO_JUDGE:
            text += f" For groups of {LEAST_TO_JUDGE} rows or more, it is {max(larger):.3f}."
        if round(self.gap, 3) != round(self.leak, 3):
            text += f" Between any two groups, the bound is {self.gap:.3f}."
        for wanted in (0.1, 0.05, 0.03, 0.02, 0.01):
            if wanted < self.leak and (rows := self.rows_needed(wanted)):
                return f"{text} A bound of {wanted:g} would need about {rows:,} rows."
        return text

    def __repr__(self) -> str:
        return f"{self.statement} {self.assumes}"


def _without_figures(compared: Distance) -> Distance:
    """A group that is not named is not described either, so nothing is certified of it."""
    if compared.target.group is not None:
        return compared
    return compared._replace(distance=1.0, noise=1.0, unclear_noise=1.0, clear=0.0, clear_score=0.0)


def _pair_bound(cells: np.ndarray, stratum: Stratum, confidence: float) -> float:
    if not stratum.is_shown.all():
        return 1.0
    if counts.hoeffding(0.5 / stratum.independent.min() ** 0.5, confidence) >= 1:
        return 1.0  # as among thousands of tiny groups, whose pairs would take long
    shares = stratum.table(cells[stratum.rows])
    shares.data /= np.repeat(stratum.totals, np.diff(shares.indptr))
    bounds = manhattan_distances(shares) / 2 + counts.hoeffding(stratum.pair_errors, confidence)
    np.fill_diagonal(bounds, 0)
    return min(float(bounds.max()), 1.0)
