"""What `kmmd.adapt` found, as metrics, as a summary and as a page."""

import dataclasses
import textwrap
from typing import Any

import numpy as np
import pandas as pd

from kmmd.evidence import arrays
from kmmd.evidence.report import pages, plots
from kmmd.evidence.report.pages import Section, Table, percent
from kmmd.jobs.adapting import choosing, embedding
from kmmd.jobs.adapting.candidates import Search
from kmmd.jobs.workflow.population import Drift

UNKNOWN = "Accuracy on the target cannot be known without its labels."
_LISTED = 20
_MEASURES = {
    "source_accuracy": "Source accuracy",
    "reverse_accuracy": "Reverse accuracy",
    "cohesion_lost": "Cohesion lost",
    "score": "Score",
    "test_accuracy": "Test accuracy",
}
_CANDIDATES = (
    "The source-only model is a logistic regression. The others centre each domain by "
    "itself, and also learn from their own predictions for the target. Each control is the "
    "candidate below it without the MMD penalty. Source accuracy is on held-out source rows. "
    "Reverse accuracy is that of a second model on those rows, which learnt only from the "
    "candidate's predictions for the target. Cohesion is how far neighbouring rows get the "
    "same class, and it is lost if it is lower in the target than in the source. The source-only "
    "model stands unless another's score is clearly higher. Of those whose score is, the one "
    "with the best accuracy wins, and a control must be clearly better than a model with MMD."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    search: Search
    table: pd.DataFrame  # the search's, and any accuracy on test rows
    drift: Drift
    shares: pd.DataFrame  # of each class
    warnings: list[str]

    @property
    def before(self) -> choosing.Comparison:
        assert self.search.before
        return self.search.before

    @property
    def test_accuracy(self) -> float | None:
        return self.table[self.table.chosen].iloc[0].to_dict().get("test_accuracy")

    def metrics(self) -> dict[str, Any]:
        return {
            "chosen": self.search.chosen,
            "chosen_by": self._measure(),
            "candidates": self.table.to_dict("records"),
            "accuracy": self.test_accuracy,
            "domains_differ": self.before.differ,
            "mmd": self.before.statistic,
            "pvalue": self.before.pvalue,
            "columns_that_differ": self.drift.columns,
            "class_shares": self.shares.to_dict(),
            "warnings": self.warnings,
        }

    def summary(self) -> str:
        text = textwrap.fill(f"{self._difference()} {self._choice()}", 100)
        return f"{text}\n\n{pages.as_text(self._candidates())}".rstrip()

    def page(self) -> str:
        views = (
            "Each point is a row. Clouds that overlap afterwards do not show that the classes do."
        )
        shares = (
            "The target's shares are predictions. If you know them roughly, they are a check on "
            "the model that needs no labelled row."
        )
        sections = [
            Section("Do the domains differ?", self._difference(), self._columns()),
            Section("Before and after", views, self._views()),
            Section("Class shares", shares, [self._shares()]),
            Section("Candidates", _CANDIDATES, [self._candidates()]),
        ]
        return pages.render("Adapting to the target", self._choice(), self.warnings, sections)

    def _measure(self) -> str:
        return choosing.BY_SHIFT if self.before.differ else choosing.BY_SOURCE

    def _difference(self) -> str:
        found = "The domains differ" if self.before.differ else "No difference between the domains"
        return (
            f"{found}{'' if self.before.differ else ' was found'} (two-sample test, p = "
            f"{self.before.pvalue:.2g}). Taken one by one, {len(self.drift.columns):,} of the "
            f"{len(self.drift.table):,} columns differ."
        )

    def _choice(self) -> str:
        text = f'The candidate "{self.search.chosen}" was chosen, by {self._measure()}. {UNKNOWN}'
        if self.test_accuracy is None:
            return f"{text} Label a few hundred of its rows, and give them as test rows."
        return (
            f"{text} On the test rows, which had no part in the choice, it is "
            f"{percent(self.test_accuracy)}, and {percent(self.table.test_accuracy[0])} for the "
            "source-only model."
        )

    def _columns(self) -> list[Table]:
        moved = self.drift.table[self.drift.table.moved][:_LISTED]
        rows = [[row.Index, percent(row.change), f"{row.pvalue:.2g}"] for row in moved.itertuples()]
        caption = (
            "The columns that differ most. The change is the largest difference in the share of "
            "rows under a value, in a category, or with no value."
        )
        return [Table(["Column", "Change", "p"], rows, caption)] if rows else []

    def _views(self) -> list[pages.Picture]:
        after = self.search.after
        assert after
        parts = [x[choosing.sample(len(x), 1000, 0)] for x in (after.source, after.target)]
        views = {
            "As the rows came": self.before.points,
            "As the adapted candidates see them": [
                embedding.shortened(part[:, : embedding.LEADING], after.slack) for part in parts
            ],
        }
        return [
            plots.groups(
                arrays.project(np.concatenate(points)),
                np.repeat([0, 1], list(map(len, points))),
                ["source", "target"],
                caption,
            )
            for caption, points in views.items()
        ]

    def _shares(self) -> Table:
        largest = self.shares.loc[self.shares.max(axis=1).nlargest(_LISTED).index]
        header = ["Class", "Source", "Target, by source only", "Target, by the chosen model"]
        rows = [[name, *map(percent, shares)] for name, shares in largest.iterrows()]
        return Table(header, rows, "The largest classes" * (len(self.shares) > _LISTED))

    def _candidates(self) -> Table:
        keys = [key for key in _MEASURES if key in self.table]
        rows = [
            [row["name"] + " (chosen)" * row["chosen"], *(percent(row[key]) for key in keys)]
            for row in self.table.to_dict("records")
        ]
        caption = (
            f"To replace source only, a score must pass {percent(self.table.score_to_beat[0])}."
        )
        return Table(["Candidate", *map(_MEASURES.get, keys, keys)], rows, caption)
