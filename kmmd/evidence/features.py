"""An array or a table as the matrix that the probes read."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kmmd.evidence import arrays
from kmmd.support import checks

#: A column of a table gets an indicator for this many of its most frequent categories.
MOST_INDICATORS = 32


class Features(NamedTuple):
    matrix: np.ndarray  # finite, in the rows that are kept
    names: list[Any]  # of the columns as they were given; indices for an array
    sources: np.ndarray  # for each column of `matrix`, its index into `names`
    #: The columns of `matrix` that only number the categories of a column with very many.
    numbered: tuple[int, ...] = ()

    def take(self, rows: np.ndarray) -> "Features":
        return self._replace(matrix=self.matrix[rows])


def row_count(name: str, values: Any) -> int:
    shape = values.shape if isinstance(values, pd.DataFrame) else checks.numeric(name, values).shape
    checks.has_rows(name, shape)
    return shape[0]


def read(name: str, values: Any, kept: np.ndarray | None = None) -> Features:
    """A DataFrame may hold text and missing values. An array must hold finite numbers."""
    if not isinstance(values, pd.DataFrame):
        matrix = arrays.matrix(name, values, kept)
        return Features(matrix, list(range(matrix.shape[1])), np.arange(matrix.shape[1]))
    columns: list[np.ndarray] = []
    sources, numbered = [], []
    for index in range(values.shape[1]):
        for column, is_numbering in _encoded(values.iloc[:, index]):
            numbered += [len(columns)] * is_numbering
            columns.append(column)
            sources.append(index)
    matrix = arrays.matrix(name, np.column_stack(columns), kept)
    return Features(matrix, list(values.columns), np.array(sources), tuple(numbered))


def _encoded(column: pd.Series) -> Iterator[tuple[np.ndarray, bool]]:
    column = column.infer_objects()
    absent = column.isna().to_numpy()
    if column.dtype.kind in "mM":
        column = (column - column.min()).dt.total_seconds()
    if column.dtype.kind in "biuf":
        dtype = "float32" if column.dtype == "float32" else "float64"
        numbers = column.to_numpy(dtype, na_value=np.nan)
        yield np.where(absent, 0 if absent.all() else np.median(numbers[~absent]), numbers), False
        if absent.any():  # that a value is missing can tell the group too
            yield absent, False
        return
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
    for rank in range(min(ranks.max() + 1, MOST_INDICATORS)):
        yield ranks == rank, False
    if ranks.max() >= MOST_INDICATORS:
        yield ranks, True
