"""What differs between learning classes and learning a number."""

import math
from typing import NamedTuple

import keras
import numpy as np

from kmmd.tables import network as table_network


class Code(NamedTuple):
    units: int
    levels: int


class Classes(NamedTuple):
    """A code needs few cells beside one for each class. More would only give the group more room.

    Cross-entropy would spend the leak that is allowed on rows that no code gets right. The
    generalised cross-entropy (Zhang and Sabuncu, 2018) gives those up, and so keeps more accuracy.
    """

    outputs: int
    #: Its exponent q. At 0 it is the cross-entropy, which rare classes need.
    exponent: float
    activation: str = "softmax"

    @classmethod
    def of(cls, target: np.ndarray) -> "Classes":
        shares = np.bincount(target) / len(target)
        return cls(len(shares), 0.7 * float(np.clip((shares.min() - 0.1) / 0.1, 0, 1)))

    @property
    def code(self) -> Code:
        return Code(1, 4) if self.outputs == 2 else Code(math.ceil(math.log2(self.outputs)), 3)

    @property
    def loss_weight(self) -> float:
        """It keeps the loss's gradient about as large at every exponent."""
        return 1 + 2 * self.exponent

    def loss(self) -> keras.Loss:
        if self.exponent < 0.01:
            return keras.losses.SparseCategoricalCrossentropy(dtype="float32")
        return keras.losses.CategoricalGeneralizedCrossEntropy(self.exponent, dtype="float32")

    def rate(self, probabilities: np.ndarray, target: np.ndarray) -> tuple[float, float]:
        """The loss and the accuracy."""
        exponent = max(self.exponent, 1e-6)
        loss = (1 - (probabilities[np.arange(len(target)), target] + 1e-9) ** exponent) / exponent
        return float(loss.mean()), float(np.mean(probabilities.argmax(axis=1) == target))

    def finish(self, network: keras.Model, matrix: np.ndarray, target: np.ndarray) -> None:
        if self.exponent:  # that loss leaves the probabilities too near 0 and 1
            table_network.calibrate(network, matrix, target)


class Numbers(NamedTuple):
    """The network learns the standardised target."""

    centre: float
    spread: float
    outputs: int = 1
    activation: None = None
    code: Code = Code(1, 10)
    loss_weight: float = 1.0

    def loss(self) -> keras.Loss:
        return keras.losses.MeanSquaredError(dtype="float32")

    def rate(self, outputs: np.ndarray, target: np.ndarray) -> tuple[float, float]:
        """The loss and R²."""
        loss = float(np.mean(np.square(outputs[:, 0] - target)))
        return loss, 1 - loss / (float(target.var()) or 1.0)

    def finish(self, network: keras.Model, matrix: np.ndarray, target: np.ndarray) -> None:
        """From here on it gives the target itself."""
        last = network.get_layer("output")
        kernel, bias = last.get_weights()
        last.set_weights([kernel * self.spread, bias * self.spread + self.centre])


Task = Classes | Numbers
