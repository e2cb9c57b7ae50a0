"""Telling codes, which repeat by nature, from rows that were copied."""

import numpy as np

from kmmd.evidence import arrays

#: Features are discrete if a distinct row occurs this often on average.
_LEAST_REPEATS = 5


def are_discrete(distinct: np.ndarray) -> bool:
    """For the numbers that `arrays.distinct_rows` gives."""
    return bool(_LEAST_REPEATS * len(np.unique(distinct)) <= len(distinct))


def copies(
    matrix: np.ndarray, distinct: np.ndarray, groups: np.ndarray, rows: np.ndarray
) -> np.ndarray | None:
    """For each of `rows` a number that its copies share, or None if no rows look copied.

    A probe that is fitted on one copy and scored on another only has to remember it. Copies agree
    in their group as well, which rows that are equal by nature do only by chance.
    """
    same = arrays.distinct_rows(np.column_stack([distinct, groups]))
    counts, firsts = np.bincount(distinct), np.unique(same, return_index=True)[1]
    repeated = counts > 1
    if not repeated.any() or (
        are_discrete(distinct) and not _look_continuous(matrix[rows[firsts]])
    ):
        return None
    agree = np.bincount(distinct[firsts], minlength=len(counts))[repeated] == 1
    all_copied = len(firsts) > 100 and np.gcd.reduce(np.bincount(same)) > 1
    return same if all_copied or agree.mean() >= 0.95 else None


def _look_continuous(rows: np.ndarray) -> bool:
    fractional = np.flatnonzero((rows != np.round(rows)).any(axis=0))
    return any(len(np.unique(rows[:, i])) > max(100, len(rows) / 2) for i in fractional)
