"""What the estimators of all jobs share: finding the columns of new rows, and being stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kmmd.frames import annotated, schema, selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.frames.schema import Column
from kmmd.jobs.workflow import stored
from kmmd.jobs.workflow.reading import Layout
from kmmd.support import files
from kmmd.support.version import ESTIMATOR_FORMAT


class Stored:
    """An object whose pickle holds plain data and arrays.

    A public subclass sets `__module__ = "kmmd"`, so that a pickle names no inner module either.
    """

    #: Attributes that are made when they are first read, and are not stored.
    _made_on_demand: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        state = {key: x for key, x in vars(self).items() if key not in self._made_on_demand}
        return {"format": ESTIMATOR_FORMAT, "state": stored.to_plain(state)}

    def __setstate__(self, plain: dict[str, Any]) -> None:
        if plain["format"] > ESTIMATOR_FORMAT:
            raise ValueError(f"This model has format {plain['format']}. Upgrade kmmd to read it.")
        vars(self).update(stored.from_plain(plain["state"]))


class Estimator(Stored, BaseEstimator):
    """A scikit-learn estimator on the columns of a table, which `kmmd.load` can open.

    Its fitted attributes end in an underscore, and hold what `stored` can store.
    """

    columns_: list[Column]
    given_columns_: list[str]
    hidden_: list[str]
    random_state: Any

    def export(self, path: files.PathLike) -> None:
        """Write a SavedModel that loads without kmmd."""
        raise NotImplementedError

    def output_columns(self, matrix: np.ndarray) -> dict[str, Any]:
        """What `kmmd predict` writes, by name, for rows that `schema.as_matrix` gave."""
        raise NotImplementedError

    def some_columns(self, matrix: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        """Those of `output_columns`, worked out in pieces, since there may be many others."""
        pieces = map(self.output_columns, np.array_split(matrix, len(matrix) // 20_000 + 1))
        chosen = [[piece[name] for name in names] for piece in pieces]
        return [np.concatenate(parts) for parts in zip(*chosen, strict=True)]

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**24))

    def _set_fitted(self, layout: Layout, columns: Sequence[Column], **attributes: Any) -> None:
        """The last step of a fit, and the only one that changes the estimator.

        So a fit that fails leaves an earlier one whole.
        """
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.columns_, self.given_columns_ = list(columns), layout.names
        self.hidden_, self.n_features_in_ = layout.hidden, len(layout.names)
        if layout.by_name:
            self.feature_names_in_ = np.array(layout.names, object)
        self.__dict__.update(attributes)

    def _features(self, X: Any) -> pd.DataFrame:
        """A frame's columns go by name. An array has all columns, or all but the hidden ones."""
        check_is_fitted(self)
        names = [column.name for column in self.columns_]
        X = to_pandas(X, names)
        if is_frame(X) and (hasattr(self, "feature_names_in_") or set(names) <= set(map(str, X))):
            return selecting.select(X, names)
        frame = selecting.as_frame(annotated.without_annotations(X))
        shown = [name for name in self.given_columns_ if name not in self.hidden_]
        for order in (self.given_columns_, shown, names):
            if len(order) == frame.shape[1]:
                return frame.set_axis(order, axis=1)
        raise ValueError(
            f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
            f"{self.n_features_in_} features as input"
        )

    def _matrix(self, X: Any) -> np.ndarray:
        features = self._features(X)
        matrix = schema.as_matrix(self.columns_, features)
        schema.check_blanks(self.columns_, matrix)
        return matrix

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "columns_")

    def __dir__(self) -> list[str]:
        """Without what is made on demand, since a notebook reads every attribute that it finds."""
        names = set(object.__dir__(self)) - set(self._made_on_demand)
        return [name for name in names if hasattr(self, name)]


def class_columns(classes: np.ndarray, decided: np.ndarray, chances: np.ndarray) -> dict[str, Any]:
    """A classifier's `output_columns`. `decided` holds each row's place in `classes`."""
    named = {f"probability_{name}": x for name, x in zip(classes, chances.T, strict=True)}
    return {"prediction": classes[decided], **named}
