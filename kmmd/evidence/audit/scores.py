"""The attackers' leak: the largest true-positive rate less false-positive rate of any of them.

The largest of many noisy scores is too large. So noise like the scores' own is drawn many times:
added, it picks the winner, and subtracted, it scores that winner. The two are independent, which
makes the mean score fair to whichever attacker and group win. The lower end of the interval holds
for all scores at once. The upper end needs no correction: it only has to cover the true best.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from kmmd.evidence.audit.attack import Attack
from kmmd.evidence.leak import LEAST_TO_JUDGE, Leak, Target

#: Each fold's attacker is fitted on the rows that score the others, which ties the folds together.
#: That can double a score's variance, and the interval allows for all of it. The estimate allows
#: for half, since too much would bias it down.
MOST_INFLATION, USUAL_INFLATION = 2.0, 1.5
#: For each feature an attacker learns a mean and a spread, from four fifths of the rows.
_PARAMETERS_OF_A_FEATURE = 2 / 0.8
_DRAWS = 2000
_TAIL = 0.025


class Scores(NamedTuple):
    """Every attacker against one target. Each array has an entry for each attacker."""

    target: Target
    probes: list[str]
    true_positive: np.ndarray
    false_positive: np.ndarray
    members: np.ndarray  # the number of independent rows that the first rate is worth
    others: np.ndarray  # the same for the second
    covariance: np.ndarray  # of the scores, if the attackers were fixed


def of_attack(attack: Attack, targets: Sequence[Target]) -> list[Scores]:
    """The scores of each category, whose id indexes `targets`. Of two, only the smaller counts."""
    sizes = np.bincount(attack.target[attack.target >= 0])
    chosen = range(len(sizes)) if len(sizes) > 2 else [int(sizes.argmin())]
    units = np.unique(np.where(attack.target >= 0, attack.units, -1), return_inverse=True)[1]
    # A subsample takes the groups evenly, so each row stands for its share of its group.
    stands_for = [
        (sizes / np.bincount(attack.target[a.rows]))[attack.target[a.rows]] * attack.mass[a.rows]
        for a in attack.answers
    ]
    return [_scores(attack, i, targets[attack.categories[i]], units, stands_for) for i in chosen]


def _scores(
    attack: Attack, index: int, target: Target, units: np.ndarray, stands_for: list[np.ndarray]
) -> Scores:
    shape = 2, len(attack.answers)
    rates, worth = np.zeros(shape), np.zeros(shape)
    influence = np.zeros((len(attack.answers), units.max() + 1))
    for i, (answers, weights) in enumerate(zip(attack.answers, stands_for, strict=True)):
        is_member = attack.target[answers.rows] == index
        for side, (sign, chosen) in enumerate(((1, is_member), (-1, ~is_member))):
            share, flags = weights[chosen] / weights[chosen].sum(), answers.flags[chosen, index]
            owners = units[answers.rows[chosen]]
            rates[side, i] = min(share @ flags, 1.0)
            worth[side, i] = 1 / np.sum(np.bincount(owners, share) ** 2)
            deviation = share * (flags - rates[side, i])
            influence[i] += sign * np.bincount(owners, deviation, influence.shape[1])
    probes = [answers.probe for answers in attack.answers]
    return Scores(target, probes, rates[0], rates[1], worth[0], worth[1], influence @ influence.T)


def largest(every: Sequence[Scores], seed: int = 0, width: int = 0) -> Leak:
    """The leak of the best attacker against the worst target, with a 95% interval.

    Args:
        width: The number of features. With it, the upper end allows for what attackers cannot
            learn from so few rows.
    """
    hits, false_alarms, members, others = (
        np.concatenate([getattr(each, field) for each in every])
        for field in ("true_positive", "false_positive", "members", "others")
    )
    scores, random = hits - false_alarms, np.random.default_rng(seed)
    noise = np.hstack([_noise(each.covariance, random) for each in every])

    def bounds(tail: float, sign: int) -> np.ndarray:
        """Newcombe's combination of the two rates' Jeffreys bounds."""
        up = _bound(hits, members, tail if sign < 0 else 1 - tail) - hits
        down = _bound(false_alarms, others, 1 - tail if sign < 0 else tail) - false_alarms
        return scores + sign * np.hypot(up, down)

    extremes = np.max(noise / np.maximum(noise.std(axis=0), 1e-12), axis=1)
    joint_z = max(stats.norm.isf(_TAIL), np.quantile(extremes, 1 - _TAIL))
    lows = bounds(stats.norm.sf(joint_z), -1)
    owner = np.repeat(np.arange(len(every)), [len(c.probes) for c in every])
    judged = np.array([round(c.members.max()) >= LEAST_TO_JUDGE for c in every])[owner]
    counted = judged | (lows > 0) | ~judged.any()

    # The handicap keeps small groups, whose scores are mostly noise, from winning by luck alone.
    standard_errors = np.sqrt(1 / members + 1 / others) / 2
    handicap = np.where(counted, joint_z * standard_errors, np.inf)
    value = _fair_maximum(scores, USUAL_INFLATION**0.5 * noise, handicap)

    low = float(np.clip(lows.max(), 0, 1))
    value = float(np.clip(value, low, np.clip(scores.max(), low, 1)))
    winner = int(np.argmax(scores - handicap))
    if low > 0 >= lows[winner]:  # name a target whose leak is beyond doubt
        winner = int(lows.argmax())
    probe = [name for each in every for name in each.probes][winner]
    sampling = np.array([1 / c.members.max() + 1 / c.others.max() for c in every])[owner]
    highs = if_fully_learnt(bounds(_TAIL, 1), _PARAMETERS_OF_A_FEATURE * width * sampling)
    high = float(np.clip(highs.max(), value, 1))
    return Leak(value, low, high, every[owner[winner]].target, probe)


def high_end(leak: float, error: float, width: int) -> float:
    """About where `largest` would end the interval of a leak that has that standard error."""
    reached = leak + stats.norm.isf(_TAIL) * MOST_INFLATION**0.5 * error
    unlearnt = _PARAMETERS_OF_A_FEATURE * width * (2 * error) ** 2
    return float(if_fully_learnt(np.array(reached), np.array(unlearnt)))


def if_fully_learnt(scores: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The leaks at which attackers whose parameters have that squared error reach those scores.

    Between normal groups that lie `d` apart, a rule that was fitted with such an error separates
    new rows by `d² / sqrt(d² + error)`. This solves for `d`.
    """
    reached = np.square(2 * stats.norm.ppf((1 + np.clip(scores, 0, 1 - 1e-9)) / 2))
    true = (reached + np.sqrt(reached**2 + 4 * reached * error)) / 2
    return np.where(error > 0, 2 * stats.norm.cdf(np.sqrt(true) / 2) - 1, scores)


def _fair_maximum(scores: np.ndarray, noise: np.ndarray, handicap: np.ndarray) -> float:
    winners = np.argmax(scores + noise - handicap, axis=1)
    return float(np.mean(scores[winners] - noise[np.arange(_DRAWS), winners]))


def _noise(covariance: np.ndarray, random: np.random.Generator) -> np.ndarray:
    variances, directions = np.linalg.eigh(covariance)
    draws = random.standard_normal((_DRAWS // 2, len(variances)))
    half = (draws * np.sqrt(np.maximum(variances, 0))) @ directions.T
    return np.vstack([half, -half]).astype("float32")  # so that its mean is exactly 0


def _bound(rate: np.ndarray, rows: np.ndarray, quantile: float) -> np.ndarray:
    rows = rows / MOST_INFLATION
    bound = stats.beta.ppf(quantile, rate * rows + 0.5, (1 - rate) * rows + 0.5)
    return np.minimum(bound, rate) if quantile < 0.5 else np.maximum(bound, rate)
