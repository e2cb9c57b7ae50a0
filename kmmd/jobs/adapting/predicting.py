"""A fitted model applied to inputs, in NumPy and as a Keras network.

A model is a dict of arrays, so that it can be stored. Its `"weights"` and `"bias"` give the logits.
An adapted one applies them to what its `"projection"`, `"offset"`, `"slack"` and `"landmarks"` make
of the inputs.
"""

from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import special

from kmmd.backend import Tensor
from kmmd.jobs.adapting import embedding, inputs
from kmmd.jobs.adapting.inputs import Encoding, Matrix

Model = dict[str, Any]


def probabilities(encoding: Encoding, model: Model, matrix: Matrix) -> np.ndarray:
    blocks = (inputs.encode(encoding, matrix[rows]) for rows in inputs.blocks(matrix.shape[0]))
    return special.softmax(np.concatenate([logits(model, x) for x in blocks]), axis=1)


def logits(model: Model, encoded: Matrix) -> np.ndarray:
    outputs = []
    for rows in inputs.blocks(encoded.shape[0]):
        x = encoded[rows]
        if "projection" in model:
            components = x @ model["projection"] - model["offset"]
            x = embedding.expanded(components, model["slack"], model["landmarks"])
        outputs.append(x @ model["weights"].astype(float) + model["bias"])
    return np.concatenate(outputs)


def network(encoding: Encoding, model: Model, columns: int) -> keras.Model:
    """`probabilities`, of a dense matrix."""

    def normalized(x: Tensor) -> Tensor:
        return x * ops.rsqrt(ops.sum(x * x, axis=1, keepdims=True) + model["slack"])

    def apply(matrix: Tensor) -> Tensor:
        x = inputs.encode_tensor(encoding, matrix)
        if "projection" in model:
            x = ops.matmul(x, model["projection"]) - model["offset"]
            near = embedding.GAUSSIAN(normalized(x[:, : embedding.LEADING]), model["landmarks"])
            x = ops.concatenate([near, normalized(x)], axis=1)
        return ops.softmax(ops.matmul(x, model["weights"]) + model["bias"])

    matrix = keras.Input((columns,), dtype="float32")
    layer = keras.layers.Lambda(apply, output_shape=model["bias"].shape, dtype="float32")
    return keras.Model(matrix, layer(matrix))
