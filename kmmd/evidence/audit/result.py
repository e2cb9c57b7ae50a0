"""The figures of an audit. `report/audit.py` adds their words and their page."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from kmmd.evidence import outputs, verdict
from kmmd.evidence.audit.columns import ColumnLeak
from kmmd.evidence.audit.distances import Witness
from kmmd.evidence.audit.probes import Probes
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.gaps import Gap, Gaps
from kmmd.evidence.leak import Leak, Target, listing
from kmmd.evidence.outputs import OutputLeaks
from kmmd.evidence.rates import Probe
from kmmd.evidence.verdict import Verdict
from kmmd.support import checks


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """What attackers, counts and the MMD say of some features."""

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
    nuisances: dict[Any, Self] = dataclasses.field(default_factory=dict)
    intersection: Self | None = None
    scores: Gap | None = None  # the score gap, with its interval
    rates: pd.DataFrame | None = None
    unread_columns: tuple[Any, ...] = ()
    unjudged_groups: tuple[Target, ...] = ()
    output_leaks: OutputLeaks | None = None
    judged_rows: int = 0
    max_leak: float | None = None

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
        return outputs.parity_ratio([part.by_group for part in self.parts])

    @property
    def positive(self) -> Any:
        """The predicted class that counts as selected."""
        return None if self.rates is None else self.rates.attrs.get("positive")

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
        """That of a least-squares SVM with an RBF kernel, at the best of four bandwidths."""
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
    def parts(self) -> list[Self]:
        """The audit of each nuisance, and then of their intersection."""
        parts = [*self.nuisances.values(), *([self.intersection] if self.intersection else [])]
        return parts or [self]

    @property
    def verdict(self) -> str:
        """`"met"`, `"missed"` or `"undecided"`, for the `max_leak` that the audit was given."""
        return self.judge(self.max_leak).verdict

    @property
    def reason(self) -> str:
        """Why, in plain words."""
        return self.judge(self.max_leak).reason

    def judge(self, max_leak: float | None) -> Verdict:
        """Say whether the features, and any predictions and scores, meet a target.

        Args:
            max_leak: The ceiling on the leak.

        Returns:
            The `verdict`, which is "met", "missed" or "undecided", and its `reason`.

        Raises:
            ValueError: If `max_leak` is no number of 0 or more.
        """
        if max_leak is None:
            return Verdict("undecided", "There is no target. Give `max_leak` for a verdict.")
        checks.number("max_leak", max_leak, zero=True)
        verdicts = [verdict.judge(self.worst, max_leak, self.judged_rows)]
        if self.output_leaks:
            verdicts += self.output_leaks.verdicts(max_leak, self.judged_rows)
        return verdict.worst(self.objections + verdicts)

    @property
    def objections(self) -> list[Verdict]:
        """What stands in the way of a pass, whatever the target."""
        verdicts = verdict.unjudged(self.unjudged_groups)
        if self.collapsed:
            reason = "The features have collapsed, and hide the group by holding nothing."
            verdicts.append(Verdict("missed", reason))
        if self.unread_columns:
            reason = (
                f"The text in {listing(self.unread_columns, repr)} was not judged, since many rows "
                "have one of their own. Turn it into numbers, or leave it out if it is no feature."
            )
            verdicts.append(Verdict("undecided", reason))
        return verdicts
