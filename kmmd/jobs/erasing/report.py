"""The page, the summary and the metrics of `kmmd.erase`."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from kmmd.evidence import arrays
from kmmd.evidence.leak import Leak, listing
from kmmd.evidence.report import pages, plots
from kmmd.evidence.report.pages import Picture, Section, Table
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict
from kmmd.jobs.erasing.eraser import Eraser
from kmmd.jobs.erasing.search import LEAST_KEPT

NO_CERTIFICATE = (
    "This leak is an attacker's finding and no certificate: the code is continuous, and an "
    "attacker with more rows or a better model may find more."
)
OVERALL = (
    "The leak over all rows may stay high: where the groups hold different kinds of row, what is "
    "preserved tells them apart by itself."
)
DRASTIC = (
    "The code keeps under half of the variance, so it may have merged kinds of row or lost the "
    "order of a column's values. Name what must survive in `preserve`."
)
_MOST_POINTS, _MOST_VIEWS = 3000, 4


class Measured(NamedTuple):
    """The test rows, before or after erasing."""

    features: np.ndarray
    leak: Leak
    overall: Leak | None  # where the leak is taken within classes
    neighbours: float  # the share of them that remains
    scores: dict[str, float]  # of the preserved columns


class Report(NamedTuple):
    model: Eraser
    test: Rows
    before: Measured
    after: Measured
    kept: float
    alone: list[str]  # the kinds of row that only one group has
    verdict: Verdict
    warnings: list[str]

    def metrics(self) -> dict[str, Any]:
        model, before, after = self.model, self.before, self.after
        return {
            "max_leak": model.max_leak,
            "leak": after.leak.value,
            "leak_interval": [after.leak.low, after.leak.high],
            "overall_leak": (after.overall or after.leak).value,
            "plain_leak": before.leak.value,
            "validation_leak": model.leak_,
            "kept": self.kept,
            "neighbours_kept": None if np.isnan(after.neighbours) else after.neighbours,
            "preserved": after.scores,
            "plain_preserved": before.scores,
            "only_in_one_group": self.alone,
            "units": model.units_,
            "trials": model.trials_.to_dict("records"),
            "hidden": model.hidden_,
            "warnings": self.warnings,
        }

    def summary(self) -> str:
        lead, notes = (textwrap.fill(text, 100) for text in (self._lead(), self._notes()))
        return f"{lead}\n\n{pages.as_text(self._test_table())}\n\n{notes}".strip()

    def page(self) -> str:
        widths = "They stand in the order in which they were tried. Validation rows judged them."
        views = "Groups that overlap in two dimensions can still differ in others: go by the leak."
        sections = [
            Section("On rows that played no part", self._notes(), [self._test_table()]),
            Section("The codes tried", widths, [self._curve(), self._trials_table()]),
            Section("The rows before and after", views, self._views()),
        ]
        title = f"Erasing {', '.join(map(str, self.test.named))}"
        return pages.render(title, self._lead(), self.warnings, sections)

    def _lead(self) -> str:
        return f"Verdict: {self.verdict.verdict}. {self.verdict.reason} {NO_CERTIFICATE}"

    def _notes(self) -> str:
        notes = [DRASTIC] if self.kept < LEAST_KEPT else []
        if self.after.overall:
            notes.append(OVERALL)
        if self.alone:
            notes.append(f"Kept as they are, with no other group to match: {listing(self.alone)}.")
        return " ".join(notes)

    def _test_table(self) -> Table:
        both, percent = (self.before, self.after), pages.percent
        rows = [["columns", *(str(part.features.shape[1]) for part in both)]]
        if self.after.overall:
            rows.append(["leak among like rows", *(str(part.leak) for part in both)])
        rows += [
            ["leak over all rows", *(str(part.overall or part.leak) for part in both)],
            ["variance kept", percent(1), percent(self.kept)],
        ]
        if not np.isnan(self.after.neighbours):  # as it is where all groups are tiny
            rows.append(["nearest neighbours kept", percent(1), percent(self.after.neighbours)])
        for name in self.after.scores:
            measure = "R²" if self.model.preserved_.get(name) else "balanced accuracy"
            shown = name if self.model.preserved_ else "the clusters that it kept apart"
            rows.append([f"{shown}, {measure}", *(percent(part.scores[name]) for part in both)])
        caption = (
            f"{len(self.test):,} test rows, set aside first. A leak of 0 is chance, and 1 is "
            "certainty; the brackets hold its 95% interval. The variance is that within groups, "
            "and the neighbours are each row's ten nearest in its own group."
        )
        return Table(["", "as given", "erased"], rows, caption)

    def _trials_table(self) -> Table:
        rows = [
            [
                f"{trial['units']} (chosen)" if trial["chosen"] else str(trial["units"]),
                trial["encoder"],
                f"{trial['leak']:.2f} ({trial['leak_low']:.2f} to {trial['leak_high']:.2f})",
                pages.percent(trial["kept"]),
                trial["verdict"],
            ]
            for _, trial in self.model.trials_.iterrows()
        ]
        return Table(["units", "encoder", "leak", "kept", "verdict"], rows)

    def _curve(self) -> Picture:
        figure, trials = Figure(figsize=(5.1, 4), layout="constrained"), self.model.trials_
        axes, kept = figure.subplots(), 100 * trials.kept
        colours = [plots.COLOURS[int(chosen)] for chosen in trials.chosen]
        axes.hlines(kept, trials.leak_low, trials.leak_high, colours, alpha=0.5)
        axes.scatter(trials.leak, kept, c=colours, clip_on=False)
        names = trials.encoder.mask(trials.encoder == "network", trials.units.astype(str))
        for name, leak, share in zip(names, trials.leak, kept, strict=True):
            axes.annotate(name, (leak, share), (4, 4), textcoords="offset points", fontsize=8)
        axes.axvline(self.model.max_leak, color=plots.GREY, linestyle="--")
        axes.set(xlabel="leak", ylabel="variance kept, %", xlim=(0, 1), ylim=(0, 105))
        axes.grid(alpha=0.3)
        legend = [("chosen", plots.COLOURS[1]), ("others", plots.COLOURS[0])][: len(trials)]
        return plots.picture(
            figure, "Each step, or a narrow code's width. The dashes mark the target.", legend
        )

    def _views(self) -> list[Picture]:
        pictures, shown = [], list(self.test.named.items())[:_MOST_VIEWS]
        if self.test.labels:
            shown.append((" & ".join(self.model.preserved_) or "cluster", self.test.labels))
        for name, (ids, names) in shown:
            if not len(rows := arrays.subsample(self.test.shown(ids), _MOST_POINTS, 0)):
                continue
            present, numbers = np.unique(ids[rows], return_inverse=True)
            legend = [names[number] for number in present]
            for when, part in (("as given", self.before), ("in the code", self.after)):
                points = arrays.project(part.features[rows])
                pictures.append(plots.groups(points, numbers, legend, f"{name}, {when}"))
        return pictures
