"""An array or a table as the matrix that attackers read."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from kmmd.evidence import arrays
from kmmd.frames import vectors
from kmmd.frames.columns import numbers_or_text
from kmmd.support import checks

#: A column of a table gets an indicator for this many of its most frequent categories.
MOST_INDICATORS = 32
#: A column of text is not judged if more than this share of the rows have a text of their own.
MOST_UNREAD = 0.05
#: At most this many columns are also read as keys, those with the most values.
MOST_KEYS = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    matrix: np.ndarray  # finite, in the rows that are kept
    names: list[Any]  # of the columns as they were given; indices for an array
    sources: np.ndarray  # for each column of `matrix`, its index into `names`
    #: Columns of text in which many rows have a value of their own, so that nothing is learnt.
    unread: tuple[Any, ...] = ()

    def take(self, rows: np.ndarray) -> "Features":
        return dataclasses.replace(self, matrix=self.matrix[rows])

    @functools.cached_property
    def cells(self) -> np.ndarray:
        """For each row a number from 0, which equal rows share."""
        return arrays.distinct_rows(self.matrix)

    @functools.cached_property
    def keys(self) -> dict[int, np.ndarray]:
        """The columns whose many values recur, as postcodes do, with those numbered from 0."""
        counts = np.array([len(pd.unique(column)) for column in self.matrix.T])
        counts[(counts <= MOST_INDICATORS) | (counts > 0.8 * len(self.matrix))] = 0
        chosen = [int(i) for i in np.argsort(-counts, kind="stable")[:MOST_KEYS] if counts[i]]
        return {i: np.unique(self.matrix[:, i], return_inverse=True)[1] for i in chosen}


def row_count(name: str, values: Any) -> int:
    shape = values.shape if isinstance(values, pd.DataFrame) else checks.numeric(name, values).shape
    checks.has_rows(name, shape)
    return shape[0]


def read(name: str, values: Any, kept: np.ndarray | None = None) -> Features:
    """A DataFrame may hold text, vectors and missing values. An array must hold finite numbers."""
    if not isinstance(values, pd.DataFrame):
        matrix = arrays.matrix(name, values, kept)
        return Features(matrix, list(range(matrix.shape[1])), np.arange(matrix.shape[1]))
    values, columns, sources, unread = vectors.spread(values), [], [], []
    for index, (label, given) in enumerate(values.items()):
        column = given.to_numpy() if given.dtype == "float32" else numbers_or_text(given)
        if column.dtype == object:
            # In the order of their hashes, names say nothing of the order of the rows.
            column = np.unique(pd.util.hash_array(column), return_inverse=True)[1]
            if np.mean(np.bincount(column)[column] == 1) > MOST_UNREAD:
                unread.append(label)
        else:
            is_good = ~np.isinf(column) if kept is None else ~(np.isinf(column) & kept)
            checks.every_row(str(label), is_good, "finite numbers or missing values", column)
        encoded = list(_of_numbers(column) if column.dtype.kind == "f" else _of_names(column))
        columns += encoded
        sources += [index] * len(encoded)
    matrix = arrays.matrix(name, np.column_stack(columns), kept)
    return Features(matrix, list(values.columns), np.array(sources), tuple(unread))


def _of_numbers(numbers: np.ndarray) -> Iterator[np.ndarray]:
    absent = np.isnan(numbers)
    yield np.where(absent, 0 if absent.all() else np.median(numbers[~absent]), numbers)
    if absent.any():  # that a value is missing can tell the group too
        yield absent


def _of_names(codes: np.ndarray) -> Iterator[np.ndarray]:
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
    for rank in range(min(ranks.max() + 1, MOST_INDICATORS)):
        yield ranks == rank
    if ranks.max() >= MOST_INDICATORS:
        yield ranks
