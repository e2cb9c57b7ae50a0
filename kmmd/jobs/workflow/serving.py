"""Networks of a schema's matrix, as a Keras model or a SavedModel of the raw columns by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from kmmd.backend import backend
from kmmd.editing.exporting import write_saved_model
from kmmd.frames.schema import Column
from kmmd.jobs.workflow.layers import Centring
from kmmd.support import files


def with_raw_columns(network: keras.Model, columns: Sequence[Column]) -> keras.Model:
    """The network, whose name must be "network", behind one input for each column."""
    inputs, matrix = _raw_columns(columns)
    for name, tensor in inputs.items():
        tensor.name = name  # Keras warns where a key is not its input's name
    model = keras.Model(inputs, network(matrix), name="table_model")
    for column in columns:
        inputs[column.name].name = column.served_name
    return model


def export(
    path: files.PathLike, endpoints: Mapping[str, keras.Model], columns: Sequence[Column] | None
) -> None:
    """Write a SavedModel that loads without kmmd.

    Args:
        endpoints: A network of the matrix for each, with "serve" first.
        columns: With these it takes a dict of raw columns, and with None the matrix itself.
    """
    if columns is None:
        inputs = matrix = keras.Input(endpoints["serve"].input_shape[1:], name="rows")
    else:
        if any(column.vocabulary is not None or column.origin for column in columns):
            backend.require_tensorflow(
                ValueError("Exporting columns of text or float64 needs KERAS_BACKEND=tensorflow.")
            )
        inputs, matrix = _raw_columns(columns)
    in_order = list(inputs.values()) if columns else [inputs]
    signature = keras.tree.map_structure(
        lambda x: keras.InputSpec(x.dtype, x.shape, name=x.name), inputs
    )

    def add(name: str, network: keras.Model) -> None:
        model = keras.Model(in_order, network(matrix))
        archive.track(model)
        archive.add_endpoint(
            name,
            lambda given: model([given[c.name] for c in columns] if columns else [given]),
            [signature],
        )

    archive = keras.export.ExportArchive()
    for endpoint in endpoints.items():
        add(*endpoint)
    write_saved_model(archive, path)


def _raw_columns(columns: Sequence[Column]) -> tuple[dict[str, Any], Any]:
    """An input for each column, and what `schema.as_matrix` would make of them.

    JAX has neither strings nor float64, so there the inputs are the columns of that matrix.
    """
    inputs, numbers = {}, []
    for index, column in enumerate(columns):
        is_text = column.vocabulary is not None and backend.has_strings
        is_centred = bool(column.origin) and backend.has_strings
        dtype = "string" if is_text else "float64" if is_centred else "float32"
        x = inputs[column.name] = keras.Input((), dtype=dtype, name=column.served_name)
        # With a point in it, a layer's name cannot be that of an input.
        options: dict[str, Any] = {"name": f"column.{index}", "dtype": "float32"}
        if is_text:
            places = column.spellings() or {"\0": 0.0}
            table = np.array([0, *places.values()], "float32")[:, None]
            lookup = layers.StringLookup(
                vocabulary=list(places), oov_token="\0unknown", name=f"lookup.{index}"
            )
            place = layers.Embedding(
                len(table), 1, "zeros", weights=table, trainable=False, **options
            )
            numbers.append(place(lookup(x)))
        else:
            x = Centring(column.origin, name=f"centring.{index}")(x) if is_centred else x
            numbers.append(layers.Reshape((1,), **options)(x))
    return inputs, layers.Concatenate(name="columns.all", dtype="float32")(numbers)
