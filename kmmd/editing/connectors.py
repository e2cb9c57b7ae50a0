"""The layers that join a penalty to a model's graph. `strip` takes them out again."""

from typing import Any

import keras
from keras import ops, tree

from kmmd.backend import Tensor
from kmmd.backend.keras_private import producer
from kmmd.support import checks
from kmmd.support.registry import register


@register
class Tie(keras.layers.Layer):
    """Returns its first input. The second comes along so that Keras does not prune it."""

    def __init__(self, add_loss: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        self.adds_loss = add_loss

    def compute_output_spec(self, output: Tensor, tied: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(output.shape, output.dtype)

    def call(self, output: Tensor, tied: Tensor) -> Tensor:
        if self.adds_loss:
            self.add_loss(ops.cast(tied, keras.config.floatx()))
        return output

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "add_loss": self.adds_loss}


def tied(outputs: Any, result: Any, *, add_loss: bool = False) -> Any:
    """The outputs, with `result` tied to the first of them."""
    first, *others = tree.flatten(outputs)
    return tree.pack_sequence_as(outputs, [Tie(add_loss)(first, tree.flatten(result)[0]), *others])


def untied(tensor: keras.KerasTensor) -> keras.KerasTensor:
    while isinstance(producer(tensor).operation, Tie):
        tensor = producer(tensor).input_tensors[0]
    return tensor


@register
class PredictedClasses(keras.layers.Layer):
    """A model's own output as soft labels, with zeros for the rows that it is unsure of.

    Args:
        confidence: The least probability that the likeliest class must have.
        from_logits: Whether the output is logits, not probabilities.
    """

    def __init__(self, confidence: float = 0.0, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.confidence = checks.rate("confidence", confidence)
        self.from_logits = bool(from_logits)

    def call(self, output: Tensor) -> Tensor:
        scores = ops.cast(ops.stop_gradient(output), "float32")
        scores = scores[:, None] if len(scores.shape) == 1 else scores
        binary = scores.shape[1] == 1
        if self.from_logits:
            scores = ops.sigmoid(scores) if binary else ops.softmax(scores)
        if binary:
            scores = ops.concatenate([1 - scores, scores], axis=1)
        return ops.where(ops.max(scores, axis=1, keepdims=True) >= self.confidence, scores, 0)

    def get_config(self) -> dict[str, Any]:
        options = {"confidence": self.confidence, "from_logits": self.from_logits}
        return {**super().get_config(), **options}
