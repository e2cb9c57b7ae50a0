"""Two ways to train: many short runs on one compilation, and long runs that can resume."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kmmd.editing.attaching import attach
from kmmd.editing.feature_models import feature_model
from kmmd.layers import MMDRegularization
from kmmd.models.base import ImageModel
from kmmd.support import checks
from kmmd.support.progress import progress
from kmmd.support.resume import Checkpoint

#: Updates between two checkpoints.
ROUND = 200


def scheduled_adam(peak: float, steps: int, **options: float) -> keras.Optimizer:
    """A short rise, since the first updates can kill ReLU units, and a cosine decay."""
    rise = steps // 30
    schedule = keras.optimizers.schedules.CosineDecay(
        peak / 100, steps - rise, warmup_target=peak, warmup_steps=max(rise, 1)
    )
    return keras.optimizers.Adam(schedule, epsilon=1e-10, **options)


class Reusable:
    """A penalised classifier that is compiled once, and started afresh for each run.

    Args:
        build: Makes the untrained network for a seed.
        labels: As for `attach`.
    """

    def __init__(
        self,
        build: Callable[[int], keras.Model],
        penalty: MMDRegularization,
        optimizer: keras.Optimizer,
        steps_per_execution: int,
        *,
        loss: Any = "sparse_categorical_crossentropy",
        labels: str | None = None,
    ) -> None:
        self.build, self.penalty, self.network = build, penalty, build(0)
        self.model = attach(self.network, "hidden", penalty, labels=labels)
        self.model.compile(
            optimizer, loss, jit_compile=True, steps_per_execution=steps_per_execution
        )
        optimizer.build(self.model.trainable_variables)
        self._unused = [variable.numpy() for variable in optimizer.variables]
        self._features = feature_model(self.network, "hidden")

    def restart(self, seed: int, weight: float) -> None:
        """Reset the weights, the dropout's random state and the optimizer."""
        variables = [*self.network.variables, *self.model.optimizer.variables]
        values = [*(variable.numpy() for variable in self.build(seed).variables), *self._unused]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self.penalty.weight = weight

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        result = np.asarray(self.network(x))
        checks.has_not_diverged(result)
        return result

    def features(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self._features(x))


def fit_images(
    build: Callable[[], ImageModel],
    images: np.ndarray,
    batch_size: int,
    steps: int,
    label: str,
    checkpoint: Path | None = None,
) -> Any:
    """The model after `steps` updates.

    A run that resumes from `checkpoint` sees the same batches as one that never stopped.
    """
    pixels, size = tf.constant(images), min(batch_size, len(images))

    def train(model: ImageModel) -> Iterator[ImageModel]:
        with progress(steps, label, done=int(model.updates.numpy())) as bar:
            for start in range(int(model.updates.numpy()), steps, ROUND):
                count = min(ROUND, steps - start)
                random = np.random.default_rng([model.seed, start])
                passes = range(-(-count * size // len(images)))
                order = np.concatenate([random.permutation(len(images)) for _ in passes])
                rows = tf.data.Dataset.from_tensor_slices(
                    order[: count * size].reshape(count, size)
                )
                batches = rows.map(lambda i: tf.gather(pixels, i))
                losses = model.fit(batches, shuffle=False, verbose=0).history["loss"]
                checks.has_not_diverged(losses)
                yield model
                bar.set_postfix(loss=f"{losses[-1]:.4g}", refresh=False)
                bar.update(count)

    file = checkpoint / "model.keras" if checkpoint else None
    kept = Checkpoint(file, keras.saving.load_model, lambda path, model: model.save(path))
    return kept.resume(build, train)
