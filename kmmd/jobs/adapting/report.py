"""What `kmmd.adapt` found, as metrics, as a summary and as a page."""

import dataclasses
import functools
import textwrap
from typing import Any

import numpy as np
import pandas as pd

from kmmd.evidence import arrays
from kmmd.evidence.report import pages, plots
from kmmd.evidence.report.pages import Section, Table, percent
from kmmd.frames.columns import as_text
from kmmd.jobs.adapting import embedding, inputs
from kmmd.jobs.adapting.classifier import AdaptiveClassifier
from kmmd.jobs.adapting.domains import Domain
from kmmd.jobs.adapting.fitting import SOURCE_ONLY, Fit
from kmmd.jobs.workflow.population import Drift
from kmmd.support import anonymity

_LISTED = 20
_SHIFTS = {
    "none": "No shift was found, so the source's own model is kept.",
    "class shares": (
        "Other class shares explain the target, so the source's model is corrected for them. A "
        "slight drift toward one class can look the same, which labelled rows would show."
    ),
    "features": "The features have shifted, so the model is adapted to the target.",
}
_UNCLEAR = (
    "The features have shifted toward one class. That may be a drift or a real change, which only "
    "labelled rows can tell, so the source's own model is kept."
)
_CANDIDATES = (
    "The source-only model is a logistic regression. The control is the adapted model without the "
    "MMD penalty, so the two are one unless the features have shifted. The kind of shift decides "
    "which model ships, and these figures have no part in that."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    model: AdaptiveClassifier
    fit: Fit
    source_classes: np.ndarray
    predicted: dict[str, np.ndarray]  # each candidate's classes for the target's rows
    tested: tuple[Domain, dict[str, np.ndarray]] | None  # the test rows, and the same for them
    drift: Drift
    warnings: list[str]

    @functools.cached_property
    def by_class(self) -> pd.DataFrame:
        """Each class's shares, and its recall on any test rows."""
        names = pd.Index(as_text(pd.Series(self.model.classes_)))
        ids = {"source": self.source_classes, "target_source_only": self.predicted[SOURCE_ONLY]}
        ids["target"] = self.predicted[self.fit.chosen]
        table = pd.DataFrame(
            {key: np.bincount(x, minlength=len(names)) / len(x) for key, x in ids.items()}
        )
        if self.tested:
            rows, predicted = self.tested
            shown = anonymity.is_shared(rows.classes, rows.units)
            is_right = pd.Series((predicted[self.fit.chosen] == rows.classes)[shown])
            table["recall"] = is_right.groupby(rows.classes[shown]).mean()
        return table.set_axis(names)

    @functools.cached_property
    def candidates(self) -> pd.DataFrame:
        table = self.fit.table()
        if self.tested:
            rows, predicted = self.tested
            table["test_accuracy"] = [
                np.mean(predicted[name] == rows.classes) for name in table.name
            ]
        return table

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        shares, known = self.by_class, self.fit.candidates[self.fit.chosen].labelled_accuracy
        chosen = self.candidates[self.candidates.chosen].iloc[0].to_dict()
        return {
            "shift": self.fit.shift,
            "shares_moved": float((shares.target - shares.source).abs().sum() / 2),
            "disagreement": float(
                np.mean(self.predicted[SOURCE_ONLY] != self.predicted[self.fit.chosen])
            ),
            "accuracy": chosen.get("test_accuracy"),
            "labelled_accuracy": known and known.score,
            "labelled_interval": known and [known.low, known.high],
        }

    def metrics(self) -> dict[str, Any]:
        assert self.fit.shares is not None
        return {
            **self.figures,
            "chosen": self.fit.chosen,
            "candidates": self.candidates.to_dict("records"),
            "domains_differ": self.fit.shift != "none",
            "mmd": self.fit.mmd,
            "pvalue": self.fit.pvalue,
            "columns_that_differ": self.drift.columns,
            "class_shares": self.by_class.drop(columns="recall", errors="ignore").to_dict(),
            "target_shares": dict(zip(self.by_class.index, self.fit.shares.tolist(), strict=True)),
            "recall": self.by_class.recall.dropna().to_dict() if self.tested else None,
            "warnings": self.warnings,
        }

    def summary(self) -> str:
        return f"{textwrap.fill(self._lead(), 100)}\n\n{pages.as_text(self._candidates())}".rstrip()

    def page(self) -> str:
        shares = (
            "The target's shares are predictions. If you know them roughly, they are a check on "
            "the model that needs no labelled row."
        )
        test = (
            f"The squared MMD from the target to the nearest mixture of the source's classes is "
            f"{self.fit.mmd:.2g}, with a p-value of {self.fit.pvalue:.2g}. Taken one by one, "
            f"{len(self.drift.columns):,} of the {len(self.drift.table):,} columns differ."
        )
        views = "Each point is a row. Clouds that overlap do not show that the classes do."
        sections = [
            Section("Class shares", shares, [self._shares()]),
            Section("The kind of shift", test, self._columns()),
            Section("The domains", views, self._views()),
            Section("Beside the controls", _CANDIDATES, [self._candidates()]),
        ]
        return pages.render("Adapting to the target", self._lead(), self.warnings, sections)

    def _lead(self) -> str:
        figures, shares = self.figures, self.by_class
        most = (shares.target - shares.source).abs().idxmax()
        rows = len(self.predicted[SOURCE_ONLY])
        is_unclear = (self.fit.shift, self.fit.chosen) == ("features", SOURCE_ONLY)
        said = [
            _UNCLEAR if is_unclear else _SHIFTS[figures["shift"]],
            f"The predicted class shares are {100 * figures['shares_moved']:.0f} points from the "
            f"source's: {most!r} goes from {shares.source[most]:.0%} to {shares.target[most]:.0%}.",
            f"This model and the source's own disagree on {figures['disagreement'] * rows:,.0f} of "
            f"the {rows:,} target rows.",
        ]
        if interval := figures["labelled_interval"]:
            said.append(
                f"It has learnt from the labelled rows too, and by cross-validation gets "
                f"{figures['labelled_accuracy']:.0%} of them right (95% interval {interval[0]:.0%} "
                f"to {interval[1]:.0%})."
            )
        if self.tested:
            said.append(
                f"On the test rows its accuracy is {percent(figures['accuracy'])}, and the "
                f"source-only model's is {percent(self.candidates.test_accuracy[0])}."
            )
        elif not interval:
            said.append(
                "Accuracy on the target cannot be known without its labels. Ask for 30 suggested "
                "rows, and label those."
            )
        return " ".join(said)

    def _columns(self) -> list[Table]:
        moved = self.drift.table[self.drift.table.moved][:_LISTED]
        rows = [[row.Index, percent(row.change), f"{row.pvalue:.2g}"] for row in moved.itertuples()]
        caption = (
            "The columns that differ most. The change is the largest difference in the share of "
            "rows under a value, in a category, or with no value."
        )
        return [Table(["Column", "Change", "p"], rows, caption)] if rows else []

    def _views(self) -> list[pages.Picture]:
        before, after = self.fit.samples, self.fit.embedded
        pooled = np.concatenate([inputs.dense(x) for x in before])
        views = {"As the rows came": pooled * inputs.scales(pooled.var(axis=0))}
        if after:
            leading = np.concatenate(after)[:, : embedding.LEADING]
            slack = self.model.parameters_["slack"]
            views["As the adapted model sees them"] = embedding.normalized(leading, slack)
        ids = np.repeat([0, 1], [x.shape[0] for x in before])
        names = ["source", "target"]
        return [plots.groups(arrays.project(x), ids, names, text) for text, x in views.items()]

    def _shares(self) -> Table:
        table = self.by_class
        shown = table.loc[(table.target - table.source).abs().nlargest(_LISTED).index]
        header = [
            "Class",
            "Source",
            "Target, by source only",
            "Target, by this model",
            "Test recall",
        ]
        rows = [
            [name, *(None if np.isnan(x) else percent(x) for x in own)]
            for name, own in shown.iterrows()
        ]
        caption = "The classes whose shares moved most" if len(table) > _LISTED else ""
        return Table(header[: table.shape[1] + 1], rows, caption)

    def _candidates(self) -> Table:
        titles = {"source_accuracy": "Held-out source accuracy", "test_accuracy": "Test accuracy"}
        keys = [key for key in titles if key in self.candidates]
        rows = [
            [
                row["name"] + (" (chosen)" if row["chosen"] else ""),
                *(percent(row[key]) for key in keys),
            ]
            for row in self.candidates.to_dict("records")
        ]
        return Table(["Model", *map(titles.get, keys, keys)], rows)
