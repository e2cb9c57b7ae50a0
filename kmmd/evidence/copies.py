"""Telling rows that were copied from rows that are equal by nature, as codes are.

Two questions are asked of equal rows. `find` says which count once where rows are judged, and
`people` says which may be one person's, so that nothing that is saved may rest on them alone.
"""

import functools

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
#: Up to this many distinct rows may be codes or products, whatever their values.
_MOST_CODES = 100
#: Under this many are never taken for people.
_FEWEST_PEOPLE = 20
#: Repeats are copies if this share of them keep to one group.
_AGREEMENT = 0.95
#: A row may repeat by chance if this many equal ones are to be expected from its near twins.
_CHANCE = 0.2


def find(
    matrix: np.ndarray, ids: np.ndarray, classes: np.ndarray | None = None
) -> np.ndarray | None:
    """For each row a number that its copies share, or None if no rows look copied.

    Rows look copied if they are too varied to be equal by chance, and equal ones also agree in
    `ids`, which has a column for each nuisance. A placeholder, such as the embedding of an empty
    text, is no copy: counted once, it would hide that one group has it more often.
    """
    distinct = arrays.distinct_rows(matrix)
    if _are_few(distinct) or not _repeats_are_no_chance(matrix, distinct):
        return None
    groups = arrays.distinct_rows(ids)
    agrees = pd.Series(groups).groupby(distinct).nunique().to_numpy() == 1
    is_repeated = np.bincount(distinct) > 1
    is_placeholder = _is_placeholder(distinct, groups, classes)
    is_natural = _repeats_by_chance(matrix, distinct)
    is_doubtful = is_placeholder & ~is_natural
    if is_doubtful.sum() >= _FREQUENT and agrees[is_repeated].mean() >= _AGREEMENT:
        warn(
            f"{is_doubtful[distinct].sum():,} rows repeat one of {is_doubtful.sum():,} that are "
            "far commoner than the others. They are taken for placeholders, and count as often as "
            "they occur. If they are copies, pass `units`."
        )
    is_natural |= is_placeholder
    same = arrays.distinct_rows(np.column_stack([apart(distinct, is_natural[distinct]), ids]))
    if same.max() + 1 == len(same):
        return None
    all_copied = same.max() >= _MOST_CODES and np.gcd.reduce(np.bincount(same)) > 1
    if all_copied or agrees[is_repeated & ~is_natural].mean() >= _AGREEMENT:
        return same
    if same.max() < len(same) / 2:
        warn(
            "Most rows repeat, some in several groups or classes, so each counts as often as it "
            "occurs. If they are the repeated records of people, pass `units`."
        )
    return None


def people(
    matrix: np.ndarray,
    units: np.ndarray | None = None,
    ids: np.ndarray | None = None,
    *,
    allows_codes: bool = True,
) -> np.ndarray | None:
    """New units, which also tie together equal rows that may be one person's, however many.

    A row of zeros or blanks is nobody's, as is a frequent one of a single code. `ids` has a column
    for each nuisance, with -1 for an unknown group, and tells products from people. Without it, and
    with `allows_codes`, a few rows that occur unevenly are taken for products.
    """
    distinct = pd.factorize(arrays.distinct_rows(matrix))[0]  # so no number depends on a value
    counts = np.bincount(distinct)
    may_be_products = allows_codes and ids is None and np.mean(counts == np.median(counts)) < 0.5
    are_codes = _are_few(distinct) and (may_be_products or len(counts) < _FEWEST_PEOPLE)
    if are_codes or not _repeats_are_no_chance(matrix, distinct):
        return units
    is_nobodys = ~np.nan_to_num(matrix).any(axis=1)
    if matrix.shape[1] > 2:
        is_nobodys |= (matrix == matrix[:, :1]).all(axis=1) & (counts[distinct] >= _FREQUENT)
    for groups in () if ids is None else ids.reshape(len(ids), -1).T:
        is_nobodys |= _is_common_to_groups(distinct, groups)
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
        if len(values) > max(_FEWEST_PEOPLE, len(rows) / 2) and np.any(np.nan_to_num(values) % 1):
            return True  # a measurement
        chances.append(np.sum(np.square(counts / len(rows))))
    # A key such as a postcode fixes the other columns, and many people share one.
    chances = sorted(chances)[int(min(chances) * len(rows) < 1.001) :]
    return bool(len(rows) * np.prod(chances) < 0.1)


def _are_few(distinct: np.ndarray) -> bool:
    return bool(len(np.bincount(distinct)) <= min(_MOST_CODES, len(distinct) / 5))


def _repeats_are_no_chance(matrix: np.ndarray, distinct: np.ndarray) -> bool:
    firsts = np.unique(distinct, return_index=True)[1]
    return len(firsts) < len(matrix) and are_too_varied(matrix[firsts])


def _repeats_by_chance(matrix: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """For each distinct row, whether many differ from it in one column, where its value is common.

    So it is with people who lack all measurements, and have only an age to tell them apart.
    """
    rows = matrix[np.unique(distinct, return_index=True)[1]] + 0.0
    is_flag = ((rows == 0) | (rows == 1)).all(axis=0)  # dummies change together, as one column
    columns = [arrays.distinct_rows(rows[:, is_flag])] if is_flag.any() else []
    columns += [rows[:, index] for index in np.flatnonzero(~is_flag)]

    def hashes(index: int) -> np.ndarray:
        return pd.util.hash_array(pd.util.hash_array(columns[index]) + np.uint64(index))

    whole = functools.reduce(np.add, map(hashes, range(len(columns))))
    result = np.zeros(len(rows), bool)
    for own in map(hashes, range(len(columns))):
        if (sharers := _frequencies(own)).max() >= _FREQUENT:
            twins = _frequencies(whole - own)
            are_many = np.minimum(twins, sharers) >= _FREQUENT
            result |= are_many & (twins * sharers / len(rows) >= _CHANCE)
    return result


def _frequencies(values: np.ndarray) -> np.ndarray:
    numbers = pd.factorize(values)[0]
    return np.bincount(numbers)[numbers]


def _is_common_to_groups(distinct: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, whether its repeats in other groups show that it is nobody's."""
    counts = pd.DataFrame({"row": distinct, "group": groups})[groups >= 0].value_counts()
    rows, sizes = counts.index.get_level_values("row"), np.bincount(distinct)
    shared = rows[rows.duplicated()].unique()
    if len(shared) > _FREQUENT:
        # Products are in several groups about as often as by chance. Of people, only a few move.
        shares = counts.groupby("group").sum() / counts.sum()
        by_chance = np.sum(1 - sum(share**sizes for share in shares))
        return np.isin(distinct, shared) & (len(shared) >= by_chance / 2)
    if len(shared) <= (1 - _AGREEMENT) * np.sum(sizes > 1):
        return np.zeros(len(distinct), bool)  # repeats are copies here, and a person may move
    frequent = rows[counts > _FREQUENT]  # since a rare one may be a slip in a person's record
    stands_out = sizes > _PLACEHOLDER_FACTOR * np.median(sizes)
    return np.isin(distinct, frequent[frequent.duplicated()]) & stands_out[distinct]


def _is_placeholder(
    distinct: np.ndarray, groups: np.ndarray, classes: np.ndarray | None
) -> np.ndarray:
    """For each distinct row."""
    rows = pd.DataFrame({"row": distinct, "group": groups, "class": classes})
    rows["count"] = rows.groupby(["group", "row"]).row.transform("size")
    rows["half"] = np.bincount(groups)[groups] / 2
    rows = rows.drop_duplicates()
    usual = rows.groupby(["group", "class"], dropna=False)["count"].transform("median")
    # A class such as "empty" may hold nothing but placeholders.
    is_varied = rows.groupby("class", dropna=False).row.transform("nunique") >= _FREQUENT
    usual = usual.where(is_varied, rows.groupby("group")["count"].transform("median"))
    limits = np.minimum(_PLACEHOLDER_FACTOR * usual, rows.half).clip(lower=_FREQUENT)
    excess = (rows["count"] / limits).groupby(rows.row).max().to_numpy()
    # Where many rows fall just short, the commonest are only the tail of uneven copies.
    if np.sum((excess > 0.5) & (excess <= 1)) > max(np.sum(excess > 1) / 2, _FREQUENT):
        return excess > max(_PLACEHOLDER_FACTOR * np.sort(excess)[-_FREQUENT], 1)
    return excess > 1
