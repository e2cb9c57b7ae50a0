"""A network of a schema's matrix, as a Keras model of the raw columns by name."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from kmmd.backend import backend
from kmmd.frames.schema import Column


def with_raw_columns(network: keras.Model, schema: Sequence[Column]) -> keras.Model:
    """The network, whose name must be "network", behind one input for each column.

    JAX has no strings, so there a column of categories takes their places in its vocabulary.
    """
    inputs, numbers = {}, []
    for index, column in enumerate(schema):
        is_text = column.vocabulary is not None and backend.has_strings
        dtype = "string" if is_text else "float32"
        x = inputs[column.name] = keras.Input((), dtype=dtype, name=column.served_name)
        # With a point in it, a layer's name cannot be that of an input.
        options: dict[str, Any] = {"name": f"column.{index}", "dtype": "float32"}
        if is_text:
            places = column.spellings() or {"\0": 0.0}
            x = layers.StringLookup(
                vocabulary=list(places), oov_token="\0unknown", name=f"lookup.{index}"
            )(x)
            table = np.array([0, *places.values()], "float32")[:, None]
            x = layers.Embedding(len(table), 1, "zeros", weights=table, trainable=False, **options)(
                x
            )
        else:
            x = layers.Reshape((1,), **options)(x)
        numbers.append(x)
    matrix = layers.Concatenate(name="columns.all", dtype="float32")(numbers)
    with keys_unlike_names():
        return keras.Model(inputs, network(matrix), name="table_model")


@contextlib.contextmanager
def keys_unlike_names() -> Iterator[None]:
    """Keras warns where a column's name is not that of its input. The keys work all the same."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        yield
