"""The generative model of section 3.4."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kmmd.backend import Tensor, backend
from kmmd.losses import MMDLoss
from kmmd.models.autoencoder import Autoencoder
from kmmd.models.base import ImageModel, code_layer
from kmmd.models.quantiles import LEAST_ROWS, Quantiles
from kmmd.support import checks
from kmmd.support.registry import register
from kmmd.training import datasets


@register
class Generator(ImageModel):
    """Turns draws from U[-1, 1] into images of 0..1. `fit` takes pixels of 0..`max_value`.

    With `max_value=None` it generates rows of any real numbers instead, in the units in which they
    came. Its first `fit` learns each column's quantiles, and the MMD then compares normal scores.

    Each update lowers the MMD between the batch and the images made from `h`, a sample of the
    prior that is held fixed for `redraw_every` updates. Large batches work best. `evaluate`
    compares its batches with images made from other draws, which were not trained on.

    Args:
        image_shape: The shape of one image, or `(columns,)` for rows.
        width: The number of uniform inputs.
        hidden: The ReLU layers.
        samples: The rows of `h`.
        redraw_every: The number of updates after which `h` is drawn anew. By default it is 200 for
            images, as in the paper, and 1 for rows.
        autoencoder: A trained `Autoencoder`, to generate and compare in its code space. The
            generator keeps a frozen copy, and takes `image_shape` and `max_value` from it.
        max_value: The value of a white pixel in the training images, or None for rows.
        seed: Fixes the first weights and the draws of `h`.
        **kwargs: Passed to `keras.Model`, such as `name`.

    Raises:
        ValueError: If a size is not a positive whole number, or `max_value` is not positive.
    """

    def __init__(
        self,
        image_shape: Sequence[int] = (28, 28),
        width: int = 32,
        hidden: Sequence[int] = (64, 128),
        *,
        samples: int = 1000,
        redraw_every: int | None = None,
        autoencoder: Autoencoder | None = None,
        max_value: float | None = 255.0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        if autoencoder is not None:
            image_shape, max_value = autoencoder.image_shape, autoencoder.max_value
        super().__init__(image_shape, max_value, seed, **kwargs)
        self.width = checks.count("width", width)
        self.hidden = tuple(checks.count("hidden", n) for n in hidden)
        self.samples = checks.count("samples", samples)
        if redraw_every is None:
            redraw_every = 200 if max_value else 1
        self.redraw_every = checks.count("redraw_every", redraw_every)
        self.h = self.add_weight((self.samples, self.width), "zeros", trainable=False, name="h")
        self.autoencoder = None if autoencoder is None else _frozen_copy(autoencoder)

        stack = [self.dense(n, "relu", i) for i, n in enumerate(self.hidden, 32)]
        if max_value is None:
            if len(self.image_shape) != 1:
                raise ValueError(f"Rows must have the shape (columns,). Received: {image_shape}")
            self.quantiles = Quantiles(*self.image_shape)
            stack += [self.dense(self.image_shape[0], None, 31)]
        elif autoencoder is None:
            stack += [self.dense(math.prod(self.image_shape), "sigmoid", 31)]
            stack += [layers.Reshape(self.image_shape)]
        else:
            stack += [self.dense(autoencoder.units, None, 31), code_layer(autoencoder.code)]
        self.network = keras.Sequential([keras.Input((self.width,)), *stack], name="network")
        self.built = True

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """Prepares the model for `fit`.

        Args:
            optimizer: By default Adam, at a rate of 0.003 for images. For rows it is 0.01, and
                the model ends with a running average of its parameters.
            loss: Compares a real batch with a generated one. By default `MMDLoss()` for rows, and
                the paper's `MMDLoss("gaussian")` for images.
            **kwargs: Passed to `keras.Model.compile`. `jit_compile` is on wherever there is XLA.
        """
        of_rows = self.max_value is None
        if optimizer is None:
            optimizer = keras.optimizers.Adam(1e-2 if of_rows else 3e-3, use_ema=of_rows)
        if loss is None:
            loss = MMDLoss(None if of_rows else "gaussian")
        super().compile(optimizer, loss, **{"jit_compile": backend.has_xla(), **kwargs})

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.fit`, on images or rows alone.

        Args:
            x: An array, a frame of numbers, or a `tf.data` set of batches.
            *args: As for `keras.Model.fit`.
            **kwargs: The same.

        Returns:
            The `History`.

        Raises:
            ValueError: If `x` has another shape or range. For rows, also if a value is missing, if
                there are under 20, or if a later fit has other ranges than the first.
        """
        if self.max_value is None:
            is_later, rows = self.quantiles.is_adapted, self._take_rows(x)
            if is_later and len(rows) >= LEAST_ROWS:
                ends, middle = self.quantiles.table.numpy(), np.median(rows.astype("float32"), 0)
                fault = "lies outside the range of the first fit. Check the columns' order"
                _refuse((middle < ends[0]) | (middle > ends[-1]), fault)
        return super().fit(x, *args, **kwargs)

    def train_on_batch(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.train_on_batch`. Before any `fit`, the first batch gives the quantiles.

        Args:
            x: A batch of images or rows.
            *args: As for `keras.Model.train_on_batch`.
            **kwargs: The same.

        Returns:
            The loss.
        """
        if self.max_value is None:
            self._take_rows(x)
        return super().train_on_batch(x, *args, **kwargs)

    def _take_rows(self, x: Any) -> np.ndarray:
        """Checks the rows. The first that the model is given set its quantiles."""
        if datasets.yields_batches(x):
            x = np.concatenate([keras.tree.flatten(each)[0] for each in datasets.first_batches(x)])
        rows = checks.numeric("x", x).astype(float)
        if rows.shape[1:] != self.image_shape:
            shape = f"(rows, {self.image_shape[0]})"
            raise ValueError(f"`x` must have the shape {shape}. Received: {rows.shape}")
        checks.every_row("x", np.abs(rows) < 1e38, "finite numbers", rows)
        if not self.quantiles.is_adapted:
            self._adapt(rows)
        return rows

    def _adapt(self, rows: np.ndarray) -> None:
        if len(rows) < LEAST_ROWS:
            raise ValueError(f"`x` must have {LEAST_ROWS} rows or more. Received: {len(rows)}")
        sizes = np.abs(rows).max(axis=0)
        is_lost = (rows.std(axis=0) < 1e-6 * sizes) & (np.ptp(rows, axis=0) > 1e-12 * sizes)
        _refuse(is_lost, "varies too little for float32 to tell. Subtract its mean first")
        self.quantiles.adapt(rows.astype("float32"))

    def call(self, h: Tensor) -> Tensor:
        """Makes an image of each draw.

        Args:
            h: Numbers of -1..1, shaped `(rows, width)`.

        Returns:
            Pixels of 0..1, or rows in their own units, shaped `(rows, *image_shape)`.
        """
        if self.max_value is None:
            return self.quantiles(self.network(h))
        made = self.network(h)
        return made if self.autoencoder is None else ops.sigmoid(self.autoencoder.decoder(made))

    def serving_model(self) -> keras.Model:
        """What `kmmd.export` writes.

        Returns:
            A functional model from `h` to images, which shares the weights.
        """
        h = keras.Input((self.width,), name="h")
        return keras.Model(h, self.call(h), name=self.name)

    def generate(self, count: int, seed: int | None = None) -> np.ndarray:
        """Makes images from fresh draws.

        Args:
            count: The number of images.
            seed: The same seed gives the same draws. With None, each call differs.

        Returns:
            Pixels of 0..1, or rows in their own units, shaped `(count, *image_shape)`.

        Raises:
            ValueError: If `count` is not a positive whole number, or no rows have been fitted.
        """
        if self.max_value is None and not self.quantiles.is_adapted:
            raise ValueError("A generator of rows must be fitted before it can generate.")
        shape = (checks.count("count", count), self.width)
        return np.asarray(self(np.random.default_rng(seed).uniform(-1, 1, shape).astype("float32")))

    def _loss_function(self, images: Tensor, *, training: bool) -> Callable[[], Tensor]:
        if training:
            h = ops.where(self.updates % self.redraw_every == 0, self._draw(0), self.h.value)
            self.h.assign(h)
        else:
            h = self._draw(1)
        # The real rows are made outside the function, so that the engine skips their gradient.
        if self.max_value is None:
            real = self.quantiles.scores(
                images, self.random("uniform", ops.shape(images), int(training))
            )
        else:
            coder = self.autoencoder
            real = images / self.max_value if coder is None else coder.encoder(images)
        return lambda: self.loss(real, self.network(h))

    def _draw(self, stream: int) -> Tensor:
        return 2 * self.random("uniform", self.h.shape, stream) - 1

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in ("width", "samples", "redraw_every")},
            "hidden": list(self.hidden),
            "autoencoder": self.autoencoder and self.autoencoder.get_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Generator":
        autoencoder = config["autoencoder"] and Autoencoder.from_config(config["autoencoder"])
        return cls(**{**config, "autoencoder": autoencoder})


def _refuse(is_bad: np.ndarray, fault: str) -> None:
    if is_bad.any():
        raise ValueError(f"The column {is_bad.argmax()} of `x` {fault}.")


def _frozen_copy(autoencoder: Autoencoder) -> Autoencoder:
    copy = Autoencoder.from_config({**autoencoder.get_config(), "penalty": None})
    copy.encoder.set_weights(autoencoder.encoder.get_weights())
    copy.decoder.set_weights(autoencoder.decoder.get_weights())
    copy.trainable = False
    return copy
