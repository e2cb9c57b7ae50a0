"""The processor time of an update on four logical CPU devices, over that on one."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

DEVICES, ROWS, WIDTH = 4, 8192, 64
ON_JAX = os.environ.get("KERAS_BACKEND") == "jax"

# The devices must be set up before Keras loads.
if ON_JAX:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
else:
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    logical = [tf.config.LogicalDeviceConfiguration()] * DEVICES
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)

import harness  # noqa: E402
import keras  # noqa: E402
import numpy as np  # noqa: E402
from samples import two_groups  # noqa: E402

import kmmd  # noqa: E402

STEPS = 8


class Trainer:
    """A small penalised network."""

    def __init__(self, scope: Callable[[], Any]) -> None:
        self.scope = scope
        keras.utils.set_random_seed(0)
        with scope():
            stack = [keras.layers.Dense(WIDTH, name="hidden"), keras.layers.Dense(1)]
            base = keras.Sequential([keras.Input((WIDTH,)), *stack])
            self.model = kmmd.attach(base, "hidden", kmmd.MMDRegularization(10.0))
            self.model.compile(keras.optimizers.SGD(0.1), "mse")

    def processor_seconds(self) -> float:
        """For one update, without what `fit` takes to start."""
        return (self._fit(1 + STEPS) - self._fit(1)) / STEPS

    def _fit(self, steps: int) -> float:
        h, groups = (np.concatenate([part] * steps) for part in two_groups(ROWS, WIDTH))
        start = time.process_time()
        with self.scope():
            self.model.fit([h, groups], h[:, :1], ROWS, shuffle=False, verbose=0)
        return time.process_time() - start

    def weights(self) -> np.ndarray:
        return np.concatenate([w.numpy().ravel() for w in self.model.trainable_weights])


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if ON_JAX:
        strategy = keras.distribution.DataParallel()
    else:
        strategy = tf.distribute.MirroredStrategy([f"CPU:{i}" for i in range(DEVICES)])
    trainers = Trainer(lambda: keras.name_scope("one")), Trainer(strategy.scope)
    _, *rounds = [[trainer.processor_seconds() for trainer in trainers] for _ in range(4)]
    one, four = map(statistics.median, zip(*rounds, strict=True))
    apart = np.abs(trainers[0].weights() - trainers[1].weights()).max()
    print(harness.hardware())
    harness.table(
        [f"{ROWS} × {WIDTH}", "One device", "Four", "Ratio", "Largest difference in a weight"],
        [
            [
                type(strategy).__name__,
                f"{one:.2f} s",
                f"{four:.2f} s",
                f"{four / one:.2f}×",
                f"{apart:.0e}",
            ]
        ],
    )


if __name__ == "__main__":
    main()
