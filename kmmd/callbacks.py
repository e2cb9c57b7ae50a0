"""Callbacks that change a penalty's weight."""

from typing import Any

import keras

from kmmd import layers
from kmmd.support import checks


class WarmUp(keras.callbacks.Callback):
    """Raises the penalties' weights in a straight line from 0, with no retrace.

    The ramp follows the optimizer's step count, so a second `fit` goes on where the first stopped.

    Args:
        steps: The number of updates that the ramp takes. Give this or `epochs`.
        epochs: The number of epochs that it takes; the weight then moves once an epoch.
        weight: Where the ramp ends. By default it is each layer's weight when `fit` starts. A
            checkpoint from inside the ramp holds a lower one: give `weight` to resume from it.
        layer: The name of one penalty layer. By default all of them are warmed up.
    """

    def __init__(
        self,
        steps: int | None = None,
        *,
        epochs: int | None = None,
        weight: float | None = None,
        layer: str | None = None,
    ) -> None:
        super().__init__()
        if (steps is None) == (epochs is None):
            raise ValueError(f"Give `steps` or `epochs`. Received: steps={steps}, epochs={epochs}")
        self.by_step = epochs is None
        self.length = checks.count(*(("steps", steps) if self.by_step else ("epochs", epochs)))
        self.weight = None if weight is None else checks.number("weight", weight, zero=True)
        self.layer = layer
        self._share = -1.0

    def _penalties(self) -> list[layers.Penalty]:
        # Reading `self.model` also fetches the state from JAX, without which a new weight is lost.
        return [p for p in layers.penalties(self.model) if self.layer in (None, p.name)]

    def _move_to(self, share: float) -> None:
        if min(share, 1) != self._share:
            self._share = min(share, 1)
            for penalty, target in zip(self._penalties(), self._targets, strict=True):
                penalty.weight = self._share * target

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._penalties():
            known = [p.name for p in layers.penalties(self.model)]
            named = f" named {self.layer!r}" if self.layer else ""
            raise ValueError(f"WarmUp found no penalty layer{named}. The model has: {known}")
        self._targets = [
            float(p.weight.numpy()) if self.weight is None else self.weight
            for p in self._penalties()
        ]
        self._share = -1.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.by_step:
            self._move_to(epoch / self.length)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.by_step and self._share < 1:
            self._move_to(int(self.model.optimizer.iterations.numpy()) / self.length)

    def on_train_end(self, logs: Any = None) -> None:
        self._share = -1.0  # early stopping may have restored a weight from inside the ramp
        self._move_to(1)
