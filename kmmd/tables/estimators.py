"""`InvariantClassifier` and `InvariantRegressor`."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted

from kmmd.evidence import gauge, verdict
from kmmd.evidence.audit.result import Audit
from kmmd.evidence.leak import listing
from kmmd.frames import selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.support import checks, files
from kmmd.support.warning import warn
from kmmd.tables import candidates, serving, training
from kmmd.tables.candidates import Candidate
from kmmd.tables.encoding import encoding
from kmmd.tables.examples import Examples
from kmmd.tables.given import Given
from kmmd.tables.network import Predictor, Shape
from kmmd.tables.tally import Tally
from kmmd.tables.tasks import Classes, Numbers, Task
from kmmd.tables.training import Goal, Lesson

MOST_CLASSES = 1000
OBJECTIVES = ("accuracy", "ranking")


class _Invariant(TransformerMixin, BaseEstimator):
    """What the two estimators share."""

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

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, nuisance: Any = None, units: Any = None
    ) -> Self:
        """Learn to predict `y` from a code that hides the nuisances.

        Args:
            X: A frame of pandas, Polars or Arrow, or an array.
            y: The label of each row.
            sample_weight: A weight for each row. It counts in the loss, the penalty and the leak.
            nuisance: What to hide beside the columns in `hide`, in the forms of `kmmd.audit`.
            units: An id for each row, where rows are related. A unit stays on one side of the
                validation split, and counts once in the leak.

        Returns:
            The estimator.

        Raises:
            ValueError: Before any training, if a column is unknown, a nuisance has one group or a
                missing value, a weight is negative or missing, or `y` does not fit the objective.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        checks.share("max_leak", self.max_leak)
        X = to_pandas(X)
        given = Given.read(X, y, self.hide, self.continuous, nuisance, sample_weight, units)
        seed = int(check_random_state(self.random_state).randint(2**24))
        columns, parts = given.prepare(self._target(given.y), self.validation_fraction, seed)
        task, parts = self._task(parts)
        classes = self.classes_.tolist() if self.within_class else None
        goal = (
            Goal(self.max_leak, *(rows.judged(classes) for rows in parts)) if given.groups else None
        )
        if goal:
            goal.validation.require_two_groups()
        lesson = Lesson(
            *parts, encoding(columns, parts[0].matrix), task, self._shape(task), goal, seed
        )
        if (
            goal
            and lesson.is_penalised
            and (text := gauge.resolution_warning(goal.validation, self.max_leak))
        ):
            warn(text)
        label = "hiding" if lesson.is_penalised else "training"
        trained = training.train(lesson, label if self.verbose else None)
        offered = list(candidates.offered(lesson, trained))
        chosen = min(offered, key=lambda candidate: candidate.rank)
        if lesson.is_penalised:
            self._warn_of(chosen, offered[0])

        self.model_ = serving.with_raw_columns(chosen.build(), columns)
        self.unhidden_ = (
            self.model_.get_layer("network") if chosen is offered[0] else offered[0].build()
        )
        self.columns_, self.hidden_ = columns, given.hidden
        self.n_features_in_, self._all_columns = len(given.names), given.names
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X):
            self.feature_names_in_ = np.asarray(X.columns, object)
        self.leak_, self.weight_, self.history_ = chosen.leak, trained.weight, trained.history
        self.verdict_, self.reason_, self.target_met_ = chosen.verdict[:3]
        self.candidates_ = pd.DataFrame(
            [(c.name, c.score, c.leak, c.verdict.outcome, c is chosen) for c in offered],
            columns=["candidate", "score", "leak", "verdict", "chosen"],
        )
        self._tally = Tally.of(parts[1]._replace(matrix=chosen.codes), classes) if goal else None
        self.__dict__.pop("audit_", None)
        return self

    @functools.cached_property
    def audit_(self) -> Audit | None:
        """The audit of the code on the validation rows, made when it is first read.

        It has no certificate, since those rows chose the model. It is None if nothing is hidden.
        """
        check_is_fitted(self)
        return self._tally.audit() if self._tally else None

    def transform(self, X: Any) -> np.ndarray:
        """Give the code of each row, for `kmmd.certify`.

        Args:
            X: A frame with the feature columns, by name; or an array, with or without the hidden
                columns.

        Returns:
            An array of float32 with a column for each unit of the code.

        Raises:
            ValueError: If a column is lacking, or holds text in place of numbers.
        """
        return self._predictor().codes(self._features(X))

    def encode(self, X: Any) -> np.ndarray:
        """Give the network's inputs, before anything is hidden, for comparisons with other methods.

        Args:
            X: As for `transform`.

        Returns:
            An array of float32.

        Raises:
            ValueError: As `transform` does.
        """
        return self._predictor().encoded(self._features(X))

    def export(self, path: files.PathLike) -> None:
        """Write a SavedModel that loads without kmmd. `serve` takes a dict of the raw columns.

        Categories are strings, with "" for a missing one. All else is float32: NaN for a missing
        number, 0 or 1 for a boolean, and seconds since 1970 for a date. `features` gives the code.

        Args:
            path: The folder to write.

        Raises:
            FileExistsError: If `path` holds something other than a SavedModel.
            ValueError: For columns of text on the JAX backend, which has no strings.
        """
        self._predictor().export(path)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that `transform` gives.

        Args:
            input_features: Not used.

        Returns:
            `code_0`, `code_1` and so on.
        """
        units = self._predictor().network.get_layer("code").units
        return np.array([f"code_{unit}" for unit in range(units)], object)

    def __dir__(self) -> list[str]:
        """Without `audit_`, since a notebook reads every fitted attribute that it finds."""
        return [name for name in object.__dir__(self) if name != "audit_" and hasattr(self, name)]

    def __getstate__(self) -> dict[str, Any]:
        """Without `audit_`, whose pictures hold single rows."""
        return {key: value for key, value in super().__getstate__().items() if key != "audit_"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.2 kept the validation rows themselves, and had no verdict."""
        super().__setstate__(state)
        if (rows := self.__dict__.pop("_validation", None)) is None:
            return
        classes = self.classes_.tolist() if self.within_class else None
        self._tally = Tally.of(rows, classes) if rows.groups else None
        found = candidates.NOTHING_HIDDEN
        if self._tally:
            found = verdict.judge(self._tally.leak, self.max_leak, len(rows.target))
        if found.passes and not self.target_met_:
            found = verdict.Verdict("undecided", "The fit did not count it as met.", passes=False)
        self.verdict_, self.reason_ = found[:2]
        self.target_met_ = self.target_met_ and found.outcome != "missed"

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

    def _warn_of(self, chosen: Candidate, unhidden: Candidate) -> None:
        if chosen.verdict.outcome != "met":
            outcome = "is undecided" if chosen.verdict.passes else "was not met"
            warn(f"max_leak={self.max_leak:g} {outcome}. {chosen.verdict.reason}")
        count = chosen.outputs.shape[1]
        now, before = (
            np.bincount(c.outputs.argmax(axis=1), minlength=count) for c in (chosen, unhidden)
        )
        if count > 2 and (lost := (now == 0) & (before > 0.25 * before.sum() / count)).any():
            warn(
                f"Hiding has lost the classes {listing(self.classes_[lost].tolist())}: they are "
                "never predicted."
            )

    def _shape(self, task: Task) -> Shape:
        units = task.code.units if self.units is None else self.units
        levels = task.code.levels if self.levels is None else self.levels
        hidden = checks.count("hidden_units", self.hidden_units, most=8192)
        units, levels = (
            checks.count("units", units, most=64),
            checks.count("levels", levels, 2, 2**16),
        )
        if 2 < task.outputs > levels**units:
            warn(
                f"A code of {levels**units} cells cannot name all {task.outputs} classes, so some "
                "will be lost. Raise `units` or `levels`."
            )
        return Shape(hidden, units, levels, task.outputs, task.activation)

    def _target(self, y: np.ndarray) -> np.ndarray:
        """`y` as class numbers or as floats."""
        raise NotImplementedError

    def _task(self, parts: tuple[Examples, Examples]) -> tuple[Task, tuple[Examples, Examples]]:
        """What the networks learn, and the training and validation rows in its terms."""
        raise NotImplementedError


class InvariantClassifier(ClassifierMixin, _Invariant):
    """A classifier whose predictions come from a small discrete code that hides some columns.

    Args:
        hide: The names of the columns to hide, or their indices. They are no features, and
            predicting does not need them. Their combinations are hidden too.
        max_leak: The ceiling on the estimated leak on validation rows. At 1 there is no penalty,
            and the hidden columns are only dropped.
        objective: `"accuracy"`, or for two classes `"ranking"`, which gives calibrated
            probabilities in ten steps, chosen for their AUC.
        continuous: The nuisances to cut at their quartiles. Fractional numbers of many values
            always are.
        within_class: Hide the columns only among the rows of each class, for equalized odds.
        units: The number of the code's units. By default it follows from the number of classes.
        levels: The number of values that each unit takes.
        hidden_units: The width of the layer before the code.
        validation_fraction: The share of rows that steers training. By default it is 0.2, and up
            to 0.33 for small tables.
        random_state: The seed of the split and of training.
        verbose: Show a progress bar.

    Attributes:
        verdict_ (str): `"met"`, `"missed"` or `"undecided"`, on the validation rows.
        reason_ (str): Why, in plain words.
        target_met_ (bool): Whether the estimated leak is within the target, and nothing refutes it.
        leak_ (float): That estimate.
        candidates_ (DataFrame): The score and the leak of each model that training offered.
        model_ (keras.Model): The chosen one, which takes a dict of the raw columns.
        weight_ (float): The penalty's weight in the penalised candidate.
        history_ (dict): Its leak, weight and validation score after each round.
    """

    objective = "accuracy"  # for estimators that were pickled without one

    def __init__(
        self,
        hide: Sequence[str | int] | str | None = None,
        max_leak: float = 0.05,
        *,
        objective: str = "accuracy",
        continuous: Sequence[str | int] | str | None = None,
        within_class: bool = False,
        units: int | None = None,
        levels: int | None = None,
        hidden_units: int = 64,
        validation_fraction: float | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            hide,
            max_leak,
            continuous=continuous,
            within_class=within_class,
            units=units,
            levels=levels,
            hidden_units=hidden_units,
            validation_fraction=validation_fraction,
            random_state=random_state,
            verbose=verbose,
        )
        self.objective = objective

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give each class's share among the rows that have the same code.

        Args:
            X: As for `transform`.

        Returns:
            An array with a column for each of `classes_`.

        Raises:
            ValueError: As `transform` does.
        """
        return self._outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        """Give the likeliest class of each row.

        Args:
            X: As for `transform`.

        Returns:
            An array of the classes, as `y` named them.

        Raises:
            ValueError: As `transform` does.
        """
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]

    def _target(self, y: np.ndarray) -> np.ndarray:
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
        if checks.choice("objective", self.objective, OBJECTIVES) == "ranking" and target.max() > 1:
            raise ValueError(
                f'The objective "ranking" needs two classes. Received: {target.max() + 1}'
            )
        return target.astype("int32")

    def _task(self, parts: tuple[Examples, Examples]) -> tuple[Task, tuple[Examples, Examples]]:
        objective = checks.choice("objective", self.objective, OBJECTIVES)
        return Classes.of(parts[0], len(self.classes_), objective), parts


class InvariantRegressor(RegressorMixin, _Invariant):
    """A regressor whose predictions come from a small discrete code that hides some columns.

    Its attributes are those of `InvariantClassifier`.

    Args:
        hide: The names of the columns to hide, or their indices.
        max_leak: The ceiling on the estimated leak on validation rows.
        continuous: The nuisances to cut at their quartiles.
        within_class: It must stay False, since there are no classes.
        units: The number of the code's units; 1 by default.
        levels: The number of values that each unit takes; 10 by default.
        hidden_units: The width of the layer before the code.
        validation_fraction: The share of rows that steers training.
        random_state: The seed of the split and of training.
        verbose: Show a progress bar.
    """

    def predict(self, X: Any) -> np.ndarray:
        """Give the mean label among the rows that have the same code.

        Args:
            X: As for `transform`.

        Returns:
            An array with a number for each row.

        Raises:
            ValueError: As `transform` does.
        """
        return self._outputs(X)[:, 0]

    def _target(self, y: np.ndarray) -> np.ndarray:
        if self.within_class:
            raise ValueError("`within_class` needs classes, and a regressor has none.")
        return check_array(
            y.astype(object) if y.dtype.kind in "US" else y,
            ensure_2d=False,
            dtype="float64",
            input_name="y",
        )

    def _task(self, parts: tuple[Examples, Examples]) -> tuple[Task, tuple[Examples, Examples]]:
        task = Numbers(float(parts[0].target.mean()), float(parts[0].target.std()) or 1.0)
        first, second = (
            rows._replace(target=((rows.target - task.centre) / task.spread).astype("float32"))
            for rows in parts
        )
        return task, (first, second)
