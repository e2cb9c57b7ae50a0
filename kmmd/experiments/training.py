"""Two ways to train: many short runs on one compilation, and long runs that can resume."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from kmmd import backend, files, serving
from kmmd.experiments.results import require_finite
from kmmd.layers import MMDRegularization
from kmmd.model import attach
from kmmd.models.base import ImageModel

#: Updates between two checkpoints.
ROUND = 200


def progress(total: int, label: str, unit: str = "step", done: int = 0) -> tqdm:
    return tqdm(total=total, initial=done, desc=label, unit=unit, mininterval=1, ncols=90)


class Reusable:
    """A penalised classifier that is compiled once, and started afresh for each run.

    Args:
        build: Makes the untrained network for a seed.
    """

    def __init__(
        self,
        build: Callable[[int], keras.Model],
        penalty: MMDRegularization,
        optimizer: keras.Optimizer,
        steps_per_execution: int,
    ) -> None:
        self.build, self.penalty, self.network = build, penalty, build(0)
        self.model = attach(self.network, "hidden", penalty)
        self.model.compile(
            optimizer,
            "sparse_categorical_crossentropy",
            jit_compile=True,
            steps_per_execution=steps_per_execution,
        )
        optimizer.build(self.model.trainable_variables)
        self._unused = [variable.numpy() for variable in optimizer.variables]
        self._features = serving.feature_model(self.network, "hidden")

    def restart(self, seed: int, weight: float) -> None:
        """Reset the weights, the dropout's random state and the optimizer."""
        variables = [*self.network.variables, *self.model.optimizer.variables]
        values = [*(variable.numpy() for variable in self.build(seed).variables), *self._unused]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self.penalty.weight = weight

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        result = np.asarray(self.network(x))
        require_finite(result)
        return result

    def features(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self._features(x))


def fit_images(
    build: Callable[[], ImageModel],
    images: np.ndarray,
    *,
    batch_size: int,
    steps: int,
    label: str,
    checkpoint: Path | None = None,
) -> tuple[Any, list[float]]:
    """The model after `steps` updates, and its mean loss over each `ROUND` of them.

    A run that resumes from `checkpoint` sees the same batches as one that never stopped.
    """
    if backend.NAME != "tensorflow":
        raise ValueError("This experiment trains on TensorFlow only: set KERAS_BACKEND=tensorflow.")
    if checkpoint and checkpoint.exists():
        model = keras.saving.load_model(checkpoint / "model.keras")
        losses = files.read_json(checkpoint / "losses.json")
    else:
        model, losses = build(), []
    pixels, size = tf.constant(images), min(batch_size, len(images))
    with progress(steps, label, done=int(model.updates.numpy())) as bar:
        for start in range(int(model.updates.numpy()), steps, ROUND):
            count = min(ROUND, steps - start)
            random = np.random.default_rng([model.seed, start])
            passes = [
                random.permutation(len(images)) for _ in range(-(-count * size // len(images)))
            ]
            rows = np.concatenate(passes)[: count * size].reshape(count, size)
            batches = tf.data.Dataset.from_tensor_slices(rows).map(lambda i: tf.gather(pixels, i))
            losses += model.fit(batches, shuffle=False, verbose=0).history["loss"]
            require_finite(losses)
            if checkpoint:
                with files.replacing(checkpoint) as folder:
                    files.write_json(folder / "losses.json", losses)
                    model.save(folder / "model.keras")
            bar.set_postfix(loss=f"{losses[-1]:.4g}", refresh=False)
            bar.update(count)
    return model, losses
