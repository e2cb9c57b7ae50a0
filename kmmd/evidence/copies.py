"""Telling rows that were copied from rows that are equal by nature, as codes are.

Two questions are asked of equal rows. `find` says which count once where rows are judged, and
`people` says which may be one person's, so that nothing that is saved may rest on them alone.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from kmmd.evidence import arrays
from kmmd.support.warning import warn

#: A row is frequent in a group if it occurs there more often than this.
_FREQUENT = 8
#: A placeholder is also this many times as frequent as the usual row of its group and class.
#: Oversampling repeats all rows of a group or a class alike, so it makes none.
_PLACEHOLDER_FACTOR = 4
#: Up to this many distinct rows may be the codes of a model, whatever their values.
_MOST_CODES = 100
#: Over this many distinct rows may be people.
_LEAST_PEOPLE = 20


def find(
    matrix: np.ndarray, ids: np.ndarray, classes: np.ndarray | None = None
) -> np.ndarray | None:
    """For each row a number that its copies share, or None if no rows look copied.

    Rows look copied if they are too varied to be equal by chance, and equal ones also agree in
    `ids`, which has a column for each nuisance. A placeholder, such as the embedding of an empty
    text, is no copy: counted once, it would hide that one group has it more often.
    """
    distinct = arrays.distinct_rows(matrix)
    if not _repeats_are_no_chance(matrix, distinct, _MOST_CODES):
        return None
    groups = arrays.distinct_rows(ids)
    agrees = pd.Series(groups).groupby(distinct).nunique().to_numpy() == 1
    is_repeated = np.bincount(distinct) > 1
    is_placeholder = _is_placeholder(distinct, groups, classes)
    if is_placeholder.sum() >= _FREQUENT and agrees[is_repeated].mean() >= 0.95:
        warn(
            f"{is_placeholder.sum():,} rows are far commoner than the others. They are taken for "
            "placeholders, and count as often as they occur. If they are copies, pass `units`."
        )
    same = arrays.distinct_rows(np.column_stack([apart(distinct, is_placeholder[distinct]), ids]))
    if same.max() + 1 == len(same):
        return None
    all_copied = same.max() >= _MOST_CODES and np.gcd.reduce(np.bincount(same)) > 1
    return same if all_copied or agrees[is_repeated & ~is_placeholder].mean() >= 0.95 else None


def people(
    matrix: np.ndarray, units: np.ndarray | None = None, ids: np.ndarray | None = None
) -> np.ndarray | None:
    """New units, which also tie together equal rows that may be one person's, however many.

    A row of zeros or blanks is nobody's, and nor is one that groups share. `ids` has a column for
    each nuisance, with -1 for an unknown group.
    """
    distinct = arrays.distinct_rows(matrix)
    if not _repeats_are_no_chance(matrix, distinct, _LEAST_PEOPLE):
        return units
    is_nobodys = ~np.nan_to_num(matrix).any(axis=1)
    for groups in () if ids is None else ids.reshape(len(ids), -1).T:
        is_nobodys |= np.isin(distinct, _shared_by_groups(distinct, groups))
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
        if len(values) > max(_LEAST_PEOPLE, len(rows) / 2) and np.any(np.nan_to_num(values) % 1):
            return True  # a measurement
        chances.append(np.sum(np.square(counts / len(rows))))
    # A key such as a postcode fixes the other columns, and many people share one.
    chances = sorted(chances)[int(min(chances) * len(rows) < 1.001) :]
    return bool(len(rows) * np.prod(chances) < 0.1)


def _repeats_are_no_chance(matrix: np.ndarray, distinct: np.ndarray, most_codes: int) -> bool:
    firsts = np.unique(distinct, return_index=True)[1]
    has_enough = min(most_codes, len(matrix) / 5) < len(firsts) < len(matrix)
    return has_enough and are_too_varied(matrix[firsts])


def _shared_by_groups(distinct: np.ndarray, groups: np.ndarray) -> pd.Index:
    """The rows that occur in two groups, where that is usual, or else are frequent in two.

    A rare row in a second group may be a slip in one person's record.
    """
    counts = pd.DataFrame({"row": distinct, "group": groups})[groups >= 0].value_counts()
    rows = counts.index.get_level_values("row")
    shared, frequent = rows[rows.duplicated()].unique(), rows[counts > _FREQUENT]
    is_usual = len(shared) > max(np.sum(np.bincount(distinct) > 1) / 4, _FREQUENT)
    return shared if is_usual else frequent[frequent.duplicated()]


def _is_placeholder(
    distinct: np.ndarray, groups: np.ndarray, classes: np.ndarray | None
) -> np.ndarray:
    """For each distinct row."""
    rows = pd.DataFrame({"row": distinct, "group": groups, "class": classes})
    rows["count"] = rows.groupby(["group", "row"]).row.transform("size")
    rows = rows.drop_duplicates()
    usual = rows.groupby(["group", "class"], dropna=False)["count"].transform("median")
    is_common = rows["count"] > np.maximum(_PLACEHOLDER_FACTOR * usual, _FREQUENT)
    return is_common.groupby(rows.row).any().to_numpy()
