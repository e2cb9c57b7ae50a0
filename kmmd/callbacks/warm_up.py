"""Raising a penalty's weight from 0."""

import math
from typing import Any

import keras

from kmmd.support import checks
from kmmd.training.penalty import Penalty, chosen_penalties


class WarmUp(keras.callbacks.Callback):
    """Raises the penalties' weights from 0, with no retrace.

    The ramp follows the optimizer's step count, so a second `fit` goes on where the first stopped.

    Args:
        steps: The number of updates that the ramp takes. Give this or `epochs`.
        epochs: The number of epochs that it takes; the weight then moves once an epoch.
        weight: Where the ramp ends. By default it is each layer's own weight, which a checkpoint
            from inside the ramp keeps too.
        layer: The name of one penalty layer. By default all of them are warmed up.
        shape: `"linear"`, or `"sigmoid"` for `2 / (1 + exp(-10 p)) - 1` at the share `p` of the
            ramp (Ganin and Lempitsky, 2015).

    Raises:
        ValueError: Unless exactly one of `steps` and `epochs` is given. As training begins, if the
            model has no such penalty.
    """

    def __init__(
        self,
        steps: int | None = None,
        *,
        epochs: int | None = None,
        weight: float | None = None,
        layer: str | None = None,
        shape: str = "linear",
    ) -> None:
        super().__init__()
        if (steps is None) == (epochs is None):
            raise ValueError(f"Give `steps` or `epochs`. Received: steps={steps}, epochs={epochs}")
        self.by_step = epochs is None
        self.length = checks.count(*(("steps", steps) if self.by_step else ("epochs", epochs)))
        self.weight = None if weight is None else checks.number("weight", weight, zero=True)
        self.layer = layer
        self.shape = checks.choice("shape", shape, ("linear", "sigmoid"))

    def on_train_begin(self, logs: Any = None) -> None:
        self._penalties()
        self._full_weights: dict[Penalty, float] = {}
        self._share = -1.0

    def _penalties(self) -> list[Penalty]:
        # Reading `self.model` also fetches the state from JAX, without which a new weight is lost.
        return chosen_penalties(self.model, self.layer, "WarmUp")

    def _move_to(self, progress: float, *, ended: bool = False) -> None:
        share = min(progress, 1.0)
        if self.shape == "sigmoid" and share < 1:
            share = math.tanh(5 * share)
        if share != self._share or ended:
            self._share = share
            for penalty in self._penalties():
                # Read as late as this, the weight is that of any checkpoint restored meanwhile.
                full = penalty.full_weight if self.weight is None else self.weight
                penalty.ramp(share, self._full_weights.setdefault(penalty, full), ended=ended)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.by_step:
            self._move_to(epoch / self.length)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.by_step and self._share < 1:
            self._move_to(int(self.model.optimizer.iterations.numpy()) / self.length)

    def on_train_end(self, logs: Any = None) -> None:
        self._move_to(1, ended=True)
