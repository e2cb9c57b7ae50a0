"""What `LeakTarget` measures of a model on its validation rows, and what it concludes."""

import dataclasses
import functools
import hashlib
import math
from typing import Any

import keras
import numpy as np

from kmmd.callbacks.snapshots import Progress, optimizers
from kmmd.callbacks.validation_rows import Seen, ValidationRows
from kmmd.evidence import arrays, gauge, label_shift, nuisances, verdict
from kmmd.evidence.leak import Leak, listing
from kmmd.evidence.predictions import Predictions
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict
from kmmd.layers import HSICRegularization
from kmmd.support.warning import warn
from kmmd.training.penalty import Penalty

#: A cost in accuracy is told from this size. Continuous features are not made to pay the second.
NOTABLE_COST, RUINOUS_COST = 0.01, 0.12
#: A model is wrecked if it loses this much accuracy, beyond twice what the class shares must cost.
WRECKED = 0.05
#: Hiding rarely works in fewer updates, or before the learning rates of all updates add up to this.
LEAST_UPDATES, LEAST_TRAVEL = 1000, 4.0
#: For continuous features, the least and the most aim and its margin, as shares of the target.
_AIMS, _MARGIN = (0.4, 0.8), 0.08
#: The luckiest of ten independent checks is this many standard errors too low in 4% of runs.
_LUCK = 2.65
_CUT_SHORT = (
    "Another callback, such as EarlyStopping or WorstGroup, stopped the training or chose its own "
    "parameters. Leave it out: it does not watch the leak, and LeakTarget keeps the best epoch."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Look:
    """The model's features and outputs at one moment."""

    features: list[list[np.ndarray]]  # for each penalty, the distinct ones that it takes
    predictions: Predictions

    @property
    def views(self) -> list[np.ndarray]:
        return [view for views in self.features for view in views]

    @property
    def has_collapsed(self) -> bool:
        finite = all(np.isfinite(x).all() for x in [*self.views, *self.predictions.outputs])
        return not finite or any(map(arrays.collapsed, self.views))

    @functools.cached_property
    def is_code(self) -> bool:
        return all(arrays.is_code(arrays.distinct_rows(view)) for view in self.views)


class Examiner:
    """Reads the rows once, and warns at once of what they already show."""

    def __init__(self, target: Any, penalties: list[Penalty], rows: ValidationRows) -> None:
        self.target, self.penalties, self.rows = target, penalties, rows
        self._checks: dict[tuple[bytes, int], list[gauge.Check]] = {}
        seen = rows.run(target.model)
        self.judged = [self._judged(penalty, seen) for penalty in penalties]
        self._first_rate, first = self._rate(), self._look(seen)
        chances = first.predictions.probabilities
        self.sorts_classes = first.is_code and chances is not None and chances.shape[1] > 2
        widths = [0 if first.is_code else views[0].shape[1] for views in first.features]
        each = zip(self.judged, widths, strict=True)
        told = [gauge.resolution_warning(judged, target.max_leak, width) for judged, width in each]
        told += [unjudged.reason for unjudged in self._unjudged()]
        if first.predictions.truth is not None:
            told.append(self._cost_warning(first.predictions, "The groups' classes"))
        if (ratio := first.predictions.size_ratio) > 30 or ratio < 1 / 30:
            told.append(
                f"`y` is {ratio:.2g} times the size of the outputs. A network learns that poorly, "
                "and worse under a penalty. Standardise `y`, or end in a Rescaling layer."
            )
        _tell(told)

    def look(self) -> Look:
        return self._look(self.rows.run(self.target.model))

    def checks(self, look: Look, effort: gauge.Options) -> list[gauge.Check]:
        """For each penalty, the worst of its calls. No features are attacked twice."""
        key = hashlib.sha256(b"".join(view.tobytes() for view in look.views)).digest(), id(effort)
        if key not in self._checks:
            self._checks[key] = [
                max((gauge.check(x, judged, effort) for x in views), key=lambda c: c.leak.value)
                for views, judged in zip(look.features, self.judged, strict=True)
            ]
        return self._checks[key]

    def steering_checks(self, look: Look, *, is_last: bool) -> tuple[list[gauge.Check], bool]:
        """The checks to steer by, and whether they are only those of a brief attack.

        A brief attack can show that the leak is too large. Only a strong one can show that it is
        not, and so no weight falls and no epoch passes on the word of a brief one.
        """
        if look.is_code or not is_last:
            checks = self.checks(look, gauge.QUICK)
            if look.is_code or all(check.leak.low > self.target.max_leak for check in checks):
                return checks, not look.is_code
        return self.checks(look, gauge.THOROUGH), False

    def aim(self, look: Look, checks: list[gauge.Check]) -> float:
        """The leak to train for. An attack's interval is wide, and it too must end low enough."""
        max_leak = self.target.max_leak
        if look.is_code:
            return max_leak
        reach = max(check.leak.high - check.leak.value for check in checks)
        passing = verdict.ceiling(max_leak) - reach - _MARGIN * max_leak
        least, most = (share * max_leak for share in _AIMS)
        return min(passing, most) if passing >= least else most  # where none passes, low is no use

    def tolerance(self, look: Look) -> float:
        """How much of its accuracy the model that `look` shows may lose to hiding."""
        if (targets := look.predictions.targets) is not None:  # R² has twice accuracy's range
            return 2 * (WRECKED + max(_share_between_groups(targets, j) for j in self.judged))
        cost = self._cost(look.predictions)
        return WRECKED + (2 * cost if look.is_code or cost < RUINOUS_COST else 0)

    def conclude(self, progress: Progress, is_cut_short: bool) -> tuple[Verdict, float]:
        """The verdict and the leak of the model as it is now. It warns of what went wrong."""
        look, max_leak = self.look(), self.target.max_leak
        if look.has_collapsed or look.predictions.is_constant or look.predictions.accuracy == 0:
            advice = "Train for longer, lower the learning rate, or raise max_leak."
            _tell([verdict.warning(max_leak, "missed", f"{verdict.CONSTANT.reason} {advice}")])
            return verdict.CONSTANT, math.nan
        leaks = [check.leak for check in self.checks(look, gauge.THOROUGH)]
        leaks = list(map(_allowing_for_the_choice, leaks, self.judged)) if look.is_code else leaks
        each = zip(leaks, self.judged, strict=True)
        verdicts = [verdict.judge(leak, max_leak, rows.judged_count) for leak, rows in each]
        leak, notes = max(leaks).value, []
        if leak > max_leak:
            notes = [_CUT_SHORT] if is_cut_short else self._obstacles(look, progress)
        elif self._has_way_around(look):
            leak, of_outputs = self._judge_outputs(look, leak)
            verdicts += of_outputs
        verdicts += self._unjudged()
        found, count = verdict.worst(verdicts), max(rows.judged_count for rows in self.judged)
        basis = f"This rests on {count:,} validation rows alone, which also steered the training."
        found = dataclasses.replace(found, reason=" ".join([found.reason, *notes, basis]))
        _tell(self._losses(look.predictions, progress))
        if not found.is_met:
            _tell([verdict.warning(max_leak, found.verdict, found.reason)])
        return found, leak

    def _unjudged(self) -> list[Verdict]:
        """For the groups, and the classes to compare within, that these rows cannot judge."""
        lacking: list[Any] = []
        for rows in self.judged:
            lacking += map(str, rows.unjudged())
            if len(rows.named) == 1:
                lacking += self.rows.lacking("groups", next(iter(rows.named.values())).names)
            if rows.within_class is True:
                lacking += self.rows.lacking("labels", rows.labels.names)
        reason = f"No validation rows can judge {listing(lacking, most=4)}. Give rows of each."
        return [Verdict("undecided", reason)] if lacking else []

    def _rate(self) -> float:
        rates = [optimizer.learning_rate for optimizer in optimizers(self.target.model)]
        return max((float(keras.ops.convert_to_numpy(rate)) for rate in rates), default=0.0)

    def _has_way_around(self, look: Look) -> bool:
        """Whether the outputs may hold more than one set of features that was judged."""
        if len(look.views) > 1:  # each may hide what they tell together
            return True
        with self.penalties[0].blanked():
            outputs = self.rows.run(self.target.model).predictions
        return not Predictions(outputs, None, None).is_constant

    def _judge_outputs(self, look: Look, leak: float) -> tuple[float, list[Verdict]]:
        """The larger of `leak` and the outputs' own, and the verdicts on those."""
        outputs, count = look.predictions.outputs, self.rows.count
        subject = "The outputs do not come from one penalised layer alone, and their leak"
        if any(len(output) % count for output in outputs):
            advice = "was not judged, as they differ in length. Pad all rows to one length."
            return leak, [Verdict("undecided", f"{subject} {advice}")]
        joined = np.hstack([output.reshape(count, -1) for output in outputs])
        leaks = {rows: gauge.measure(joined, rows, gauge.THOROUGH) for rows in self.judged}
        return max(leak, max(leaks.values()).value), [
            verdict.judge(found, self.target.max_leak, rows.judged_count, subject)
            for rows, found in leaks.items()
        ]

    def _obstacles(self, look: Look, progress: Progress) -> list[str]:
        """What kept the leak above the target."""
        updates = int(self.target.model.optimizer.iterations.numpy())
        cost, rate = self._cost(look.predictions), max(self._first_rate, self._rate())
        signs = {
            "The groups' class shares differ, so predictions that are right leak more than that "
            "by themselves: raise max_leak, or hide the group within each class.": (
                cost >= NOTABLE_COST
            ),
            f"{updates:,} updates are too few steps: train for {LEAST_UPDATES:,} or more.": (
                updates < LEAST_UPDATES and cost < RUINOUS_COST
            ),
            f"The learning rate of {rate:.2g} is too low for so few updates: raise it.": (
                rate * max(updates, LEAST_UPDATES) < LEAST_TRAVEL and cost < RUINOUS_COST
            ),
            f"The model collapsed {progress.collapses} time(s) under the penalty.": (
                progress.collapses > 0
            ),
            "More weight harmed the task.": progress.was_harmed,
        }
        otherwise = (
            "Train on more rows or for more epochs, penalise fewer ReLU units or a "
            "kmmd.Bottleneck, or raise max_leak."
        )
        return [text for text, applies in signs.items() if applies] or [otherwise]

    def _losses(self, predictions: Predictions, progress: Progress) -> list[str | None]:
        told = []
        if not predictions.is_scored:
            told.append(self._cost_warning(predictions, "The classes that the model predicts"))
        elif progress.peak_accuracy - predictions.accuracy > progress.tolerance:
            told.append(
                f"The accuracy or R² fell from {progress.peak_accuracy:.1%} to "
                f"{predictions.accuracy:.1%}, far more than the groups' targets explain."
            )
        if lost := predictions.lost_classes:
            told.append(
                f"The model has lost the classes {listing(lost)}: it never predicts them. Train "
                "for longer, or give a code more cells, as kmmd.Bottleneck.for_classes does."
            )
        return told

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
            "pass within_class=True to attach, and `y` to LeakTarget."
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
        groups, labels = self.rows.as_called(seen.calls[penalty])
        target, count = self.target, self.rows.count
        if target.y is not None and len(y := self.rows.y) != count:
            raise ValueError(f"`y` must have {count} rows, as `x` has. Received: {len(y)}")
        cut, given = target.continuous, nuisances.by_name(groups).items()
        if not isinstance(penalty, HSICRegularization):
            is_cut = {name: cut is True or name in np.ravel(cut) for name, _ in given}
            groups = {n: x if is_cut[n] else nuisances.from_model_ids(x) for n, x in given}
        elif cut is None:  # fractions are cut as needed
            cut = [name for name, x in given if not nuisances.is_fractional(np.ravel(x))]
        within = target.within_class
        within = (penalty.within_class or None) if within is None else within
        if within is not None and within is not False and labels is None:
            if self.rows.y is None:
                raise ValueError("To judge within classes, LeakTarget needs `labels` or `y`.")
            labels = self.rows.y
        beside = {"x": target.x, "y": target.y}
        judged = Rows.read(groups, count, cut, labels, target.units, target.sample_weight, beside)
        judged = judged if within is None else judged.compared_within(within)
        judged.require_two_groups()
        inputs = self.rows.as_matrix()
        return judged if inputs is None else judged.with_copies(inputs)


def _tell(messages: list[str | None]) -> None:
    for message in filter(None, dict.fromkeys(messages)):
        warn(f"LeakTarget: {message}")


def _share_between_groups(targets: np.ndarray, rows: Rows) -> float:
    """The share of a regression's variance that goes with the groups, and so must be lost."""
    if len(targets) != len(rows):
        return 0.0
    ids, values = rows.over_all_classes().ids, targets.reshape(len(targets), -1)
    within = sum(values[ids == i].var(axis=0).sum() * np.mean(ids == i) for i in np.unique(ids))
    return float(1 - within / (values.var(axis=0).sum() or math.inf))


def _allowing_for_the_choice(leak: Leak, rows: Rows) -> Leak:
    """A code's leak with a higher upper end, since these rows chose its epoch."""
    error = max(stratum.errors.max() for stratum in rows.strata)
    return leak._replace(high=min(max(leak.high, leak.value + _LUCK * error), 1.0))
