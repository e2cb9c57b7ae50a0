"""What `LeakTarget` measures of a model on its validation rows, and what it concludes."""

import math
from typing import Any, NamedTuple

import numpy as np

from kmmd.callbacks.predictions import Predictions
from kmmd.callbacks.snapshots import WRECKED, Progress
from kmmd.callbacks.validation_rows import Seen, ValidationRows
from kmmd.evidence import arrays, gauge, label_shift, nuisances, verdict
from kmmd.evidence.leak import listing
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict
from kmmd.layers import HSICRegularization
from kmmd.support.warning import warn
from kmmd.training.penalty import Penalty

#: A cost in accuracy is told from this size.
NOTABLE_COST = 0.01


class Look(NamedTuple):
    """The model's features and outputs at one moment."""

    features: list[list[np.ndarray]]  # for each penalty, the distinct ones that it takes
    predictions: Predictions

    @property
    def has_collapsed(self) -> bool:
        features = [view for views in self.features for view in views]
        finite = all(np.isfinite(x).all() for x in [*features, *self.predictions.outputs])
        return not finite or any(map(arrays.collapsed, features))


class Conclusion(NamedTuple):
    verdict: Verdict
    leak: float
    warnings: list[str]


class Examiner:
    """Reads the rows once, and warns at once of what they already show."""

    def __init__(self, target: Any, penalties: list[Penalty], rows: ValidationRows) -> None:
        self.target, self.penalties, self.rows = target, penalties, rows
        seen = rows.run(target.model)
        self.judged = [self._judged(penalty, seen) for penalty in penalties]
        told = [gauge.resolution_warning(judged, target.max_leak) for judged in self.judged]
        first = self._look(seen).predictions
        if first.truth is not None:
            told.append(self._cost_warning(first, "The groups' classes"))
        for message in filter(None, dict.fromkeys(told)):
            warn(f"LeakTarget: {message}")

    def look(self) -> Look:
        return self._look(self.rows.run(self.target.model))

    def checks(self, look: Look, effort: gauge.Effort = gauge.QUICK) -> list[gauge.Check]:
        """For each penalty, the worst of its calls."""
        return [
            max((gauge.check(view, judged, effort) for view in views), key=lambda c: c.leak.value)
            for views, judged in zip(look.features, self.judged, strict=True)
        ]

    def conclude(self, progress: Progress, weight: float) -> Conclusion:
        """On the weights that the model has now."""
        look, max_leak = self.look(), self.target.max_leak
        if look.has_collapsed or look.predictions.is_constant:
            advice = "Train for longer, lower the learning rate, or raise max_leak."
            message = f"max_leak={max_leak:g} was not met. {verdict.CONSTANT.reason} {advice}"
            return Conclusion(verdict.CONSTANT, math.nan, [message])
        leaks = [check.leak for check in self.checks(look, gauge.THOROUGH)]
        found = verdict.worst(
            verdict.judge(leak, max_leak, rows.judged_count)
            for leak, rows in zip(leaks, self.judged, strict=True)
        )
        told = self._losses(look.predictions, progress)
        if found.verdict == "undecided" and max(leaks).value <= max_leak:
            told.append(f"max_leak={max_leak:g} is undecided. {found.reason}")
        elif not found.is_met:
            collapses = f", and collapsed {progress.collapses} time(s)" * (progress.collapses > 0)
            told.append(
                f"max_leak={max_leak:g} was not met. {found.reason} The model ends with the sound "
                f"weights that came nearest, at a penalty's weight of {weight:.3g}{collapses}. "
                "Train for more epochs, regularise, penalise a small kmmd.Bottleneck, or raise "
                "max_leak."
            )
        return Conclusion(found, max(leak.value for leak in leaks), told)

    def _losses(self, predictions: Predictions, progress: Progress) -> list[str]:
        told, drop = [], progress.peak_accuracy - predictions.accuracy
        if predictions.truth is None:
            told.append(self._cost_warning(predictions, "The classes that the model predicts"))
        elif drop > 2 * self._cost(predictions) + 2 * WRECKED:
            told.append(
                f"Accuracy fell from {progress.peak_accuracy:.1%} to {predictions.accuracy:.1%}, "
                "far more than the groups' classes explain. Regularise, let the learning rate "
                "decay, or raise max_leak."
            )
        if lost := predictions.lost_classes:
            told.append(
                f"The model has lost the classes {listing(lost)}: it never predicts them. Train "
                "for longer, or give the code more cells, as kmmd.Bottleneck.for_classes does."
            )
        return [message for message in told if message]

    def _cost(self, predictions: Predictions) -> float:
        """Within each class, hiding need cost nothing."""
        classes, over_all = predictions.classes, [j for j in self.judged if not j.classes]
        if classes is None or len(classes) != self.rows.count:
            return 0.0
        return max(
            (label_shift.cost_at(self.target.max_leak, classes, j) for j in over_all), default=0
        )

    def _cost_warning(self, predictions: Predictions, subject: str) -> str | None:
        if (cost := self._cost(predictions)) < NOTABLE_COST:
            return None
        return (
            f"{subject} differ in their shares, so a leak of {self.target.max_leak:g} must cost "
            f"about {100 * cost:.1f} points of accuracy. To hide the group only within each class, "
            "pass `labels` to the penalty and to LeakTarget."
        )

    def _look(self, seen: Seen) -> Look:
        features = [
            list({call.features.tobytes(): call.features for call in seen.calls[penalty]}.values())
            for penalty in self.penalties
        ]
        y = self.rows.labels if self.rows.y is None else self.rows.y
        return Look(features, Predictions.of(self.target.model, seen.predictions, y))

    def _judged(self, penalty: Penalty, seen: Seen) -> Rows:
        if not seen.calls[penalty]:
            raise ValueError(f"The penalty '{penalty.name}' is not called outside training.")
        if isinstance(self.rows.groups, Rows):  # from the estimators, which have read them
            return self.rows.groups
        groups, labels = self.rows.as_called(seen.calls[penalty])
        target, count = self.target, self.rows.count
        if target.y is not None and len(target.y) != count:
            raise ValueError(f"`y` must have {count} rows, as `x` has. Received: {len(target.y)}")
        cut = target.continuous
        if cut is None and isinstance(penalty, HSICRegularization):  # fractions are cut as needed
            given = nuisances.by_name(groups).items()
            cut = [name for name, x in given if not nuisances.is_fractional(np.ravel(x))]
        if not isinstance(penalty, HSICRegularization):
            given = nuisances.by_name(groups).items()
            is_cut = {name: cut is True or name in np.ravel(cut) for name, _ in given}
            groups = {n: x if is_cut[n] else nuisances.from_model_ids(x) for n, x in given}
        beside = {"x": target.x, "y": target.y}
        judged = Rows.read(groups, count, cut, labels, target.units, target.sample_weight, beside)
        judged.require_two_groups()
        inputs = self.rows.as_matrix()
        return judged if inputs is None else judged.with_copies(inputs)
