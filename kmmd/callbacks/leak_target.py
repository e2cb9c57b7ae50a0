"""Training to a stated leak."""

import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import keras

from kmmd.callbacks import steering
from kmmd.callbacks.snapshots import Progress, Snapshot, is_averaging
from kmmd.callbacks.validation_rows import ValidationRows
from kmmd.evidence.verdict import Verdict
from kmmd.support import checks, files
from kmmd.support.resume import Checkpoint
from kmmd.training.penalty import chosen_penalties

if TYPE_CHECKING:
    from kmmd.callbacks.examiner import Look

#: The penalty waits for this share of the epochs at most: for the task's loss to settle, and for
#: this many updates where each of many classes must first get a code, or they would stay merged.
_WARM_UP_SHARE, _SORTING_UPDATES = 0.3, 300
#: Continuous features are checked after this share of the epochs, or sooner after this many
#: updates. A strong attack takes longer, so the wait after one is doubled.
_WAIT_SHARE, _LONGEST_WAIT = 0.08, 500
#: The running average spans about this share of the epochs, and this many epochs at most.
_AVERAGED_SHARE, _MOST_AVERAGED = 1 / 6, 10
#: It starts afresh if it is this much less accurate than the latest parameters.
_STALE = 0.02
#: A collapse divides the weights by this.
_AFTER_COLLAPSE = 5


class LeakTarget(keras.callbacks.Callback):
    """Moves the penalties' weights until the leak on validation rows is under a target.

    It attacks the features that each penalty takes, logs `leak` and `weight`, and raises or lowers
    that penalty's weight. The weight is a multiple of the task's loss, as the first epochs show it
    with no penalty. The model ends with the best parameters that met the target, or else with the
    sound ones that came nearest, and a warning that names the cause. Give it 20 epochs or more.

    A discrete code is checked after each epoch. Continuous features are checked about ten times,
    under a running average of the parameters, which leaks less than those of any one update.

    Args:
        x: The inputs of validation rows, without the groups. It may be a `PyDataset` or a
            batched `tf.data` set of `x`, `(x, groups)`, `(x, groups, labels)` or what `fit` takes.
        groups: The nuisances of those rows, as for `kmmd.audit`.
        max_leak: The ceiling on the estimated leak.
        labels: The classes of the rows, to take the leak within each.
        y: The rows' targets, as `fit` takes them. With them, the weight falls where it wrecks
            the accuracy or the R². A data set in the form that `fit` takes holds them already.
        within_class: True to take the leak within each class of `labels` or `y`, or the only
            classes within which to take it. By default, those of the penalty.
        continuous: The nuisances to cut at their quartiles. By default, that of HSIC.
        units: An id for each row, where rows are related. A unit counts once.
        sample_weight: A weight for each row, which counts in the leak.
        layer: The name of one penalty layer. By default each is steered by its own leak.
        monitor: The log that is lowest for the best weights. By default the task's loss without the
            penalty, on `fit`'s validation data if it has any; or, with continuous features and `y`,
            the error on the validation rows.
        checkpoint: A file for the callback's own state, the best weights included. With it, a run
            that resumes from a checkpoint of the model ends as if it had never stopped. A `fit`
            that begins at the first epoch starts afresh.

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
        fresh = Progress([steering.Steering() for _ in self._penalties], self._weights())
        trained = int(model.optimizer.iterations.numpy()) > 0
        self._progress = self._checkpoint.load(lambda: fresh) if trained and epoch else fresh
        self._progress.require_fit(model, len(self._penalties), self._checkpoint.path)
        self._sound = Snapshot.of(model, with_optimizer=True)
        self._has_learnt = trained and not self._examiner.look().predictions.is_constant
        self._unchecked: tuple[int, dict[str, Any]] | None = None  # the latest epoch and its logs
        if not trained and self.params["epochs"] > epoch + 1:
            fresh.is_warming_up, fresh.scale, fresh.weights = True, 1.0, [0.0] * len(fresh.weights)
        self._set_weights(self._progress.next_weights)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs, progress, model = {} if logs is None else logs, self._progress, self.model
        logs["weight"], self._unchecked = max(self._weights()), (epoch, logs)
        is_early = int(model.optimizer.iterations.numpy()) < _SORTING_UPDATES
        progress.follow(self._logged_loss(logs, ""), wait=is_early and self._examiner.sorts_classes)
        progress.is_warming_up &= epoch + 1 < _WARM_UP_SHARE * self.params["epochs"]
        if is_averaging(model):
            progress.average = Snapshot.shipped(model)
        elif progress.average:
            span = min(_AVERAGED_SHARE * self.params["epochs"], _MOST_AVERAGED, (epoch + 2) / 3)
            progress.average = progress.average.moved_towards(Snapshot.of(model), 1 / max(span, 1))
        if epoch >= min(progress.next_check, self.params["epochs"] - 1):
            self._check(epoch, logs)
        self._set_weights(progress.next_weights)
        logs["leak"] = progress.leak
        self._checkpoint.keep(progress)

    def on_train_end(self, logs: Any = None) -> None:
        if not self._started:  # a resumed run that had no epoch left
            self.on_epoch_begin(self.params["epochs"])
        if self._unchecked:  # another callback has stopped the training
            self._check(*self._unchecked)
        if self._monitored is False:
            raise ValueError(f"`monitor` must be among the logs. Received: {self.monitor!r}")
        if best := self._progress.best:
            best.restore(self.model)
            self._set_weights(best.weights)
        self._judge(is_cut_short=self.model.stop_training)
        self._judged = Snapshot.of(self.model)

    def on_fit_end(self) -> None:
        self._settled()

    def _check(self, epoch: int, logs: dict[str, Any]) -> None:
        look, progress, self._unchecked = self._examiner.look(), self._progress, None
        has_unlearnt = look.predictions.is_constant and self._has_learnt and any(self._weights())
        if look.has_collapsed or has_unlearnt:
            self._sound.restore(self.model)
            progress.leak, progress.average = math.nan, None
            progress.collapses += 1
            progress.weights = [weight / _AFTER_COLLAPSE for weight in progress.weights]
            return
        self._has_learnt = not look.predictions.is_constant
        self._sound = Snapshot.of(self.model, with_optimizer=True)
        if look.is_code and not is_averaging(self.model):
            progress.average = None
        else:
            look = self._averaged(look)
        self._steer(look, epoch, logs)

    def _averaged(self, latest: "Look") -> "Look":
        """The validation rows under the running average of the parameters."""
        progress = self._progress
        if progress.average:
            with progress.average.lent_to(self.model):
                look = self._examiner.look()
            is_stale = look.predictions.accuracy < latest.predictions.accuracy - _STALE
            is_sound = not (is_stale or look.has_collapsed or look.predictions.is_constant)
            if is_sound or is_averaging(self.model):
                return look
        progress.average = Snapshot(self._sound.values)
        return latest

    def _steer(self, look: "Look", epoch: int, logs: dict[str, Any]) -> None:
        """Consider the model that `look` shows, and choose the weights for the next epochs."""
        examiner, progress, weights = self._examiner, self._progress, self._weights()
        epochs, scale = self.params["epochs"], progress.scale or 1.0
        checks, is_glimpsed = examiner.steering_checks(look, is_last=epoch + 1 >= epochs)
        progress.leak, aim = max(check.leak.value for check in checks), examiner.aim(look, checks)
        self._outcome = self._outcome._replace(leak=progress.leak, weight=max(weights))
        now = Snapshot(
            (progress.average or self._sound).values,
            leak=progress.leak,
            loss=self._monitored_loss(logs),
            weights=weights,
            within_noise=all(check.within_noise or check.leak.value <= aim for check in checks),
            validated="val_loss" in logs,
            accuracy=look.predictions.accuracy,
            is_glimpsed=is_glimpsed,
        )
        if look.predictions.is_scored and not (look.is_code or self.monitor):
            # The logs are those of the latest parameters, and not of their average.
            now = dataclasses.replace(now, loss=1 - now.accuracy, validated=True)
        if self._has_learnt:
            if now.accuracy > progress.peak_accuracy:
                progress.tolerance = examiner.tolerance(look)
            progress.consider(now, aim, self.max_leak)
        if not look.is_code:
            progress.next_check = epoch + self._wait(epoch, is_glimpsed)
        # Continuous features follow the weight slowly, and one that overshoots costs accuracy.
        ahead = 1 if look.is_code else (epochs - 1 - epoch) / (progress.next_check - epoch) / 2
        # The loss of a regression that has not learnt its units would give too large a weight.
        is_ready = not look.predictions.is_out_of_scale or 2 * epoch >= epochs
        for i, (rule, check) in enumerate(zip(progress.steerings, checks, strict=True)):
            if progress.is_warming_up or not progress.weights[i]:  # it starts once it is needed
                is_due = is_ready and check.leak.value > aim
                progress.weights[i] = steering.FIRST_MULTIPLE * scale if is_due else 0.0
                continue
            factor = rule.factor(check.leak.value, aim, ahead, within_noise=check.within_noise)
            if progress.is_wrecked(now) and weights[i] > progress.peak_weights[i]:
                factor, progress.was_harmed = 1 / steering.MOST_DOWN, True
            progress.weights[i] = steering.moved(progress.weights[i], factor, scale)

    def _wait(self, epoch: int, is_glimpsed: bool) -> int:
        """The epochs until the next check. One that would come just before the last is skipped."""
        epochs, steps = self.params["epochs"], self.params["steps"] or 1
        wait = max(round(min(_WAIT_SHARE * epochs, _LONGEST_WAIT / steps)), 1)
        wait, left = wait * (1 if is_glimpsed else 2), epochs - 1 - epoch
        return left if wait < left < 1.5 * wait else wait

    def _judge(self, *, is_cut_short: bool) -> None:
        verdict, leak = self._examiner.conclude(self._progress, is_cut_short)
        self._outcome = _Outcome(verdict, leak, max(self._weights()))

    def _settled(self) -> "_Outcome":
        """A later callback, such as `EarlyStopping`, may have put other weights into the model."""
        judged, self._judged = self._judged, None
        if judged and not judged.is_held_by(self.model):
            self._judge(is_cut_short=True)
        return self._outcome

    def _monitored_loss(self, logs: dict[str, Any]) -> float:
        if not self.monitor:
            return self._logged_loss(logs, "val_" if "val_loss" in logs else "")
        self._monitored = bool(self._monitored or self.monitor in logs)
        # With `validation_freq`, some epochs have no validation logs.
        is_due = "val_loss" in logs or not self.monitor.startswith("val_")
        if self.monitor not in logs and is_due:
            raise ValueError(f"`monitor` must be among {list(logs)}. Received: {self.monitor!r}")
        return float(logs.get(self.monitor, math.inf))

    def _logged_loss(self, logs: dict[str, Any], stage: str) -> float:
        """The task's, without the penalties."""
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


class _Outcome(NamedTuple):
    verdict: Verdict
    leak: float = math.nan
    weight: float = math.nan
