"""What differs between deciding on a class, ranking by its chance, and predicting a number."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops
from sklearn.metrics import roc_auc_score

from kmmd.backend import Tensor
from kmmd.evidence.rows import Rows

#: With two classes, this much of the gain comes from being near a cell's mean log-odds. Chances
#: near 0 or 1 would otherwise tie, and whatever broke the tie would give the group away. A
#: decision takes less of it than a ranking, so that nearly all of its leak buys accuracy.
_BY_LOG_ODDS, _DECISION_BY_LOG_ODDS = 0.1, 0.01


class Flagging(NamedTuple):
    """A decision for the class `positive` wherever its probability is above `threshold`."""

    positive: int
    threshold: float


def decide(outputs: np.ndarray, flagging: Flagging | None) -> np.ndarray:
    """The number of each row's class, which by default is the likeliest."""
    if flagging is None:
        return outputs.argmax(axis=1)
    positive, threshold = flagging
    return np.where(outputs[:, positive] > threshold, positive, 1 - positive)


class Code(NamedTuple):
    units: int
    levels: int


class Gains(NamedTuple):
    """What it is worth to put a row into each cell: `predicted @ slopes + offsets`."""

    slopes: np.ndarray
    offsets: np.ndarray

    def of(self, predicted: np.ndarray) -> np.ndarray:
        return predicted @ self.slopes + self.offsets

    @classmethod
    def of_nearness(cls, centres: np.ndarray) -> "Gains":
        """Less the squared distance from each cell's centre, up to a term that no cell changes."""
        return cls(2 * centres.T, -np.square(centres).sum(axis=1))


def steps(values: np.ndarray, count: int) -> np.ndarray:
    """The centres of at most `count` ranges that stand for the values well (Lloyd's rule)."""
    ordered = np.sort(values)
    sums = np.r_[0, np.cumsum(ordered)]
    centres = np.unique(np.quantile(ordered, (np.arange(count) + 0.5) / count))
    for _ in range(20):
        ends = np.unique(
            [0, *np.searchsorted(ordered, (centres[1:] + centres[:-1]) / 2), len(values)]
        )
        centres = np.diff(sums[ends]) / np.diff(ends)
    return centres


class Classes(NamedTuple):
    """A code needs few cells beside one for each class. More would only give the group room."""

    outputs: int
    ranks: bool = False  # whether the aim is the AUC, in place of accuracy
    rate: float | None = None  # the share of rows to flag
    positive: int = 1  # the class that they are flagged as

    def code(self, rows_are_few: bool) -> Code:
        """With rows too few to balance more cells, the code of a decision is that decision."""
        if self.outputs == 2:
            return Code(1, 10 if self.ranks else 2 if self.rate or rows_are_few else 4)
        return Code(math.ceil(math.log2(self.outputs)), 3)

    def loss(self, target: Tensor, scores: Tensor) -> Tensor:
        is_true = ops.one_hot(ops.cast(target, "int32"), self.outputs, dtype="float32")
        return cross_entropy(is_true, scores)

    def error(self, probabilities: np.ndarray, rows: Rows) -> float:
        """The cross-entropy."""
        chances = probabilities[np.arange(len(rows.target)), rows.target].astype(float) + 1e-9
        return float(-np.mean(rows.sample_weight * np.log(chances)))

    def score(self, probabilities: np.ndarray, rows: Rows, flagging: Flagging | None) -> float:
        """The accuracy or the AUC."""
        if self.ranks and np.ptp(rows.target):
            return float(
                roc_auc_score(rows.target, probabilities[:, 1], sample_weight=rows.sample_weight)
            )
        return float(np.mean(rows.sample_weight * (decide(probabilities, flagging) == rows.target)))

    def is_constant(self, probabilities: np.ndarray, flagging: Flagging | None) -> bool:
        """Whether what the model is for, its ranking or its decisions, is the same for all rows."""
        said = probabilities if self.ranks else decide(probabilities, flagging)[:, None]
        return not np.ptp(said, axis=0).any()

    def truth(self, target: np.ndarray) -> np.ndarray:
        return np.eye(self.outputs, dtype="float32")[target]

    def first_gains(self, predicted: np.ndarray, cells: int) -> Gains:
        """With two classes, `predicted` has the log-odds before the two chances."""
        if self.outputs > 2:
            commonest = np.sort(np.argsort(-predicted.sum(axis=0), kind="stable")[:cells])
            return Gains(np.eye(self.outputs)[:, commonest], np.zeros(len(commonest)))
        odds = predicted[:, 0]
        if self.ranks:
            # Both classes have an equal say in the steps, however rare one of them is.
            say = predicted[:, 1:] @ (1 / predicted[:, 1:].sum(axis=0))
            places = (np.arange(cells) + 0.5) / cells
            centres = np.unique(np.quantile(odds, places, weights=say, method="inverted_cdf"))
            return _near_log_odds(np.zeros((2, len(centres))), centres, odds, _BY_LOG_ODDS)
        border = 0.0
        if self.rate:
            distinct = np.unique(odds)
            border = np.quantile(odds, 1 - self.rate if self.positive else self.rate)
            border = min(
                border, distinct[max(len(distinct) - 2, 0)]
            )  # so that both sides have rows
        sides = [side for side in (odds[odds <= border], odds[odds > border]) if len(side)]
        above = int(np.clip(round(cells * np.sqrt(np.mean(odds > border))), 1, cells // 2))
        counts = [cells - above, above] if len(sides) == 2 else [cells]
        parts = [*map(steps, sides, counts)]
        centres = np.concatenate(parts)
        is_above = np.repeat([side[0] > border for side in sides], [*map(len, parts)])
        right = np.array([~is_above, is_above])
        variance = predicted[:, 1:].mean(axis=0).prod()
        return _near_log_odds(right, centres, odds, _DECISION_BY_LOG_ODDS * variance)

    def flagged_cells(self, gains: Gains) -> np.ndarray:
        """The cells in which a row gains by being of the positive class."""
        return gains.slopes[1 + self.positive] > 0

    def at_rate(self, rule: Gains, scores: np.ndarray, weights: np.ndarray) -> Gains:
        """The rule with the flagged cells' gains shifted, so that they take `rate` of the rows."""
        if not self.rate or (flagged := self.flagged_cells(rule)).all() or not flagged.any():
            return rule
        gains = rule.of(scores)
        leads = gains[:, flagged].max(axis=1) - gains[:, ~flagged].max(axis=1)
        distinct, places = np.unique(leads.round(6), return_inverse=True)
        if len(distinct) < 2:
            return rule
        unflagged = np.cumsum(np.bincount(places, weights))[:-1] / weights.sum()
        last = np.abs(1 - unflagged - self.rate).argmin()
        return rule._replace(offsets=rule.offsets - flagged * distinct[last : last + 2].mean())

    def next_gains(self, gains: Gains, sums: np.ndarray, sizes: np.ndarray) -> Gains:
        """Given each cell's mass, and its sums of the predictions.

        For the AUC, a positive row gains the share of negatives that its cell outranks, and a
        negative row the share of positives that outrank it.
        """
        if not self.ranks:
            return gains
        totals = sums[:, 1:].sum(axis=0)
        below = (np.cumsum(sums[:, 1:], axis=0) - sums[:, 1:] / 2) / totals
        slopes = np.array([1 - below[:, 1], below[:, 0]]) * sizes.sum() / totals[:, None]
        # The centres stay where they are, so that no cell swallows the others.
        return gains._replace(slopes=np.vstack([gains.slopes[:1], slopes]))

    def in_units_of_y(self, outputs: np.ndarray) -> np.ndarray:
        return outputs


class Numbers(NamedTuple):
    """The networks learn the standardised target."""

    centre: float
    spread: float
    outputs: int = 1
    rate: None = None

    def code(self, rows_are_few: bool) -> Code:
        return Code(1, 10)

    def loss(self, target: Tensor, scores: Tensor) -> Tensor:
        return ops.square(scores[..., 0] - target[:, None])

    def error(self, outputs: np.ndarray, rows: Rows) -> float:
        return float(np.mean(rows.sample_weight * np.square(outputs[:, 0] - rows.target)))

    def score(self, outputs: np.ndarray, rows: Rows, flagging: Flagging | None) -> float:
        """R²."""
        guess = np.full((1, 1), np.average(rows.target, weights=rows.sample_weight))
        return 1 - self.error(outputs, rows) / (self.error(guess, rows) or 1.0)

    def is_constant(self, outputs: np.ndarray, flagging: Flagging | None) -> bool:
        return not np.ptp(outputs)

    def truth(self, target: np.ndarray) -> np.ndarray:
        return target[:, None]

    def first_gains(self, predicted: np.ndarray, cells: int) -> Gains:
        return Gains.of_nearness(steps(predicted[:, 0], cells)[:, None])

    def next_gains(self, gains: Gains, sums: np.ndarray, sizes: np.ndarray) -> Gains:
        """Each cell's centre moves to its mean. That of an empty cell stays."""
        return Gains.of_nearness((sums + gains.slopes.T / 2) / (sizes[:, None] + 1))

    def at_rate(self, rule: Gains, scores: np.ndarray, weights: np.ndarray) -> Gains:
        return rule

    def in_units_of_y(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.spread + self.centre


def _near_log_odds(
    slopes: np.ndarray, centres: np.ndarray, odds: np.ndarray, scale: float
) -> Gains:
    near, share = Gains.of_nearness(centres[:, None]), scale / max(odds.var(), 1e-6)
    return Gains(np.vstack([share * near.slopes, slopes]), share * near.offsets)


def cross_entropy(is_true: Tensor, probabilities: Tensor) -> Tensor:
    """For each row and tower, where `is_true` marks each outcome that the row may have had."""
    return -ops.log(ops.sum(probabilities * is_true[:, None], axis=-1) + 1e-12)


Task = Classes | Numbers
