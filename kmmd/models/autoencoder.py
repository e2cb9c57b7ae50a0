"""The autoencoders of section 3.3."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers, ops

from kmmd.backend import Tensor, backend
from kmmd.layers import MMDRegularization
from kmmd.models.base import ImageModel, code_layer
from kmmd.support import checks
from kmmd.support.registry import register


@register
class Autoencoder(ImageModel):
    """Takes pixels of 0..`max_value`, and returns their reconstruction, 0..1.

    The loss is the cross-entropy summed over pixels. The options give the models of Table 2:
    `denoise=True` the DAE, `contraction` the CAE, and `penalty` the MMD models. `evaluate` gives
    the same loss without `code_noise`.

    Args:
        image_shape: The shape of one image.
        units: The width of the code.
        noise: The share of pixels zeroed in the noisy copy, which is drawn anew at each update.
        denoise: Reconstruct the image from its noisy copy.
        contraction: The weight of the squared Jacobian of the code.
        penalty: Pulls together the codes of clean and of noisy images.
        hidden: ReLU layers before the code, mirrored after it.
        code: `"sigmoid"`, or `"sphere"` for codes of length 1, which cannot saturate.
        code_noise: The length of Gaussian noise added to the code in training. The decoder then
            draws well near a code too, which a `Generator` needs.
        max_value: The value of a white pixel.
        seed: Fixes the first weights and all noise.
        **kwargs: Passed to `keras.Model`, such as `name`.

    Attributes:
        encoder: A model from pixels to their code.
        decoder: A model from a code to the logits of its pixels.

    Raises:
        ValueError: If a setting is out of range, or `contraction` comes with `hidden` layers or a
            sphere code.
    """

    feature_layer = "encoder"

    def __init__(
        self,
        image_shape: Sequence[int] = (28, 28),
        units: int = 100,
        *,
        noise: float = 0.3,
        denoise: bool = False,
        contraction: float = 0.0,
        penalty: MMDRegularization | None = None,
        hidden: Sequence[int] = (),
        code: str = "sigmoid",
        code_noise: float = 0.0,
        max_value: float = 255.0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(image_shape, checks.number("max_value", max_value), seed, **kwargs)
        self.units = checks.count("units", units)
        self.noise = checks.rate("noise", noise)
        self.denoise = bool(denoise)
        self.contraction = checks.number("contraction", contraction, zero=True)
        self.hidden = tuple(checks.count("hidden", n) for n in hidden)
        self.code = checks.choice("code", code, ("sigmoid", "sphere"))
        self.code_noise = checks.number("code_noise", code_noise, zero=True)
        if self.contraction and (self.hidden or self.code != "sigmoid"):
            raise ValueError("`contraction` needs a sigmoid code and no `hidden` layers.")
        if not isinstance(penalty, MMDRegularization | None):
            raise ValueError(f"`penalty` must be an MMDRegularization. Received: {penalty!r}")
        self.penalty = penalty

        down = [layers.Flatten(), layers.Rescaling(1 / self.max_value)]
        down += [self.dense(n, "relu", i) for i, n in enumerate(self.hidden, 2)]
        down += [self.dense(self.units, None, 0), code_layer(self.code)]
        up = [self.dense(n, "relu", i) for i, n in enumerate(self.hidden[::-1], 16)]
        up += [self.dense(math.prod(self.image_shape), None, 1), layers.Reshape(self.image_shape)]
        self.encoder = keras.Sequential([keras.Input(self.image_shape), *down], name="encoder")
        self.decoder = keras.Sequential([keras.Input((self.units,)), *up], name="decoder")
        self.built = True

    def compile(self, optimizer: Any = None, **kwargs: Any) -> None:
        """Prepares the model for `fit`. It brings its own loss.

        Args:
            optimizer: By default SGD at a rate of 0.02, with a momentum of 0.9.
            **kwargs: Passed to `keras.Model.compile`. `jit_compile` is on wherever there is XLA.
        """
        optimizer = keras.optimizers.SGD(0.02, 0.9) if optimizer is None else optimizer
        super().compile(optimizer, **{"jit_compile": backend.has_xla(), **kwargs})

    def call(self, images: Tensor) -> Tensor:
        """Encodes and decodes, with no noise.

        Args:
            images: Pixels of 0..`max_value`, shaped `(rows, *image_shape)`.

        Returns:
            The reconstructions, 0..1, in the same shape.
        """
        return ops.sigmoid(self.decoder(self.encoder(images)))

    def serving_model(self) -> keras.Model:
        """What `kmmd.export` writes.

        Returns:
            A functional model from `images` to their reconstructions, which shares the weights.
        """
        images = keras.Input(self.image_shape, name="images")
        return keras.Model(images, self.call(images), name=self.name)

    def corrupt(self, images: Tensor) -> Tensor:
        """Zeroes each pixel with the probability `noise`.

        Args:
            images: A batch of images, as floats.

        Returns:
            The noisy copy that the next update would see.
        """
        return ops.where(self.random("uniform", ops.shape(images)) < self.noise, 0, images)

    def reconstruction_loss(self, images: Tensor, code: Tensor) -> Tensor:
        """The cross-entropy of images under what is decoded from a code.

        Args:
            images: Floats of 0..`max_value`, shaped `(rows, *image_shape)`.
            code: One code for each image, shaped `(rows, units)`.

        Returns:
            A scalar in nats: the sum over pixels, averaged over the rows.
        """
        logits = self.decoder(code)
        losses = ops.softplus(logits) - images / self.max_value * logits
        return ops.mean(ops.sum(losses, axis=tuple(range(1, len(losses.shape)))))

    def denoising_loss(self, images: Any, noisy: Any) -> float:
        """The cross-entropy of clean images under the reconstructions of their noisy copies.

        Args:
            images: Clean pixels of 0..`max_value`.
            noisy: A noisy copy of each image, with any kind or amount of noise.

        Returns:
            Nats for each image, on average. Lower is better.

        Raises:
            ValueError: If an image does not have as many pixels as `image_shape`.
        """
        return float(
            self.reconstruction_loss(self.images(images), self.encoder(self.images(noisy)))
        )

    def squared_jacobian(self, code: Tensor) -> Tensor:
        """The contractive penalty, for a sigmoid code with no `hidden` layers.

        Args:
            code: What the encoder gives for a batch.

        Returns:
            The mean over rows of `‖∂code / ∂x‖²`, for pixels `x` of 0..1.
        """
        lengths = ops.sum(ops.square(self.encoder.layers[-2].kernel), axis=0)
        return ops.mean(ops.sum(ops.square(code * (1 - code)) * lengths, axis=1))

    def _loss_function(self, images: Tensor, *, training: bool) -> Callable[[], Tensor]:
        return functools.partial(self._objective, images, training=training)

    def _objective(self, images: Tensor, *, training: bool) -> Tensor:
        clean = self.encoder(images)
        wants_noise = self.denoise or self.penalty is not None
        noisy = self.encoder(self.corrupt(images)) if wants_noise else None
        code = noisy if self.denoise else clean
        if training and self.code_noise:
            code += self.code_noise / self.units**0.5 * self.random("normal", ops.shape(code), 1)
        loss = self.reconstruction_loss(images, code)
        if self.contraction:
            loss += self.contraction * self.squared_jacobian(clean)
        if self.penalty is not None:
            zeros = ops.zeros_like(clean[:, 0], "int32")
            groups = ops.concatenate([zeros, zeros + 1])
            self.penalty(ops.concatenate([clean, noisy]), groups, training=training)
            loss += self.penalty.losses[-1]
        return loss

    def get_config(self) -> dict[str, Any]:
        names = ("units", "noise", "denoise", "contraction", "code", "code_noise")
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in names},
            "hidden": list(self.hidden),
            "penalty": keras.saving.serialize_keras_object(self.penalty),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Autoencoder":
        penalty = keras.saving.deserialize_keras_object(config["penalty"])
        return cls(**{**config, "penalty": penalty})
