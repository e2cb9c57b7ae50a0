"""A fitted autoencoder behind the columns that it reads."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers
from sklearn.utils.validation import check_array

from kmmd.editing import exporting
from kmmd.erasing.coding import Autoencoder
from kmmd.frames import schema, selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.frames.schema import Column
from kmmd.support import files
from kmmd.tables import serving


@dataclasses.dataclass(frozen=True, eq=False)
class Erasure:
    """All that applying an eraser takes. It holds no row of the data.

    Its code is continuous, and so has no certificate: its leak is what attackers found.
    """

    autoencoder: Autoencoder
    columns: Sequence[Column]
    given: Sequence[str]  # the names of all columns that fitting got, the hidden ones included
    by_name: bool  # whether those came with the rows

    @property
    def code_names(self) -> list[str]:
        return [f"code_{unit}" for unit in range(self.autoencoder.encoder.width)]

    def transform(self, X: Any) -> np.ndarray:
        """The code of each row. `Eraser.transform` has the details."""
        return self.autoencoder.encoder(as_finite_matrix(self.columns, self._features(X)))

    predict = transform

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Codes as rows in the original columns. `Eraser.inverse_transform` has the details."""
        X, names = to_pandas(X), self.code_names
        code = check_array(X[names] if is_frame(X) and set(names) <= set(X) else X, input_name="X")
        if code.shape[1] != len(names):
            raise ValueError(
                f"X must be a code of {len(names)} units, as `transform` gives. "
                f"Received: {code.shape[1]} columns"
            )
        return self.autoencoder.decode(code)

    def export(self, path: files.PathLike) -> None:
        """Write a SavedModel. `Eraser.export` has the details."""
        network = self._network()
        model = serving.with_raw_columns(network, self.columns) if self.by_name else network
        with serving.keys_unlike_names():
            exporting.export(model, path)

    def _features(self, X: Any) -> pd.DataFrame:
        """A frame's columns go by name. An array has all columns, or all but the hidden ones."""
        X, names = to_pandas(X), [column.name for column in self.columns]
        if is_frame(X) and (self.by_name or set(names) <= set(map(str, X))):
            return selecting.select(X, names)
        frame = selecting.as_frame(X)
        if frame.shape[1] not in (len(self.given), len(names)):
            raise ValueError(
                f"X has {frame.shape[1]} features, but Eraser is expecting {len(self.given)} "
                "features as input"
            )
        return frame.set_axis(self.given if frame.shape[1] == len(self.given) else names, axis=1)

    def _network(self) -> keras.Model:
        encoder = self.autoencoder.encoder

        def dense(x: Any, kernel: np.ndarray, bias: np.ndarray, **options: Any) -> Any:
            layer = layers.Dense(len(bias), kernel_initializer="zeros", dtype="float32", **options)
            result = layer(x)
            layer.set_weights([kernel, bias])
            return result

        rows = keras.Input((len(self.columns),), dtype="float32", name="rows")
        # The centre is subtracted first, or float32 would lose a column that lies far from 0.
        x = layers.Rescaling(1.0, (-encoder.centre).tolist(), dtype="float32")(rows)
        x = dense(x, encoder.projection, np.zeros(encoder.projection.shape[1]))
        if len(encoder.hidden_bias):
            hidden = dense(x, encoder.hidden_kernel, encoder.hidden_bias, activation="relu")
            x = layers.Concatenate(dtype="float32")([x, hidden])
        code = dense(x, encoder.code_kernel, encoder.code_bias, name="code")
        return keras.Model(rows, code, name="network")


def numeric_schema(features: pd.DataFrame) -> list[Column]:
    columns = schema.infer(features)
    if text := [column.name for column in columns if column.vocabulary is not None]:
        raise ValueError(
            f"The column {text[0]!r} holds text, and an eraser takes numbers. Hide it, encode it, "
            "or leave it out (--ignore)."
        )
    return columns


def as_finite_matrix(columns: Sequence[Column], frame: pd.DataFrame) -> np.ndarray:
    """The schema refuses infinite values and text. An eraser cannot fill in missing ones either."""
    matrix = schema.as_matrix(columns, frame)
    if (missing := np.isnan(matrix)).any():
        row, place = np.unravel_index(missing.argmax(), missing.shape)
        raise ValueError(
            f"The column {columns[place].name!r} has a missing value (NaN) in "
            f"{frame.index.name or 'row'} {frame.index[row]}, and {missing.any(axis=1).sum():,} "
            "rows have one. Fill them in, or remove those rows."
        )
    return matrix
