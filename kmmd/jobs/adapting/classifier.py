"""`kmmd.AdaptiveClassifier`."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence.rows import Rows
from kmmd.frames import schema, selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.frames.schema import Column
from kmmd.jobs.adapting import candidates, inputs, predicting
from kmmd.jobs.adapting.inputs import Encoding, Matrix
from kmmd.jobs.workflow import reading, serving, splitting
from kmmd.jobs.workflow.estimator import Estimator, class_columns
from kmmd.jobs.workflow.reading import Layout
from kmmd.support import anonymity, checks, files
from kmmd.support.warning import warn

#: Each domain needs this many rows, since its mean is subtracted from new rows.
LEAST_ROWS = 10


class AdaptiveClassifier(ClassifierMixin, Estimator):
    """A classifier that learns from labelled source rows, for a target domain that has no labels.

    It fits a few candidates, with and without an MMD penalty, and chooses one with no target
    label. It takes arrays, sparse matrices and frames with text and missing values.

    Args:
        random_state: The seed of the landmarks, the folds and the samples.

    Attributes:
        classes_: The classes, in the order of the columns of `predict_proba`.
        candidates_: A frame with a row for each candidate: its `name`, its `mmd_weight`, the
            measures that it was judged by, and whether it was `chosen`.
        chosen_: The name of the chosen candidate.
        pvalue_: That of the two-sample test between the source and the target.
    """

    __module__ = "kmmd"
    __metadata_request__fit = {"units": True}  # noqa: RUF012

    classes_: np.ndarray
    candidates_: pd.DataFrame
    chosen_: str
    pvalue_: float | None
    encoding_: Encoding
    parameters_: predicting.Model

    def __init__(self, *, random_state: Any = None) -> None:
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, *, target: Any = None, sample_domain: Any = None, units: Any = None
    ) -> Self:
        """Fit the candidates, and keep the best.

        Args:
            X: The source's rows.
            y: Their classes.
            target: The target's rows, with the same columns. A frame's other columns are not read.
            sample_domain: A whole number for each row of `X`, as in SKADA. Each number of 0 or more
                is a source. Rows with a negative one are the target, and their `y` is not read.
            units: An id for each row of `X`, where rows are related, such as a patient's visits.
                The model keeps nothing that under 8 units share.

        Returns:
            The fitted estimator. With no target rows, it is the source-only model.

        Raises:
            ValueError: If the source lacks labels or has one class, the target has other columns,
                or either has under 10 rows.
        """
        self.fit_rows(X, y, target, sample_domain, units)
        return self

    def fit_rows(
        self,
        X: Any,
        y: Any,
        target: Any,
        sample_domain: Any,
        units: Any = None,
        target_units: Any = None,
    ) -> candidates.Search:
        """`fit`, which returns every candidate's model. They are not stored."""
        if y is None:
            raise ValueError(
                "The source has no labels: fit requires y to be passed, but the target y is None."
            )
        if units is not None:
            units = Rows.read(None, np.shape(X)[0], units=units, beside={"X": X}).units
        if units is not None and sample_domain is not None:
            is_target = np.ravel(sample_domain) < 0
            units, target_units = (
                units[~is_target],
                units[is_target] if is_target.any() else target_units,
            )
        X, y, target, sources = _by_domain(X, y, target, sample_domain)
        labels = _classes(y)
        if sparse.issparse(X):
            table = _read_sparse(X, target, units, target_units)
        else:
            table = _read_dense(X, y, target, units, target_units)
        checks.same_rows("y", len(labels.ids), table.source.shape[0])
        every = np.arange(len(labels.ids))
        rows = reading.with_own_classes(Rows({}, labels, table.units, features=every))
        labels, table = rows.labels, table._replace(source=table.source[rows.features])
        sources = None if sources is None else pd.factorize(sources[rows.features])[0]
        if table.target is None:
            warn("There are no target rows, so nothing is adapted. Pass them as `target`.")
        elif (least := min(table.source.shape[0], table.target.shape[0])) < LEAST_ROWS:
            raise ValueError(
                f"The source and the target must each have {LEAST_ROWS} rows at least. "
                f"Received: one with {least}"
            )
        search = candidates.search(
            table.columns, table.source, labels.ids, sources, rows.units, table.target, self._seed()
        )
        self._set_fitted(
            table.layout,
            table.columns,
            n_features_in_=len(table.layout.names) or table.source.shape[1],
            classes_=np.array(labels.names, np.asarray(y).dtype),
            candidates_=search.table,
            chosen_=search.chosen,
            pvalue_=search.before and search.before.pvalue,
            encoding_=search.encoding,
            parameters_=search.models[search.chosen],
        )
        return search

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability. They are calibrated on the source, so they may be too sure.

        Args:
            X: Rows of the target domain, which need not have been in the fit.

        Returns:
            A row for each row, and a column for each of `classes_`.
        """
        matrix = self.read_rows(X)
        return predicting.probabilities(self.encoding_, self.parameters_, matrix)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row.

        Args:
            X: Rows of the target domain, which need not have been in the fit.

        Returns:
            One of `classes_` for each row.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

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
        matrix = _as_sparse("X", X)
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


class _Table(NamedTuple):
    layout: Layout
    columns: list[Column]
    source: Matrix
    target: Matrix | None
    units: np.ndarray | None  # of the source, with each set of copies as one


def _by_domain(X: Any, y: Any, target: Any, sample_domain: Any) -> tuple[Any, Any, Any, Any]:
    """The source's rows and labels, the target's rows, and each source row's domain from 0."""
    if sample_domain is not None:
        domains = column_or_1d(to_pandas(sample_domain))
        if domains.dtype.kind not in "iu":
            raise ValueError(
                "`sample_domain` must hold whole numbers, with negative ones for the target. "
                f"Received: {domains.dtype}"
            )
        X = X.tocsr() if sparse.issparse(X) else to_pandas(X)
        for name, rows in (("X", X), ("y", y)):
            checks.same_rows(name, np.shape(rows)[0], len(domains))
        own, others = np.flatnonzero(domains >= 0), np.flatnonzero(domains < 0)
        if not len(own):
            raise ValueError("The source has no rows: every `sample_domain` is negative.")
        if len(others):
            if target is not None:
                raise ValueError("The target is given twice: as `target`, and in `sample_domain`.")
            X, y, target = (_safe_indexing(*x) for x in ((X, own), (y, own), (X, others)))
        sample_domain = np.unique(domains[own], return_inverse=True)[1]
    if target is not None and np.shape(target)[:1] == (0,):
        raise ValueError("The target has no rows, so there is nothing to adapt to.")
    return X, y, target, sample_domain


def _classes(y: Any) -> Categories:
    if (is_missing := pd.isna(np.asarray(y))).size and is_missing.all():
        raise ValueError("The source has no labels: every one is missing, or NaN.")
    labels = reading.classes(y)
    if len(labels.names) == 1:
        raise ValueError(
            f"The source must have two classes at least. Received: one class, {labels.names[0]!r}"
        )
    return labels


def _read_dense(X: Any, y: Any, target: Any, units: Any, target_units: Any) -> _Table:
    rows, layout = reading.read(X, y=y, units=units)
    units = splitting.with_copies(rows).units
    columns = schema.infer(rows.features, units)
    source = schema.to_learn_from(columns, schema.as_matrix(columns, rows.features), units)
    if target is None:
        return _Table(layout, columns, source, None, units)
    frame = target_features(layout, [column.name for column in columns], inputs.dense(target))
    matrix = schema.as_matrix(columns, frame)
    schema.check_blanks([replace(column, is_covered=False) for column in columns], matrix)
    schema.warn_of_unknowns(schema.unknowns(columns, matrix), len(matrix), "the target")
    return _Table(
        layout, columns, source, schema.to_learn_from(columns, matrix, target_units), units
    )


def target_features(layout: Layout, names: list[str], target: Any) -> pd.DataFrame:
    """A frame's columns go by name, and an array's by position."""
    if layout.by_name and is_frame(target):
        try:
            return selecting.select(target, names)
        except ValueError as error:
            raise ValueError(f"The target must have the source's columns. {error}") from None
    frame = selecting.as_frame(target)
    _require_same_width(len(layout.names), frame.shape[1])
    return frame.set_axis(layout.names, axis=1)


def _read_sparse(X: Any, target: Any, units: Any, target_units: Any) -> _Table:
    source = anonymity.without_rare_columns(_as_sparse("X", X), units)
    if target is not None:
        target = anonymity.without_rare_columns(_as_sparse("target", target), target_units)
        _require_same_width(source.shape[1], target.shape[1])
    return _Table(Layout([], [], by_name=False), [], source, target, units)


def _as_sparse(name: str, rows: Any) -> sparse.csr_matrix:
    checked = check_array(rows, accept_sparse="csr", dtype="float32", input_name=name)
    return sparse.csr_matrix(checked)


def _require_same_width(source: int, target: int) -> None:
    if source != target:
        raise ValueError(
            f"The target must have the source's {source:,} columns. Received: {target:,}"
        )
