"""A model's predictions and scores on the judged rows, and each group's rates."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from kmmd.evidence import gaps, nuisances
from kmmd.evidence.gaps import Gap, Gaps
from kmmd.evidence.rates import Probe
from kmmd.evidence.rows import JudgedRows
from kmmd.evidence.strata import Stratum
from kmmd.inputs import categories
from kmmd.inputs.categories import Categories
from kmmd.support import checks
from kmmd.support.warning import warn

MOST_PREDICTED_CLASSES = 1000
RATES = ("selection_rate", "true_positive_rate", "false_positive_rate", "accuracy")


@dataclasses.dataclass(frozen=True, eq=False)
class Outputs:
    predicted: Categories | None = None  # named as the labels are, if there are any
    scores: np.ndarray | None = None
    #: The class that counts as selected. None for the last of two, and else the rarest.
    positive: Any = None

    @classmethod
    def read(cls, predictions: Any, scores: Any, judged: JudgedRows) -> Self:
        """Probabilities of two classes also serve as the scores, unless those are given."""
        predicted = None
        if predictions is not None:
            values = _finite("predictions", predictions, len(judged))
            predicted = _as_labels(_classes(values, judged.classes), judged.classes)
            if scores is None and nuisances.is_fractional(values.ravel()):
                scores = values if values.ndim == 1 or values.shape[1] == 2 else None
                if scores is not None and not np.ptp(predicted.ids):
                    warn(
                        "All `predictions` lie on one side of 0.5, so their parity gap is 0. "
                        "`score_gap` compares the groups at every threshold."
                    )
        if scores is not None:
            scores = checks.numeric("scores", _finite("scores", scores, len(judged)))
            if scores.shape[1:] not in ((), (2,)):
                raise ValueError(f"`scores` must hold one number a row. Received: {scores.shape}")
            scores = scores.reshape(len(scores), -1)[:, -1]
        return cls(predicted, scores)

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(
            self,
            predicted=self.predicted and self.predicted._replace(ids=self.predicted.ids[rows]),
            scores=None if self.scores is None else self.scores[rows],
        )

    def score_gap(self, pooled: Stratum) -> Gap | None:
        return None if self.scores is None else gaps.of_scores(self.scores, [pooled])

    def gaps(self, pooled: Stratum, judged: JudgedRows) -> Gaps | None:
        """For the nuisance of `pooled`, which holds the rows of all classes."""
        parity = self.predicted and gaps.of_classes(self.predicted.ids, [pooled])
        if not (parity and self.predicted and judged.classes):
            return Gaps(parity, None, {}) if parity else None
        within = [each for each in judged.strata if each.nuisance == pooled.nuisance]
        labels = judged.classes.ids[pooled.rows]
        accuracy = _by_group(self.predicted.ids[pooled.rows] == labels, labels >= 0, pooled)
        return Gaps(parity, gaps.of_classes(self.predicted.ids, within), accuracy)

    def by_group(self, pooled: Stratum, classes: Categories | None) -> pd.DataFrame:
        """Each group's rows and rates, with the ends of their intervals in `_low` and `_high`."""
        names = pd.Index(pooled.groups.names, name=pooled.nuisance, tupleize_cols=False)
        table = pd.DataFrame({"rows": pooled.sizes}, names)
        if self.predicted is None:
            return table
        predicted = self.predicted.ids[pooled.rows]
        labels = classes.ids[pooled.rows] if classes else np.full(len(predicted), -1)
        positive = self._positive(labels[labels >= 0] if classes else predicted)
        selected, known = predicted == positive, labels >= 0
        hits = (selected, selected, selected, predicted == labels)
        among = (predicted >= 0, labels == positive, known & (labels != positive), known)
        for name, *rate in zip(RATES, hits, among, strict=True):
            found = _by_group(rate[0], rate[1], pooled)
            columns = [name, f"{name}_low", f"{name}_high"]
            table[columns] = [found.get(group, (np.nan,) * 3) for group in pooled.groups.names]
        table.attrs["positive"] = self.predicted.names[positive]
        return table

    def _positive(self, ids: np.ndarray) -> int:
        assert self.predicted
        names = self.predicted.names
        if self.positive is not None:
            return names.index(self.positive)
        present, sizes = np.unique(ids, return_counts=True)
        return len(names) - 1 if len(names) <= 2 else int(present[sizes.argmin()])


def parity_ratio(by_group: pd.DataFrame) -> float | None:
    """The lowest selection rate over the highest. It is 1 if nobody is selected."""
    if "selection_rate" not in by_group:
        return None
    rates = by_group["selection_rate"]
    return float(rates.min() / rates.max()) if rates.max() else 1.0


def _by_group(hits: np.ndarray, among: np.ndarray, stratum: Stratum) -> dict[Any, Probe]:
    rows = np.flatnonzero(among)
    members = pd.Series(rows).groupby(stratum.groups.ids[rows]).indices
    return {
        stratum.groups.names[group]: Probe.among(
            *(values[rows[own]] for values in (hits, stratum.mass, stratum.units))
        )
        for group, own in members.items()
    }


def _finite(name: str, given: Any, rows: int) -> np.ndarray:
    values = categories.column(name, given)
    checks.same_rows(name, len(values), rows)
    if values.dtype.kind == "f":
        checks.every_row(name, np.isfinite(values), "finite numbers", values)
    return values


def _classes(values: np.ndarray, classes: Categories | None) -> Categories:
    """From classes, or from probabilities in the sorted order of the classes."""
    if nuisances.is_fractional(values):
        expected = "classes, or probabilities from 0 to 1 (pass other numbers as `scores`)"
        checks.every_row("predictions", (values >= 0) & (values <= 1), expected, values)
        values = np.column_stack([1 - values, values])
    if values.ndim == 2:
        matches = classes is not None and len(classes.names) == values.shape[1]
        names = classes.names if classes and matches else list(range(values.shape[1]))
        return Categories(values.argmax(axis=1), names)
    if values.dtype.kind == "b":
        return Categories(values.astype(int), [False, True])
    if values.dtype.kind in "if":  # a prediction of -1 is a class like any other
        numbers = np.union1d(values, [0, 1] if np.isin(values, (0, 1)).all() else values[:1])
        found = Categories(np.searchsorted(numbers, values), [int(value) for value in numbers])
    else:
        found = categories.categories("predictions", values)
    if len(found.names) > MOST_PREDICTED_CLASSES:
        raise ValueError(
            f"`predictions` may hold {MOST_PREDICTED_CLASSES:,} classes at most. "
            f"Received: {len(found.names):,}. Pass numbers as `scores`."
        )
    return found


def _as_labels(predicted: Categories, classes: Categories | None) -> Categories:
    """Numbered as the labels are, with any other predictions after those."""
    if classes is None:
        return predicted
    # As text too, since a table's labels of -1 and 1 come as names.
    number = {key: i for i, name in enumerate(classes.names) for key in (str(name), name)}
    places = np.array([number.get(name, number.get(str(name), -1)) for name in predicted.names])
    is_stray = (places < 0) & (np.bincount(predicted.ids, minlength=len(places)) > 0)
    strays = [predicted.names[i] for i in np.flatnonzero(is_stray)]
    if count := int(is_stray[predicted.ids].sum()):
        message = (
            f"`predictions` must name the classes as `labels` does, {classes.names[:10]}. "
            f"Received: {strays[:10]} in {count:,} rows. Pass ratings as `scores`."
        )
        if 2 * count > len(predicted.ids):
            raise ValueError(message)
        warn(message)
    places[is_stray] = len(classes.names) + np.arange(len(strays))
    return Categories(places[predicted.ids], [*classes.names, *strays])
