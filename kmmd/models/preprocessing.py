"""Preprocessing as layers, so that it is exported with the model."""

from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import ndimage

from kmmd.backend import Tensor
from kmmd.support.registry import register


@register
class LocalContrast(keras.layers.Layer):
    """Takes slow changes of light out of `(n, rows, columns)` images of 0..255.

    Light multiplies albedo, so the logarithm less its blur keeps the detail. That is divided by
    its local strength, which evens out shadows, and `tanh` bounds the edges of shadows.
    """

    def __init__(self, blur: float = 1.0, window: float = 2.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.blur, self.window = blur, window

    def _smooth(self, images: Tensor, sigma: float) -> Tensor:
        down, across = (
            ndimage.gaussian_filter1d(np.eye(n, dtype="float32"), sigma, axis=0, mode="nearest")
            for n in images.shape[1:]
        )
        return ops.einsum("ij,njk->nik", down, ops.matmul(images, across.T))

    def call(self, images: Tensor) -> Tensor:
        logs = ops.log1p(images)
        detail = logs - self._smooth(logs, self.blur)
        return ops.tanh(detail * ops.rsqrt(self._smooth(detail * detail, self.window) + 1e-5))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "blur": self.blur, "window": self.window}


@register
class TfIdf(keras.layers.Layer):
    """What scikit-learn's `TfidfTransformer` does to counts. Its one weight is `idf_`."""

    def __init__(self, sublinear: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sublinear = sublinear

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.idf = self.add_weight((input_shape[-1],), "ones", trainable=False, name="idf")

    def call(self, counts: Tensor) -> Tensor:
        if self.sublinear:
            counts = ops.where(counts > 0, 1 + ops.log(ops.maximum(counts, 1)), 0)
        return ops.normalize(counts * self.idf)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sublinear": self.sublinear}
