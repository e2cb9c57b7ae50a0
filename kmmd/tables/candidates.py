"""The models that one training offers, and the choice among them by the validation rows."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import keras
import numpy as np

from kmmd.evidence import arrays, gauge, verdict
from kmmd.evidence.verdict import Verdict
from kmmd.models.cells import Borders, with_log_odds
from kmmd.tables import network as table_network
from kmmd.tables import training
from kmmd.tables.borders import Solution, Solver
from kmmd.tables.training import Lesson, Trained

#: The borders aim at these shares of `max_leak` in turn, until the validation rows agree.
AIMS = (training.AIM, 0.75, 0.65, 0.55, 0.4, 0.2, 0.0)
#: Borders are solved for this many cells at most, or one for each class.
MOST_CELLS = 64
#: A cell's outputs lean toward the scorers' as if by this many rows.
_PRIOR_ROWS = 10
NOTHING_HIDDEN = Verdict("undecided", "Nothing is hidden.", passes=False)


class Candidate(NamedTuple):
    name: str
    build: Callable[[], keras.Model]
    codes: np.ndarray  # of the validation rows
    outputs: np.ndarray
    score: float
    error: float
    leak: float
    verdict: Verdict
    #: Whether the training rows agree that it is within the target, or chance explains both.
    is_sound: bool = True

    @property
    def is_acceptable(self) -> bool:
        return self.is_sound and self.verdict.passes

    @property
    def rank(self) -> tuple[float, ...]:
        """Lower is better."""
        if self.is_sound:
            return 0, not self.verdict.passes, -self.score, self.error
        return 1, not np.ptp(self.codes, axis=0).any(), not self.verdict.passes, self.leak


def offered(lesson: Lesson, trained: Trained) -> Iterator[Candidate]:
    """First the one with no penalty and no price on any leak."""
    solved = _Solved(lesson, trained)
    solution = solved.solver.unhidden()
    found = solved.candidate("unhidden", solution)
    yield found
    if not (lesson.goal and trained.penalised):
        return
    yield (penalised := _penalised(lesson, trained.penalised))
    for aim in AIMS:
        # A lower aim would only score less.
        if found.is_acceptable or (penalised.is_acceptable and penalised.score > found.score):
            return
        solution = solved.solver.solve(aim * lesson.goal.max_leak, solution)
        yield (found := solved.candidate(f"borders at {aim:.0%}", solution))


class _Solved:
    def __init__(self, lesson: Lesson, trained: Trained) -> None:
        self.lesson, self.scoring = lesson, trained.scoring
        rows, shape = lesson.training, lesson.shape
        scores = training.scores_of(self.scoring, rows.matrix)
        held = training.scores_of(self.scoring, lesson.validation.matrix)
        self.served = [scores.mean(axis=1), held.mean(axis=1)]
        unseen = scores[np.arange(len(scores)), trained.folds]
        self.log_odds = shape.outputs == 2
        self.predicted = self.served[0][:, : shape.outputs]
        if self.log_odds:
            unseen, *self.served = (with_log_odds(x, np) for x in (unseen, *self.served))
        cells = min(shape.levels**shape.units, max(MOST_CELLS, shape.outputs))
        self.solver = Solver(
            lesson.task,
            unseen,
            rows.mass,
            cells,
            lesson.goal and lesson.goal.training,
            self.served[0],
        )

    def candidate(self, name: str, solution: Solution) -> Candidate:
        lesson, rule = self.lesson, self.solver.linear(solution)
        codes = lesson.shape.codes(len(rule.offsets))
        borders = Borders(
            rule.slopes.tolist(), rule.offsets.tolist(), codes.tolist(), self.log_odds, name="code"
        )
        # In float32, as the layer does it.
        served = [(x @ borders.slopes + borders.offsets).argmax(axis=1) for x in self.served]
        unseen = self.solver.cells_of(solution)
        values = self._values(unseen, served[0], len(codes))

        def build() -> keras.Model:
            return table_network.with_borders(
                self.scoring, borders, lesson.task.in_units_of_y(values)
            )

        return _judged(lesson, name, build, codes[unseen], codes[served[1]], values[served[1]])

    def _values(self, unseen: np.ndarray, served: np.ndarray, count: int) -> np.ndarray:
        """Each cell's mean target, among rows that the scorers who put them there had not seen."""
        rows, task = self.lesson.training, self.lesson.task

        def means(
            cells: np.ndarray, values: np.ndarray, prior: np.ndarray, strength: float
        ) -> np.ndarray:
            sums = np.array([np.bincount(cells, rows.mass * x, count) for x in values.T]).T
            return (sums + strength * prior) / (np.bincount(cells, rows.mass, count) + strength)[
                :, None
            ]

        truth = task.truth(rows.target)
        expected = means(served, self.predicted, truth.mean(axis=0), 1e-3)
        return means(unseen, truth, expected, _PRIOR_ROWS)


def _penalised(lesson: Lesson, network: keras.Model) -> Candidate:
    task = lesson.task
    if task.outputs > 1:  # its loss leaves the probabilities too near 0 and 1
        task.finish(network, lesson.training)
    seen, codes = (table_network.codes_of(network, rows.matrix) for rows in lesson[:2])

    def build() -> keras.Model:
        if task.outputs == 1:
            task.finish(network, lesson.training)
        return network

    outputs = table_network.outputs_of(network, codes)
    return _judged(lesson, "penalised", build, seen, codes, outputs)


def _judged(
    lesson: Lesson,
    name: str,
    build: Callable[[], keras.Model],
    training_codes: np.ndarray,
    codes: np.ndarray,
    outputs: np.ndarray,
) -> Candidate:
    task, rows, goal = lesson.task, lesson.validation, lesson.goal
    known = name, build, codes, outputs, task.score(outputs, rows), task.error(outputs, rows)
    if goal is None:
        return Candidate(*known, math.nan, NOTHING_HIDDEN)
    held = gauge.check_cells(arrays.distinct_rows(codes), goal.validation)
    found = verdict.judge(held.leak, goal.max_leak, len(codes))
    if not lesson.is_penalised:
        return Candidate(*known, held.leak.value, found)
    if arrays.collapsed(codes) or arrays.collapsed(outputs):
        return Candidate(*known, held.leak.value, verdict.CONSTANT, is_sound=False)
    seen = gauge.check_cells(arrays.distinct_rows(training_codes), goal.training)
    # The training rows are more. They cannot show that a target is met, but can refute it.
    if (
        refuted := verdict.judge(seen.leak, goal.max_leak, len(training_codes))
    ).outcome == "missed":
        found = verdict.worst(
            [found, Verdict.missed(f"{refuted.reason} That is on the training rows.")]
        )
    is_sound = all(c.within_noise or c.leak.value <= goal.max_leak for c in (held, seen))
    if found.passes and not is_sound:
        found = found._replace(
            outcome="undecided",
            reason=f"{refuted.reason} That is on the training rows.",
            passes=False,
        )
    return Candidate(*known, held.leak.value, found, is_sound)
