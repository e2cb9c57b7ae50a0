"""Telling rows that were copied from rows that are equal by nature, as codes are."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from kmmd.evidence import arrays

#: A row of zeros is common by nature if it occurs this often, and is this share of all.
_USUAL_ROWS, _USUAL_SHARE = 50, 0.05


def find(matrix: np.ndarray, ids: np.ndarray) -> np.ndarray | None:
    """For each row a number that its copies share, or None if no rows look copied.

    Rows look copied if they are too varied to be equal by chance, and equal ones also agree in
    `ids`, which has a column for each nuisance.
    """
    distinct = arrays.distinct_rows(matrix)
    counts = np.bincount(distinct)
    if counts.max() == 1:
        return None
    same = arrays.distinct_rows(np.column_stack([distinct, ids]))
    firsts = np.unique(same, return_index=True)[1]
    agree = np.bincount(distinct[firsts])[counts > 1] == 1
    all_copied = len(firsts) > 100 and np.gcd.reduce(np.bincount(same)) > 1
    few_codes = len(counts) <= min(100, len(matrix) / 5)
    if few_codes or not (all_copied or agree.mean() >= 0.95):
        return None
    if not are_too_varied(matrix[np.unique(distinct, return_index=True)[1]]):
        return None
    same = with_usual_rows_apart(same, matrix)
    return same if same.max() + 1 < len(same) else None


def with_usual_rows_apart(same: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """New numbers for sets of equal rows. A large set of zeros or blanks is nobody's copies."""
    is_usual = np.bincount(same)[same] > max(_USUAL_ROWS, _USUAL_SHARE * len(same))
    is_usual[is_usual] = ~np.nan_to_num(matrix[is_usual]).any(axis=1)
    apart = np.where(is_usual, len(same) + np.arange(len(same)), same)
    return np.unique(apart, return_inverse=True)[1]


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
