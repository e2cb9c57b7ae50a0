"""The page and the summary of `kmmd erase`."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kmmd.evidence import arrays
from kmmd.evidence.leak import Leak
from kmmd.evidence.verdict import Verdict
from kmmd.inputs.categories import Categories
from kmmd.report import pages, plots
from kmmd.report.pages import Picture, Section, Table

NO_CERTIFICATE = (
    "This leak is an attacker's finding and no certificate: the code is continuous, and an "
    "attacker with more rows or a better model may find more."
)
_MOST_POINTS, _MOST_VIEWS = 3000, 4


class Measured(NamedTuple):
    """The test rows, before or after erasing."""

    features: np.ndarray
    leak: Leak


@dataclasses.dataclass(frozen=True)
class ErasureReport:
    groups: dict[Any, Categories]  # of the test rows
    before: Measured
    after: Measured
    kept: float  # on the test rows
    max_leak: float
    verdict: Verdict
    trials: pd.DataFrame  # as `Eraser.trials_`
    warnings: Sequence[str]

    def summary(self) -> str:
        return f"{textwrap.fill(self._lead(), 100)}\n\n{pages.as_text(self._test_table())}"

    def page(self) -> str:
        widths = (
            "A narrower code leaks less and keeps less. Each was judged on validation rows that "
            "trained none of them. Kept is the share of the variance within groups that a linear "
            "map restores from the code."
        )
        views = "Groups that overlap in two dimensions can still differ in others: go by the leak."
        sections = [
            Section("On rows that played no part", items=[self._test_table()]),
            Section("The codes tried", widths, [self._curve(), self._trials_table()]),
            Section("The groups before and after", views, self._views()),
        ]
        title = f"Erasing {', '.join(map(str, self.groups))}"
        return pages.render(title, self._lead(), self.warnings, sections)

    def _lead(self) -> str:
        return f"Verdict: {self.verdict.outcome}. {self.verdict.reason} {NO_CERTIFICATE}"

    def _test_table(self) -> Table:
        rows = [
            [name, part.features.shape[1], str(part.leak), pages.percent(kept)]
            for name, part, kept in (
                ("as given", self.before, 1),
                ("erased", self.after, self.kept),
            )
        ]
        caption = (
            f"{len(self.after.features):,} test rows, set aside first. A leak of 0 is chance, and "
            "1 is certainty; the brackets hold its 95% interval."
        )
        return Table(["", "columns", "leak", "variance kept"], rows, caption)

    def _trials_table(self) -> Table:
        rows = [
            [
                f"{trial['units']}{' (chosen)' * trial['chosen']}",
                trial["encoder"],
                f"{trial['leak']:.2f} ({trial['leak_low']:.2f} to {trial['leak_high']:.2f})",
                pages.percent(trial["kept"]),
                trial["verdict"],
            ]
            for _, trial in self.trials.sort_values("units", ascending=False).iterrows()
        ]
        return Table(["units", "encoder", "leak", "kept", "verdict"], rows)

    def _curve(self) -> Picture:
        figure, trials = Figure(figsize=(5.1, 4), layout="constrained"), self.trials
        axes, kept = figure.subplots(), 100 * trials.kept
        colours = [plots.COLOURS[int(chosen)] for chosen in trials.chosen]
        axes.hlines(kept, trials.leak_low, trials.leak_high, colours, alpha=0.5)
        axes.scatter(trials.leak, kept, c=colours, clip_on=False)
        for units, leak, share in zip(trials.units, trials.leak, kept, strict=True):
            axes.annotate(str(units), (leak, share), (4, 4), textcoords="offset points", fontsize=8)
        axes.axvline(self.max_leak, color=plots.GREY, linestyle="--")
        axes.set(xlabel="leak", ylabel="variance kept, %", xlim=(0, 1), ylim=(0, 105))
        axes.grid(alpha=0.3)
        legend = [("chosen", plots.COLOURS[1]), ("others", plots.COLOURS[0])][: len(trials)]
        return plots.picture(
            figure, "Each code with its width. The dashes mark the target.", legend
        )

    def _views(self) -> list[Picture]:
        pictures = []
        for name, (ids, names) in list(self.groups.items())[:_MOST_VIEWS]:
            rows = arrays.subsample(ids, _MOST_POINTS, 0)
            for when, part in (("as given", self.before), ("in the code", self.after)):
                points = arrays.project(part.features[rows])
                pictures.append(plots.groups(points, ids[rows], names, f"{name}, {when}"))
        return pictures
