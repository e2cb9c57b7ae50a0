"""The Keras models of a table. Each is a chain from `encoding` through `code` to `output`."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from kmmd.jobs.hiding.cells import Borders, CellOutputs, Scorers

_BATCH = 8192
#: The weight of the squared weights in the loss, times the number of rows.
PRIOR_STRENGTH = 12.0
#: The number of scorers, each of which leaves out one fold.
TOWERS = 4


@dataclasses.dataclass(frozen=True)
class Shape:
    hidden: int
    units: int
    levels: int
    outputs: int

    def codes(self, count: int) -> np.ndarray:
        """A code for each of that many cells, whose units run from -1 to 1."""
        digits = [
            [cell // self.levels**unit % self.levels for unit in range(self.units)]
            for cell in range(count)
        ]
        return np.linspace(-1, 1, self.levels).astype("float32")[digits]


def scorers(shape: Shape, groups: int, rows: int, seed: int) -> Scorers:
    # A squared error pulls harder than a cross-entropy, and needs more decay to match.
    decay = min(PRIOR_STRENGTH * (2 if shape.outputs == 1 else 0.5) / rows, 0.01)
    return Scorers(
        TOWERS, -(-shape.hidden // 2), shape.outputs, groups, decay, 8 * seed + 5, name="scorers"
    )


def chain(columns: int, parts: Sequence[keras.Layer], name: str = "network") -> keras.Model:
    x = table = keras.Input((columns,), dtype="float32", name="table")
    for part in parts:
        x = part(x)
    return keras.Model(table, x, name=name)


def with_borders(scoring: keras.Model, borders: Borders, values: np.ndarray) -> keras.Model:
    """The scorers' network with cells, and `values` as the outputs of each."""
    outputs = CellOutputs(borders.codes.tolist(), values.tolist(), name="output")
    return chain(scoring.input_shape[1], [*scoring.layers[1:], borders, outputs])


def apply(network: keras.Model, names: Sequence[str], matrix: np.ndarray) -> np.ndarray:
    def through(batch: np.ndarray) -> np.ndarray:
        x = ops.convert_to_tensor(batch)
        for name in names:
            x = network.get_layer(name)(x)
        return ops.convert_to_numpy(x)

    return np.concatenate([through(matrix[i : i + _BATCH]) for i in range(0, len(matrix), _BATCH)])


def up_to_code(network: keras.Model) -> keras.Model:
    names = [layer.name for layer in network.layers]
    return chain(network.input_shape[1], network.layers[1 : names.index("code") + 1], "coding")


def codes_of(network: keras.Model, matrix: np.ndarray) -> np.ndarray:
    names = [layer.name for layer in network.layers]
    return apply(network, names[1 : names.index("code") + 1], matrix)


def outputs_of(network: keras.Model, codes: np.ndarray) -> np.ndarray:
    """In float64, with probabilities that add up to 1."""
    names = [layer.name for layer in network.layers]
    outputs = apply(network, names[names.index("code") + 1 :], codes).astype(float)
    return outputs / outputs.sum(axis=1, keepdims=True) if outputs.shape[1] > 1 else outputs
