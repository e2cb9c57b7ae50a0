"""Preprocessing as layers, so that it is exported with the model."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor
from kmmd.support.registry import register


def _blurred(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur that repeats the edges. An accelerator would round a product's operands."""
    radius = int(4 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    for _ in ("down", "across"):
        rows = images.shape[1]
        padded = ops.take(images, np.clip(np.arange(-radius, rows + radius), 0, rows - 1), axis=1)
        images = sum(
            float(tap) * padded[:, i : i + rows] for i, tap in enumerate(taps / taps.sum())
        )
        images = ops.swapaxes(images, 1, 2)
    return images


@register
class LocalContrast(keras.layers.Layer):
    """Takes slow changes of light out of `(n, rows, columns)` images of 0..255.

    Light multiplies albedo, so the logarithm less its blur keeps the detail. That is divided by
    its local strength, which evens out shadows, and `tanh` bounds the edges of shadows.

    Args:
        blur: The standard deviation, in pixels, of the blur that stands for the light.
        window: The same for the neighbourhood whose strength divides the detail.
        **kwargs: As for `keras.layers.Layer`.
    """

    def __init__(self, blur: float = 1.0, window: float = 2.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.blur, self.window = blur, window

    def call(self, images: Tensor) -> Tensor:
        """Even out the light.

        Args:
            images: Of shape `(n, rows, columns)`, from 0 to 255.

        Returns:
            Images of the same shape, from -1 to 1.
        """
        # The detail is a small difference of large numbers, so it needs float32 under any policy.
        logs = ops.log1p(ops.cast(images, keras.backend.result_type(self.compute_dtype, "float32")))
        detail = logs - _blurred(logs, self.blur)
        strength = _blurred(detail * detail, self.window)
        return ops.cast(ops.tanh(detail * ops.rsqrt(strength + 1e-5)), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "blur": self.blur, "window": self.window}


@register
class TfIdf(keras.layers.Layer):
    """What scikit-learn's `TfidfTransformer` does to counts. Its one weight is `idf_`.

    Args:
        sublinear: Whether a count `c` becomes `1 + log(c)`.
        **kwargs: As for `keras.layers.Layer`.
    """

    def __init__(self, sublinear: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sublinear = sublinear

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.idf = self.add_weight((input_shape[-1],), "ones", trainable=False, name="idf")

    def call(self, counts: Tensor) -> Tensor:
        """Weigh the counts.

        Args:
            counts: Of shape `(n, tokens)`.

        Returns:
            Rows of the same shape and of length 1.
        """
        if self.sublinear:
            counts = ops.where(counts > 0, 1 + ops.log(ops.maximum(counts, 1)), 0)
        return ops.normalize(counts * self.idf)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sublinear": self.sublinear}
