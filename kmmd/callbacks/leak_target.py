"""Training to a stated leak."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from kmmd.callbacks.snapshots import Progress, Snapshot
from kmmd.callbacks.steering import Steering
from kmmd.callbacks.validation_rows import Seen, ValidationRows
from kmmd.inputs import categories
from kmmd.layers import HSICRegularization
from kmmd.support import checks, files
from kmmd.support.resume import Checkpoint
from kmmd.support.warning import warn
from kmmd.training.penalty import Penalty, chosen_penalties

if TYPE_CHECKING:
    from kmmd.evidence.gauge import Gauge, Measurement


class LeakTarget(keras.callbacks.Callback):
    """Moves the penalties' weights until the leak on validation rows is under a target.

    After each epoch it measures the features that each penalty takes, logs `leak` and `weight`, and
    raises or lowers that penalty's weight. If the model collapses, it goes back to the last sound
    epoch with a lower weight. It ends with the best weights that met the target. If none did, it
    warns, and ends with those that came nearest. Then `target_met`, `leak` and `weight` say what
    was reached. Give it 20 epochs or more.

    Args:
        x: The inputs of validation rows, without the groups. It may be a batched `tf.data` set of
            `x`, of `(x, groups)` or `(x, groups, labels)`, or of what `fit` takes.
        groups, continuous: As for `kmmd.audit`. The nuisance of HSIC is always cut.
        max_leak: The ceiling on the estimated leak.
        labels: The classes of the rows, to take the leak within each.
        layer: The name of one penalty layer. By default each is steered by its own leak.
        monitor: The log that is lowest for the best weights. By default the task's loss without the
            penalty, on `fit`'s validation data if it has any.
        checkpoint: A file for the callback's own state, the best weights included. With it, a run
            that resumes from a checkpoint of the model ends as if it had never stopped.
    """

    def __init__(
        self,
        x: Any,
        groups: Any = None,
        max_leak: float = 0.05,
        *,
        labels: Any = None,
        continuous: Any = None,
        layer: str | None = None,
        monitor: str | None = None,
        checkpoint: files.PathLike | None = None,
    ) -> None:
        super().__init__()
        self.x, self.groups, self.labels, self.continuous = x, groups, labels, continuous
        self.max_leak = checks.share("max_leak", max_leak)
        self.layer, self.monitor = layer, monitor
        self._checkpoint = Checkpoint(
            Path(checkpoint) if checkpoint else None, Progress.read, Progress.write
        )
        self.target_met = False
        self.leak = self.weight = math.nan

    def on_train_begin(self, logs: Any = None) -> None:
        self._penalties = chosen_penalties(self.model, self.layer, "LeakTarget")
        self._rows = ValidationRows(self.model, self.x, self.groups, self.labels)
        seen = self._rows.run(self.model)
        self._gauges = [self._gauge(penalty, seen) for penalty in self._penalties]
        for message in dict.fromkeys(gauge.warning() for gauge in self._gauges):
            if message:
                warn(f"LeakTarget: {message}")
        self._started = False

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
        self._predicted_classes = trained and not self._is_constant(self._rows.run(model))
        if self._progress.weights:
            self._set_weights(self._progress.weights)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = {} if logs is None else logs
        model, progress = self.model, self._progress
        weights = [float(penalty.weight.numpy()) for penalty in self._penalties]
        seen = self._rows.run(model)
        constant = self._is_constant(seen)
        logs["weight"] = max(weights)
        if self._has_collapsed(seen) or (constant and self._predicted_classes):
            logs["leak"] = math.nan
            progress.collapses += 1
            self._sound.restore(model)
            before: Sequence[float | None] = self._sound_weights or [None] * len(weights)
            each = zip(progress.steerings, weights, before, strict=True)
            progress.weights = [rule.after_collapse(now, then) for rule, now, then in each]
            self._sound_weights = None
        else:
            found = [self._measure(index, seen) for index in range(len(weights))]
            logs["leak"] = leak = max(measurement.leak for measurement in found)
            self._sound, self._sound_weights = Snapshot.of(model, with_optimizer=True), weights
            self._predicted_classes = not constant
            self.leak, self.weight = leak, max(weights)
            if not constant:
                self._consider(found, self._task_loss(logs), weights)
            progress.weights = [
                rule.next_weight(weight, m.leak, self.max_leak, within_noise=m.within_noise)
                for rule, weight, m in zip(progress.steerings, weights, found, strict=True)
            ]
        self._set_weights(progress.weights)
        self._checkpoint.keep(progress)

    def on_train_end(self, logs: Any = None) -> None:
        if not self._started:  # a resumed run that had no epoch left
            self.on_epoch_begin(0)
        best = self._progress.best
        self.target_met = bool(best and best.leak <= self.max_leak)
        if best is None:
            reached = "" if math.isnan(self.leak) else f" The last leak was {self.leak:.3f}."
            warn(
                f"LeakTarget: max_leak={self.max_leak:g} was not met. At every check the model had "
                "collapsed or predicted a constant, which hides the group by holding nothing. "
                "Train for longer, lower the learning rate, or raise max_leak." + reached
            )
            return
        best.restore(self.model)
        self._set_weights(best.weights)
        self.leak, self.weight = best.leak, max(best.weights)
        if not self.target_met and best.within_noise:
            warn(
                f"LeakTarget: max_leak={self.max_leak:g} was not met, as far as the validation "
                f"rows can tell. They show a leak of {best.leak:.3f}, which chance could explain "
                "in groups so small. Give more rows, or raise max_leak."
            )
        elif not self.target_met:
            collapses = self._progress.collapses
            warn(
                f"LeakTarget: max_leak={self.max_leak:g} was not met. The model ends with the "
                f"lowest leak reached, {best.leak:.3f}, at a weight of {self.weight:.3g}"
                + (f"; it collapsed {collapses} time(s) on the way" if collapses else "")
                + ". Train for more epochs, penalise a small kmmd.Bottleneck, or raise max_leak."
            )

    def _gauge(self, penalty: Penalty, seen: Seen) -> "Gauge":
        from kmmd.evidence import gauge, nuisances  # they load scikit-learn

        if not seen.calls[penalty]:
            raise ValueError(f"The penalty '{penalty.name}' is not called outside training.")
        groups, labels = self._rows.as_called(seen.calls[penalty])
        continuous = self.continuous
        if continuous is None and isinstance(penalty, HSICRegularization):
            continuous = True
        named = nuisances.with_intersection(nuisances.read(groups, self._rows.count, continuous))
        classes = None if labels is None else categories.checked("labels", labels, self._rows.count)
        return gauge.Gauge(named, classes, self.max_leak)

    def _measure(self, index: int, seen: Seen) -> "Measurement":
        """The worst of a penalty's calls. Those on the same features are measured once."""
        views = {
            call.features.tobytes(): call.features for call in seen.calls[self._penalties[index]]
        }
        return max(map(self._gauges[index].measure, views.values()))

    def _has_collapsed(self, seen: Seen) -> bool:
        from kmmd.evidence import arrays

        features = [call.features for penalty in self._penalties for call in seen.calls[penalty]]
        if not all(np.isfinite(values).all() for values in [*features, *seen.predictions]):
            return True
        return any(map(arrays.collapsed, features))

    def _is_constant(self, seen: Seen) -> bool:
        """Whether every output is one number or, for a classifier, one class."""
        losses = keras.tree.flatten(self.model.loss)
        names = " ".join(
            str(getattr(loss, "name", None) or getattr(loss, "__name__", loss)) for loss in losses
        )
        classifies = any(
            word in names.lower().replace("_", "")
            for word in ("crossentropy", "hinge", "bce", "cce")
        )

        def is_constant(output: np.ndarray) -> bool:
            output = output[:, None] if output.ndim == 1 else output
            if classifies and (output.shape[-1] == 1 or "binary" in names.lower()):
                output = output > (0.5 if output.min() >= 0 and output.max() <= 1 else 0)
            elif classifies:
                output = output.argmax(axis=-1)
            output = output.astype(float)
            return bool(np.all(np.ptp(output, axis=0) <= 1e-5 * np.abs(output).max(axis=0)))

        return all(map(is_constant, seen.predictions))

    def _task_loss(self, logs: dict[str, Any]) -> float:
        if self.monitor:
            if self.monitor not in logs:
                raise ValueError(
                    f"`monitor` must be among {list(logs)}. Received: {self.monitor!r}"
                )
            return float(logs[self.monitor])
        stage = "val_" if "val_loss" in logs else ""
        if f"{stage}task_loss" in logs:
            return float(logs[f"{stage}task_loss"])
        every = chosen_penalties(self.model, None, "LeakTarget")
        added = sum(float(p.weight.numpy()) * float(logs[stage + p.name]) for p in every)
        return float(logs[f"{stage}loss"]) - added

    def _consider(self, found: list["Measurement"], loss: float, weights: list[float]) -> None:
        now = dataclasses.replace(
            Snapshot.of(self.model, with_optimizer=False),
            leak=max(m.leak for m in found),
            loss=loss,
            weights=weights,
            within_noise=all(m.within_noise or m.leak <= self.max_leak for m in found),
        )
        best = self._progress.best
        if best is None or now.rank(self.max_leak) < best.rank(self.max_leak):
            self._progress.best = now

    def _set_weights(self, weights: list[float]) -> None:
        for penalty, weight in zip(self._penalties, weights, strict=True):
            penalty.weight = weight
