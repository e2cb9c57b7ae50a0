"""What `kmmd.hide` found, as a summary and as a page that one can hand to a reviewer."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kmmd.evidence import assessment
from kmmd.evidence.assessment import Assessment
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict
from kmmd.report import audit, pages, plots
from kmmd.report.pages import Section, Table, percent

#: With a class under this share, accuracy says little, and the AUC and the recall lead.
RARE = 0.15
_LISTED = 20
_NOT_COVERED = (
    "It does not cover anyone who sees the raw columns or several rows of one person, groups that "
    "were not named, or rows from another population. A small leak is no guarantee of fairness or "
    "privacy: where few rows are selected, it still allows a large ratio between the groups."
)


class Distribution(NamedTuple):
    """Each group's shares of a model's outputs."""

    what: str
    levels: list[Any]
    shares: dict[Any, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    hidden_columns: list[str]
    max_leak: float
    objective: str
    judged: Rows
    verdict: Verdict
    certificate: Certificate
    hidden: Assessment
    plain: Assessment  # the same network, with nothing hidden but the columns dropped
    baseline: Assessment  # boosted trees, likewise
    class_shares: np.ndarray | None
    before: Distribution
    after: Distribution
    curve: tuple[pd.DataFrame, str] | None
    warnings: list[str]

    def summary(self) -> str:
        return f"{self._lead()}\n\n{pages.as_text(self._table())}"

    def page(self) -> str:
        cost = "Brackets hold 95% intervals. The leak runs from 0, for chance, to 1. "
        sections = [
            Section("What hiding costs", cost + self._about_gaps(), [self._table()]),
            *self._groups(),
            self._distributions(),
            *self._curve(),
            Section("What the certificate covers", self._covered()),
        ]
        title = f"Hiding {', '.join(self.hidden_columns)}"
        return pages.render(title, self._lead(), self.warnings, sections)

    @property
    def _measures(self) -> list[str]:
        """The one that fits the task comes first."""
        is_rare = self.class_shares is not None and self.class_shares.min() < RARE
        by_rank = self.objective == "ranking" or is_rare
        order = ["auc", "recall", "accuracy"] if by_rank else ["accuracy", "auc", "recall"]
        return [name for name in [*order, "r2"] if name in self.hidden.scores]

    def _lead(self) -> str:
        within, verdict = " within each class" * bool(self.judged.classes), self.verdict
        said = f"The target, a leak of at most {self.max_leak:g}{within}, "
        if verdict.outcome == "met":
            said += "was met."
        elif verdict.outcome == "missed":
            said += f"was missed. {verdict.reason}"
        else:
            said += (
                "is undecided: the test rows can neither confirm nor refute it. About "
                f"{verdict.rows_needed:,} of them would settle it."
            )
        measure = self._measures[0]

        def against(other: Assessment) -> str:
            loss = other.scores[measure] - self.hidden.scores[measure]
            size = f"{100 * abs(loss):.1f} points" if measure == "accuracy" else f"{abs(loss):.3f}"
            return f"{size} {'under' if loss >= 0 else 'over'}"

        return (
            f"{said} The {plots.MEASURES[measure]} is {against(self.baseline)} that of boosted "
            f"trees with the columns only dropped, and {against(self.plain)} that of the same "
            "network with no hiding."
        )

    def _table(self) -> Table:
        def shown(name: str, value: float) -> str:
            return percent(value) if name in ("accuracy", "recall") else f"{value:.3f}"

        models = self.hidden, self.plain, self.baseline
        rows: list[list[Any]] = [
            [_capital(plots.MEASURES[name]), *(shown(name, m.scores[name]) for m in models)]
            for name in self._measures
        ]
        rows += [
            ["Leak", *(m.leak and audit.interval(m.leak) for m in models)],
            ["Certified leak, at most", f"{self.certificate.leak:.3f}", None, None],
            ["Parity gap", *(m.parity and str(m.parity) for m in models)],
            ["Parity ratio", *(m.parity and f"{m.parity_ratio:.2f}" for m in models)],
            ["Odds gap", *(m.odds and str(m.odds) for m in models)],
            ["Score gap", *(m.score_gap and str(m.score_gap) for m in models)],
        ]
        caption = (
            f"On {len(self.judged):,} test rows, which took no part in training or in any choice."
        )
        if self.class_shares is not None:
            caption += (
                f" Always answering the commonest class scores {percent(self.class_shares.max())}."
            )
        header = ["", "Hidden", "Network, columns dropped", "Boosted trees, columns dropped"]
        return Table(header, [row for row in rows if row[1]], caption)

    def _about_gaps(self) -> str:
        if self.hidden.parity:
            return audit.WHAT_THE_GAPS_ARE
        return "The score gap is the largest difference in groups' shares under a threshold."

    def _groups(self) -> list[Section]:
        tables = [audit.rates_table(self.hidden.by_group)] if self.hidden.parity else []
        if len(found := self.certificate.comparisons) > 1:
            leaks = assessment.leaks_by_group(found)
            rows = [
                [str(target), f"{count:,}", audit.interval(leak)] for target, count, leak in leaks
            ]
            caption = "Each interval holds by itself. The leak above allows for their number."
            caption += f" These are the worst {_LISTED} of {len(rows):,}." * (len(rows) > _LISTED)
            tables.append(
                Table(["Against all other rows", "Rows", "Leak"], rows[:_LISTED], caption)
            )
        return [Section("Each group", "For the hidden model.", tables)] if tables else []

    def _distributions(self) -> Section:
        panels = {"Columns only dropped": self.before, "Hidden": self.after}
        caption = f"Each group of {self.hidden_columns[0]}. Where it is hidden, its bars are alike."
        return Section("Scores before and after", "", [plots.shares(panels, caption)])

    def _curve(self) -> list[Section]:
        if self.curve is None:
            return []
        table, measure = self.curve
        rows = [
            [f"{row.max_leak:g}", *(f"{x:.3f}" for x in row[1:4]), row.verdict]
            for row in table.itertuples(index=False)
            if row.max_leak != self.max_leak
        ]
        header = [
            "Other targets",
            _capital(plots.MEASURES[measure]),
            "Leak",
            "Certified leak",
            "Verdict",
        ]
        figure = plots.cost_curve(table, measure, self.baseline.scores.get(measure))
        about = (
            "One fit for each target, on the same test rows. If you choose a target by this curve, "
            "certify that model on new rows."
        )
        return [Section("The trade-off", about, [plots.picture(figure, ""), Table(header, rows)])]

    def _covered(self) -> str:
        found = self.certificate
        if found.continuous:
            return found.statement
        gap = "odds" if self.judged.classes else "parity"
        bound = (
            "the same bound" if round(found.gap, 3) == round(found.leak, 3) else f"{found.gap:.3f}"
        )
        return (
            f"With {found.confidence:.0%} confidence, nobody who sees a row's code, prediction "
            f"or score can exceed the certified leak. The code takes {found.cells:,} values, and "
            f"the worst case is {found.worst.target}. The {gap} gap of any model on the code, at "
            f"any threshold, is within {bound}. {found.assumes} {_NOT_COVERED}"
        )


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
