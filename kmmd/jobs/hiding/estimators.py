"""`InvariantClassifier` and `InvariantRegressor`."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kmmd.evidence import auditing, counted_rows, verdict
from kmmd.evidence.leak import Leak
from kmmd.evidence.outputs import is_yes_or_no
from kmmd.evidence.report.audit import Audit
from kmmd.evidence.rows import Rows, WithinClass, class_named
from kmmd.frames.columns import as_text, to_pandas
from kmmd.jobs.hiding import fitting, network, tasks
from kmmd.jobs.hiding.fitting import Fit
from kmmd.jobs.hiding.tasks import Classes, Flagging, Numbers, Task
from kmmd.jobs.workflow import reading, serving, splitting
from kmmd.jobs.workflow.estimator import Estimator, class_columns
from kmmd.jobs.workflow.reading import Layout
from kmmd.support import anonymity, checks, files
from kmmd.support.warning import warn

OBJECTIVES = ("accuracy", "ranking")


class _Invariant(TransformerMixin, Estimator):
    """What the two estimators share."""

    __metadata_request__fit = {"nuisance": True, "units": True}  # noqa: RUF012
    _made_on_demand = ("audit_", "model_")
    network_: keras.Model
    verdict_: str
    reason_: str
    target_met_: bool
    _leak: Leak
    _counts: dict[str, Any] | None

    def __init__(
        self,
        hide: Sequence[str | int] | str | None = None,
        max_leak: float = 0.05,
        *,
        continuous: Sequence[str | int] | str | bool | None = None,
        within_class: WithinClass = False,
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
            sample_weight: A weight for each row. It counts in the loss and in the leak.
            nuisance: What to hide beside the columns in `hide`, in the forms of `kmmd.audit`.
            units: An id for each row, where rows are related. A unit stays on one side of the
                validation split, and counts once in the leak.

        Returns:
            The estimator.

        Raises:
            ValueError: Before any training, if a column is unknown, a nuisance has one group or is
                known in too few rows, a weight is negative or missing, or `y` does not fit the
                objective. An earlier fit then stays as it was.
        """
        fit = self.fit_rows(*self.read_rows(X, y, sample_weight, nuisance, units))
        if not self.hidden_ and nuisance is None:
            warn("`hide` names no column, so nothing is hidden.")
        elif self.max_leak < 1 and not self.target_met_:
            warn(verdict.warning(self.max_leak, self.verdict_, f"{self.reason_} {fit.advice}"))
        return self

    def read_rows(
        self, X: Any, y: Any, sample_weight: Any, nuisance: Any, units: Any
    ) -> tuple[Rows, Layout]:
        """The first half of `fit`."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        hiding = {"hide": self.hide, "continuous": self.continuous, "nuisance": nuisance}
        return reading.read(X, self._labels(y), **hiding, weights=sample_weight, units=units, y=y)

    def fit_rows(self, rows: Rows, layout: Layout) -> Fit:
        """The second half of `fit`, which `kmmd.hide` calls with the rows that it has read."""
        fit = fitting.fit(self, rows, self._task, self._seed())
        chosen, validation = fit.chosen, fit.problem.validation
        is_judged = bool(validation.named)
        learnt = {}
        if isinstance(fit.problem.task, Classes):
            learnt["classes_"] = pd.Series(validation.labels.names).to_numpy()
            learnt["threshold_"] = chosen.flagging and chosen.flagging.threshold
            learnt["positive_"] = (
                chosen.flagging and validation.labels.names[chosen.flagging.positive]
            )
        self._set_fitted(
            layout,
            fit.columns,
            **learnt,
            network_=fit.network,
            leak_=chosen.leak.value if chosen.leak else math.nan,
            history_=fit.trained.history,
            verdict_=chosen.verdict.verdict,
            reason_=chosen.verdict.reason
            + (" That is on the validation rows." if is_judged else ""),
            target_met_=chosen.verdict.is_met,
            candidates_=fit.table(),
            _leak=chosen.leak,
            _counts=counted_rows.count(chosen.codes, validation) if is_judged else None,
        )
        return fit

    @functools.cached_property
    def model_(self) -> keras.Model:
        """The chosen model, which takes a dict of the raw columns."""
        check_is_fitted(self)
        return serving.with_raw_columns(self.network_, self.columns_)

    @functools.cached_property
    def audit_(self) -> Audit | None:
        """The audit of the code on the validation rows, made when it is first read.

        It has no certificate, since those rows chose the model. It is None if nothing is hidden.
        """
        check_is_fitted(self)
        return auditing.of_counts(self._counts, self._leak, None) if self._counts else None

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
        matrix = self._matrix(X)
        return network.codes_of(self.network_, matrix)

    def encode(self, X: Any) -> np.ndarray:
        """Give the network's inputs, before anything is hidden, for comparisons with other methods.

        Args:
            X: As for `transform`.

        Returns:
            An array of float32.

        Raises:
            ValueError: As `transform` does.
        """
        matrix = self._matrix(X)
        return network.apply(self.network_, ["encoding"], matrix)

    def export(self, path: files.PathLike) -> None:
        """Write a SavedModel that loads without kmmd. `serve` takes a dict of the raw columns.

        Categories are strings, with "" for a missing one. All else is float32: NaN for a missing
        number, 0 or 1 for a boolean, and seconds since 1970 for a date. A column with an `origin`
        in `columns_` is float64. `features` gives the code. With `rate`, `flagged` gives the
        decision.

        Args:
            path: The folder to write.

        Raises:
            FileExistsError: If `path` holds something other than a SavedModel.
            ValueError: For columns of text on the JAX backend, which has no strings.
        """
        check_is_fitted(self)
        endpoints = {"serve": self.network_, "features": network.up_to_code(self.network_)}
        serving.export(path, endpoints | self._other_endpoints(), self.columns_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that `transform` gives.

        Args:
            input_features: Not used.

        Returns:
            `code_0`, `code_1` and so on.
        """
        check_is_fitted(self)
        units = self.network_.get_layer("code").units
        return np.array([f"code_{unit}" for unit in range(units)], object)

    def output_columns(self, matrix: np.ndarray) -> dict[str, Any]:
        codes = network.codes_of(self.network_, matrix)
        outputs = self._named_outputs(network.outputs_of(self.network_, codes))
        return outputs | dict(zip(self.get_feature_names_out(), codes.T, strict=True))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _hides_columns(self) -> bool:
        return self.hide is not None and np.size(self.hide) > 0

    def _outputs(self, X: Any) -> np.ndarray:
        matrix = self._matrix(X)
        return network.outputs_of(self.network_, network.codes_of(self.network_, matrix))

    def _other_endpoints(self) -> dict[str, keras.Model]:
        return {}

    def _labels(self, y: Any) -> Any:
        raise NotImplementedError

    def _task(self, rows: Rows) -> tuple[Task, Rows]:
        """What the networks learn, and the rows with their labels in its terms."""
        raise NotImplementedError

    def _named_outputs(self, outputs: np.ndarray) -> dict[str, Any]:
        raise NotImplementedError


class InvariantClassifier(ClassifierMixin, _Invariant):
    """A classifier whose predictions come from a small discrete code that hides some columns.

    Args:
        hide: The names of the columns to hide, or their indices. They are no features, and
            predicting does not need them. Their combinations are hidden too. They may be missing in
            most rows.
        max_leak: The ceiling on the estimated leak on validation rows. At 1 the hidden columns
            are only dropped.
        objective: `"accuracy"`, or for two classes `"ranking"`, which gives calibrated
            probabilities in ten steps, chosen for their AUC.
        rate: For two classes, the share of rows that `predict` flags as the positive class.
        positive: The class that `rate` flags. By default it is 1 or true, or else the rarer one.
        continuous: The nuisances to cut at their quartiles, or True for all. Fractional numbers of
            many values always are.
        within_class: True hides the columns among the rows of each class, for equalized odds. A
            list of classes hides them among the rows of those classes alone.
        units: The number of the code's units. By default it follows from the number of classes.
        levels: The number of values that each unit takes.
        hidden_units: Twice the width of each of the four scorers.
        validation_fraction: The share of rows that steers training. By default it is 0.2, and up
            to 0.33 for small tables.
        random_state: The seed of the split and of training.
        verbose: Show a progress bar.

    Attributes:
        verdict_ (str): `"met"`, `"missed"` or `"undecided"`, on the validation rows.
        reason_ (str): Why, in plain words.
        target_met_ (bool): Whether the verdict is `"met"`.
        leak_ (float): The estimated leak on the validation rows.
        candidates_ (DataFrame): The score and the leak of each model that training offered.
        threshold_ (float | None): With `rate`, the probability above which a row is flagged.
        history_ (dict): The scorers' loss and validation score after each round of training.
    """

    __module__ = "kmmd"
    classes_: np.ndarray
    positive_: Any
    threshold_: float | None

    def __init__(
        self,
        hide: Sequence[str | int] | str | None = None,
        max_leak: float = 0.05,
        *,
        objective: str = "accuracy",
        rate: float | None = None,
        positive: Any = None,
        continuous: Sequence[str | int] | str | bool | None = None,
        within_class: WithinClass = False,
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
        self.rate = rate
        self.positive = positive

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
        """Give the likeliest class of each row or, with `rate`, whether it is flagged.

        Args:
            X: As for `transform`.

        Returns:
            An array of the classes, as `y` named them.

        Raises:
            ValueError: As `transform` does.
        """
        return self._named_outputs(self._outputs(X))["prediction"]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy.

        Args:
            X: As for `transform`.
            y: The true classes. A model that `kmmd hide` made names its classes as text, and then
                numbers and booleans are compared as text.
            sample_weight: A weight for each row.

        Returns:
            The share of rows that `predict` gets right.

        Raises:
            ValueError: As `transform` does.
        """
        check_is_fitted(self)
        if isinstance(self.classes_[0], str):
            y = as_text(pd.Series(np.ravel(to_pandas(y))))
        return super().score(X, y, sample_weight)

    def flagging(self) -> Flagging | None:
        """How `predict` decides, if it is not for the likeliest class."""
        if self.threshold_ is None:
            return None
        return Flagging(self.classes_.tolist().index(self.positive_), self.threshold_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self._hides_columns  # it may decide the label
        return tags

    def _other_endpoints(self) -> dict[str, keras.Model]:
        if not (flagging := self.flagging()):
            return {}
        table = keras.Input(self.network_.input_shape[1:])
        is_flagged = self.network_(table)[:, flagging.positive] > flagging.threshold
        return {"flagged": keras.Model(table, is_flagged)}

    def _labels(self, y: Any) -> Any:
        return reading.classes(y)

    def _task(self, rows: Rows) -> tuple[Task, Rows]:
        objective = checks.choice("objective", self.objective, OBJECTIVES)
        rows = reading.with_own_classes(rows, splitting.people(rows))
        names = rows.labels.names
        if len(names) > 2 and (objective == "ranking" or self.rate is not None):
            needs = 'The objective "ranking"' if self.rate is None else "`rate`"
            raise ValueError(f"{needs} needs two classes. Received: {len(names)}")
        positive = None if self.positive is None else class_named("positive", self.positive, names)
        if self.rate is None:
            return Classes(len(names), ranks=objective == "ranking"), rows
        if not (isinstance(self.rate, numbers.Real) and 0 < self.rate < 1):
            raise ValueError(f"`rate` must be above 0 and below 1. Received: {self.rate!r}")
        if objective == "ranking":
            raise ValueError(
                '`rate` makes decisions, so it cannot go with the objective "ranking".'
            )
        if positive is None:
            rarer = names[np.bincount(rows.target, rows.weights).argmin()]
            positive = names[1] if is_yes_or_no(names) else rarer
        return Classes(2, rate=float(self.rate), positive=names.index(positive)), rows

    def _named_outputs(self, outputs: np.ndarray) -> dict[str, Any]:
        return class_columns(self.classes_, tasks.decide(outputs, self.flagging()), outputs)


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
        hidden_units: Twice the width of each of the four scorers.
        validation_fraction: The share of rows that steers training.
        random_state: The seed of the split and of training.
        verbose: Show a progress bar.
    """

    __module__ = "kmmd"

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self._hides_columns
        return tags

    def _labels(self, y: Any) -> Any:
        return reading.numbers(y)

    def _task(self, rows: Rows) -> tuple[Task, Rows]:
        if self.within_class is not False:
            raise ValueError("`within_class` needs classes, and a regressor has none.")
        y = anonymity.without_lone_values(rows.target[:, None], splitting.people(rows))[:, 0]
        task = Numbers(float(y.mean()), float(y.std()) or 1.0)
        return task, rows.replace(labels=((y - task.centre) / task.spread).astype("float32"))

    def _named_outputs(self, outputs: np.ndarray) -> dict[str, Any]:
        return {"prediction": outputs[:, 0]}
