"""The result of an audit."""

import dataclasses
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from kmmd.evidence import outputs, verdict
from kmmd.evidence.audit.columns import ColumnLeak
from kmmd.evidence.audit.distances import Witness
from kmmd.evidence.audit.probes import Probes
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.gaps import Gap, Gaps
from kmmd.evidence.leak import Leak
from kmmd.evidence.rates import Probe
from kmmd.evidence.verdict import Verdict
from kmmd.support import files


def _report() -> ModuleType:
    from kmmd.report import audit  # it loads Matplotlib, and imports this module

    return audit


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `kmmd.audit` found.

    With several nuisances, the leak, the gaps and the certificate cover them all, and the other
    fields describe the leakiest, `name`. MMD values are unbiased, so they can fall below 0.
    """

    name: Any
    sizes: dict[Any, int]
    worst: Leak  # within classes, if there are labels
    pooled: Leak  # over all rows
    group_leaks: dict[Any, Leak]
    test_found: bool  # whether the permutation test counts as a finding
    certificate: Certificate | None
    column_leaks: dict[Any, ColumnLeak]
    gaps: Gaps | None
    probes: Probes
    within_class: dict[Any, Probes]
    accuracy_cost: float | None
    collapsed: bool
    warnings: list[str]
    notes: list[str]
    mmd: float
    group_mmd: dict[Any, float]
    pair_mmd: dict[tuple[Any, Any], float]
    pvalue: float
    witnesses: list[Witness]
    projection: np.ndarray
    projection_groups: np.ndarray
    task: Probes | None = None
    nuisances: dict[Any, "Audit"] = dataclasses.field(default_factory=dict)
    intersection: "Audit | None" = None
    scores: Gap | None = None  # the score gap, with its interval
    rates: pd.DataFrame | None = None
    unread_columns: tuple[Any, ...] = ()

    @property
    def leak(self) -> float:
        """The estimated leak, from 0 to 1."""
        return self.worst.value

    @property
    def leak_interval(self) -> tuple[float, float]:
        """Its 95% interval."""
        return self.worst.low, self.worst.high

    @property
    def found(self) -> bool:
        """Whether chance can be ruled out."""
        return bool(self.worst.low > 0 or self.test_found)

    @property
    def columns(self) -> list[Any]:
        """The features that leak most, worst first. It is empty if no probe found a leak."""
        return list(self.column_leaks)

    @property
    def parity_gap(self) -> float | None:
        """The largest difference between two groups in the rate of a prediction."""
        return self.gaps.parity.value if self.gaps else None

    @property
    def odds_gap(self) -> float | None:
        """The same among the rows of one true class."""
        return self.gaps.odds.value if self.gaps and self.gaps.odds else None

    @property
    def score_gap(self) -> float | None:
        """The largest Kolmogorov-Smirnov distance between two groups' scores."""
        return self.scores.value if self.scores else None

    @property
    def by_group(self) -> pd.DataFrame:
        """Each group's `rows` and, with predictions, its `selection_rate`, `true_positive_rate`,
        `false_positive_rate` and `accuracy`, each with a `_low` and a `_high`."""
        return pd.DataFrame({"rows": self.sizes}) if self.rates is None else self.rates.copy()

    @property
    def parity_ratio(self) -> float | None:
        """The lowest selection rate over the highest, for the nuisance where that is least."""
        ratios = [outputs.parity_ratio(part.by_group) for part in self.parts]
        return min((ratio for ratio in ratios if ratio is not None), default=None)

    @property
    def group_accuracy(self) -> dict[Any, Probe]:
        """Each group's accuracy, with its interval."""
        return self.gaps.accuracy if self.gaps else {}

    @property
    def linear_probe(self) -> float:
        """The balanced accuracy of a linear model at naming the group."""
        return self.probes.linear.score

    @property
    def rbf_probe(self) -> float:
        """That of an SVM with an RBF kernel."""
        return self.probes.rbf.score

    @property
    def tree_probe(self) -> float:
        """That of boosted trees."""
        return self.probes.tree.score

    @property
    def mlp_probe(self) -> float:
        """That of a small network."""
        return self.probes.mlp.score

    @property
    def chance(self) -> float:
        """That of guessing."""
        return self.probes.chance

    @property
    def parts(self) -> list["Audit"]:
        """The audit of each nuisance, and then of their intersection."""
        return [*self.nuisances.values(), *([self.intersection] if self.intersection else [])] or [
            self
        ]

    @property
    def verdict(self) -> str:
        """What was found, in a few sentences. `judge` compares it with a target."""
        return _report().verdict(self)

    def judge(self, max_leak: float) -> Verdict:
        """Say whether the features meet a target.

        Args:
            max_leak: The ceiling on the leak.

        Returns:
            The `outcome`, which is "met", "missed" or "undecided", and its `reason`.
        """
        if self.collapsed:
            return Verdict.missed(
                "The features have collapsed, and hide the group by holding nothing."
            )
        return verdict.judge(self.worst, max_leak, sum(self.sizes.values()))

    def __repr__(self) -> str:
        return _report().text(self)

    def without_certificate(self, why: str) -> "Audit":
        """Drop the certificate, for rows that do not meet its assumptions.

        Args:
            why: A sentence for the notes.

        Returns:
            A copy with no certificate.
        """
        return dataclasses.replace(
            self,
            certificate=None,
            notes=[*self.notes, why],
            nuisances={
                name: part.without_certificate(why) for name, part in self.nuisances.items()
            },
            intersection=self.intersection and self.intersection.without_certificate(why),
        )

    def to_dict(self) -> dict[str, Any]:
        """Gather the figures.

        Returns:
            A dict that JSON can hold.
        """
        return _report().record(self)

    def to_html(self, path: files.PathLike) -> None:
        """Write one self-contained page.

        Args:
            path: The file to write.

        Raises:
            OSError: If it cannot be written.
        """
        with files.replacing(path) as scratch:
            scratch.write_text(_report().page(self), "utf-8")

    def _repr_html_(self) -> str:
        return _report().pages.framed(_report().page(self))
