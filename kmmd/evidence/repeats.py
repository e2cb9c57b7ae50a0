"""Telling codes, which repeat by nature, from rows that were copied."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from kmmd.evidence import arrays

#: Features are discrete if a distinct row occurs this often on average.
_LEAST_REPEATS = 5


def are_discrete(distinct: np.ndarray) -> bool:
    """For the numbers that `arrays.distinct_rows` gives."""
    return bool(_LEAST_REPEATS * len(np.unique(distinct)) <= len(distinct))


def numbered(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """For each kept row a number that equal rows share, and -1 for the other rows."""
    distinct = np.full(len(matrix), -1)
    distinct[kept] = arrays.distinct_rows(matrix[kept])
    return distinct


def copies(matrix: np.ndarray, distinct: np.ndarray, groups: np.ndarray) -> np.ndarray | None:
    """For each row a number that its copies share, or None if no rows look copied.

    A probe that is fitted on one copy and scored on another only has to remember it. Copies agree
    in their group as well, which rows that are equal by nature do only by chance.

    Args:
        distinct: What `numbered` gives.
        groups: The ids, with a column for each nuisance.
    """
    rows = np.flatnonzero(distinct >= 0)
    distinct = distinct[rows]
    counts = np.bincount(distinct)
    repeated = counts > 1
    if not repeated.any():
        return None
    same = arrays.distinct_rows(np.column_stack([distinct, groups[rows]]))
    firsts = np.unique(same, return_index=True)[1]
    if are_discrete(distinct) and not _look_continuous(matrix[rows[firsts]]):
        return None
    agree = np.bincount(distinct[firsts], minlength=len(counts))[repeated] == 1
    all_copied = len(firsts) > 100 and np.gcd.reduce(np.bincount(same)) > 1
    if not all_copied and agree.mean() < 0.95:
        return None
    numbers = len(matrix) + np.arange(len(matrix))  # a row that is left out is a copy of none
    numbers[rows] = same
    return numbers


def merged(units: np.ndarray | None, same: np.ndarray) -> np.ndarray:
    """New units, which rows share if they share one of `units` or are copies by `same`."""
    if units is None:
        return same
    size = units.max() + same.max() + 2
    links = sparse.coo_matrix((np.ones(len(units)), (units, units.max() + 1 + same)), (size, size))
    return csgraph.connected_components(links, directed=False)[1][units]


def _look_continuous(rows: np.ndarray) -> bool:
    fractional = np.flatnonzero((rows != np.round(rows)).any(axis=0))
    return any(len(np.unique(rows[:, i])) > max(100, len(rows) / 2) for i in fractional)
