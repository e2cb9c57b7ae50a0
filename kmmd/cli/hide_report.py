"""What `kmmd hide` found on the test rows, as figures, a summary and a page."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from kmmd.evidence import gaps, nuisances, presentation
from kmmd.evidence.certificate import Certificate
from kmmd.evidence.findings import Audit
from kmmd.evidence.gaps import Gap
from kmmd.inputs.categories import categories
from kmmd.report import pages, plots
from kmmd.report.pages import Section, Table, percent
from kmmd.support.version import FORMAT, __version__
from kmmd.tables import InvariantClassifier


def gaps_of(
    groups: Mapping[str, Any], continuous: list[str], predictions: np.ndarray, labels: Any
) -> tuple[Gap | None, Gap | None]:
    """The widest parity gap and odds gap, over the hidden columns and their intersection."""
    named = nuisances.with_intersection(nuisances.read(groups, len(labels), continuous))
    predicted, classes = categories("predictions", predictions), categories("labels", labels)
    found = [gaps.measure(each, predicted, classes) for each in named.values()]
    return gaps.widest([each.parity for each in found]), gaps.widest([each.odds for each in found])


@dataclasses.dataclass(frozen=True)
class Findings:
    model: InvariantClassifier
    test: str | None  # the file's name, or None for rows that were set aside
    training_rows: int
    labels: np.ndarray
    predictions: np.ndarray
    plain_predictions: np.ndarray
    audit: Audit
    plain_audit: Audit
    certificate: Certificate
    gaps: tuple[Gap | None, Gap | None]
    warnings: list[str]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predictions == self.labels))

    @property
    def plain_accuracy(self) -> float:
        return float(np.mean(self.plain_predictions == self.labels))

    @property
    def majority_accuracy(self) -> float:
        return float(np.unique(self.labels, return_counts=True)[1].max() / len(self.labels))

    @property
    def target_met(self) -> bool:
        """On the validation rows, by a model that is not constant, and not refuted by the test."""
        stands = self.audit.worst.low <= self.model.max_leak and len(set(self.predictions)) > 1
        return bool(self.model.target_met_ and stands)

    def metrics(self) -> dict[str, Any]:
        parity, odds = self.gaps
        return {
            "format": FORMAT,
            "accuracy": self.accuracy,
            "plain_accuracy": self.plain_accuracy,
            "majority_accuracy": self.majority_accuracy,
            "leak": self.audit.leak,
            "leak_interval": list(self.audit.leak_interval),
            "plain_leak": self.plain_audit.leak,
            "certified_leak": self.certificate.leak,
            "target_met": self.target_met,
            "parity_gap": parity and parity.value,
            "odds_gap": odds and odds.value,
            "max_leak": self.model.max_leak,
            "validation_leak": _finite(self.model.leak_),
            "weight": _finite(self.model.weight_),
            "hidden": self.model.hidden_,
            "within_class": self.model.within_class,
            "rows": {"training": self.training_rows, "test": len(self.labels)},
            "seed": self.model.random_state,
            "warnings": self.warnings,
            "version": __version__,
        }

    def lead(self) -> str:
        within = " within each class" * self.model.within_class
        outcome = "was met" if self.target_met else "was not met"
        if self.target_met and any("too small to judge" in text for text in self.warnings):
            outcome += ", as far as these rows can tell"
        return (
            f"The target, a leak of at most {self.model.max_leak:g}{within}, {outcome}. Accuracy "
            f"is {percent(self.accuracy)}, against {percent(self.plain_accuracy)} without the "
            f"penalty. The leak is {self.audit.worst}, and no attacker can exceed "
            f"{self.certificate.leak:.3f}."
        )

    def table(self) -> Table:
        source = f"of {self.test}" if self.test else "that were set aside first"
        parity, odds = (gap and str(gap) for gap in self.gaps)
        return Table(
            ["", "Hidden", "Columns only dropped"],
            [
                ["Accuracy", percent(self.accuracy), percent(self.plain_accuracy)],
                ["Leak", str(self.audit.worst), str(self.plain_audit.worst)],
                ["Certified leak", f"{self.certificate.leak:.3f}", None],
                ["Parity gap", parity, None],
                ["Odds gap", odds, None],
            ],
            f"On the {len(self.labels):,} rows {source}, which took no part in training or in any "
            "choice. Always answering the commonest class scores "
            f"{percent(self.majority_accuracy)}.",
        )

    def summary(self) -> str:
        return f"{self.lead()}\n\n{pages.as_text(self.table())}"

    def page(self) -> str:
        history = self.model.history_
        series = {
            "checks during training, on validation rows": (
                history.get("leak", []),
                history["val_score"][: len(history.get("leak", []))],
            ),
            "the model, on test rows": ([self.audit.leak], [self.accuracy]),
            "columns only dropped, on test rows": ([self.plain_audit.leak], [self.plain_accuracy]),
        }
        chart = plots.accuracy_against_leak(
            series, self.model.max_leak, "The dashed line is the target."
        )
        sections = [
            Section("Results", "", [self.table()]),
            Section("Certificate", repr(self.certificate)),
            Section("Accuracy against leak", "", [chart]),
            presentation.group_section(self.audit),
            *presentation.prediction_sections(self.audit),
            Section("Scope", "Hiding a column is no guarantee of fairness or privacy."),
        ]
        title = f"Hiding {', '.join(self.model.hidden_)}"
        return pages.render(title, self.lead(), [*self.warnings, *self.audit.warnings], sections)


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None
