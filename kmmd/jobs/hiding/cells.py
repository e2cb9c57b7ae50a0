"""Layers that score a table's rows, put each into a cell, and give each cell its outputs."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.support.registry import register

Shape = tuple[int | None, ...]


def _product(a: Any, b: Any) -> Tensor:
    """At full precision on every device, or a row near a border could change its cell."""
    return backend.differentiable_matmul(ops.convert_to_tensor(a), ops.convert_to_tensor(b))


@register
class Scorers(keras.layers.Layer):
    """Several small networks side by side, each of which is trained without one fold of the rows.

    The result has the shape `(rows, towers, outputs + groups)`: the task's outputs, which are
    probabilities if there are several, and then the probability of each group.
    """

    def __init__(
        self,
        towers: int,
        hidden: int,
        outputs: int,
        groups: int,
        decay: float = 0.0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.towers, self.hidden, self.outputs, self.groups = towers, hidden, outputs, groups
        self.decay, self.seed = decay, seed

    def build(self, input_shape: Shape) -> None:
        def kernel(name: str, shape: tuple[int, ...], fans: int, seed: int) -> keras.Variable:
            start = keras.initializers.RandomNormal(stddev=(2 / fans) ** 0.5, seed=seed)
            return self.add_weight(shape, start, regularizer=decay, name=name)

        decay, inputs = keras.regularizers.L2(self.decay), input_shape[-1] or 0
        width, scores = self.towers * self.hidden, self.outputs + self.groups
        self.kernel = kernel("kernel", (inputs, width), inputs + self.hidden, self.seed)
        self.bias = self.add_weight((width,), "zeros", name="bias")
        shape = (self.towers, self.hidden, scores)
        self.head = kernel("head", shape, self.hidden + scores, self.seed + 1)
        self.head_bias = self.add_weight((self.towers, scores), "zeros", name="head_bias")

    def call(self, inputs: Tensor, is_served: bool = True) -> Tensor:
        product = _product if is_served else ops.matmul
        hidden = ops.relu(product(inputs, self.kernel) + self.bias)
        # The towers' heads as the blocks of one matrix.
        heads = self.head[:, :, None] * np.eye(self.towers, dtype="float32")[:, None, :, None]
        logits = product(hidden, ops.reshape(heads, (self.towers * self.hidden, -1)))
        logits = ops.reshape(logits, (-1, *self.head_bias.shape)) + self.head_bias
        task, groups = logits[..., : self.outputs], logits[..., self.outputs :]
        parts = [ops.softmax(task) if self.outputs > 1 else task]
        return ops.concatenate([*parts, ops.softmax(groups)], axis=-1) if self.groups else parts[0]

    def rescale(self, factor: float, offsets: np.ndarray) -> None:
        """Multiply the task's logits by `factor`, and add an offset to each."""
        factors = np.r_[np.full(self.outputs, factor), np.ones(self.groups)].astype("float32")
        offsets = np.pad(offsets, (0, self.groups)).astype("float32")
        self.head.assign(self.head * factors)
        self.head_bias.assign(self.head_bias * factors + offsets)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.towers, self.outputs + self.groups

    def get_config(self) -> dict[str, Any]:
        names = ("towers", "hidden", "outputs", "groups", "decay", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@register
class Borders(keras.layers.Layer):
    """Gives each row the code of the cell with the largest `mean scores @ slopes + offsets`.

    With `log_odds`, that of the second score over the first is put before the scores.
    """

    def __init__(
        self,
        slopes: Sequence[Sequence[float]],
        offsets: Sequence[float],
        codes: Sequence[Sequence[float]],
        log_odds: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.slopes, self.offsets = np.array(slopes, "float32"), np.array(offsets, "float32")
        self.codes = np.array(codes, "float32")
        self.units, self.log_odds = self.codes.shape[1], log_odds

    def call(self, scores: Tensor) -> Tensor:
        scores = ops.mean(scores, axis=1)
        scores = with_log_odds(scores, ops) if self.log_odds else scores
        gains = _product(scores, self.slopes) + self.offsets
        return ops.take(ops.convert_to_tensor(self.codes), ops.argmax(gains, axis=1), axis=0)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.units

    def get_config(self) -> dict[str, Any]:
        names = ("slopes", "offsets", "codes")
        arrays = {name: getattr(self, name).tolist() for name in names}
        return {**super().get_config(), **arrays, "log_odds": self.log_odds}


def with_log_odds(scores: Any, numeric: Any) -> Any:
    """`numeric` is `numpy` for arrays, or `keras.ops` for tensors."""
    logs = numeric.log(scores[:, :2] + 1e-7)
    return numeric.concatenate([logs[:, 1:] - logs[:, :1], scores], axis=1)


@register
class CellOutputs(keras.layers.Layer):
    """Looks up the outputs of each row's code, so that they can depend on nothing else."""

    def __init__(
        self, codes: Sequence[Sequence[float]], values: Sequence[Sequence[float]], **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.codes, self.values = np.array(codes, "float32"), np.array(values, "float32")

    def call(self, code: Tensor) -> Tensor:
        cell = ops.argmin(ops.sum(ops.abs(code[:, None] - self.codes), axis=2), axis=1)
        return ops.take(ops.convert_to_tensor(self.values), cell, axis=0)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.values.shape[1]

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "codes": self.codes.tolist(),
            "values": self.values.tolist(),
        }
