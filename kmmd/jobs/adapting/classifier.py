"""`kmmd.AdaptiveClassifier`."""

import contextlib
from typing import Any, Self

import numpy as np
import pandas as pd
import threadpoolctl
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kmmd.frames.columns import to_pandas
from kmmd.jobs.adapting import domains, fitting, inputs, predicting, suggesting
from kmmd.jobs.adapting.domains import Domain
from kmmd.jobs.adapting.inputs import Encoding, Matrix
from kmmd.jobs.workflow import serving
from kmmd.jobs.workflow.estimator import Estimator, class_columns
from kmmd.support import checks, files

#: A fit on fewer rows than this runs on one thread, since more would mostly wait for each other.
_LEAST_FOR_THREADS = 20_000


class AdaptiveClassifier(ClassifierMixin, Estimator):
    """A classifier that learns from labelled source rows, for a target domain that has no labels.

    It tests what kind of shift there is. If the source's classes explain the target, it keeps the
    source's model and corrects its class shares. If not, it fits one model under an MMD penalty. It
    takes arrays, sparse matrices and frames with text and missing values.

    Args:
        random_state: The seed of the landmarks, the folds and the samples.

    Attributes:
        classes_: The classes, in the order of the columns of `predict_proba`.
        shift_: `"none"`, `"class shares"` or `"features"`; or None with no target.
        pvalue_: That of the test whether some mixture of the source's classes explains the target.
        target_shares_: The estimated share of each class in the target.
        labelled_accuracy_: With `labelled`, the accuracy on those rows by cross-validation, and the
            two ends of its 95% interval.
        candidates_: A frame with a row for the source-only model, the control without MMD and the
            adapted model: the `name`, `mmd_weight` and `source_accuracy`, and which is `chosen`.
        chosen_: The name of the one that predicts.
    """

    __module__ = "kmmd"
    __metadata_request__fit = dict.fromkeys(("sample_domain", "target", "labelled", "units"), True)
    __metadata_request__predict = __metadata_request__predict_proba = {"sample_domain": True}  # noqa: RUF012
    __metadata_request__score = {"sample_domain": True}  # noqa: RUF012

    classes_: np.ndarray
    shift_: str | None
    candidates_: pd.DataFrame
    encoding_: Encoding
    parameters_: predicting.Model

    def __init__(self, *, random_state: Any = None) -> None:
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        target: Any = None,
        labelled: Any = None,
        sample_domain: Any = None,
        units: Any = None,
    ) -> Self:
        """Find the kind of shift, and fit the model for it.

        Args:
            X: The source's rows.
            y: Their classes. With neither `target` nor `sample_domain`, a -1 beside two other
                classes marks a row of the target, as in SKADA.
            target: The target's rows, with the same columns. A frame's other columns are not read.
            labelled: A pair of 8 or more rows of the target and their classes.
            sample_domain: A whole number for each row of `X`, as in SKADA. Each number of 0 or more
                is a source. Rows with a negative one are the target, and their `y` is not read.
            units: An id for each row of `X`, where rows are related, such as a patient's visits.
                The model keeps nothing that under 8 units share. If the target's rows are related
                too, give them in `X` with `sample_domain`, or a shift may be found by chance.

        Returns:
            The fitted estimator. With no target rows, it is the source-only model.

        Raises:
            ValueError: If the source lacks labels or has one class, the target has other columns,
                either has under 10 rows, or a labelled row has a class that the source lacks.
        """
        source, target = domains.by_domain(X, y, target, sample_domain, units)
        if labelled is not None:
            if not isinstance(labelled, tuple | list) or len(labelled) != 2 or target is None:
                raise ValueError(
                    "`labelled` must be a pair of rows and classes, beside a `target`."
                )
            labelled = Domain(*map(to_pandas, labelled))
        self.fit_rows(source, target, labelled)
        return self

    def fit_rows(
        self, source: Domain, target: Domain | None, labelled: Domain | None
    ) -> fitting.Fit:
        """The second half of `fit`. It returns every candidate's model, and stores one."""
        read = domains.read(source, target, labelled)
        is_small = len(read.source) + len(target or ()) < _LEAST_FOR_THREADS
        with threadpoolctl.threadpool_limits(1) if is_small else contextlib.nullcontext():
            fit = fitting.fit(read, self._seed())
        chosen = fit.candidates[fit.chosen]
        self._set_fitted(
            read.layout,
            read.columns,
            n_features_in_=len(read.layout.names) or read.source.x.shape[1],
            classes_=np.array(read.classes, np.asarray(source.classes).dtype),
            shift_=fit.shift,
            pvalue_=fit.pvalue,
            target_shares_=fit.shares,
            labelled_accuracy_=chosen.labelled_accuracy,
            candidates_=fit.table(),
            chosen_=fit.chosen,
            encoding_=fit.encoding,
            parameters_=chosen.model,
        )
        return fit

    def predict_proba(self, X: Any, *, sample_domain: Any = None) -> np.ndarray:
        """Each class's probability. Where the features have shifted, they allow for that.

        Args:
            X: Rows of the target domain, which need not have been in the fit.
            sample_domain: As SKADA passes it. It must be negative, as the target's is.

        Returns:
            A row for each row, and a column for each of `classes_`.

        Raises:
            ValueError: If X has other columns than the fit had, or rows of a source.
        """
        matrix = self.read_rows(X)
        if sample_domain is not None and domains.domain_numbers(sample_domain).max() >= 0:
            raise ValueError("The model is for the target, whose `sample_domain` is negative.")
        return predicting.probabilities(self.encoding_, self.parameters_, matrix)

    def predict(self, X: Any, *, sample_domain: Any = None) -> np.ndarray:
        """The likeliest class of each row.

        Args:
            X: Rows of the target domain, which need not have been in the fit.
            sample_domain: As for `predict_proba`.

        Returns:
            One of `classes_` for each row.
        """
        likeliest = self.predict_proba(X, sample_domain=sample_domain).argmax(axis=1)
        return self.classes_[likeliest]

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sample_domain: Any = None
    ) -> float:
        """Give the accuracy.

        Args:
            X: Rows of the target domain.
            y: Their true classes.
            sample_weight: A weight for each row.
            sample_domain: As for `predict_proba`.

        Returns:
            The share of rows that `predict` gets right.
        """
        predicted = self.predict(X, sample_domain=sample_domain)
        return accuracy_score(y, predicted, sample_weight=sample_weight)

    def suggest(self, X: Any, count: int = 30) -> np.ndarray:
        """Pick the rows that are most worth labelling: those that together are most like all.

        Args:
            X: Rows of the target domain.
            count: How many to pick.

        Returns:
            Their positions in X, from 0, with the most useful first.

        Raises:
            ValueError: If `count` is more than the rows, or than 5000.
        """
        matrix = self.read_rows(X)
        rows = inputs.encode(self.encoding_, matrix)
        if checks.count("count", count, most=suggesting.MOST_ROWS) > rows.shape[0]:
            raise ValueError(
                f"{count:,} rows cannot be suggested from {rows.shape[0]:,}. Ask for fewer."
            )
        return suggesting.herded(rows, count, self._seed())

    def export(self, path: files.PathLike) -> None:
        """Write a SavedModel that loads without kmmd. Its endpoint `serve` gives `predict_proba`.

        After fitting on a frame it takes a dict of raw columns by name. After fitting on an array
        of numbers, or a sparse matrix, it takes a dense float32 matrix.

        Args:
            path: The folder to write.

        Raises:
            FileExistsError: If `path` holds something other than a SavedModel.
        """
        check_is_fitted(self)
        columns = self.columns_
        by_name = hasattr(self, "feature_names_in_") or 0 < len(columns) < self.n_features_in_
        by_name |= any(column.origin or column.vocabulary is not None for column in columns)
        width = len(columns) or self.n_features_in_
        network = predicting.network(self.encoding_, self.parameters_, width)
        serving.export(path, {"serve": network}, columns if by_name else None)

    def output_columns(self, matrix: np.ndarray) -> dict[str, Any]:
        chances = predicting.probabilities(self.encoding_, self.parameters_, matrix)
        return class_columns(self.classes_, chances.argmax(axis=1), chances)

    def read_rows(self, X: Any) -> Matrix:
        """New rows in the form that the fit had. A fit on a sparse matrix has no `columns_`."""
        check_is_fitted(self)
        if self.columns_:
            return self._matrix(inputs.dense(X))
        matrix = domains.as_sparse("X", X)
        if matrix.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but AdaptiveClassifier is expecting "
                f"{self.n_features_in_} features as input"
            )
        return matrix

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
