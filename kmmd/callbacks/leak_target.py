"""Training to a stated leak."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras

from kmmd.callbacks.snapshots import Progress, Snapshot
from kmmd.callbacks.steering import Signs, Steering
from kmmd.callbacks.validation_rows import ValidationRows
from kmmd.evidence.verdict import Verdict
from kmmd.support import checks, files
from kmmd.support.resume import Checkpoint
from kmmd.support.warning import warn
from kmmd.training.penalty import Penalty, chosen_penalties

if TYPE_CHECKING:
    from kmmd.callbacks.examiner import Look
    from kmmd.evidence.gauge import Check

#: With many classes, the weight stays as it is for this many updates, or this share of the epochs.
_SORTING_UPDATES, _SORTING_SHARE = 300, 0.3
#: Continuous features are checked after this share of the epochs, or sooner after this many
#: updates. A strong attack takes longer, so the wait after one is doubled.
_WAIT_SHARE, _LONGEST_WAIT = 0.08, 500
#: The running average spans about this share of the epochs, and this many epochs at most.
_AVERAGED_SHARE, _MOST_AVERAGED = 1 / 6, 10
#: It starts afresh if it is this much less accurate than the latest parameters.
_STALE = 0.02


class LeakTarget(keras.callbacks.Callback):
    """Moves the penalties' weights until the leak on validation rows is under a target.

    It attacks the features that each penalty takes, logs `leak` and `weight`, and raises or lowers
    that penalty's weight. It stops raising a weight that no longer lowers the leak, and lowers one
    that wrecks the model. The model ends with the best parameters that met the target, or else with
    the sound ones that came nearest, and a warning that names the cause. Give it 20 epochs or more.

    A discrete code is checked after each epoch. Continuous features are checked about ten times,
    under a running average of the parameters, which leaks less than those of any one update.

    Args:
        x: The inputs of validation rows, without the groups. It may be a batched `tf.data` set of
            `x`, of `(x, groups)` or `(x, groups, labels)`, or of what `fit` takes.
        groups: The nuisances of those rows, as for `kmmd.audit`.
        max_leak: The ceiling on the estimated leak.
        labels: The classes of the rows, to take the leak within each.
        y: The rows' targets, as `fit` takes them. For a classifier, they tell what hiding must cost
            and what it did cost. A data set in the form that `fit` takes holds them already.
        within_class: True to take the leak within each class of `labels` or `y`, or the only
            classes within which to take it. By default, those of the penalty.
        continuous: The nuisances to cut at their quartiles. By default, that of HSIC.
        units: An id for each row, where rows are related. A unit counts once.
        sample_weight: A weight for each row, which counts in the leak.
        layer: The name of one penalty layer. By default each is steered by its own leak.
        monitor: The log that is lowest for the best weights. By default the task's loss without the
            penalty, on `fit`'s validation data if it has any; or, for a classifier with continuous
            features and `y`, its error on the validation rows.
        checkpoint: A file for the callback's own state, the best weights included. With it, a run
            that resumes from a checkpoint of the model ends as if it had never stopped.

    Raises:
        ValueError: If `max_leak` is not above 0 and at most 1. As training begins, if the model has
            no penalty, or the rows do not fit it or hold under two groups.
    """

    def __init__(
        self,
        x: Any,
        groups: Any = None,
        max_leak: float = 0.05,
        *,
        labels: Any = None,
        y: Any = None,
        within_class: Any = None,
        continuous: Any = None,
        units: Any = None,
        sample_weight: Any = None,
        layer: str | None = None,
        monitor: str | None = None,
        checkpoint: files.PathLike | None = None,
    ) -> None:
        super().__init__()
        self.x, self.groups, self.labels, self.y = x, groups, labels, y
        self.continuous, self.units, self.sample_weight = continuous, units, sample_weight
        self.within_class = within_class
        self.max_leak = checks.share("max_leak", max_leak)
        self.layer, self.monitor = layer, monitor
        self._checkpoint = Checkpoint(
            Path(checkpoint) if checkpoint else None, Progress.read, Progress.write
        )
        self._outcome = _Outcome(Verdict("undecided", "Training has not ended."))
        #: The weights that `_outcome` describes, until it is known that `fit` ended with them.
        self._judged: Snapshot | None = None

    @property
    def verdict(self) -> str:
        """`"met"`, `"missed"` or `"undecided"`, for the parameters that `fit` ended with."""
        return self._settled().verdict.verdict

    @property
    def reason(self) -> str:
        """Why, in plain words, and what stood in the way of a target that was not met."""
        return self._settled().verdict.reason

    @property
    def target_met(self) -> bool:
        """Whether the verdict is "met"."""
        return self._settled().verdict.is_met

    @property
    def leak(self) -> float:
        """The estimated leak on the validation rows."""
        return self._settled().leak

    @property
    def weight(self) -> float:
        """The largest of the steered penalties' weights."""
        return self._settled().weight

    def on_train_begin(self, logs: Any = None) -> None:
        from kmmd.callbacks.examiner import Examiner  # it loads scikit-learn

        self._penalties = chosen_penalties(self.model, self.layer, "LeakTarget")
        rows = ValidationRows(self.model, self.x, self.groups, self.labels, self.y)
        self._examiner = Examiner(self, self._penalties, rows)
        self._started, self._judged = False, None
        self._monitored: bool | None = None  # whether any epoch has logged `monitor`

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._started:
            return
        # Only now is it certain that other callbacks have restored their checkpoints.
        self._started, model = True, self.model
        fresh = Progress([Steering() for _ in self._penalties])
        trained = int(model.optimizer.iterations.numpy()) > 0
        self._progress = self._checkpoint.load(lambda: fresh) if trained else fresh
        self._progress.require_fit(model, len(self._penalties), self._checkpoint.path)
        self._sound = Snapshot.of(model, with_optimizer=True)
        self._sound_weights: list[float] | None = None
        self._has_learnt = trained and not self._examiner.look().predictions.is_constant
        self._first_rate = float(keras.ops.convert_to_numpy(model.optimizer.learning_rate))
        self._unchecked: tuple[int, dict[str, Any]] | None = None  # the latest epoch and its logs
        if self._progress.weights:
            self._set_weights(self._progress.weights)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs, progress, model = {} if logs is None else logs, self._progress, self.model
        logs["weight"], self._unchecked = max(self._weights()), (epoch, logs)
        if progress.average:
            span = min(_AVERAGED_SHARE * self.params["epochs"], _MOST_AVERAGED, (epoch + 2) / 3)
            latest = Snapshot.of(model, with_optimizer=False)
            progress.average = progress.average.moved_towards(latest, 1 / max(span, 1))
        if epoch >= min(progress.next_check, self.params["epochs"] - 1):
            self._check(epoch, logs)
        logs["leak"] = progress.leak
        self._checkpoint.keep(progress)

    def on_train_end(self, logs: Any = None) -> None:
        if not self._started:  # a resumed run that had no epoch left
            self.on_epoch_begin(0)
        if self._unchecked:  # another callback has stopped the training
            self._check(*self._unchecked)
        if self._monitored is False:
            raise ValueError(f"`monitor` must be among the logs. Received: {self.monitor!r}")
        if best := self._progress.best:
            best.restore(self.model)
            self._set_weights(best.weights)
        self._judge()
        self._judged = Snapshot.of(self.model, with_optimizer=False)

    def _check(self, epoch: int, logs: dict[str, Any]) -> None:
        look, progress, self._unchecked = self._examiner.look(), self._progress, None
        if look.has_collapsed or (look.predictions.is_constant and self._has_learnt):
            progress.leak, progress.average = math.nan, None
            progress.weights = self._go_back()
        else:
            self._has_learnt = not look.predictions.is_constant
            self._sound = Snapshot.of(self.model, with_optimizer=True)
            self._sound_weights = self._weights()
            progress.average = None if look.is_code else progress.average
            progress.weights = self._steer(
                look if look.is_code else self._averaged(look), epoch, logs
            )
        self._set_weights(progress.weights)

    def _averaged(self, latest: "Look") -> "Look":
        """The validation rows under the running average of the parameters."""
        progress, parameters = self._progress, Snapshot(self._sound.values)
        if progress.average:
            progress.average.restore(self.model)
            look = self._examiner.look()
            parameters.restore(self.model)
            is_stale = look.predictions.accuracy < latest.predictions.accuracy - _STALE
            if not (is_stale or look.has_collapsed or look.predictions.is_constant):
                return look
        progress.average = parameters
        return latest

    def _steer(self, look: "Look", epoch: int, logs: dict[str, Any]) -> list[float]:
        """Consider the model that `look` shows, and return the weights for the next epochs."""
        examiner, progress, weights = self._examiner, self._progress, self._weights()
        epochs = self.params["epochs"]
        checks, is_glimpsed = examiner.steering_checks(look, is_last=epoch + 1 >= epochs)
        progress.leak, aim = max(check.leak.value for check in checks), examiner.aim(look, checks)
        self._outcome = dataclasses.replace(self._outcome, leak=progress.leak, weight=max(weights))
        now = Snapshot(
            (progress.average or self._sound).values,
            leak=progress.leak,
            loss=self._task_loss(logs),
            weights=weights,
            within_noise=all(check.within_noise or check.leak.value <= aim for check in checks),
            validated="val_loss" in logs,
            accuracy=look.predictions.accuracy,
            is_glimpsed=is_glimpsed,
        )
        if not (look.is_code or self.monitor or look.predictions.truth is None):
            # The logs are those of the latest parameters, and not of their average.
            now = dataclasses.replace(now, loss=1 - now.accuracy, validated=True)
        if self._has_learnt:
            if now.accuracy > progress.peak_accuracy:
                progress.tolerance = examiner.tolerance(look)
            progress.consider(now, aim, self.max_leak)
        if not look.is_code:
            progress.next_check = epoch + self._wait(epoch, is_glimpsed)
        elif self._is_sorting_classes(look, epoch):
            return weights
        at_peak = progress.peak_weights if progress.is_wrecked(now) else weights
        each = zip(self._penalties, progress.steerings, weights, at_peak, checks, strict=True)
        return [
            rule.after_harm(weight)
            if weight > harmless
            else rule.next_weight(weight, _signs(check, penalty, logs, aim, look), aim)
            for penalty, rule, weight, harmless, check in each
        ]

    def _wait(self, epoch: int, is_glimpsed: bool) -> int:
        """The epochs until the next check. One that would come just before the last is skipped."""
        epochs, steps = self.params["epochs"], self.params["steps"] or 1
        wait = max(round(min(_WAIT_SHARE * epochs, _LONGEST_WAIT / steps)), 1)
        wait, left = wait * (1 if is_glimpsed else 2), epochs - 1 - epoch
        return left if wait < left < 1.5 * wait else wait

    def _is_sorting_classes(self, look: "Look", epoch: int) -> bool:
        """A weight that rose before each class had a code of its own would keep them merged."""
        chances = look.predictions.probabilities
        return (
            chances is not None
            and chances.shape[1] > 2
            and epoch + 1 < _SORTING_SHARE * self.params["epochs"]
            and int(self.model.optimizer.iterations.numpy()) < _SORTING_UPDATES
        )

    def _go_back(self) -> list[float]:
        """To the last check before a collapse, with lower weights."""
        weights = self._weights()
        self._progress.collapses += 1
        self._sound.restore(self.model)
        before: Sequence[float | None] = self._sound_weights or [None] * len(weights)
        self._sound_weights = None
        each = zip(self._progress.steerings, weights, before, strict=True)
        return [rule.after_collapse(now, then) for rule, now, then in each]

    def _judge(self) -> None:
        weight = max(self._weights())
        verdict, leak, warnings = self._examiner.conclude(self._progress, self._first_rate)
        self._outcome = _Outcome(verdict, leak, weight)
        for message in warnings:
            warn(f"LeakTarget: {message}")

    def _settled(self) -> "_Outcome":
        """A later callback, such as `EarlyStopping`, may have put other weights into the model."""
        judged, self._judged = self._judged, None
        if judged and not judged.is_held_by(self.model):
            self._judge()
        return self._outcome

    def _task_loss(self, logs: dict[str, Any]) -> float:
        if self.monitor:
            self._monitored = bool(self._monitored or self.monitor in logs)
            # With `validation_freq`, some epochs have no validation logs.
            is_due = "val_loss" in logs or not self.monitor.startswith("val_")
            if self.monitor not in logs and is_due:
                raise ValueError(
                    f"`monitor` must be among {list(logs)}. Received: {self.monitor!r}"
                )
            return float(logs.get(self.monitor, math.inf))
        stage = "val_" if "val_loss" in logs else ""
        if f"{stage}task_loss" in logs:
            return float(logs[f"{stage}task_loss"])
        every = chosen_penalties(self.model, None, "LeakTarget")
        added = sum(float(p.weight.numpy()) * float(logs[stage + p.name]) for p in every)
        return float(logs[f"{stage}loss"]) - added

    def _weights(self) -> list[float]:
        return [float(penalty.weight.numpy()) for penalty in self._penalties]

    def _set_weights(self, weights: list[float]) -> None:
        for penalty, weight in zip(self._penalties, weights, strict=True):
            penalty.weight = weight


@dataclasses.dataclass(frozen=True)
class _Outcome:
    verdict: Verdict
    leak: float = math.nan
    weight: float = math.nan


def _signs(
    check: "Check", penalty: Penalty, logs: dict[str, Any], aim: float, look: "Look"
) -> Signs:
    value = float(logs.get(penalty.name, math.nan))
    return Signs(
        check.leak.value,
        check.within_noise,
        unheeded=0 < float(penalty.weight.numpy()) * value < 0.1 * abs(float(logs.get("loss", 0))),
        is_near=check.leak.low <= aim,
        is_spent=value < 0,
        is_code=look.is_code,
    )
