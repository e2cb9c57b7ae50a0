"""The leak of a discrete code, from its table of counts. docs/auditing.md derives the interval."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kmmd.evidence.leak import Leak, Target
from kmmd.evidence.strata import Stratum

#: The chances that the truth lies under and over the interval. A verdict of "met" rests on the
#: upper end, which gets the larger share so that fewer rows settle it.
LOWER_TAIL, UPPER_TAIL = 0.01, 0.04
#: The chance that, with no leak at all, some group or their mean seems to leak.
FALSE_ALARMS = 0.05
#: A cell's difference is clear, and not corrected for noise, beyond this many times its noise.
_CLEAR = 4.0
#: With no leak, a distance's upper quantiles lie within those of a normal curve around its noise,
#: of this many standard errors.
_NULL_SPREAD = 0.75


class Distance(NamedTuple):
    """One group's histogram over the cells against that of all other rows."""

    target: Target
    members: int
    others: int
    distance: float  # in total variation
    error: float  # its largest standard error
    noise: float  # the mean distance that sampling alone would give
    clear: float  # the part of the distance from cells whose difference is clear
    unclear_noise: float  # the part of the noise from the other cells
    clear_score: float  # of an attacker who flags only the clear cells of one side

    @property
    def true_distance(self) -> float:
        """An estimate for the population: the sample's distance, less what noise adds to it."""
        unclear = math.sqrt(max((self.distance - self.clear) ** 2 - self.unclear_noise**2, 0))
        return max(self.clear + unclear, self.clear_score)

    @property
    def high(self) -> float:
        """The upper end of its interval."""
        return self.distance - special.ndtri(UPPER_TAIL) * self.error

    def margin(self, confidence: float) -> float:
        """What Hoeffding's inequality adds."""
        return hoeffding(self.error, confidence)

    def bound(self, confidence: float) -> float:
        return min(1.0, self.distance + self.margin(confidence))


def hoeffding(error: Any, confidence: float) -> Any:
    return error * math.sqrt(-2 * math.log1p(-confidence))


def distances(cells: np.ndarray, strata: Iterable[Stratum]) -> list[Distance]:
    """For cells that are numbered from 0, one for each of the judged rows."""
    return [each for stratum in strata for each in _distances(cells[stratum.rows], stratum)]


def beyond_chance(compared: Sequence[Distance]) -> list[Distance]:
    """The groups whose distance chance cannot explain; all, if it cannot explain their mean."""
    scores = np.array([(d.distance - d.noise) / (_NULL_SPREAD * d.error) for d in compared])
    threshold = -special.ndtri(FALSE_ALARMS / (len(compared) + (len(compared) > 1)))
    alone = [d for d, score in zip(compared, scores, strict=True) if score > threshold]
    return alone or (list(compared) if scores.mean() * len(compared) ** 0.5 > threshold else [])


def largest(compared: Sequence[Distance]) -> Leak:
    """The leak of the worst group, with a 95% interval that holds for any number of cells.

    The largest of many noisy estimates is too large. So the estimate is that of the worst group
    that is beyond chance and, if there is none, the groups' mean by their precision.
    """
    z = -special.ndtri(LOWER_TAIL / len(compared))
    low = max(0.0, *(d.distance - d.unclear_noise - z * d.error for d in compared))
    high = min(1.0, max(d.high for d in compared))
    if leaking := beyond_chance(compared):
        worst = max(leaking, key=lambda d: d.true_distance)
        value = worst.true_distance
    else:
        worst = max(compared, key=lambda d: (d.distance - d.noise) / d.error)
        value = np.average(
            [d.true_distance for d in compared], weights=[d.error**-2 for d in compared]
        )
    return Leak(
        float(np.clip(value, low, high)), float(low), float(high), worst.target, "histogram"
    )


def _distances(cells: np.ndarray, stratum: Stratum) -> Iterator[Distance]:
    cells = (np.cumsum(np.bincount(cells) > 0) - 1)[cells]  # only those that occur here
    moments = _moments(cells, stratum)
    every = np.array([np.bincount(cells, each) for each in moments])
    for group in stratum.compared:
        rows = stratum.members[group]
        own = np.array([np.bincount(cells[rows], each[rows], every.shape[1]) for each in moments])
        sides = [_Histogram.of(own), _Histogram.of(np.maximum(every - own, 0))]
        gaps, noise = np.abs(sides[0].shares - sides[1].shares) / 2, _noise(*sides) / 2
        is_ahead = sides[0].shares > sides[1].shares
        clear, members = gaps > _CLEAR * noise, int(stratum.sizes[group])
        yield Distance(
            stratum.target(group),
            members,
            len(cells) - members,
            distance=min(float(gaps.sum()), 1.0),
            error=float(stratum.errors[group]),
            noise=float(noise.sum()),
            clear=min(float(gaps[clear].sum()), 1.0),
            unclear_noise=float(noise[~clear].sum()),
            clear_score=min(2 * float(np.bincount(is_ahead, gaps * clear).max()), 1.0),
        )


def _moments(cells: np.ndarray, stratum: Stratum) -> list[np.ndarray]:
    """Each row's part of the sums over units of `m`, `m²` and `m M`.

    `m` is a unit's mass in one group and cell, and `M` its mass in that group.
    """
    in_group = pd.factorize(stratum.units * len(stratum.sizes) + stratum.groups.ids)[0]
    in_cell = pd.factorize(in_group * (cells.max() + 1) + cells)[0]
    sums = [np.bincount(ids, stratum.mass)[ids] for ids in (in_cell, in_group)]
    return [stratum.mass * factor for factor in (1, *sums)]


class _Histogram(NamedTuple):
    """The sums of `_moments`, for masses that add up to 1."""

    shares: np.ndarray
    squares: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, moments: np.ndarray) -> "_Histogram":
        total = moments[0].sum()
        return cls(moments[0] / total, moments[1] / total**2, moments[2] / total**2)

    def variance_around(self, pooled: np.ndarray) -> np.ndarray:
        return self.squares - 2 * pooled * self.products + pooled**2 * self.products.sum()


def _noise(own: _Histogram, rest: _Histogram) -> np.ndarray:
    """For each cell, the mean absolute difference of two shares that differ by chance alone.

    A cell is worth `count` independent rows, of which a binomial number are the group's. The mean
    absolute deviation of that number has a closed form, which holds for nearly empty cells too.
    """
    share = rest.products.sum() / (own.products.sum() + rest.products.sum())
    pooled = np.clip(share * own.shares + (1 - share) * rest.shares, 1e-100, 1)
    variance = share**2 * own.variance_around(pooled)
    variance += (1 - share) ** 2 * rest.variance_around(pooled)
    count = np.clip(pooled**2 * (1 - pooled) / np.maximum(variance, 1e-300), 1, 1e9)
    above = np.floor(count * share) + 1
    log_chance = special.xlogy(above, share) + special.xlog1py(count - above, -share)
    log_chance -= special.betaln(above + 1, count - above + 1) + np.log1p(count)
    return 2 * above * np.exp(log_chance) / (count * share) * pooled * np.sqrt(1 - pooled)
