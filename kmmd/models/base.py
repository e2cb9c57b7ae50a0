"""What the autoencoder and the generator share."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.backend.keras_private import BuildsItself
from kmmd.editing.model import CompiledOnLoad
from kmmd.support import checks


class ImageModel(BuildsItself, CompiledOnLoad, keras.Model):
    """A model that `fit` trains on images alone, with a `train_step` of its own.

    Its random numbers depend on `seed` and the number of updates alone. Both are saved in a
    `.keras` file, so a reloaded model goes on exactly as the first would have.
    """

    def __init__(
        self, image_shape: Sequence[int], max_value: float | None, seed: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape = tuple(
            checks.count("image_shape", n) for n in np.atleast_1d(image_shape).tolist()
        )
        self.max_value: Any = None if max_value is None else checks.number("max_value", max_value)
        self.seed = checks.count("seed", seed, 0, 2**24)
        self.updates = self.add_weight((), "zeros", "int", trainable=False, name="updates")

    def dense(self, units: int, activation: str | None, place: int) -> keras.layers.Dense:
        """A layer whose first weights depend on the model's seed and its place alone.

        Args:
            units: As for `keras.layers.Dense`.
            activation: The same.
            place: Another number, under 64, for each layer of the model.

        Returns:
            The layer.
        """
        start = keras.initializers.GlorotUniform(64 * self.seed + place + 1)
        return keras.layers.Dense(units, activation, kernel_initializer=start)

    def random(self, distribution: str, shape: Sequence[Any], stream: int = 0) -> Tensor:
        """Numbers that are new at each update.

        Args:
            distribution: `"uniform"` or `"normal"`.
            shape: That of the result.
            stream: 0 or 1, for two independent draws in one update.

        Returns:
            The numbers.
        """
        counter = ops.cast(self.updates, "int32")
        return backend.draw(distribution, shape, 2 * self.seed + stream, counter)

    def images(self, data: Any) -> Tensor:
        """The images of a batch.

        Args:
            data: Images, or a tuple that starts with them. Labels are ignored.

        Returns:
            Floats of shape `(n, *image_shape)`.

        Raises:
            ValueError: If the images have another size.
        """
        images = ops.cast(keras.utils.unpack_x_y_sample_weight(data)[0], "float32")
        if None not in images.shape[1:] and np.prod(images.shape[1:]) != np.prod(self.image_shape):
            raise ValueError(
                f"Each image must have the model's `image_shape`, {self.image_shape}. "
                f"Received: {tuple(images.shape[1:])}"
            )
        return ops.reshape(images, (-1, *self.image_shape))

    def train_step(self, *arguments: Any) -> Any:
        """One update, as `fit` calls it.

        Args:
            *arguments: A batch of images; on JAX, the model's state and then the batch. Labels
                that come with the images are ignored.

        Returns:
            The logs, whose `loss` includes any penalties; on JAX, the logs and the new state.
        """
        return backend.run_step(self, self._update, *arguments)

    def test_step(self, *arguments: Any) -> Any:
        """Scores a batch, as `evaluate` calls it.

        Args:
            *arguments: As for `train_step`.

        Returns:
            The same as `train_step`.
        """
        return backend.run_step(self, self._evaluate, *arguments)

    def _loss_function(self, images: Tensor, *, training: bool) -> Callable[[], Tensor]:
        """The batch's loss, as a function of no arguments. Only that function is differentiated."""
        raise NotImplementedError

    def _update(self, batch: Any) -> dict[str, Tensor]:
        images = self.images(batch)
        loss_function = self._loss_function(images, training=True)
        loss, gradients = backend.loss_and_gradients(self, loss_function)
        self.optimizer.apply(gradients, self.trainable_variables)
        self.updates.assign_add(1)
        return self._logs(loss, images)

    def _evaluate(self, batch: Any) -> dict[str, Tensor]:
        images = self.images(batch)
        return self._logs(self._loss_function(images, training=False)(), images)

    def _logs(self, loss: Tensor, images: Tensor) -> dict[str, Tensor]:
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(loss, ops.shape(images)[0])
        return self.get_metrics_result()

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.fit`, on images alone.

        Args:
            x: Images with pixels from 0 to `max_value`, or batches of them.
            *args: As for `keras.Model.fit`.
            **kwargs: The same.

        Returns:
            The `History`.

        Raises:
            ValueError: If the images have another shape or range.
        """
        if self.max_value and hasattr(x, "__array__") and (pixels := np.asarray(x)).size:
            low, high = pixels.min(), pixels.max()
            if not (low >= 0 and self.max_value / 100 < high <= self.max_value):
                raise ValueError(
                    f"Pixels must run from 0 to the model's `max_value`, {self.max_value:g}. "
                    f"Received: {low:g} to {high:g}. A Generator takes any numbers with None."
                )
        return super().fit(x, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "image_shape": list(self.image_shape),
            "max_value": self.max_value,
            "seed": self.seed,
        }


def code_layer(code: str) -> keras.Layer:
    """The last step of a code: a sigmoid, or a scaling to length 1."""
    if code == "sigmoid":
        return keras.layers.Activation("sigmoid")
    return keras.layers.UnitNormalization()
