"""What `kmmd.check` found, as a summary, a page and JSON."""

from typing import Any

from kmmd.evidence.leak import listing
from kmmd.evidence.report import audit, pages
from kmmd.evidence.report.pages import Section, Table
from kmmd.evidence.verdict import Verdict
from kmmd.jobs.workflow.population import FALSE_ALARMS, Drift
from kmmd.jobs.workflow.result import verdict_keys
from kmmd.support import files
from kmmd.support.outputs import OutputFiles
from kmmd.support.version import FORMAT, __version__

_FIGURES = {
    "leak": "Leak",
    "parity_gap": "Parity gap",
    "parity_ratio": "Parity ratio",
    "odds_gap": "Odds gap",
    "score_gap": "Score gap",
    "flagged": "Share flagged",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "auc": "AUC",
    "r2": "R²",
}
_LISTED = 30


def output_files(folder: files.PathLike, overwrite: bool) -> OutputFiles:
    paths = [files.local_path(folder) / name for name in ("report.html", "metrics.json")]
    return OutputFiles("check", paths, overwrite)


class CheckResult:
    """What new rows say of a saved model. It prints as a summary, and displays as a page.

    Attributes:
        verdict (str | None): `"met"`, `"missed"` or `"undecided"`. A folder of `adapt` has no
            target, so there it is None unless something speaks against the model.
        reason (str): Why, in plain words.
        metrics (dict): All figures, as in `metrics.json`.
        drift (Drift | None): Whether the rows have moved, and in which columns. It is None for a
            folder of release 0.2, and for under 8 rows.
    """

    def __init__(
        self,
        verdict: Verdict | None,
        figures: dict[str, Any],
        drift: Drift | None,
        earlier: dict[str, Any],
    ) -> None:
        self.verdict: str | None = verdict.verdict if verdict else None
        self.reason = verdict.reason if verdict else "This model makes no claim about a leak."
        self.drift, self._earlier = drift, earlier
        judged = verdict_keys(verdict) if verdict else {"verdict": None, "reason": self.reason}
        moved = None
        if drift is not None:
            moved = {**drift._asdict(), "table": drift.table.reset_index().to_dict("records")}
        self.metrics = {"format": FORMAT, **judged, **figures, "drift": moved}
        self.metrics["version"] = __version__

    def save(self, folder: files.PathLike, *, overwrite: bool = False) -> None:
        """Write `report.html` and `metrics.json`.

        Args:
            folder: It may hold other files, and an earlier check that has not been changed.
            overwrite: Replace those two files even if they were changed, or are another's.

        Raises:
            FileExistsError: If a file there would be lost that `check` did not write.
        """
        with output_files(folder, overwrite).writing(files.local_path(folder)) as staged:
            files.write_json(staged / "metrics.json", self.metrics)
            (staged / "report.html").write_text(self._page(), "utf-8")

    def __repr__(self) -> str:
        tables = [pages.as_text(table).rstrip() for table in self._tables()]
        return "\n\n".join([self._lead(), *tables])

    def _repr_html_(self) -> str:
        return pages.framed(self._page())

    def _page(self) -> str:
        sections = [Section("Now and then", "", tables)] if (tables := self._tables()) else []
        if by_group := self.metrics.get("by_group"):
            rates = audit.rates_table(by_group, self.metrics["positive"])
            sections.append(Section("Each group", "On the new rows.", [rates]))
        if self.drift is not None:
            sections.append(_drift_section(self.drift))
        return pages.render("A check on new rows", self._lead(), self.metrics["warnings"], sections)

    def _lead(self) -> str:
        said = [f"Verdict: {self.verdict}. {self.reason}" if self.verdict else self.reason]
        if (drift := drift_in_words(self.drift)) not in self.reason:
            said.append(drift)
        return " ".join(said)

    def _tables(self) -> list[Table]:
        return [table for table in (self._table(), self._predictions()) if table.rows]

    def _predictions(self) -> Table:
        now, before = self.metrics.get("predictions", {}), self._earlier["predictions"]
        moved = sorted(now, key=lambda name: -abs(now[name] - before.get(name, 0)))[:_LISTED]
        rows = [
            [name, *(pages.percent(x[name]) if name in x else None for x in (now, before))]
            for name in now
            if name in moved
        ]
        if "mean_prediction" in self.metrics:
            rows = [["mean", self.metrics["mean_prediction"], self._earlier.get("mean_prediction")]]
        caption = f"The {_LISTED} classes whose shares moved most." if len(now) > _LISTED else ""
        return Table(["Prediction", "New rows", "Training rows"], rows, caption)

    def _table(self) -> Table:
        def shown(value: float | None) -> str | None:
            return None if value is None else f"{value:.3f}"

        rows = [
            [title, shown(self.metrics[key]), shown(self._earlier.get(key))]
            for key, title in _FIGURES.items()
            if self.metrics.get(key) is not None
        ]
        count, checked = self.metrics["rows"], self.metrics["checked_rows"]
        sample = f"a random {checked:,} of the " if checked < count else ""
        caption = f"On {sample}{count:,} new rows."
        return Table(["", "New rows", "The folder's test rows"], rows, caption)


def drift_in_words(drift: Drift | None) -> str:
    if drift is None:
        return "The drift was not checked."
    if drift.columns:
        return f"The features have moved in {listing(drift.columns, repr)}."
    if drift.found:
        return "The features have moved in how their columns go together, and in no one column."
    return "The features have not moved by more than chance can explain."


def _drift_section(drift: Drift) -> Section:
    text = (
        f"The squared MMD between the new rows and the expected ones is {drift.mmd:.2g}, "
        f"with a p-value of {drift.pvalue:.2g}. Unchanged rows seem to have moved in "
        f"{FALSE_ALARMS:.0%} of checks at most. With many rows, a change that is too small to "
        "matter shows too, so look at its size."
    )
    rows = [
        [name, pages.percent(change), f"{pvalue:.2g}", "yes" if moved else "no"]
        for name, change, pvalue, moved in drift.table[:_LISTED].itertuples()
    ]
    caption = (
        "The change is the largest difference in the share of rows that are under a value, in a "
        "category, or missing."
    )
    return Section("Drift", text, [Table(["Column", "Change", "p-value", "Moved"], rows, caption)])
