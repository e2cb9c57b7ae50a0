"""How differently a model's predictions treat the groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from kmmd.evidence import nuisances
from kmmd.evidence.leak import LEAST_TO_JUDGE
from kmmd.evidence.probes import Probe
from kmmd.inputs import categories
from kmmd.inputs.categories import Categories
from kmmd.support import checks

MOST_PREDICTED_CLASSES = 1000


class Gap(NamedTuple):
    """The largest difference between two groups in the rate of a prediction."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class Gaps(NamedTuple):
    parity: Gap
    odds: Gap | None  # the same within true classes
    accuracy: dict[Any, Probe]  # of each group


def predicted_classes(predictions: Any, rows: int, classes: Categories | None) -> Categories:
    """From classes, or from probabilities in the sorted order of the classes."""
    values = categories.column("predictions", predictions)
    checks.same_rows("predictions", len(values), rows)
    if values.dtype.kind == "f":
        checks.every_row("predictions", np.isfinite(values), "finite numbers", values)
    if nuisances.is_fractional(values):
        valid = (values >= 0) & (values <= 1)
        checks.every_row("predictions", valid, "classes, or probabilities from 0 to 1", values)
        values = np.column_stack([1 - values, values])
    if values.ndim == 2:
        matches = classes is not None and len(classes.names) == values.shape[1]
        names = classes.names if classes and matches else list(range(values.shape[1]))
        return Categories(values.argmax(axis=1), names)
    if values.dtype.kind in "if":  # a prediction of -1 is a class like any other
        distinct, ids = np.unique(values, return_inverse=True)
        found = Categories(ids, [int(value) for value in distinct])
    else:
        found = categories.categories("predictions", values)
    if len(found.names) > MOST_PREDICTED_CLASSES:
        raise ValueError(
            f"`predictions` may hold {MOST_PREDICTED_CLASSES:,} classes at most. "
            f"Received: {len(found.names):,}"
        )
    return found


def measure(groups: Categories, predicted: Categories, classes: Categories | None) -> Gaps:
    """Groups that are too small to judge count only if there are not two larger ones."""
    parity = _gap(groups.ids, predicted.ids, [groups.ids >= 0])
    assert parity is not None
    if classes is None:
        return Gaps(parity, None, {})
    as_class = np.array([_index(classes.names, name) for name in predicted.names])
    if (as_class < 0).all():
        raise ValueError(
            f"`predictions` must name the classes as `labels` does, {classes.names[:10]}. "
            f"Received: {predicted.names[:10]}"
        )
    known = (groups.ids >= 0) & (classes.ids >= 0)
    right, accuracy = as_class[predicted.ids] == classes.ids, {}
    for group, name in enumerate(groups.names):
        if (rows := known & (groups.ids == group)).any():
            accuracy[name] = Probe.of(float(right[rows].mean()), int(rows.sum()))
    subsets = [known & (classes.ids == c) for c in range(len(classes.names))]
    return Gaps(parity, _gap(groups.ids, predicted.ids, subsets), accuracy)


def widest(gaps: Sequence[Gap | None]) -> Gap | None:
    found = [gap for gap in gaps if gap]
    return Gap(*map(max, zip(*found, strict=True))) if found else None


def _index(names: list[Any], name: Any) -> int:
    """As text too, since a table's labels of -1 and 1 come as names."""
    return next(
        (i for i, other in enumerate(names) if name == other or str(name) == str(other)), -1
    )


def _gap(groups: np.ndarray, predicted: np.ndarray, subsets: Sequence[np.ndarray]) -> Gap | None:
    tables = [stats.contingency.crosstab(groups[s], predicted[s]).count for s in subsets if s.any()]
    for least in (LEAST_TO_JUDGE, 1):
        large = [table[table.sum(axis=1) >= least] for table in tables]
        if compared := [table for table in large if len(table) > 1]:
            # With two predictions, the second's differences mirror the first's.
            pairs = sum(len(t) * (len(t) - 1) * (t.shape[1] - (t.shape[1] == 2)) for t in compared)
            return widest([_widest_in(table, stats.norm.isf(0.05 / pairs)) for table in compared])
    return None


def _widest_in(counts: np.ndarray, z: float) -> Gap:
    """With Newcombe's intervals, which at this `z` hold for all pairs of groups at once."""
    sizes = counts.sum(axis=1, keepdims=True)
    rates = counts / sizes
    centre = (counts + z * z / 2) / (sizes + z * z)
    half = z * np.sqrt(counts * (1 - rates) + z * z / 4) / (sizes + z * z)
    below, above = rates - centre + half, centre + half - rates
    low = high = 0.0
    for rate, down, up in zip(rates, below, above, strict=True):
        low = max(low, np.max(rate - rates - np.hypot(down, above)))
        high = max(high, np.max(np.where(rate >= rates, rate - rates + np.hypot(up, below), 0)))
    return Gap(float(np.ptp(rates, axis=0).max()), float(low), float(min(high, 1)))
