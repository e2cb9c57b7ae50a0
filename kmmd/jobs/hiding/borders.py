"""Solving for the borders between cells that keep most of the task at a given leak.

A row goes to the cell `k` with the largest `gain[k] - Σ_j price[j, k] * lean[j]`. Its lean toward
the group `j` is its chance of being in that group over the group's share, less the same for the
other rows. The mean lean in a cell is the difference between the two shares of that cell. So the
prices that bound those differences are the multipliers of a linear program, and minimise its dual.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import threadpoolctl
from scipy import optimize, special

from kmmd.evidence.leak import LEAST_TO_JUDGE
from kmmd.evidence.rows import Rows
from kmmd.evidence.strata import Stratum
from kmmd.jobs.hiding.tasks import Gains, Task
from kmmd.support import anonymity

#: The scorers tell apart this many combinations of groups. The rarest share the last one.
MOST_COMBINATIONS = 128
#: Limits on the dual's size: its prices, and its rows times cells.
_MOST_PRICES, _MOST_ENTRIES = 4000, 300_000
#: The dual is smoothed by each of these in turn, in units of what the unhidden scores gain.
_TEMPERATURES = (0.03, 0.01, 0.003, 0.001, 0.001)


def combinations(judged: Rows) -> np.ndarray:
    """For each row a number from 0 for its groups and, if they are judged within it, its class.

    It is -1 for a row whose groups are all unknown, or whose combination is too small to learn.
    """
    is_known = judged.kept & anonymity.is_shared(judged.ids, judged.units)
    joint = np.unique(judged.ids[is_known], axis=0, return_inverse=True)[1]
    ranks = np.argsort(np.argsort(-np.bincount(joint), kind="stable"))
    numbers = np.full(len(judged), -1)
    numbers[is_known] = np.minimum(ranks[joint], MOST_COMBINATIONS - 1)
    return numbers


def possible_combinations(judged: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each row its place in a table, and that table, which marks the combinations it may be in.

    A row whose groups are unknown may be in any combination that occurs in its class.
    """
    numbers, classes = combinations(judged), judged.ids[:, -1] + 1 if judged.classes else 0
    count, classes = numbers.max() + 1, np.broadcast_to(classes, len(numbers))
    in_class = np.zeros((classes.max() + 1, count))
    in_class[classes[numbers >= 0], numbers[numbers >= 0]] = 1
    in_class[~in_class.any(axis=1)] = 1
    places = np.where(numbers >= 0, numbers, count + classes)
    return places, np.vstack([np.eye(count), in_class]).astype("float32")


class Constraint(NamedTuple):
    stratum: Stratum
    group: int

    @property
    def error(self) -> float:
        """The largest standard error of those differences."""
        return self.stratum.errors[self.group]

    def differences(self, cells: np.ndarray, count: int) -> np.ndarray:
        """The group's share of each cell, less that of the other rows."""
        stratum = self.stratum
        is_member, own = stratum.groups.ids == self.group, stratum.totals[self.group]
        signs = np.where(is_member, 1 / own, -1 / (stratum.totals.sum() - own))
        cells = cells[stratum.rows]  # of which -1 is none
        return np.bincount(cells + 1, signs * stratum.mass, count + 1)[1:]


class Solution(NamedTuple):
    gains: Gains  # for the task's scores
    prices: np.ndarray  # (constraints, cells)


@dataclasses.dataclass(eq=False)
class Solver:
    """For scores from networks that were not fitted on these rows."""

    task: Task
    scores: np.ndarray  # as `Borders` takes them, with the chance of each combination last
    mass: np.ndarray
    cells: int
    judged: Rows | None
    #: The scores that will be served for the same rows, where those are others.
    served: np.ndarray | None = None

    def __post_init__(self) -> None:
        width = self.task.outputs + (self.task.outputs == 2)
        self.predicted, self.chances = np.split(self.scores.astype(float), [width], 1)
        self.constraints, self.leans = [], np.zeros((self.chances.shape[1], 0))
        if self.judged is not None and self.chances.size:
            self.constraints = _constraints(self.judged, _MOST_PRICES // self.cells)
            self.leans = self._leans(self.judged)

    def unhidden(self) -> Solution:
        gains = self.task.first_gains(self.predicted, self.cells)
        solution = Solution(gains, np.zeros((len(self.constraints), len(gains.offsets))))
        for _ in range(4):
            solution = self._with_next_gains(solution)
        return self._at_rate(solution)

    # NumPy and SciPy each have a BLAS, whose idle threads would spin while the other one works.
    @threadpoolctl.threadpool_limits.wrap(limits=1, user_api="blas")
    def solve(self, leaks: np.ndarray, start: Solution) -> Solution:
        """The prices that keep each group's leak under its limit, or its noise if that is more."""
        slack = np.maximum(leaks, [c.error for c in self.constraints] - leaks)
        rows = slice(None, None, -(-len(self.mass) * start.prices.shape[1] // _MOST_ENTRIES))
        leans, mass = self.chances[rows] @ self.leans, self.mass[rows] / self.mass[rows].sum()
        solution, missed = start, np.zeros(start.prices.shape)
        for temperature in _TEMPERATURES:
            solution = self._with_next_gains(solution) if temperature > 0.003 else solution
            gains = solution.gains.of(self.predicted[rows])
            scale = max(mass @ gains.max(axis=1) - (mass @ gains).max(), 1e-3 * gains.std(), 1e-9)
            scaled = np.ascontiguousarray(gains.T) / (scale * temperature)
            dual = _Dual(scaled, leans, mass, slack, missed, temperature)
            prices = dual.minimum(solution.prices / scale)
            solution = solution._replace(prices=prices * scale)
            missed = self._missed(solution, dual.differences(prices))
            solution = self._at_rate(solution)
        return solution

    def linear(self, solution: Solution) -> Gains:
        """The whole rule, for all of the scores."""
        slopes = np.vstack([solution.gains.slopes, -self.leans @ solution.prices])
        return Gains(slopes, solution.gains.offsets)

    def cells_of(self, solution: Solution) -> np.ndarray:
        return self.linear(solution).of(self.scores).argmax(axis=1)

    def nearest_rows(self, solution: Solution, count: int) -> np.ndarray:
        """A column for each cell, with the rows that would gain most by going there."""
        gains, count = self.linear(solution).of(self.scores), min(count, len(self.scores))
        return np.argpartition(gains.max(axis=1, keepdims=True) - gains, count - 1, axis=0)[:count]

    def _at_rate(self, solution: Solution) -> Solution:
        offsets = self.task.at_rate(self.linear(solution), self.scores, self.mass).offsets
        return solution._replace(gains=solution.gains._replace(offsets=offsets))

    def _with_next_gains(self, solution: Solution) -> Solution:
        cells, count = self.cells_of(solution), len(solution.gains.offsets)
        sums = np.array([np.bincount(cells, self.mass * x, count) for x in self.predicted.T]).T
        sizes = np.bincount(cells, self.mass, count)
        return solution._replace(gains=self.task.next_gains(solution.gains, sums, sizes))

    def _leans(self, judged: Rows) -> np.ndarray:
        """Of each combination toward each group. With a mean of 0, or the dual is unbounded."""
        ids, count = combinations(judged), self.chances.shape[1]
        shares = np.maximum(np.average(self.chances, axis=0, weights=self.mass), 1e-12)
        leans = np.array([c.differences(ids, count) / shares for c in self.constraints])
        leans = leans.reshape(-1, count)
        return (leans - leans @ shares[:, None]).T

    def _missed(self, solution: Solution, expected: np.ndarray) -> np.ndarray:
        """What the true groups show beyond the scorers' chances, as far as it is not noise."""
        # The served scores are sharper than one tower's, but have seen these rows. Take the middle.
        rule, count = self.linear(solution), expected.shape[1]
        both = [rule.of(x).argmax(axis=1) for x in (self.scores, self.served) if x is not None]
        seen = np.mean([[c.differences(x, count) for c in self.constraints] for x in both], axis=0)
        noise = np.square([c.error for c in self.constraints])
        missed = seen - expected
        size = np.maximum(np.square(missed).sum(axis=1), 1e-12)
        return missed * np.maximum(1 - noise / size, 0)[:, None]


def _constraints(judged: Rows, most: int) -> list[Constraint]:
    every = [Constraint(stratum, group) for stratum in judged.strata for group in stratum.compared]
    large = [c for c in every if c.stratum.independent[c.group] >= LEAST_TO_JUDGE]
    large = large or [c for c in every if c.stratum.is_shown[c.group]]
    return sorted(large, key=lambda c: c.error)[: max(most, 1)]


class _Dual(NamedTuple):
    gains: np.ndarray  # (cells, rows), in units of the temperature
    leans: np.ndarray
    mass: np.ndarray
    slack: np.ndarray
    missed: np.ndarray
    temperature: float

    def minimum(self, start: np.ndarray) -> np.ndarray:
        options = {"maxiter": 40, "ftol": 1e-7}
        best = optimize.minimize(
            self._value, start.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return best.x.reshape(start.shape)

    def differences(self, prices: np.ndarray) -> np.ndarray:
        return self._choices(prices)[1]

    def _choices(self, prices: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean best gain, and the differences in shares that those choices lead to."""
        odds = (-prices.T / self.temperature) @ self.leans.T
        odds += self.gains
        best = odds.max(axis=0)
        odds -= best
        np.exp(np.maximum(odds, -30, out=odds), out=odds)
        totals = odds.sum(axis=0)
        value = self.temperature * self.mass @ (best + np.log(totals))
        return value, (odds @ (self.leans * (self.mass / totals)[:, None])).T

    def _value(self, flat: np.ndarray) -> tuple[float, np.ndarray]:
        """A bound on the total variation costs the range of a group's prices, smoothed too."""
        prices, soft, ridge = flat.reshape(self.missed.shape), 5 * self.temperature, 1e-5
        value, differences = self._choices(prices)
        value += ridge * flat @ flat - np.sum(prices * self.missed)
        gradient = 2 * ridge * prices - differences - self.missed
        for sign in (1, -1):
            value += soft * self.slack @ special.logsumexp(sign * prices / soft, axis=1)
            gradient += sign * self.slack[:, None] * special.softmax(sign * prices / soft, axis=1)
        return value, gradient.ravel()
