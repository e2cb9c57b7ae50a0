"""`InvariantClassifier` and `InvariantRegressor`."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from kmmd.evidence import auditing, nuisances
from kmmd.evidence.findings import Audit
from kmmd.evidence.gauge import Gauge
from kmmd.frames import schema, selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.inputs import categories
from kmmd.support import checks, files
from kmmd.support.warning import warn
from kmmd.tables import network, screening, serving, splitting, training
from kmmd.tables.encoding import encoding
from kmmd.tables.network import Predictor, Shape
from kmmd.tables.tasks import Classes, Numbers, Task
from kmmd.tables.training import Examples, Goal

MOST_CLASSES = 1000
#: More validation rows than this would only take time.
MOST_VALIDATION_ROWS = 30_000


class _Invariant(TransformerMixin, BaseEstimator):
    """A network whose predictions come from a small discrete code that hides some columns.

    Args:
        hide: The names of the columns to hide, or their indices. They are no features, and
            predicting does not need them. Their combinations are hidden too.
        max_leak: The ceiling on the estimated leak on validation rows. At 1 there is no penalty,
            and the hidden columns are only dropped.
        continuous: The hidden columns to cut at their quartiles. Fractional numbers always are.
        within_class: Hide the columns only among the rows of each class, for equalized odds.
        units, levels: The code's size. By default it follows from the number of classes.
        hidden_units: The width of the layer before the code.
        validation_fraction: The share of rows that steers training. By default it is 0.2, and up
            to 0.33 for small tables.
        verbose: Show a progress bar.

    Attributes:
        leak_, target_met_, weight_: The leak on the validation rows, whether it met the target with
            a model that is not constant, and the penalty's weight there.
        audit_: The audit of the code on the validation rows. It has no certificate, since those
            rows chose the model: give `transform` of new rows to `kmmd.certify`.
        model_: The Keras model, which takes a dict of the raw columns.
        history_: The leak, the weight and the validation score after each round.
    """

    def __init__(
        self,
        hide: Sequence[str | int] | str | None = None,
        max_leak: float = 0.05,
        *,
        continuous: Sequence[str | int] | str | None = None,
        within_class: bool = False,
        units: int | None = None,
        levels: int | None = None,
        hidden_units: int = 64,
        validation_fraction: float | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hide = hide
        self.max_leak = max_leak
        self.continuous = continuous
        self.within_class = within_class
        self.units = units
        self.levels = levels
        self.hidden_units = hidden_units
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        checks.share("max_leak", self.max_leak)
        X = to_pandas(X)
        frame = selecting.as_frame(X)
        y = column_or_1d(to_pandas(y), warn=True)
        check_consistent_length(frame, y)
        target, task = self._target(y)
        hidden, features = self._split_columns(X, frame)
        groups = self._groups(X, frame, hidden)
        screening.check_groups(groups, target)

        seed = int(check_random_state(self.random_state).randint(2**24))
        train, held = self._split_rows(target, groups, seed)
        columns = schema.infer(features, train)
        screening.check_features(features, target)
        rows = Examples(schema.as_matrix(columns, features), target, groups)
        classes = self.classes_.astype(str) if self.within_class else None
        goal = (
            Goal(self.max_leak, self.within_class, classes)
            if groups and self.max_leak < 1
            else None
        )
        encoder = encoding(columns, rows.matrix[train])
        net = network.build(encoder, len(columns), self._shape(task), len(train), seed)
        label = ("hiding" if goal else "training") if self.verbose else None
        parts = rows.take(train), rows.take(held)
        steered, self.history_ = training.train(net, task, goal, parts, seed, label)

        self.model_ = serving.with_raw_columns(net, columns)
        self.columns_, self.hidden_ = columns, hidden
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X):
            self.feature_names_in_ = np.asarray(X.columns, object)
        self._all_columns = list(frame)
        self._validation = parts[1]._replace(matrix=network.codes_of(net, parts[1].matrix))
        self.leak_ = steered.leak if steered else self._unsteered_leak()
        self.weight_ = steered.weight if steered else 0.0
        self.target_met_ = steered.target_met if steered else bool(groups)
        self.__dict__.pop("audit_", None)
        return self

    @functools.cached_property
    def audit_(self) -> Audit | None:
        """Made when it is first read. It is None if nothing is hidden."""
        check_is_fitted(self)
        held = self._validation
        if not held.groups:
            return None
        labels = self.classes_.astype(str)[held.target] if self.within_class else None
        result = auditing.audit(held.matrix, held.named_groups, labels=labels, progress=False)
        return result.without_certificate("These rows chose the model, so they certify nothing.")

    def transform(self, X: Any) -> np.ndarray:
        """The code of each row."""
        return self._predictor().codes(self._features(X))

    def encode(self, X: Any) -> np.ndarray:
        """The network's inputs, before anything is hidden: for comparisons with other methods."""
        return self._predictor().encoded(self._features(X))

    def export(self, path: files.PathLike) -> None:
        """Write a SavedModel that loads without kmmd. `serve` takes a dict of the raw columns.

        Categories are strings, with "" for a missing one. All else is float32: NaN for a missing
        number, 0 or 1 for a boolean, and seconds since 1970 for a date. `features` gives the code.
        """
        self._predictor().export(path)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        units = self._predictor().network.get_layer("code").units
        return np.array([f"code_{unit}" for unit in range(units)], object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self.model_, self.columns_)

    def _outputs(self, X: Any) -> np.ndarray:
        predictor = self._predictor()
        return predictor.outputs(predictor.codes(self._features(X)))

    def _features(self, X: Any) -> pd.DataFrame:
        """A frame's columns go by name. An array has all columns, or all but the hidden ones."""
        X, names = to_pandas(X), [column.name for column in self.columns_]
        if is_frame(X) and (hasattr(self, "feature_names_in_") or set(names) <= set(map(str, X))):
            return X
        frame = selecting.as_frame(X)
        if frame.shape[1] not in (self.n_features_in_, len(names)):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        frame.columns = self._all_columns if frame.shape[1] == self.n_features_in_ else names
        return frame

    def _split_columns(self, X: Any, frame: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
        if self.hide is None and self.continuous is None:
            warn("`hide` names no column, so nothing is hidden.")
        hidden = selecting.chosen("hide", self.hide, X, frame)
        hidden += [
            c for c in selecting.chosen("continuous", self.continuous, X, frame) if c not in hidden
        ]
        if len(hidden) == frame.shape[1]:
            raise ValueError(
                f"X must have a column beside the hidden ones. It has {len(hidden)} feature(s)."
            )
        return hidden, frame.drop(columns=hidden)

    def _groups(
        self, X: Any, frame: pd.DataFrame, hidden: list[str]
    ) -> dict[Any, categories.Categories]:
        if not hidden:
            return {}
        cut = selecting.chosen("continuous", self.continuous, X, frame)
        given = {
            name: frame[name] if name in cut else nuisances.as_names(frame[name]) for name in hidden
        }
        return nuisances.read(given, len(frame), cut)

    def _split_rows(
        self, target: np.ndarray, groups: dict[Any, Any], seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Training and validation rows, each with every class and group in its proportion."""
        rows, share = len(target), self.validation_fraction
        if rows < 2:
            raise ValueError("X must have at least two rows. Received: 1 sample")
        if share is None:
            share = (
                min(np.clip(4000 / rows, 0.2, 0.33), MOST_VALIDATION_ROWS / rows)
                if groups
                else 0.15
            )
        elif checks.rate("validation_fraction", share) == 0:
            raise ValueError(f"`validation_fraction` must be above 0. Received: {share!r}")
        strata = [target] * (target.dtype.kind == "i") + [found.ids for found in groups.values()]
        return splitting.split(rows, share, strata, seed)

    def _shape(self, task: Task) -> Shape:
        units = task.code.units if self.units is None else self.units
        levels = task.code.levels if self.levels is None else self.levels
        hidden = checks.count("hidden_units", self.hidden_units, most=8192)
        return Shape(
            hidden, checks.count("units", units, most=64), levels, task.outputs, task.activation
        )

    def _unsteered_leak(self) -> float:
        held = self._validation
        if not held.groups:
            return math.nan
        classes = categories.categories("y", held.target) if self.within_class else None
        return (
            Gauge(nuisances.with_intersection(held.groups), classes, 1.0).measure(held.matrix).leak
        )

    def _target(self, y: np.ndarray) -> tuple[np.ndarray, Task]:
        """What the network learns from `y`."""
        raise NotImplementedError


class InvariantClassifier(ClassifierMixin, _Invariant):
    __doc__ = _Invariant.__doc__

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]

    def _target(self, y: np.ndarray) -> tuple[np.ndarray, Task]:
        checks.every_row("y", ~pd.isna(y), "a class in every row, and no NaN", y)
        if y.dtype.kind == "f":
            check_array(y, ensure_2d=False, input_name="y")
        check_classification_targets(y)
        self.classes_, target = np.unique(y, return_inverse=True)
        if not 2 <= len(self.classes_) <= MOST_CLASSES:
            found = "one class" if len(self.classes_) == 1 else f"{len(self.classes_):,} classes"
            raise ValueError(
                f"The label must have 2 to {MOST_CLASSES:,} classes. Received: {found}"
            )
        return target.astype("int32"), Classes.of(target)


class InvariantRegressor(RegressorMixin, _Invariant):
    __doc__ = _Invariant.__doc__

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)[:, 0]

    def _target(self, y: np.ndarray) -> tuple[np.ndarray, Task]:
        if self.within_class:
            raise ValueError("`within_class` needs classes, and a regressor has none.")
        y = check_array(y, ensure_2d=False, dtype="float64", input_name="y")
        task = Numbers(float(y.mean()), float(y.std()) or 1.0)
        return ((y - task.centre) / task.spread).astype("float32"), task
