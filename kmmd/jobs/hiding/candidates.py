"""The models that one training offers, and the choice among them by the validation rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from kmmd.evidence import arrays, gauge, verdict
from kmmd.evidence.leak import Leak
from kmmd.evidence.verdict import Verdict
from kmmd.jobs.hiding import network as table_network
from kmmd.jobs.hiding import training
from kmmd.jobs.hiding.borders import Solution, Solver
from kmmd.jobs.hiding.cells import Borders, with_log_odds
from kmmd.jobs.hiding.tasks import Classes, Flagging
from kmmd.jobs.hiding.training import Problem, Trained
from kmmd.support import anonymity

UNHIDDEN = "unhidden"
#: The borders are solved for these shares of the aim in turn, until the validation rows agree.
SHARES_OF_THE_AIM = (1.0, 0.85, 0.7, 0.5, 0.25, 0.0)
#: Borders are solved for this many cells at most, or one for each class.
MOST_CELLS = 64
#: A ranking's last resort is this many cells. Narrow ones can leak on new rows at any aim.
FEW_CELLS = 4
#: A cell's outputs lean toward the scorers' as if by this many rows.
_PRIOR_ROWS = 10


class Candidate(NamedTuple):
    name: str
    build: Callable[[], keras.Model]
    flagging: Flagging | None
    codes: np.ndarray  # of the validation rows
    outputs: np.ndarray
    score: float
    error: float
    leak: Leak | None = None  # None if nothing is hidden
    verdict: Verdict = verdict.NOTHING_HIDDEN
    #: Whether the training and the validation rows are within the target, or chance explains both.
    is_sound: bool = True
    #: Whether it is so far under the target that new rows will mostly pass.
    has_margin: bool = True

    @property
    def is_acceptable(self) -> bool:
        return self.is_sound and self.has_margin

    @property
    def rank(self) -> tuple[float, ...]:
        """Lower is better."""
        if self.is_sound:
            return 0, not self.has_margin, -self.score, self.error
        assert self.leak
        return 1, not np.ptp(self.codes, axis=0).any(), self.leak.value


def offered(problem: Problem, trained: Trained) -> Iterator[Candidate]:
    """First the one with no price on any leak, and then ever lower aims until one will do."""
    solved = _Solved(problem, trained)
    solution = solved.solver.unhidden()
    yield (last := solved.candidate(UNHIDDEN, solution))
    aims = np.array([problem.aim(each.error) for each in solved.solver.constraints])
    is_met = False
    for share in SHARES_OF_THE_AIM if len(aims) else ():
        if last.is_acceptable:  # a lower aim would only score less
            return
        solution = solved.solver.solve(share * aims, solution)
        name = f"borders at {share * aims.max() / problem.max_leak:.0%}"
        is_met |= (last := solved.candidate(name, solution)).verdict.is_met
        yield last
    ranks = isinstance(problem.task, Classes) and problem.task.ranks
    if len(aims) and ranks and not (is_met or last.is_acceptable):
        coarse = _Solved(problem, trained, FEW_CELLS)
        solution = coarse.solver.solve(aims / 2, coarse.solver.unhidden())
        yield coarse.candidate(f"{FEW_CELLS} cells", solution)


class _Solved:
    def __init__(self, problem: Problem, trained: Trained, most_cells: int = MOST_CELLS) -> None:
        self.problem, self.scoring = problem, trained.scoring
        rows, shape = problem.training, problem.shape
        scores = training.scores_of(self.scoring, rows.features)
        held = training.scores_of(self.scoring, problem.validation.features)
        self.served = [scores.mean(axis=1), held.mean(axis=1)]
        unseen = scores[np.arange(len(scores)), trained.folds]
        self.log_odds = shape.outputs == 2
        self.predicted = self.served[0][:, : shape.outputs]
        if self.log_odds:
            unseen, *self.served = (with_log_odds(x, np) for x in (unseen, *self.served))
        cells = min(shape.levels**shape.units, max(most_cells, shape.outputs))
        self.solver = Solver(
            problem.task,
            unseen,
            rows.sample_weight,
            cells,
            rows if problem.hides else None,
            self.served[0],
        )

    def candidate(self, name: str, solution: Solution) -> Candidate:
        problem, task = self.problem, self.problem.task
        weights = np.r_[problem.training.sample_weight, problem.validation.sample_weight]
        rule = task.at_rate(self.solver.linear(solution), np.vstack(self.served), weights)
        codes = problem.shape.codes(len(rule.offsets))
        borders = Borders(
            rule.slopes.tolist(), rule.offsets.tolist(), codes.tolist(), self.log_odds, name="code"
        )
        # In float32, as the layer does it.
        served = [(x @ borders.slopes + borders.offsets).argmax(axis=1) for x in self.served]
        unseen = self.solver.cells_of(solution)
        values = self._values(solution, unseen, served[0])
        flagging = _flagging(values, task.flagged_cells(rule), task.positive) if task.rate else None

        def build() -> keras.Model:
            return table_network.with_borders(
                self.scoring, borders, problem.task.in_units_of_y(values)
            )

        outputs, held = values[served[1]], problem.validation
        score, error = task.score(outputs, held, flagging), task.error(outputs, held)
        candidate = Candidate(name, build, flagging, codes[served[1]], outputs, score, error)
        return _judged(problem, candidate, codes[unseen])

    def _values(self, solution: Solution, unseen: np.ndarray, served: np.ndarray) -> np.ndarray:
        """Each cell's mean target, among rows that the scorers who put them there had not seen."""
        rows, task, count = self.problem.training, self.problem.task, len(solution.gains.offsets)

        def means(cells: np.ndarray, values: np.ndarray, prior: Any, strength: float) -> np.ndarray:
            """A cell of a few rows keeps its prior, since its mean would describe them."""
            mass = rows.sample_weight * anonymity.is_shared(cells, rows.units)
            sums = np.array([np.bincount(cells, mass * x, count) for x in values.T]).T
            return (sums + strength * prior) / (np.bincount(cells, mass, count) + strength)[:, None]

        truth = task.truth(rows.target)
        # The prior of such a cell is the scorers' mean over the rows that come nearest to it.
        nearest = self.solver.nearest_rows(solution, anonymity.LEAST_UNITS)
        expected = means(served, self.predicted, self.predicted[nearest].mean(axis=0), 1e-3)
        return means(unseen, truth, expected, _PRIOR_ROWS)


def _judged(problem: Problem, candidate: Candidate, training_codes: np.ndarray) -> Candidate:
    """The candidate with its leak and its verdict.

    Args:
        training_codes: Those that scorers gave which had not seen their rows.
    """
    training, validation, max_leak = problem.training, problem.validation, problem.max_leak
    if not training.named:
        return candidate
    held = gauge.check_cells(arrays.distinct_rows(candidate.codes), validation)
    seen = gauge.check_cells(arrays.distinct_rows(training_codes), training)
    verdicts = [verdict.judge(held.leak, max_leak, validation.judged_count)]
    # The training rows are more. They cannot show that a target is met, but can refute it.
    if seen.leak.low > max_leak:
        subject = "On the training rows, the leak"
        verdicts.append(verdict.judge(seen.leak, max_leak, training.judged_count, subject))
    if problem.task.is_constant(candidate.outputs, candidate.flagging):
        verdicts.insert(0, verdict.CONSTANT)
    verdicts += verdict.unjudged(validation.unjudged(training))
    candidate = candidate._replace(leak=held.leak, verdict=verdict.worst(verdicts))
    if not problem.hides:
        return candidate
    is_sound = all(each.within_noise or each.leak.value <= max_leak for each in (held, seen))
    leak = np.average([held.leak.value, seen.leak.value], weights=[len(validation), len(training)])
    # A solution lands near its aim, and not on it. Where the rows are too few to tell, it stands.
    has_margin = leak <= problem.aim() + (max_leak - problem.aim()) / 3
    return candidate._replace(
        is_sound=is_sound and not arrays.collapsed(candidate.outputs),
        has_margin=bool(has_margin or (candidate.name != UNHIDDEN and seen.within_noise)),
    )


def _flagging(values: np.ndarray, flagged: np.ndarray, positive: int) -> Flagging:
    """The threshold between the flagged cells and the others. It moves any value that is across."""
    chances = values[:, positive]
    threshold = (chances[flagged].min(initial=1) + chances[~flagged].max(initial=0)) / 2
    margin = 1e-5
    chances[:] = np.where(
        flagged, chances.clip(threshold + margin), chances.clip(0, threshold - margin)
    )
    values[:, 1 - positive] = 1 - chances
    return Flagging(positive, float(threshold))
