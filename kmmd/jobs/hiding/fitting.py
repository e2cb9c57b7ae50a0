"""One fit, from the rows that were read to the candidate that is kept."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from kmmd.evidence import gauge, verdict
from kmmd.evidence.leak import LEAST_TO_JUDGE, listing
from kmmd.evidence.rows import Rows
from kmmd.frames import schema
from kmmd.frames.schema import Column
from kmmd.jobs.hiding import candidates, training
from kmmd.jobs.hiding.candidates import Candidate
from kmmd.jobs.hiding.network import Shape
from kmmd.jobs.hiding.tasks import Task
from kmmd.jobs.hiding.training import Problem, Trained
from kmmd.jobs.workflow import screening, splitting
from kmmd.jobs.workflow.encoding import encoding
from kmmd.support import checks
from kmmd.support.warning import warn

MOST_GROUPS = 100
#: More validation rows than this would only take time.
MOST_VALIDATION_ROWS = 30_000
ONE_CLASS = "For a rare class, use the objective ranking, or flag a share of the rows with `rate`."


class Fit(NamedTuple):
    problem: Problem
    columns: list[Column]
    trained: Trained
    offered: list[Candidate]  # the unhidden one first
    chosen: Candidate
    network: keras.Model  # the chosen candidate's

    def table(self) -> pd.DataFrame:
        rows = [
            (
                c.name,
                c.score,
                c.leak.value if c.leak else math.nan,
                c.verdict.verdict,
                c is self.chosen,
            )
            for c in self.offered
        ]
        return pd.DataFrame(rows, columns=["candidate", "score", "leak", "verdict", "chosen"])

    @property
    def advice(self) -> str:
        """What to change, where the validation rows cannot give a pass."""
        problem = self.problem
        if self.chosen.verdict is verdict.CONSTANT:
            return ONE_CLASS if problem.task.outputs > 1 else ""
        return gauge.resolution_warning(problem.validation, problem.max_leak) or ""


def fit(options: Any, rows: Rows, task_of: Callable[[Rows], tuple[Task, Rows]], seed: int) -> Fit:
    """`options` is the estimator, whose parameters are read and never changed."""
    max_leak = checks.share("max_leak", options.max_leak)
    screening.check_groups(rows, MOST_GROUPS)
    _require_known_groups(rows)
    schema.as_matrix(schema.infer(rows.features), rows.features)  # names a bad value's own row
    task, rows = task_of(splitting.with_copies_as_weights(rows))
    rows = rows.compared_within(options.within_class)
    screening.check_features(rows)
    share = options.validation_fraction
    if share is None:
        usual = min(np.clip(4000 / len(rows), 0.2, 0.33), MOST_VALIDATION_ROWS / len(rows))
        share = usual if rows.named else 0.15
    seen, held = splitting.split(rows, share, seed)
    parts = splitting.without_heavy_units(seen), held
    people = splitting.people(parts[0])
    columns = schema.infer(parts[0].features, people)
    seen, held = (each.replace(features=schema.as_matrix(columns, each.features)) for each in parts)
    for each in (seen, held) if rows.named else ():
        each.require_two_groups()
    seen = seen.replace(features=schema.to_learn_from(columns, seen.features, people))
    layer = encoding(columns, seen.features, people)
    problem = Problem(seen, held, layer, task, _shape(options, task, seen), max_leak, seed)

    label = "hiding" if problem.hides else "training"
    trained = training.train(problem, label if options.verbose else None)
    offered = list(candidates.offered(problem, trained))
    chosen = min(offered, key=lambda candidate: candidate.rank)
    if task.outputs > 2:
        _warn_of_lost_classes(chosen, offered[0], rows.labels.names)
    return Fit(problem, columns, trained, offered, chosen, chosen.build())


def _require_known_groups(rows: Rows) -> None:
    for name, (ids, names) in rows.named.items():
        sizes = np.bincount(ids[ids >= 0], minlength=len(names))
        second = np.argsort(sizes)[-2]
        if np.mean(ids < 0) > 0.2 and sizes[second] < LEAST_TO_JUDGE:
            raise ValueError(
                f"The hidden column {name!r} is known in too few rows: {sizes.sum():,} of the "
                f"{len(ids):,} to train on, and {sizes[second]} for the group {names[second]!r}. "
                f"Two groups need {LEAST_TO_JUDGE} rows each at least."
            )


def _shape(options: Any, task: Task, training: Rows) -> Shape:
    error = min((stratum.errors.min() for stratum in training.strata), default=0)
    code = task.code(rows_are_few=error > options.max_leak / 2)
    units = code.units if options.units is None else options.units
    levels = code.levels if options.levels is None else options.levels
    hidden = checks.count("hidden_units", options.hidden_units, most=8192)
    units, levels = checks.count("units", units, most=64), checks.count("levels", levels, 2, 2**16)
    if 2 < task.outputs > levels**units:
        warn(
            f"A code of {levels**units} cells cannot name all {task.outputs} classes, so some "
            "will be lost. Raise `units` or `levels`."
        )
    return Shape(hidden, units, levels, task.outputs)


def _warn_of_lost_classes(chosen: Candidate, unhidden: Candidate, names: list[Any]) -> None:
    now, before = (
        np.bincount(each.outputs.argmax(axis=1), minlength=len(names))
        for each in (chosen, unhidden)
    )
    if lost := [names[i] for i in np.flatnonzero((now == 0) & (before > 0.25 * before.mean()))]:
        warn(f"Hiding has lost the classes {listing(lost)}: they are never predicted.")
