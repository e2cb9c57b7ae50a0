"""What the autoencoder and the generator share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.editing.model import CompiledOnLoad
from kmmd.support import checks


class ImageModel(CompiledOnLoad, keras.Model):
    """A model that `fit` trains on images alone, with a `train_step` of its own.

    Its random numbers depend on `seed` and the number of updates alone. Both are saved in a
    `.keras` file, so a reloaded model goes on exactly as the first would have.
    """

    def __init__(
        self, image_shape: Sequence[int], max_value: float, seed: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape = tuple(checks.count("image_shape", n) for n in image_shape)
        self.max_value = checks.number("max_value", max_value)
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

    def descend(self, objective: Any, rows: Tensor) -> dict[str, Tensor]:
        """Make one update.

        Args:
            objective: A function of no arguments that gives the loss.
            rows: The batch's size, which weighs it in the logs.

        Returns:
            The logs.
        """
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss = objective()
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
        self.updates.assign_add(1)
        return self.log(loss, rows)

    def log(self, loss: Tensor, rows: Tensor) -> dict[str, Tensor]:
        """Count a batch's loss.

        Args:
            loss: Its mean.
            rows: Its size.

        Returns:
            The logs.
        """
        next(m for m in self.metrics if m.name == "loss").update_state(loss, rows)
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
            NotImplementedError: On the JAX backend.
        """
        self._require_tensorflow()
        if isinstance(x, np.ndarray) and x.size:
            low, high = x.min(), x.max()
            if not (low >= 0 and self.max_value / 100 < high <= self.max_value):
                raise ValueError(
                    f"Pixels must run from 0 to the model's `max_value`, {self.max_value:g}. "
                    f"Received: {low:g} to {high:g}"
                )
        return super().fit(x, *args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.evaluate`, on images alone.

        Args:
            *args: As for `keras.Model.evaluate`.
            **kwargs: The same.

        Returns:
            The loss and the metrics.

        Raises:
            NotImplementedError: On the JAX backend.
        """
        self._require_tensorflow()
        return super().evaluate(*args, **kwargs)

    def _require_tensorflow(self) -> None:
        backend.require_tensorflow(
            NotImplementedError(
                f"{type(self).__name__} trains on TensorFlow only: set KERAS_BACKEND=tensorflow. "
                "On JAX it can load, predict and export."
            )
        )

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
