"""`kmmd.check`."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kmmd.evidence.leak import LEAST_TO_JUDGE
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict, together
from kmmd.frames import schema, selecting
from kmmd.jobs import loading, migrations
from kmmd.jobs.checking import leak, task
from kmmd.jobs.checking.result import CheckResult, drift_in_words
from kmmd.jobs.workflow import folder as folders
from kmmd.jobs.workflow import population, stored
from kmmd.jobs.workflow.roles import as_pandas
from kmmd.support import files
from kmmd.support.anonymity import LEAST_UNITS
from kmmd.support.warning import collected

#: Of new rows that have more cells than this, a random sample of this size is checked.
MOST_CELLS = 3 * 10**7
_PIECE = 100_000


def check(folder: files.PathLike, frame: Any, *, label: str | None = None) -> CheckResult:
    """See whether a saved model meets its target on new rows, and whether those have moved.

    It passes only if the leak is within the folder's `max_leak`, every group is present, the model
    still does its job, and no feature has gone blank.

    >>> import pandas as pd
    >>> table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["a", "b"])
    >>> table = table.assign(hired=table.a > 0, site=table.b > 0)
    >>> kmmd.hide(table[:300], label="hired", hide=["site"], max_leak=1).save("hidden")
    >>> kmmd.check("hidden", table[300:].assign(a=100 * table.a)).drift.columns
    ['a']

    Args:
        folder: What `hide`, `erase` or `adapt` wrote, in this release or an earlier one.
        frame: The new rows, with the model's features. Without the hidden columns, the leak is not
            known. With the label, the accuracy is checked too.
        label: The column of labels, if it is not the one that training had.

    Returns:
        The verdict, the metrics and the drift. `save` writes them as a page and as JSON.

    Raises:
        ValueError: If the folder cannot be opened, if a feature is lacking, or if the labels are
            not the model's classes.
    """
    saved = Saved(files.local_path(folder), label)
    frame = as_pandas("frame", frame, [column.name for column in saved.model.columns_])
    pieces = (frame.iloc[start : start + _PIECE] for start in range(0, len(frame) or 1, _PIECE))
    return saved.check(pieces)


class Saved:
    """A job's folder, and what its `metrics.json` says of the columns' roles."""

    def __init__(self, folder: Path, label: str | None) -> None:
        self.model = loading.load(folder)
        with folders.reported_as_damaged(folder):
            self.metrics = migrations.metrics(files.read_json(folder / "metrics.json"))
            summary = folder / "population.npz"
            self.population = (
                migrations.population(stored.read(summary)) if summary.exists() else None
            )
        self.roles = self.metrics["roles"]
        self.label, self.named_label = label or self.roles.get("label"), label

    @property
    def other_columns(self) -> list[str]:
        """Those that are read beside the features, where the new rows have them."""
        single = [self.label, self.roles.get("weights"), self.roles.get("units")]
        names = [*self.roles["hide"], *self.metrics.get("preserve", []), *single]
        return list(dict.fromkeys(filter(None, names)))

    def check(self, pieces: Iterable[pd.DataFrame]) -> CheckResult:
        matrix, others, count = self._sample(pieces)
        if self.named_label:
            selecting.select(others, [self.named_label])
        columns = self.model.columns_
        with collected() as warnings:
            schema.warn_of_unknowns(schema.unknowns(columns, matrix), len(matrix), "the new table")
            given = self._rows(matrix, others)
            rows = given.with_copies(matrix)
            independent = rows.one_of_each_unit().features
            drift = self._drift(rows, given)
            blank = task.blank_columns(columns, self.population, independent)
            labels = task.labels_of(self.model, others.get(self.label))
            verdicts, figures = task.judge(self.model, self.metrics, rows, labels)
            if self.roles["hide"]:
                of_leak, more = leak.judge(self.model, self.metrics, rows, others, labels)
                verdicts, figures = verdicts + of_leak, more | figures
            elif drift:
                reason = f"{drift_in_words(drift)} The model was adapted to other rows than these."
                verdicts.append(Verdict("undecided", reason))
        verdicts = blank or verdicts  # rows that the model would refuse say nothing of it
        if len(independent) < LEAST_TO_JUDGE:
            reason = f"{len(independent)} independent rows are too few to judge a model by."
            verdicts = [Verdict("undecided", reason)]
        if len(independent) < LEAST_UNITS:  # any figure would describe those few
            figures, drift, warnings = {}, None, []
        figures |= {"rows": count, "checked_rows": len(matrix), "warnings": warnings}
        return CheckResult(together(verdicts) if verdicts else None, figures, drift, self.metrics)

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
        groups, cut = leak.groups_of(self.metrics, others)
        # Without their units, related rows would seem to say more than they do.
        needed = [name for role in ("units", "weights") if (name := self.roles.get(role))]
        if groups and needed:
            selecting.select(others.assign(_=0), needed)
        units, weights = (others.get(self.roles.get(role)) for role in ("units", "weights"))
        rows = Rows.read(groups or None, len(matrix), cut, None, units, weights)
        return rows.replace(features=matrix, is_anonymous=True)

    def _drift(self, rows: Rows, given: Rows) -> population.Drift | None:
        """Rows that look copied may be placeholders, so a drift must show either way."""
        if self.population is None:
            return None
        test = functools.partial(population.drift, self.model.columns_, self.population)
        drift = test(rows.one_of_each_unit().features)
        if drift and rows is not given and not (other := test(given.one_of_each_unit().features)):
            return other
        return drift
