"""Groups and classes, given as ids, names or one-hot rows, numbered from 0."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from kmmd.support import checks
from kmmd.support.warning import warn


class Categories(NamedTuple):
    ids: np.ndarray  # int32, from 0 in the order of `names`; -1 leaves a row out
    names: list[Any]

    def take(self, rows: np.ndarray) -> "Categories":
        return Categories(self.ids[rows], self.names)


def column(name: str, values: Any) -> np.ndarray:
    """One entry for each row, none of them missing; or a matrix of numbers."""
    array = as_array(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 2 and array.dtype.kind not in "biuf":
        if not all(isinstance(value, numbers.Real | np.bool_) for value in array.flat):
            raise ValueError(
                f"`{name}` must hold one id or name in each row. Received: {array.shape[1]} "
                "columns. To match their combinations, pass one tuple for each row."
            )
        array = array.astype(float)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"`{name}` must have the shape (rows,) or (rows, columns). Received: {array.shape}"
        )
    if array.ndim == 2:
        return array
    if array.dtype.kind == "O":
        checks.every_row(name, ~missing(array), "an id or a name in every row", array)
        if all(isinstance(value, numbers.Real | np.bool_) for value in array):
            return np.array(array.tolist())
    elif array.dtype.kind in "mM":
        checks.every_row(name, ~np.isnat(array), "an id or a name in every row", array)
    return array


def categories(name: str, values: Any, rows: int | None = None) -> Categories:
    """A negative id leaves its row out, and so does a one-hot row of zeros."""
    array = column(name, values)
    checks.same_rows(name, len(array), rows)
    if array.ndim == 2:
        array = _from_one_hot(name, array)
    if array.dtype.kind == "O":
        names = _sorted(set(array))
        number = {value: i for i, value in enumerate(names)}
        return Categories(np.array([number[value] for value in array], "int32"), names)
    kept = np.ones(len(array), bool)
    if array.dtype.kind not in "USmM":
        if array.dtype.kind not in "iub":
            whole = np.isfinite(array) & (array == np.round(array))
            checks.every_row(name, whole, "whole numbers or names", array)
        kept = array >= 0
    ids = np.full(len(array), -1, "int32")
    distinct, ids[kept] = np.unique(array[kept], return_inverse=True)
    if distinct.dtype.kind == "f":
        return Categories(ids, [int(value) for value in distinct])
    return Categories(
        ids, (distinct.astype(str) if distinct.dtype.kind in "SmM" else distinct).tolist()
    )


def checked(name: str, values: Any, rows: int | None = None) -> Categories:
    """`categories`, with a warning where the rows left out look like a category of their own."""
    array = column(name, values)
    ids, names = numbered = categories(name, array, rows)
    is_suspect = names and (array.ndim == 2 or names[0] != 0 or len(names) == 1)
    if is_suspect and (count := int(np.sum(ids < 0))):
        warn(
            f"{count:,} of the {len(ids):,} rows were left out, since `{name}` is negative there, "
            "or is a one-hot row of zeros. If they are a category of their own, as with ids of -1 "
            "and 1 or with dummies that drop the first, pass names or ids from 0."
        )
    return numbered


def missing(values: np.ndarray) -> np.ndarray:
    """Which objects are None, NaN, NaT or pandas's NA."""

    def is_missing(value: Any) -> bool:
        if isinstance(value, tuple):
            return any(map(is_missing, value))
        same = value == value  # NA gives NA
        return value is None or not (isinstance(same, bool | np.bool_) and same)

    return np.array([is_missing(value) for value in values], bool)


def as_array(values: Any) -> np.ndarray:
    """With None for a masked entry, and with each tuple as one name unless they are one-hot."""
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data.astype(object))
    if not isinstance(values, list | tuple):
        array = np.asarray(values)
        return array.astype(object) if array.dtype.kind == "T" else array
    if len(values) and isinstance(values[0], tuple):
        tuples = np.fromiter(values, object)
        one_hot = all(isinstance(row, tuple) and _is_one_hot(row) for row in values)
        return np.asarray(values) if one_hot else tuples
    array = np.asarray(values)
    # Among strings, NumPy would turn NaN into the name "nan".
    return np.array(values, object) if array.dtype.kind in "US" else array


def _is_one_hot(row: tuple[Any, ...]) -> bool:
    return (
        all(isinstance(v, numbers.Real | np.bool_) and v in (0, 1) for v in row) and sum(row) <= 1
    )


def _sorted(names: set[Any]) -> list[Any]:
    try:
        return sorted(names)
    except TypeError:  # such as numbers among strings
        return sorted(names, key=lambda name: (str(name), type(name).__name__))


def _from_one_hot(name: str, rows: np.ndarray) -> np.ndarray:
    good = np.isin(rows, (0, 1)) & (rows.sum(axis=1, keepdims=True) <= 1)
    checks.every_row(name, good, "ids, or one-hot rows with a single 1 at most", rows)
    return np.where(rows.any(axis=1), rows.argmax(axis=1), -1)
