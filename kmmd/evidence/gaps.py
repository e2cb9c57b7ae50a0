"""How differently a model's outputs treat the groups."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from kmmd.evidence.leak import LEAST_TO_JUDGE
from kmmd.evidence.rates import Probe, wilson
from kmmd.evidence.strata import Stratum

#: Newcombe's interval is approximate, and misses more often than it should for a small group. So a
#: 95% interval is worked out for this share of misses.
_MISSES = 0.025


class Gap(NamedTuple):
    """The largest difference between two groups in a rate, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class Gaps(NamedTuple):
    parity: Gap
    odds: Gap | None  # the same within true classes
    accuracy: dict[object, Probe]  # of each group


def widest(gaps: Iterable[Gap | None]) -> Gap | None:
    known = [gap for gap in gaps if gap]
    return Gap(*map(max, zip(*known, strict=True))) if known else None


def of_classes(predicted: np.ndarray, strata: Sequence[Stratum]) -> Gap | None:
    """With Newcombe's intervals, which hold for all pairs of groups and all classes at once."""
    tables = [s.table(predicted[s.rows]).toarray() / s.totals[:, None] for s in strata]
    # With two predictions, the second's differences mirror the first's.
    pairs = sum(len(t) * (len(t) - 1) * (t.shape[1] - (t.shape[1] == 2)) for t in tables)
    differences, z = [], -special.ndtri(_MISSES / max(pairs, 2))
    for stratum, rates in zip(strata, tables, strict=True):
        lows, highs = wilson(rates, stratum.independent[:, None], z)
        below, above = rates - lows, highs - rates
        for first, rate in enumerate(rates):
            others = np.arange(len(rates)) != first
            ends = [rate - rates - np.hypot(below[first], above), rate - rates]
            ends.append(rate - rates + np.hypot(above[first], below))
            low, value, high = (end[others].max(axis=1) for end in ends)
            sizes = np.minimum(stratum.independent[first], stratum.independent[others])
            differences.append((value, low, high, sizes))
    return _largest(*map(np.concatenate, zip(*differences, strict=True))) if differences else None


def of_scores(scores: np.ndarray, strata: Sequence[Stratum]) -> Gap | None:
    """The Kolmogorov-Smirnov distance, which is the parity gap at the worst threshold."""
    differences = []
    for stratum in strata:
        # Each row of the table holds the steps of one group's distribution function.
        table = stratum.table(np.unique(scores[stratum.rows], return_inverse=True)[1])
        places, steps = (np.split(x, table.indptr[1:-1]) for x in (table.indices, table.data))
        shares = [np.r_[0, np.cumsum(own) / own.sum()] for own in steps]
        reached, excess = np.concatenate([own[1:] for own in shares]), []
        for where, own in zip(places, shares, strict=True):
            ahead = reached - own[np.searchsorted(where, table.indices, "right")]
            excess.append(np.maximum.reduceat(ahead, table.indptr[:-1]))
        first, second = np.triu_indices(len(steps), 1)
        errors = stratum.pair_errors[first, second]
        sizes = np.minimum(stratum.independent[first], stratum.independent[second])
        differences.append((np.maximum(excess, np.transpose(excess))[first, second], errors, sizes))
    if not differences:
        return None
    values, errors, sizes = map(np.concatenate, zip(*differences, strict=True))
    reach = np.sqrt(2 * np.log(2 * len(values) / 0.025))  # from the tail of Kolmogorov's law
    return _largest(values, values - reach * errors, values + 1.96 * errors, sizes)


def _largest(values: np.ndarray, lows: np.ndarray, highs: np.ndarray, sizes: np.ndarray) -> Gap:
    """Over pairs of groups, where `sizes` is that of the smaller one."""
    large = sizes.round() >= LEAST_TO_JUDGE
    counted = large | (lows > 0) | ~large.any()
    return Gap(*(float(np.clip(x.max(), 0, 1)) for x in (values[counted], lows, highs)))
