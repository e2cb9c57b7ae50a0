"""A bound on the leak to every attacker, for discrete codes. docs/auditing.md has the proof."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kmmd.evidence import features, nuisances, repeats
from kmmd.evidence.leak import Target
from kmmd.inputs import categories
from kmmd.inputs.categories import Categories
from kmmd.support import checks
from kmmd.support.warning import warn

ASSUMES = (
    "It assumes that the rows are independent, and played no part in training or in any choice. It "
    "holds for the population that they came from, for the groups that occur in them, and for "
    "attackers who see one row's code and nothing else."
)


class Comparison(NamedTuple):
    """One group's histogram over the codes against that of all other rows."""

    target: Target
    members: int
    others: int
    distance: float  # in total variation
    noise: float  # about the distance that sampling alone would give

    @property
    def true_distance(self) -> float:
        """An estimate for the population: the sample's distance, less what noise adds to it."""
        return math.sqrt(max(self.distance**2 - self.noise**2, 0))

    def margin(self, confidence: float) -> float:
        """What Hoeffding's inequality adds."""
        return math.sqrt(-math.log1p(-confidence) * (1 / self.members + 1 / self.others) / 2)

    def bound(self, confidence: float) -> float:
        return min(1.0, self.distance + self.margin(confidence))


@dataclasses.dataclass(frozen=True, repr=False)
class Certificate:
    """With probability `confidence`, no attacker's leak is above `leak`."""

    confidence: float
    rows: int
    cells: int  # distinct codes
    comparisons: list[Comparison]

    @property
    def continuous(self) -> bool:
        """Whether too few rows share a code for histograms to mean anything."""
        return 2 * self.cells > self.rows

    @property
    def worst(self) -> Comparison:
        return max(self.comparisons, key=lambda c: c.distance + c.margin(self.confidence))

    @property
    def leak(self) -> float:
        return 1.0 if self.continuous else self.worst.bound(self.confidence)

    @property
    def accuracy(self) -> float:
        """The same bound, as the balanced accuracy at telling a group from all the others."""
        return (1 + self.leak) / 2

    @property
    def assumes(self) -> str:
        return ASSUMES

    def rows_needed(self, leak: float) -> int | None:
        """About how many rows like these would certify `leak`; None if they leak more than that."""
        checks.number("leak", leak)
        if self.continuous:
            return None
        factors = []
        for c in self.comparisons:
            if c.true_distance >= leak:
                return None
            shrinking = c.distance - c.true_distance + c.margin(self.confidence)
            factors.append((shrinking / (leak - c.true_distance)) ** 2)
        return math.ceil(self.rows * max(factors))

    @property
    def statement(self) -> str:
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
        for wanted in (0.1, 0.05, 0.03, 0.02, 0.01):
            if wanted < self.leak and (rows := self.rows_needed(wanted)):
                return f"{text} A bound of {wanted:g} would need about {rows:,} rows."
        return text

    def __repr__(self) -> str:
        return f"{self.statement} {ASSUMES}"


def certify(
    codes: Any,
    groups: Any,
    *,
    labels: Any = None,
    confidence: float = 0.95,
    continuous: nuisances.Continuous = None,
) -> Certificate:
    """Bound what any attacker at all can read of the group from discrete codes.

    Pass rows that played no part in training or in any choice.

    >>> codes, groups = np.random.default_rng(0).integers(0, 2, (2, 10_000))
    >>> kmmd.certify(codes, groups).leak < 0.05
    True

    Args:
        codes: One code in each row, as numbers, names or a DataFrame.
        groups, continuous: As for `kmmd.audit`. The bound covers each nuisance and their
            intersection.
        labels: With the task's classes, the bound is for the leak within each class.
    """
    if not 0 < checks.number("confidence", confidence) < 1:
        raise ValueError(f"`confidence` must be above 0 and below 1. Received: {confidence!r}")
    if np.ndim(codes) == 1 and np.asarray(codes).dtype.kind in "OUST":
        codes = categories.categories("codes", codes).ids
    rows = features.row_count("codes", codes)
    named = nuisances.read(groups, rows, continuous)
    classes = None if labels is None else categories.categories("labels", labels, rows)
    for name, found in [*named.items(), *([("labels", classes)] if classes else [])]:
        if message := categories.left_out(str(name), found):
            warn(message)
    kept = np.any([found.ids >= 0 for found in named.values()], axis=0)
    cells = repeats.numbered(features.read("codes", codes, kept).matrix, kept)
    result = of_cells(cells, nuisances.with_intersection(named), classes, confidence)
    if result is None:
        where = "" if labels is None else " within some class"
        raise ValueError(f"`groups` must hold at least two groups{where}. Received: fewer")
    return result


def of_cells(
    cells: np.ndarray,
    named: Mapping[Any, Categories],
    classes: Categories | None,
    confidence: float = 0.95,
) -> Certificate | None:
    """For codes that are numbered from 0. None if there are no two groups to compare."""
    found = list(comparisons(cells, named, classes))
    used = cells[cells >= 0]
    return Certificate(confidence, len(used), len(np.unique(used)), found) if found else None


def combined(certificates: Sequence[Certificate | None]) -> Certificate | None:
    """One for several nuisances on the same codes, if each has one."""
    found = [certificate for certificate in certificates if certificate]
    if len(found) < len(certificates):
        return None
    every = [comparison for certificate in found for comparison in certificate.comparisons]
    return dataclasses.replace(found[0], comparisons=every)


def comparisons(
    cells: np.ndarray, named: Mapping[Any, Categories], classes: Categories | None
) -> Iterator[Comparison]:
    class_ids, class_names = classes or (np.zeros(len(cells), int), [None])
    order = np.argsort(class_ids, kind="stable")
    starts = np.searchsorted(class_ids[order], np.arange(len(class_names) + 1))
    for name, (ids, names) in named.items():
        for within, start, stop in zip(class_names, starts, starts[1:], strict=False):
            rows = order[start:stop][ids[order[start:stop]] >= 0]
            if not len(rows) or not np.ptp(ids[rows]):
                continue
            table = sparse.csr_matrix((np.ones(len(rows)), (ids[rows], cells[rows])))
            totals = np.bincount(cells[rows])
            spread = np.sqrt(totals / len(rows) * (1 - totals / len(rows))).sum()
            for group in np.unique(ids[rows]):
                own = slice(table.indptr[group], table.indptr[group + 1])
                counts, n = table.data[own], int(table.data[own].sum())
                m = len(rows) - n
                excess = counts / n - (totals[table.indices[own]] - counts) / m
                noise = spread * math.sqrt((1 / n + 1 / m) / (2 * math.pi))
                distance = float(np.maximum(excess, 0).sum())
                yield Comparison(Target(name, names[group], within), n, m, distance, noise)
