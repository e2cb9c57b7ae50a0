"""The Keras models of a table. Each is a chain from `encoding` through `code` to `output`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kmmd.jobs.hiding.cells import Borders, CellOutputs, Scorers
from kmmd.jobs.workflow.layers import TableEncoding
from kmmd.layers import Bottleneck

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
    activation: str | None  # of the outputs

    def codes(self, count: int) -> np.ndarray:
        """The first of a `Bottleneck`'s values, for that many cells."""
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


def build(encoding: TableEncoding, columns: int, shape: Shape, rows: int, seed: int) -> keras.Model:
    """The network whose code the penalty shapes, for training on that many rows.

    It has no dropout, since the penalty would hide the group only as long as that noise is there.
    """

    def options(place: int, name: str) -> dict[str, Any]:
        start = keras.initializers.GlorotUniform(8 * seed + place)
        return {"kernel_initializer": start, "dtype": "float32", "name": name}

    # A network that memorises its rows hides the group on those rows alone.
    # A code of more units has more to learn, and so gets less decay.
    decay = keras.regularizers.L2(min(PRIOR_STRENGTH / rows, 0.01) / shape.units**2)
    table = keras.Input((columns,), dtype="float32", name="table")
    x = layers.Dense(shape.hidden, "relu", kernel_regularizer=decay, **options(1, "hidden"))(
        encoding(table)
    )
    x = Bottleneck(
        shape.units,
        shape.levels,
        saturation_cost=0.01,
        kernel_regularizer=decay,
        **options(2, "code"),
    )(x)
    x = layers.Dense(max(32, shape.outputs), "tanh", **options(3, "head"))(x)
    x = layers.Dense(shape.outputs, shape.activation, **options(4, "output"))(x)
    return keras.Model(table, x, name="network")


def calibrate(
    network: keras.Model, matrix: np.ndarray, target: np.ndarray, mass: np.ndarray
) -> None:
    """Change the last layer as little as makes each code's probabilities its classes' shares."""
    cells, cell = np.unique(codes_of(network, matrix), axis=0, return_inverse=True)
    last = np.vstack(network.get_layer("output").get_weights()).astype(float)
    counts = np.ones((len(cells), last.shape[1]))
    np.add.at(counts, (cell.ravel(), target), mass)
    inputs = np.c_[_head(network, cells), np.ones(len(cells))]
    last += np.linalg.lstsq(
        inputs, np.log(counts / counts.sum(axis=1, keepdims=True)) - inputs @ last, 1e-4
    )[0]
    network.get_layer("output").set_weights([last[:-1], last[-1]])


def apply(network: keras.Model, names: Sequence[str], matrix: np.ndarray) -> np.ndarray:
    def through(batch: np.ndarray) -> np.ndarray:
        found = functools.reduce(
            lambda x, name: network.get_layer(name)(x), names, ops.convert_to_tensor(batch)
        )
        return ops.convert_to_numpy(found)

    return np.concatenate([through(matrix[i : i + _BATCH]) for i in range(0, len(matrix), _BATCH)])


def up_to_code(network: keras.Model) -> keras.Model:
    names = [layer.name for layer in network.layers]
    return chain(network.input_shape[1], network.layers[1 : names.index("code") + 1], "coding")


def codes_of(network: keras.Model, matrix: np.ndarray) -> np.ndarray:
    names = [layer.name for layer in network.layers]
    return apply(network, names[1 : names.index("code") + 1], matrix)


def _head(network: keras.Model, codes: np.ndarray) -> np.ndarray:
    kernel, bias = network.get_layer("head").get_weights()
    return np.tanh(codes.astype(float) @ kernel + bias)


def outputs_of(network: keras.Model, codes: np.ndarray) -> np.ndarray:
    """In float64, so that a row's result does not depend on the rows beside it."""
    starts = range(0, len(codes), _BATCH)
    return np.concatenate([_outputs_of(network, codes[i : i + _BATCH]) for i in starts])


def _outputs_of(network: keras.Model, codes: np.ndarray) -> np.ndarray:
    if isinstance(network.get_layer("output"), CellOutputs):
        found = apply(network, ["output"], codes).astype(float)
        return found / found.sum(axis=1, keepdims=True) if found.shape[1] > 1 else found
    kernel, bias = network.get_layer("output").get_weights()
    found = _head(network, codes) @ kernel + bias
    if network.get_layer("output").activation is not keras.activations.softmax:
        return found
    odds = np.exp(found - found.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
