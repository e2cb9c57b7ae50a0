"""Logging the loss without the penalties. Only that can be compared as their weights move."""

from typing import Any

import keras
from keras import ops, tree

from kmmd.backend import Tensor, backend, keras_private
from kmmd.training.penalty import penalties

NAME = "task_loss"


class LogsTaskLoss(keras_private.UnlistedLogs):
    """Adds `task_loss` to a model's logs. The lists that `evaluate` returns stay as they are."""

    unlisted_logs = (NAME,)

    def compile(self: Any, *args: Any, **kwargs: Any) -> None:
        if penalties(self) and not any(metric.name == NAME for metric in self.metrics):
            self._task_loss = keras.metrics.Mean(NAME, dtype="float32")
        super().compile(*args, **kwargs)  # type: ignore[misc]

    def compute_loss(
        self: Any,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)  # type: ignore[misc]
        if hasattr(self, "_task_loss"):
            of_penalties = [
                part for part in self.losses if any(p.added(part) for p in penalties(self))
            ]
            added = sum(ops.cast(part, "float32") for part in of_penalties)
            whole = ops.cast(loss, "float32") * backend.replica_count()  # Keras has divided by it
            rows = ops.shape(tree.flatten(y_pred)[0])[0]
            self._task_loss.update_state(ops.stop_gradient(whole - added), rows)
        return loss
