"""The arguments of a fit, as the matrices of a source and a target."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_array, column_or_1d

from kmmd.evidence import copies, nuisances
from kmmd.evidence.leak import listing
from kmmd.evidence.rows import Rows
from kmmd.frames import schema, selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.frames.schema import Column
from kmmd.jobs.adapting import inputs
from kmmd.jobs.workflow import reading, splitting
from kmmd.jobs.workflow.reading import Layout
from kmmd.support import anonymity, checks
from kmmd.support.warning import warn

#: Each domain needs this many rows, since its mean is subtracted from new rows.
LEAST_ROWS = 10


@dataclasses.dataclass(frozen=True)
class Domain:
    """Some rows. Each array has an entry for each of them, or is None where that is not known."""

    x: Any
    classes: Any = None
    units: Any = None
    sources: Any = None  # which of several sources the row is from

    def __len__(self) -> int:
        return np.shape(self.x)[0]

    @property
    def unit_ids(self) -> np.ndarray:
        return np.arange(len(self)) if self.units is None else self.units

    @property
    def firsts(self) -> np.ndarray:
        """The place of each unit's first row."""
        return np.unique(self.unit_ids, return_index=True)[1]

    def with_x(self, x: Any) -> Self:
        return dataclasses.replace(self, x=x)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(
            *(x if x is None else _safe_indexing(x, rows) for x in vars(self).values())
        )

    def sample(self, most: int, seed: int) -> Self:
        rows = np.random.default_rng(seed).permutation(len(self))[:most]
        return self.take(np.sort(rows)) if most < len(self) else self


class Domains(NamedTuple):
    """Their rows are a schema's matrix, or a sparse one, and their classes are numbered from 0."""

    layout: Layout
    columns: list[Column]
    classes: list[Any]
    source: Domain
    target: Domain | None
    labelled: Domain | None  # rows of the target


def by_domain(X: Any, y: Any, target: Any, sample_domain: Any, units: Any) -> list[Any]:
    """The source and any target, which may lie among the rows of X as in SKADA."""
    if y is None:
        raise ValueError(
            "The source has no labels: fit requires y to be passed, but the target y is None."
        )
    X = X.tocsr() if sparse.issparse(X) else to_pandas(X)
    if units is not None:
        units = Rows.read(None, np.shape(X)[0], units=units, beside={"X": X}).units
    if sample_domain is None and target is None:
        is_masked = np.ravel(np.asarray(to_pandas(y), object)) == -1
        if is_masked.any() and len(set(np.ravel(y))) > 2:
            sample_domain = -is_masked.astype(int)
    given = None if target is None else Domain(to_pandas(target))
    if sample_domain is None:
        return [Domain(X, y, units), given]
    domains = domain_numbers(sample_domain)
    for name, rows in (("X", X), ("y", y)):
        checks.same_rows(name, np.shape(rows)[0], len(domains))
    whole = Domain(X, y, units, domains)
    if domains.max() < 0:
        raise ValueError("The source has no rows: every `sample_domain` is negative.")
    if len(targets := np.unique(domains[domains < 0]).tolist()) > 1:
        raise ValueError(
            f"`sample_domain` names several targets, {listing(targets)}. Fit one model for each."
        )
    if targets and given is not None:
        raise ValueError("The target is given twice: as `target`, and in `sample_domain`.")
    given = whole.take(np.flatnonzero(domains < 0)) if targets else given
    return [whole.take(np.flatnonzero(domains >= 0)), given]


def domain_numbers(sample_domain: Any) -> np.ndarray:
    domains = column_or_1d(to_pandas(sample_domain))
    if domains.dtype.kind not in "iuf" or np.any(domains % 1):
        raise ValueError(
            "`sample_domain` must hold whole numbers, with a negative one for the target. "
            f"Received: {domains[0]!r}"
        )
    return domains.astype(int)


def read(source: Domain, target: Domain | None, labelled: Domain | None) -> Domains:
    """From rows and labels in any form that the user gave."""
    labels = _classes(source.classes)
    if target is None:
        warn("There are no target rows, so nothing is adapted. Pass them as `target`.")
    elif not len(target):
        raise ValueError("The target has no rows, so there is nothing to adapt to.")
    layout, columns, units = Layout([], [], by_name=False), [], source.units
    if sparse.issparse(source.x):
        matrix = as_sparse("X", source.x)
    else:
        rows, layout = reading.read(source.x, y=source.classes, units=units)
        units = splitting.people(splitting.with_copies(rows))
        columns = schema.infer(rows.features, units)
        matrix = schema.as_matrix(columns, rows.features)
    checks.same_rows("y", len(labels.ids), matrix.shape[0])
    kept = reading.with_own_classes(Rows({}, labels, features=np.arange(len(labels.ids))), units)
    source = dataclasses.replace(source, x=matrix, classes=None, units=units)
    source = source if len(kept) == len(source) else source.take(kept.features)
    source = dataclasses.replace(source, classes=kept.target)

    if target is not None:
        target = target.with_x(_matrix(layout, columns, matrix.shape[1], target.x))
        if (least := min(len(source), len(target))) < LEAST_ROWS:
            raise ValueError(
                f"The source and the target must each have {LEAST_ROWS} rows at least. "
                f"Received: one with {least}"
            )
        columns = _without_blank_columns(columns, source.x, target.x)
        if columns and target.units is None:
            target = dataclasses.replace(target, units=copies.people(target.x))
        source, target = (
            _to_learn_from(columns, *pair) for pair in ((source, target), (target, source))
        )
    else:
        source = _to_learn_from(columns, source)
    if labelled is not None and target is not None:
        numbers = _numbers(kept.labels.names, labelled)
        rows = _matrix(layout, columns, matrix.shape[1], labelled.x)
        if sparse.issparse(rows):  # a word that the domains hardly have would describe its row
            is_common = source.x.getnnz(axis=0) + target.x.getnnz(axis=0) > 0
            rows = rows @ sparse.diags(is_common, dtype="float32")
        labelled = _distinct(Domain(rows, numbers, labelled.units))
    return Domains(layout, columns, kept.labels.names, source, target, labelled)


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


def as_sparse(name: str, rows: Any) -> sparse.csr_matrix:
    return sparse.csr_matrix(check_array(rows, "csr", dtype="float32", input_name=name))


def _classes(y: Any) -> Any:
    if (is_missing := pd.isna(values := np.asarray(y))).size and is_missing.all():
        raise ValueError("The source has no labels: every one is missing, or NaN.")
    if nuisances.is_fractional(values):
        raise ValueError(
            "Unknown label type: continuous. Adapting only classifies, so cut a quantity such as "
            "this label into classes first."
        )
    labels = reading.classes(y)
    if len(labels.names) == 1:
        raise ValueError(
            f"The source must have two classes at least. Received: one class, {labels.names[0]!r}"
        )
    return labels


def _numbers(classes: list[Any], labelled: Domain) -> np.ndarray:
    labels = pd.Series(column_or_1d(to_pandas(labelled.classes)))
    checks.same_rows("the labels in `labelled`", len(labels), len(labelled))
    numbers = reading.class_numbers(np.array(classes, object), labels)
    if (numbers < 0).any():
        raise ValueError(
            f"Each labelled row must have one of the source's classes, {listing(classes, repr)}. "
            f"Received: {labels[numbers < 0].tolist()[0]!r} in row {numbers.argmin()}"
        )
    return numbers


def _distinct(labelled: Domain) -> Domain:
    """Without copies, which cross-validation would get right by having seen them."""
    rows = labelled.x if sparse.issparse(labelled.x) else np.nan_to_num(labelled.x, nan=np.pi)
    # Rows with one random sum are one row. A sparse product adds up each row in the same order.
    sums = sparse.csr_matrix(rows) @ np.random.default_rng(0).normal(size=rows.shape[1])
    labelled = labelled.take(np.unique(np.c_[sums, labelled.classes], axis=0, return_index=True)[1])
    if len(np.unique(labelled.unit_ids)) < anonymity.LEAST_UNITS:
        raise ValueError(
            f"Give {anonymity.LEAST_UNITS} labelled rows, or units, at least, with no copies. A "
            "model would describe fewer."
        )
    return labelled


def _matrix(layout: Layout, columns: list[Column], width: int, rows: Any) -> Any:
    if columns:
        names = [column.name for column in columns]
        return schema.as_matrix(columns, target_features(layout, names, inputs.dense(rows)))
    _require_same_width(width, (matrix := as_sparse("target", rows)).shape[1])
    return matrix


def _without_blank_columns(columns: list[Column], source: Any, target: Any) -> list[Column]:
    """A column that the target lacks is blanked in the source too, so that nothing relies on it."""
    columns, blank = list(columns), []
    for index, column in enumerate(columns):
        if schema.is_unknown(column, target[:, index]).all():
            blank += [] if schema.is_unknown(column, source[:, index]).all() else [column.name]
            source[:, index], empty = np.nan, None if column.vocabulary is None else ()
            columns[index] = dataclasses.replace(
                column, vocabulary=empty, is_complete=False, is_covered=False
            )
    if blank:
        warn(f"Left out, as blank or new in every row of the target: {listing(blank, repr)}.")
    if columns:
        schema.warn_of_unknowns(schema.unknowns(columns, target), len(target), "the target")
    return columns


def _to_learn_from(columns: list[Column], rows: Domain, other: Domain | None = None) -> Domain:
    if rows.units is not None:
        rows = rows.take(anonymity.without_heavy_units(rows.units))
    if not columns:
        return rows.with_x(anonymity.without_rare_columns(rows.x, rows.units))
    tamed = schema.to_learn_from(columns, rows.x, rows.units)
    if other is not None and tamed is not rows.x:
        # A far code that the other domain shares is nobody's. Replaced here alone, it is a shift.
        low, high = np.fmin.reduce(tamed), np.fmax.reduce(tamed)
        is_far = (rows.x < 2 * low - high) | (rows.x > 2 * high - low)
        for index in np.flatnonzero(is_far.any(axis=0)):
            codes = other.x[anonymity.is_shared(other.x[:, index], other.units), index]
            is_code = is_far[:, [index]] & np.isin(values := rows.x[:, [index]], codes)
            rest = anonymity.without_lone_values(np.where(is_code, np.nan, values), rows.units)
            tamed[:, [index]] = np.where(is_code, values, rest)
    return rows.with_x(tamed)


def _require_same_width(source: int, target: int) -> None:
    if source != target:
        raise ValueError(
            f"The target must have the source's {source:,} columns. Received: {target:,}"
        )
