"""`kmmd.check`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from kmmd import loading
from kmmd.checking.result import CheckResult
from kmmd.evidence import verdict
from kmmd.evidence.leak import Target, listing
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict
from kmmd.frames import schema, selecting
from kmmd.hiding.assessment import Assessment, Predictions
from kmmd.hiding.testing import classes_of, objective_of
from kmmd.inputs.categories import Categories
from kmmd.report.audit import by_nuisance
from kmmd.support import files
from kmmd.support.warning import collected, warn
from kmmd.workflow import folder as folders
from kmmd.workflow import population, reading, stored
from kmmd.workflow.reading import spelling
from kmmd.workflow.roles import as_pandas

#: Of new rows that have more cells than this, a random sample of this size is checked.
MOST_CELLS = 3 * 10**7
_PIECE = 100_000


def check(folder: files.PathLike, frame: Any, *, label: str | None = None) -> CheckResult:
    """See whether a saved model's verdict still holds on new rows, and whether those have moved.

    The leak is judged against the folder's certified leak or, for an eraser, its target.

    >>> import pandas as pd
    >>> table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["a", "b"])
    >>> table = table.assign(hired=table.a > 0, site=table.b > 0)
    >>> kmmd.hide(table[:300], label="hired", hide=["site"], max_leak=1).save("hidden")
    >>> kmmd.check("hidden", table[300:].assign(a=100 * table.a)).drift.columns
    ['a']

    Args:
        folder: What `hide`, `erase` or `adapt` wrote, in this release or an earlier one.
        frame: The new rows, with the model's features. Without the hidden columns, only the drift
            is checked. With the label, the accuracy is too.
        label: The column of labels, if it is not the one that training had.

    Returns:
        The verdict, the metrics and the drift. `save` writes them as a page and as JSON.

    Raises:
        ValueError: If the folder cannot be opened, if a feature is lacking, or if the labels are
            not the model's classes.
    """
    frame = as_pandas("frame", frame)
    pieces = (frame.iloc[start : start + _PIECE] for start in range(0, len(frame) or 1, _PIECE))
    return Saved(files.local_path(folder), label).check(pieces)


class Saved:
    """A job's folder, and what its `metrics.json` says of the columns' roles."""

    def __init__(self, folder: Path, label: str | None) -> None:
        self.model = loading.load(folder)
        with folders.reported_as_damaged(folder):
            self.metrics = files.read_json(folder / "metrics.json")
            summary = folder / "population.npz"
            self.population = stored.read(summary) if summary.exists() else None
            self.roles = {"hide": self.metrics.get("hidden", []), **self.metrics.get("roles", {})}
        self.target = self.metrics.get("certified_leak", self.metrics.get("max_leak"))
        self.label, self.named_label = label or self.roles.get("label"), label
        self.hidden = self.roles["hide"] if self.target is not None else []

    @property
    def other_columns(self) -> list[str]:
        """Those that are read beside the features, where the new rows have them."""
        single = [self.label, self.roles.get("weights"), self.roles.get("units")]
        names = [*self.hidden, *self.metrics.get("preserve", []), *single]
        return list(dict.fromkeys(filter(None, names)))

    def check(self, pieces: Iterable[pd.DataFrame]) -> CheckResult:
        with collected() as warnings:
            matrix, others, count = self._sample(pieces)
            if self.named_label:
                selecting.select(others, [self.named_label])
            unknowns = schema.unknowns(self.model.columns_, matrix)
            schema.warn_of_unknowns(unknowns, len(matrix), "the new table")
            rows = self._rows(matrix, others)
            judged, figures = self._judge(rows, others)
            independent = rows.one_of_each_unit().features
            drift = self.population and population.drift(
                self.model.columns_, self.population, independent
            )
            figures |= self._scores(matrix, others)
        figures |= {"rows": count, "checked_rows": len(matrix), "warnings": warnings}
        return CheckResult(judged, figures, drift, self.metrics)

    def _sample(self, pieces: Iterable[pd.DataFrame]) -> tuple[np.ndarray, pd.DataFrame, int]:
        """The features as a matrix, the other columns, and the number of all rows."""
        columns, random = self.model.columns_, np.random.default_rng(0)
        matrices, others, draws, count = [], [], np.empty(0), 0
        most = max(MOST_CELLS // len(columns), 10_000)
        for piece in pieces:
            features = selecting.select(piece, [column.name for column in columns])
            piece = piece.rename(columns=str)
            matrices.append(schema.as_matrix(columns, features))
            others.append(piece[[name for name in self.other_columns if name in piece]])
            draws, count = np.r_[draws, random.random(len(piece))], count + len(piece)
            if len(draws) > most:
                kept = np.sort(np.argpartition(draws, most)[:most])
                matrices, others = [np.vstack(matrices)[kept]], [pd.concat(others).iloc[kept]]
                draws = draws[kept]
        return np.vstack(matrices), pd.concat(others, ignore_index=True), count

    def _rows(self, matrix: np.ndarray, others: pd.DataFrame) -> Rows:
        groups = {n: others[n] for n in self.hidden if n in others and others[n].notna().any()}
        # Without their units, related rows would seem to say more than they do.
        needed = [name for role in ("units", "weights") if (name := self.roles.get(role))]
        if groups and needed:
            selecting.select(others.assign(_=0), needed)
        cut = [name for name, values in groups.items() if self._is_cut(name, values)]
        units, weights = (others.get(self.roles.get(role)) for role in ("units", "weights"))
        rows = Rows.read(groups or None, len(matrix), cut, None, units, weights)
        return rows.replace(features=matrix).with_copies(matrix)

    def _is_cut(self, name: str, values: pd.Series) -> bool:
        if "continuous" in self.roles:
            return name in self.roles["continuous"]
        # Earlier releases did not say. Four quartiles cannot have been this many groups.
        groups = len(self.metrics.get("by_group", {}).get(name, ()))
        return values.dtype.kind in "iuf" and values.nunique() > 20 and groups <= 4

    def _judge(self, rows: Rows, others: pd.DataFrame) -> tuple[Verdict | None, dict[str, Any]]:
        if self.target is None:
            return None, {}
        lacking = [name for name in self.hidden if name not in rows.named]
        reason = f"The new rows do not give {listing(lacking, repr)}, so its leak is not known."
        unknown = [Verdict("undecided", reason)] * bool(lacking)
        if not rows.strata:
            return [*unknown, Verdict("undecided", "The new rows hold one group only.")][0], {}
        if hasattr(self.model, "judge_rows"):
            leak, judged = self.model.judge_rows(rows, others)
            figures: dict[str, Any] = {}
        else:
            rows = self._with_labels(rows, others)
            if self.model.within_class and not (rows.classes and rows.strata):
                reason = (
                    "The leak is taken within classes, so it needs labelled rows of two groups."
                )
                return Verdict("undecided", reason), {}
            leak, judged, figures = self._judge_codes(rows)
        figures |= {"max_leak": self.target, "leak": leak.value}
        figures["leak_interval"] = [leak.low, leak.high]
        return verdict.worst([*unknown, judged]), figures

    def _judge_codes(self, rows: Rows) -> tuple[Any, Verdict, dict[str, Any]]:
        model = self.model
        flagging = model.flagging() if hasattr(model, "classes_") else None
        predictions = Predictions.of(model.network_, rows.features, classes_of(model), flagging)
        positive = predictions.favourable_class(rows, self.metrics.get("positive"))
        assessment = Assessment.of(predictions, rows, positive)
        unjudged = rows.unjudged() + self._absent_groups(rows)
        judged = assessment.judge(self.target, rows, objective_of(model), unjudged)
        figures = {**assessment.figures(), "by_group": by_nuisance(assessment.by_group)}
        return assessment.leak, judged, figures | {"positive": positive and str(positive)}

    def _absent_groups(self, rows: Rows) -> list[Target]:
        """Those that the folder's certificate covers, and that no new row is in."""
        absent = []
        for name, groups in rows.named.items():
            before = self.metrics.get("by_group", {}).get(name, {})
            now = {spelling(each) for each in groups.names}
            is_cut = any(each.startswith("under ") for each in now)
            if "roles" in self.metrics and not is_cut:
                absent += [Target(name, each) for each in before if spelling(each) not in now]
        return absent

    def _with_labels(self, rows: Rows, others: pd.DataFrame) -> Rows:
        """With their classes, if all rows have one or the groups are compared within classes."""
        if not hasattr(self.model, "classes_") or self.label not in others:
            return rows
        ids, within = self._class_numbers(others[self.label]), self.model.within_class
        if (ids < 0).all() or ((ids < 0).any() and not within):
            return rows
        rows = rows.replace(labels=Categories(ids, self.model.classes_.tolist()))
        return rows.take(np.flatnonzero(ids >= 0)).compared_within(within)

    def _class_numbers(self, labels: pd.Series) -> np.ndarray:
        """With -1 for a missing label."""
        ids = reading.class_numbers(self.model.classes_, labels)
        if strays := labels[(ids < 0) & labels.notna()].astype(str).unique().tolist():
            raise ValueError(
                f"The label {self.label!r} must hold the model's classes, "
                f"{listing(self.model.classes_.tolist(), repr)}. Received: {listing(strays, repr)}"
            )
        return ids

    def _scores(self, matrix: np.ndarray, others: pd.DataFrame) -> dict[str, Any]:
        """The accuracy or R², over the rows that have a label."""
        if self.label not in others or not (known := others[self.label].notna()).any():
            return {}
        labels, weights = others[self.label][known], others.get(self.roles.get("weights"))
        weights = None if weights is None else weights[known]
        if (predicted := self.model.output_columns(matrix[known]).get("prediction")) is None:
            return {}
        if not known.all():
            warn(f"{(~known).sum():,} of the new rows have no label, and are not scored.")
        if not hasattr(self.model, "classes_"):
            return {
                "r2": float(r2_score(reading.numbers(labels), predicted, sample_weight=weights))
            }
        is_right = self._class_numbers(pd.Series(predicted)) == self._class_numbers(labels)
        return {"accuracy": float(np.average(is_right, weights=weights))}
