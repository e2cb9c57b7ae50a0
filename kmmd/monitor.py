"""Logs a penalty's raw value in `fit`, and warns when the penalty is not working."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd import backend
from kmmd.backend import Tensor
from kmmd.engine import health

UNEVEN_SHARDS = (
    "the replicas got shards of different sizes, and a plain keras.Model gives each shard the "
    "same weight, so the update differs from the one-device update. Use kmmd.Model."
)


class Tally:
    """Sums over the rows seen: their number, uneven shards, the MMD, and the fields of `Health`.

    The layer owns the variable, because on JAX a layer cannot update a metric's variables.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._latest: Tensor = None
        self.told: set[str] = set()
        # "on_read" lets each replica add to its own copy without waiting for the others.
        self.sums = keras.Variable(
            "zeros",
            (3 + len(health.Health._fields),),
            "float32",
            trainable=False,
            autocast=False,
            aggregation="sum",
            synchronization="on_read",
            name="sums",
        )

    def add(self, rows: Tensor, uneven: Tensor, result: Tensor, *, training: bool) -> None:
        parts = [ops.ones((1,)), ops.reshape(uneven, [1]), ops.stop_gradient(result)]
        entry = ops.concatenate([ops.cast(part, "float32") for part in parts])
        if not training:  # validation data often hold one group, and rightly so
            entry = entry * np.array([1, 0, 1, 0, 1, 1, 1, 1, 1], "float32")
        self.sums.assign_add(ops.cast(rows, "float32") * entry)
        if backend.NAME == "jax":
            self._latest = self.sums.value

    def _read(self) -> Tensor:
        if backend.NAME == "jax" and (backend.tracing() or self.sums._value is None):
            # While a step computes its logs, Keras has put the layers' variables out of reach.
            sums = backend.from_this_step(self._latest)
            return ops.full(self.sums.shape, np.nan) if sums is None else sums
        return ops.convert_to_tensor(self.sums)

    def mean(self) -> Tensor:
        sums = self._read()
        return sums[2] / ops.maximum(sums[0], 1)

    def problems(self) -> dict[str, str]:
        rows, uneven, _, *signs = np.asarray(self._read())
        found = health.problems(health.Health(*(sign / max(rows, 1) for sign in signs)))
        return {**found, "uneven_shards": UNEVEN_SHARDS} if uneven > 0 else found

    def tell(self) -> None:
        """Warn of each problem, once."""
        for sign, message in self.problems().items():
            if sign not in self.told:
                self.told.add(sign)
                warnings.warn(f"{self.name}: {message}", health.MMDWarning, stacklevel=2)


class Readout(keras.metrics.Metric):
    """Shows a `Tally` in the logs. Keras reads it from Python after each epoch."""

    def __init__(self, tally: Tally) -> None:
        super().__init__(name=tally.name, dtype="float32")
        self.tally = tally

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing: the layer updates the tally."""

    def reset_state(self) -> None:
        self.tally.sums.assign(ops.zeros(self.tally.sums.shape, "float32"))

    def result(self) -> Tensor:
        if not backend.tracing():
            self.tally.tell()
        return self.tally.mean()
