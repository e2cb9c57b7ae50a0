"""Logs a penalty's raw value in `fit`, and warns when the penalty is not working."""

from collections import deque
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import hardware
from kmmd.engine.estimate import Estimate
from kmmd.engine.health import Health
from kmmd.support.warning import warn

UNEVEN_SHARDS = (
    "the replicas got shards of different sizes, and a plain keras.Model gives each shard the "
    "same weight, so the update differs from the one-device update. Use kmmd.Model."
)
_NO_SIGNS = Health(*[0.0] * len(Health._fields))


class RunningTotals:
    """Each figure of each batch, times the batch's rows, added up in one variable.

    It holds the rows, the uneven shards, the value and then the signs of `Health`. The layer owns
    it, as on JAX a layer cannot update a metric's.

    Args:
        diagnose: Puts a mean `Health` into words.
        whitens: Whether the last sign is kept. Without it the variable has its released shape.
    """

    def __init__(
        self, name: str, diagnose: Callable[[Health], dict[str, str]], *, whitens: bool
    ) -> None:
        self.name = name
        self.diagnose = diagnose
        self.told: set[str] = set()
        self.recent_losses: deque[Tensor] = deque(maxlen=128)  # enough for all replicas' calls
        # "on_read" lets each replica add to its own copy without waiting for the others.
        self.variable = keras.Variable(
            "zeros",
            (3 + len(Health._fields) - (not whitens),),
            "float32",
            trainable=False,
            autocast=False,
            aggregation="sum",
            synchronization="on_read",
            name="sums",
        )
        self._read = backend.log_reader(self.variable)

    def add(self, estimate: Estimate, rows: Tensor, *, uneven: Tensor, training: bool) -> None:
        health = estimate.health or _NO_SIGNS
        if not training:  # validation data often hold one group, and rightly so
            uneven, health = False, health._replace(one_group=0.0, too_few_rows=0.0)
        self._add([1.0, uneven, ops.stop_gradient(estimate.value), *health], rows)

    def add_invalid(self, invalid: Tensor) -> None:
        self._add([0.0, 0.0, 0.0, *_NO_SIGNS._replace(invalid=invalid)], 1)

    def _add(self, figures: list[Any], rows: Tensor) -> None:
        entries = hardware.vector(figures[: self.variable.shape[0]], "float32")
        self.variable.assign_add(ops.cast(rows, "float32") * entries)
        self._read = backend.log_reader(self.variable)

    def reset(self) -> None:
        self.variable.assign(ops.zeros(self.variable.shape, "float32"))

    def mean(self) -> Tensor:
        rows, _, value, *_ = ops.unstack(self._read())
        return value / ops.maximum(rows, 1)

    def problems(self) -> dict[str, str]:
        rows, uneven, _, *signs = np.asarray(self._read())
        if not rows > 0:
            return {}
        problems = self.diagnose(Health(*(sign / rows for sign in signs)))
        return {**problems, "uneven_shards": UNEVEN_SHARDS} if uneven > 0 else problems

    def warn_of_problems(self) -> None:
        """Warn of each problem, once."""
        for sign, message in self.problems().items():
            if sign not in self.told:
                self.told.add(sign)
                warn(f"{self.name}: {message}")


class Readout(keras.metrics.Metric):
    """Shows `RunningTotals` in the logs. Keras reads it from Python after each epoch."""

    def __init__(self, totals: RunningTotals, on_reset: Callable[[], None]) -> None:
        super().__init__(name=totals.name, dtype="float32")
        self.totals, self.on_reset = totals, on_reset

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing: the layer updates the totals."""

    def reset_state(self) -> None:
        self.totals.reset()
        self.on_reset()

    def result(self) -> Tensor:
        if not backend.tracing():
            self.totals.warn_of_problems()
        return self.totals.mean()
