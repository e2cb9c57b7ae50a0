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
from kmmd.support import checks
from kmmd.support.registry import register


@register
class Generator(ImageModel):
    """Turns draws from U[-1, 1] into images of 0..1. `fit` takes pixels of 0..`max_value`.

    Each update lowers the MMD between the batch and the images made from `h`, a sample of the
    prior that is held fixed for `redraw_every` updates. Large batches work best. `evaluate`
    compares its batches with images made from other draws, which were not trained on.

    Args:
        image_shape: The shape of one image.
        width: The number of uniform inputs.
        hidden: The ReLU layers.
        samples: The rows of `h`.
        redraw_every: The number of updates after which `h` is drawn anew.
        autoencoder: A trained `Autoencoder`, to generate and compare in its code space. The
            generator keeps a frozen copy, and takes `image_shape` and `max_value` from it.
        max_value: The value of a white pixel in the training images.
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
        redraw_every: int = 200,
        autoencoder: Autoencoder | None = None,
        max_value: float = 255.0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        if autoencoder is not None:
            image_shape, max_value = autoencoder.image_shape, autoencoder.max_value
        super().__init__(image_shape, max_value, seed, **kwargs)
        self.width = checks.count("width", width)
        self.hidden = tuple(checks.count("hidden", n) for n in hidden)
        self.samples = checks.count("samples", samples)
        self.redraw_every = checks.count("redraw_every", redraw_every)
        self.h = self.add_weight((self.samples, self.width), "zeros", trainable=False, name="h")
        self.autoencoder = None if autoencoder is None else _frozen_copy(autoencoder)

        stack = [self.dense(n, "relu", i) for i, n in enumerate(self.hidden, 32)]
        if autoencoder is None:
            stack += [self.dense(math.prod(self.image_shape), "sigmoid", 31)]
            stack += [layers.Reshape(self.image_shape)]
        else:
            stack += [self.dense(autoencoder.units, None, 31), code_layer(autoencoder.code)]
        self.network = keras.Sequential([keras.Input((self.width,)), *stack], name="network")
        self.built = True

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """Prepares the model for `fit`.

        Args:
            optimizer: By default Adam at a rate of 0.003.
            loss: Compares a real batch with a generated one. By default `MMDLoss()`.
            **kwargs: Passed to `keras.Model.compile`. `jit_compile` is on wherever there is XLA.
        """
        optimizer = keras.optimizers.Adam(3e-3) if optimizer is None else optimizer
        loss = MMDLoss() if loss is None else loss
        super().compile(optimizer, loss, **{"jit_compile": backend.has_xla(), **kwargs})

    def call(self, h: Tensor) -> Tensor:
        """Makes an image of each draw.

        Args:
            h: Numbers of -1..1, shaped `(rows, width)`.

        Returns:
            Pixels of 0..1, shaped `(rows, *image_shape)`.
        """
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
            Pixels of 0..1, shaped `(count, *image_shape)`.

        Raises:
            ValueError: If `count` is not a positive whole number.
        """
        shape = (checks.count("count", count), self.width)
        return np.asarray(self(np.random.default_rng(seed).uniform(-1, 1, shape).astype("float32")))

    def _loss_function(self, images: Tensor, *, training: bool) -> Callable[[], Tensor]:
        if training:
            h = ops.where(self.updates % self.redraw_every == 0, self._draw(0), self.h.value)
            self.h.assign(h)
        else:
            h = self._draw(1)
        # The real rows are made outside the function, so that the engine skips their gradient.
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


def _frozen_copy(autoencoder: Autoencoder) -> Autoencoder:
    copy = Autoencoder.from_config({**autoencoder.get_config(), "penalty": None})
    copy.encoder.set_weights(autoencoder.encoder.get_weights())
    copy.decoder.set_weights(autoencoder.decoder.get_weights())
    copy.trainable = False
    return copy
