"""Telling rows that were copied from rows that are equal by nature, as codes are.

Two questions are asked of equal rows. `find` says which count once where rows are judged, and
`people` says which may be one person's, so that nothing that is saved may rest on them alone.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from kmmd.evidence import arrays

#: A placeholder occurs over 4 times as often as the 8th commonest row of its group, and over 8
#: times. Oversampling repeats many rows alike, so it makes none.
_PLACEHOLDER_FACTOR, _PLACEHOLDER_RANK = 4, 8


def find(matrix: np.ndarray, ids: np.ndarray) -> np.ndarray | None:
    """For each row a number that its copies share, or None if no rows look copied.

    Rows look copied if they are too varied to be equal by chance, and equal ones also agree in
    `ids`, which has a column for each nuisance. A placeholder, such as the embedding of an empty
    text, is no copy: counted once, it would hide that one group has it more often.
    """
    distinct = arrays.distinct_rows(matrix)
    if distinct.max() + 1 == len(distinct) or not _cannot_be_codes(matrix, distinct):
        return None
    groups = arrays.distinct_rows(ids)
    distinct = apart(distinct, _is_placeholder(distinct, groups))
    same = arrays.distinct_rows(np.column_stack([distinct, ids]))
    if same.max() + 1 == len(same):
        return None
    all_copied = same.max() >= 100 and np.gcd.reduce(np.bincount(same)) > 1
    agree = _is_of_one_group(distinct, groups)[np.bincount(distinct) > 1]
    return same if all_copied or agree.mean() >= 0.95 else None


def people(
    matrix: np.ndarray, units: np.ndarray | None = None, ids: np.ndarray | None = None
) -> np.ndarray | None:
    """New units, which also tie together equal rows that may be one person's, however many.

    A row of zeros or blanks is nobody's, and nor is one that occurs under several `ids`.
    """
    distinct = arrays.distinct_rows(matrix)
    if distinct.max() + 1 == len(distinct) or not _cannot_be_codes(matrix, distinct):
        return units
    is_nobodys = ~np.nan_to_num(matrix).any(axis=1)
    if ids is not None:
        is_nobodys |= ~_is_of_one_group(distinct, arrays.distinct_rows(ids))[distinct]
    same = apart(distinct, is_nobodys)
    return merged(units, same) if same.max() + 1 < len(same) else units


def apart(same: np.ndarray, is_alone: np.ndarray) -> np.ndarray:
    """New numbers for sets of equal rows, with each of the chosen rows in a set of its own."""
    numbers = np.where(is_alone, len(same) + np.arange(len(same)), same)
    return np.unique(numbers, return_inverse=True)[1]


def merged(units: np.ndarray | None, same: np.ndarray) -> np.ndarray:
    """New units, which rows share if they share one of `units` or are copies by `same`."""
    if units is None:
        return same
    size = units.max() + same.max() + 2
    links = sparse.coo_matrix((np.ones(len(units)), (units, units.max() + 1 + same)), (size, size))
    return csgraph.connected_components(links, directed=False)[1][units]


def are_too_varied(rows: np.ndarray) -> bool:
    """Whether distinct rows, with each column shuffled by itself, would stay distinct."""
    chances = []
    for column in rows.T:
        values, counts = np.unique(column, return_counts=True)
        if len(values) > max(100, len(rows) / 2) and np.any(np.nan_to_num(values) % 1):
            return True  # a measurement
        chances.append(np.sum(np.square(counts / len(rows))))
    # A key such as a postcode fixes the other columns, and many people share one.
    chances = sorted(chances)[int(min(chances) * len(rows) < 1.001) :]
    return bool(len(rows) * np.prod(chances) < 0.1)


def _cannot_be_codes(matrix: np.ndarray, distinct: np.ndarray) -> bool:
    firsts = np.unique(distinct, return_index=True)[1]
    return len(firsts) > min(100, len(matrix) / 5) and are_too_varied(matrix[firsts])


def _is_of_one_group(distinct: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each distinct row."""
    return pd.Series(groups).groupby(distinct).nunique().to_numpy() == 1


def _is_placeholder(distinct: np.ndarray, groups: np.ndarray) -> np.ndarray:
    counts = pd.DataFrame({"group": groups, "row": distinct}).value_counts()  # the commonest first
    usual = counts.groupby("group").nth(_PLACEHOLDER_RANK - 1).droplevel("row").clip(lower=2)
    limits = _PLACEHOLDER_FACTOR * usual.reindex(counts.index, level="group")
    return np.isin(distinct, counts[counts > limits].index.get_level_values("row"))
