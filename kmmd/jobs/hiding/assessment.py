"""How well a model does on test rows, and how it treats the groups. No attacker is trained."""

import dataclasses
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import pandas as pd
from sklearn import metrics

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import arrays, gaps, gauge, verdict
from kmmd.evidence.gaps import Gap
from kmmd.evidence.leak import Leak
from kmmd.evidence.outputs import Outputs, parity_ratio, positive_class
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict
from kmmd.jobs.hiding import network, tasks
from kmmd.jobs.hiding.tasks import Flagging


class Predictions(NamedTuple):
    """What a model says of some rows."""

    outputs: np.ndarray  # a column for each of the model's classes, or one for a number
    classes: list[Any] | None
    flagging: Flagging | None = None
    codes: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        model: keras.Model,
        matrix: np.ndarray,
        classes: list[Any] | None,
        flagging: Flagging | None,
    ) -> Self:
        codes = network.codes_of(model, matrix)
        return cls(network.outputs_of(model, codes), classes, flagging, codes)

    @property
    def cells(self) -> np.ndarray:
        assert self.codes is not None
        return arrays.distinct_rows(self.codes)

    def decisions(self, rows: Rows) -> Categories:
        """Numbered as the rows' labels are, which may hold other classes too."""
        assert self.classes
        names = rows.labels.names if rows.labels else self.classes
        numbers = np.array([names.index(name) for name in self.classes])
        return Categories(numbers[tasks.decide(self.outputs, self.flagging)], names)

    def favourable_class(self, rows: Rows, given: Any) -> Any:
        if self.classes is None:
            return None
        if self.flagging:
            return self.classes[self.flagging.positive]
        return positive_class(self.decisions(rows), rows, given)

    def as_outputs(self, rows: Rows, positive: Any) -> Outputs:
        if self.classes is None:
            return Outputs(scores=self.outputs[:, 0])
        is_scored = len(self.classes) == 2 and positive in self.classes
        scores = self.outputs[:, self.classes.index(positive)] if is_scored else None
        return Outputs(self.decisions(rows), scores, positive)


@dataclasses.dataclass(frozen=True, eq=False)
class Assessment:
    """Each gap is the widest over the nuisances and their intersection."""

    outputs: Outputs
    scores: dict[str, float]  # such as the accuracy, by their keys in metrics.json
    leak: Leak | None  # None for a model with no code
    parity: Gap | None
    odds: Gap | None
    score_gap: Gap | None
    by_group: list[pd.DataFrame]  # for each nuisance

    @classmethod
    def of(cls, predictions: Predictions, rows: Rows, positive: Any) -> Self:
        outputs = predictions.as_outputs(rows, positive)
        pooled = rows.over_all_classes().shown_strata
        by_nuisance = [each for stratum in pooled if (each := outputs.gaps(stratum, rows))]
        has_code = predictions.codes is not None
        return cls(
            outputs,
            _scores(outputs, rows),
            gauge.check_cells(predictions.cells, rows).leak if has_code else None,
            gaps.widest(each.parity for each in by_nuisance),
            gaps.widest(each.odds for each in by_nuisance),
            gaps.widest(map(outputs.score_gap, pooled)),
            [outputs.by_group(stratum, rows) for stratum in pooled],
        )

    @property
    def parity_ratio(self) -> float | None:
        return parity_ratio(self.by_group)

    def figures(self) -> dict[str, float | None]:
        """By their keys in metrics.json."""
        named = {"parity_gap": self.parity, "odds_gap": self.odds, "score_gap": self.score_gap}
        values = {name: gap and gap.value for name, gap in named.items()}
        return {**self.scores, **values, "parity_ratio": self.parity_ratio}

    def is_constant(self, objective: str) -> bool:
        """Whether what the model is for, its decisions or its scores, is the same for all rows."""
        decisions = self.outputs.predicted if objective == "accuracy" else None
        said = decisions.ids if decisions else self.outputs.scores
        return said is not None and not np.ptp(said)

    def judge(self, max_leak: float, rows: Rows) -> Verdict:
        """The outputs are an attacker too, and may refute a target that the cells leave open."""
        assert self.leak
        measured = verdict.judge(self.leak, max_leak, rows.judged_count)
        return verdict.worst([measured, *self.outputs.leaks(rows).refutations(max_leak)])


def _scores(outputs: Outputs, rows: Rows) -> dict[str, float]:
    """Over all rows, whether their group is known or not. A unit counts once."""
    weights = rows.sample_weight
    if rows.units is not None:
        weights = weights / np.bincount(rows.units)[rows.units]
    if outputs.predicted is None:
        if rows.labels is None:
            return {}
        return {"r2": float(metrics.r2_score(rows.target, outputs.scores, sample_weight=weights))}
    (predicted, names), scores = outputs.predicted, {}
    is_flagged = predicted == names.index(outputs.positive)
    if rows.labels is not None:
        scores["accuracy"] = np.average(predicted == rows.target, weights=weights)
    if outputs.scores is not None:
        scores["flagged"] = np.average(is_flagged, weights=weights)
    if outputs.scores is not None and rows.labels is not None:
        is_positive = rows.target == names.index(outputs.positive)
        if is_positive.any() and not is_positive.all():
            scores["auc"] = metrics.roc_auc_score(
                is_positive, outputs.scores, sample_weight=weights
            )
            scores["recall"] = np.average(is_flagged, weights=weights * is_positive)
        if is_flagged.any():
            scores["precision"] = np.average(is_positive, weights=weights * is_flagged)
    return {name: float(value) for name, value in scores.items()}
