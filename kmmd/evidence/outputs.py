"""A model's predictions and scores on the judged rows: each group's rates, and their verdicts."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kmmd.engine.inputs import categories
from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import arrays, counts, gaps, nuisances, verdict
from kmmd.evidence.gaps import Gap, Gaps
from kmmd.evidence.leak import Leak
from kmmd.evidence.rates import Probe
from kmmd.evidence.rows import Rows, class_named
from kmmd.evidence.strata import Stratum
from kmmd.evidence.verdict import Verdict
from kmmd.frames.columns import to_pandas
from kmmd.support import anonymity, checks
from kmmd.support.warning import warn

MOST_PREDICTED_CLASSES = 1000
#: Whole numbers with no labels beside them are classes if each has this many rows on average.
_ROWS_OF_A_CLASS = 20
#: Scores are counted in as many ranges as leave this many rows of the smallest group in each.
_ROWS_OF_A_RANGE = 250
RATES = ("selection_rate", "true_positive_rate", "false_positive_rate", "accuracy")


class OutputLeaks(NamedTuple):
    """What the outputs themselves give away. They are an attacker too."""

    leaks: dict[str, Leak]  # of the predictions and of the scores
    gaps: dict[str, Gap]  # those that the leak bounds
    gap_factor: int  # a gap between two of several groups can be twice the leak

    def refutations(self, max_leak: float) -> list[Verdict]:
        return [
            Verdict(
                "missed", f"The {name} is {gap}, which a leak of {max_leak:.3g} could not give."
            )
            for name, gap in self.gaps.items()
            if gap.low > self.gap_factor * max_leak
        ]

    def verdicts(self, max_leak: float, rows: int) -> list[Verdict]:
        """The verdicts on outputs that may depend on more than the judged features."""
        return self.refutations(max_leak) + [
            verdict.judge(leak, max_leak, rows, f"The leak of the {name}")
            for name, leak in self.leaks.items()
        ]


@dataclasses.dataclass(frozen=True, eq=False)
class Outputs:
    predicted: Categories | None = None  # numbered as the labels are, if there are any
    scores: np.ndarray | None = None
    positive: Any = None  # the class that counts as selected

    @classmethod
    def read(cls, predictions: Any, scores: Any, rows: Rows, positive: Any = None) -> Self:
        """Predictions that are numbers or probabilities also serve as scores, if none are given."""
        predicted = None
        if predictions is not None:
            values = _finite("predictions", predictions, len(rows))
            distinct = len(np.unique(values)) if values.dtype.kind in "iuf" else 0
            is_chance = nuisances.is_fractional(values.ravel())
            is_quantity = distinct > 2 and values.ndim == 1 and not (is_chance or rows.labels)
            if scores is None and (is_quantity or (is_chance and values.shape[1:] in ((), (2,)))):
                scores = values
            if not is_quantity or distinct <= min(len(rows) / _ROWS_OF_A_CLASS, 100):
                predicted = _as_labels(_classes(values, rows.labels), rows.labels)
        if scores is not None:
            scores = checks.numeric("scores", _finite("scores", scores, len(rows)))
            if scores.shape[1:] not in ((), (2,)):
                raise ValueError(f"`scores` must hold one number a row. Received: {scores.shape}")
            scores = scores.reshape(len(scores), -1)[:, -1]
        if predicted is None and positive is not None:
            raise ValueError("`positive` names a predicted class, so it needs `predictions`.")
        return cls(predicted, scores, predicted and positive_class(predicted, rows, positive))

    def score_gap(self, pooled: Stratum) -> Gap | None:
        return None if self.scores is None else gaps.of_scores(self.scores, [pooled])

    def gaps(self, pooled: Stratum, rows: Rows) -> Gaps | None:
        """The gaps for the nuisance of `pooled`, which holds the rows of all classes."""
        parity = self.predicted and gaps.of_classes(self.predicted.ids, [pooled])
        if not (parity and self.predicted and rows.labels):
            return Gaps(parity, None, {}) if parity else None
        by_class = rows if rows.within_class else rows.compared_within(True)
        within = [each for each in by_class.shown_strata if each.nuisance == pooled.nuisance]
        is_right = (self.predicted.ids == rows.target)[pooled.rows]
        accuracy = _rates(is_right, np.ones(len(is_right), bool), pooled)
        return Gaps(parity, gaps.of_classes(self.predicted.ids, within), accuracy)

    def leaks(self, rows: Rows) -> OutputLeaks:
        """The outputs' leaks, within classes if the rows' groups are compared so."""
        strata = rows.strata or rows.over_all_classes().strata
        codes, bounded = {}, {}
        if self.predicted:
            codes["predictions"] = self.predicted.ids
            name = "odds gap" if rows.classes else "parity gap"
            bounded[name] = gaps.of_classes(self.predicted.ids, strata)
        if self.scores is not None:
            smallest = min(stratum.independent.min() for stratum in strata)
            count = int(np.clip(smallest // _ROWS_OF_A_RANGE, 4, 16))
            codes["scores"] = arrays.bins(self.scores, arrays.quantile_borders(self.scores, count))
            bounded["score gap"] = gaps.of_scores(self.scores, strata)
        return OutputLeaks(
            {name: counts.largest(counts.distances(x, strata)) for name, x in codes.items()},
            {name: gap for name, gap in bounded.items() if gap},
            1 if all(len(stratum.sizes) == 2 for stratum in strata) else 2,
        )

    def by_group(self, pooled: Stratum, rows: Rows) -> pd.DataFrame:
        """Each group's rows and rates, with the ends of their intervals in `_low` and `_high`."""
        names = pd.Index(pooled.groups.names, name=pooled.nuisance, tupleize_cols=False)
        table = pd.DataFrame({"rows": pooled.sizes}, names)
        if self.predicted is None:
            return table
        predicted = self.predicted.ids[pooled.rows]
        labels = rows.target[pooled.rows] if rows.labels else np.full(len(predicted), -1)
        positive = self.predicted.names.index(self.positive)
        selected, known = predicted == positive, labels >= 0
        hits = (selected, selected, selected, predicted == labels)
        among = (predicted >= 0, labels == positive, known & (labels != positive), known)
        for name, hit, counted in zip(RATES, hits, among, strict=True):
            rates = _rates(hit, counted, pooled)
            columns = [name, f"{name}_low", f"{name}_high"]
            table[columns] = [rates.get(group, (np.nan,) * 3) for group in pooled.groups.names]
        table.attrs["positive"] = self.positive
        return table


def positive_class(predicted: Categories, rows: Rows, given: Any) -> Any:
    """The favourable class: as given; or 1 or true; or else the one whose parity ratio is worst."""
    names = predicted.names
    if given is not None:
        return class_named("positive", given, names)
    if is_yes_or_no(names):
        return max(names, key=lambda name: str(name).lower())
    ratios = np.where(np.bincount(predicted.ids, minlength=len(names)), 1.0, np.inf)
    for stratum in rows.over_all_classes().shown_strata:
        rates = stratum.table(predicted.ids[stratum.rows]).toarray() / stratum.totals[:, None]
        used = np.flatnonzero(rates.max(axis=0))
        ratios[used] = np.minimum(ratios[used], rates.min(axis=0)[used] / rates.max(axis=0)[used])
    return names[int(ratios.argmin())]


def is_yes_or_no(names: Sequence[Any]) -> bool:
    """Whether the classes are 0 and 1, or false and true, also as text."""
    spelt = sorted(str(name).lower() for name in names)
    return spelt in (["0", "1"], ["0.0", "1.0"], ["false", "true"])


def parity_ratio(by_group: Sequence[pd.DataFrame]) -> float | None:
    """The lowest selection rate over the highest, for the nuisance where that is least."""
    rates = [table["selection_rate"] for table in by_group if "selection_rate" in table]
    return min((float(x.min() / x.max()) if x.max() else 1.0 for x in rates), default=None)


def _rates(hits: np.ndarray, among: np.ndarray, stratum: Stratum) -> dict[Any, Probe]:
    rows = np.flatnonzero(among)
    if stratum.is_anonymous:
        rows = rows[anonymity.is_shared(stratum.groups.ids[rows], stratum.units[rows])]
    members = pd.Series(rows).groupby(stratum.groups.ids[rows]).indices
    return {
        stratum.groups.names[group]: Probe.among(
            *(values[rows[own]] for values in (hits, stratum.mass, stratum.units))
        )
        for group, own in members.items()
    }


def _finite(name: str, given: Any, rows: int) -> np.ndarray:
    values = categories.column(name, to_pandas(given))
    checks.same_rows(name, len(values), rows)
    if values.dtype.kind == "f":
        checks.every_row(name, np.isfinite(values), "finite numbers", values)
    return values


def _classes(values: np.ndarray, classes: Categories | None) -> Categories:
    """The predicted classes, from their names or from probabilities in their sorted order."""
    if nuisances.is_fractional(values):
        expected = "classes, or probabilities from 0 to 1 (pass other numbers as `scores`)"
        checks.every_row("predictions", (values >= 0) & (values <= 1), expected, values)
        values = np.column_stack([1 - values, values])
    if values.ndim == 2:
        matches = classes is not None and len(classes.names) == values.shape[1]
        names = classes.names if classes and matches else list(range(values.shape[1]))
        return Categories(values.argmax(axis=1), names)
    if values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all():
        return Categories(values.astype(int), [False, True] if values.dtype == bool else [0, 1])
    predicted = nuisances.each_value("predictions", values)
    if len(predicted.names) > MOST_PREDICTED_CLASSES:
        raise ValueError(
            f"`predictions` may hold {MOST_PREDICTED_CLASSES:,} classes at most. "
            f"Received: {len(predicted.names):,}. Pass numbers as `scores`."
        )
    return predicted


def _as_labels(predicted: Categories, classes: Categories | None) -> Categories:
    """The predictions numbered as the labels are, with any others after those."""
    if classes is None:
        return predicted
    # As text too, since a file may give one column as names and the other as numbers.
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
