"""One or several named nuisances, as groups. A continuous one is cut at its quartiles.

A missing value is an unknown group. Every other value names a group, and -1 is no exception.
"""

import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.engine.inputs import categories
from kmmd.engine.inputs.categories import Categories
from kmmd.frames.columns import numbers_or_text, to_pandas
from kmmd.support import checks

#: Which nuisances to cut: their names, one name, or True for all.
Continuous = bool | str | Sequence[Any] | None
#: Fractional numbers that take no more values than this, such as doses, each name a group.
FEW_VALUES = 20


def read(
    groups: Any, rows: int, continuous: Continuous = None, weights: np.ndarray | None = None
) -> dict[Any, Categories]:
    """The groups of each nuisance. `groups` is one nuisance, or a frame or a dict of several."""
    named = by_name(groups)
    if isinstance(continuous, bool | None):
        continuous = list(named) if continuous else []
    cut = [continuous] if isinstance(continuous, str) else list(continuous)
    for name in cut:
        if name not in named:
            raise ValueError(
                f"`continuous` must name nuisances among {list(named)}, or be True for all of "
                f"them. Received: {name!r}"
            )
    weights = np.ones(rows) if weights is None else weights
    return {name: _groups(str(name), x, weights, name in cut) for name, x in named.items()}


def _groups(name: str, values: Any, weights: np.ndarray, is_cut: bool) -> Categories:
    """A row of weight 0 is in no group."""
    array, rows = categories.as_array(values), len(weights)
    checks.same_rows(name, len(array) if array.ndim else 1, rows)
    is_known = ~(categories.missing(array) if array.dtype == object else pd.isna(array))
    is_known = is_known.reshape(rows, -1).all(axis=1) & (weights > 0)
    if not is_known.any():
        raise ValueError(f"`{name}` must hold a group in some rows. Received: all are missing")
    column = categories.column(name, array[is_known])
    is_cut = is_cut or is_varied(column, rows)
    known = quartiles(name, column, weights[is_known]) if is_cut else each_value(name, column)
    ids = np.full(rows, -1, "int32")
    ids[is_known] = known.ids
    return Categories(ids, known.names)


def each_value(name: str, column: np.ndarray) -> Categories:
    """A category for each distinct value of what `categories.column` gave."""
    if column.ndim == 2:
        ids, names = categories.categories(name, column)
        # Rows of zeros are the category that dummies often drop.
        return Categories(ids % (len(names) + 1), [*names, "none"] if (ids < 0).any() else names)
    if column.dtype.kind not in "if":
        return _with_one_spelling(categories.categories(name, column))
    checks.every_row(name, np.isfinite(column), "finite numbers or names", column)
    distinct, ids = np.unique(column, return_inverse=True)
    names = [int(value) if value % 1 == 0 else float(str(value)) for value in distinct]
    return Categories(ids.astype("int32"), names)


def _with_one_spelling(groups: Categories) -> Categories:
    """A name typed with a composed and with a decomposed accent is one name."""
    names = [unicodedata.normalize("NFC", x) if isinstance(x, str) else x for x in groups.names]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return Categories(np.array([*map(numbers.get, names), -1], "int32")[groups.ids], list(numbers))


def is_fractional(column: np.ndarray) -> bool:
    if column.ndim != 1 or column.dtype.kind != "f":
        return False
    return bool(np.any(np.isfinite(column) & (column != np.round(column))))


def is_varied(column: np.ndarray, rows: int) -> bool:
    """Whether the known values of that many rows are cut at their quartiles, though nobody asks."""
    return is_fractional(column) and len(np.unique(column)) > min(FEW_VALUES, rows // 5)


def quartiles(name: str, column: np.ndarray, weights: np.ndarray | None = None) -> Categories:
    """Four groups of about equal weight, or fewer where many rows share a value.

    They are named by the borders between them, which are no row's value.
    """
    if column.ndim == 1 and column.dtype == object:  # such as dates and decimals
        as_numbers = numbers_or_text(pd.Series(column, name=name))
        column = column if as_numbers.dtype == object else as_numbers
    if column.ndim != 1 or column.dtype.kind not in "biufmM":
        raise ValueError(
            f"`{name}` must hold one number in each row to be continuous. Received: {column[0]!r}"
        )
    if column.dtype.kind == "f":
        checks.every_row(name, np.isfinite(column), "finite numbers", column)
    distinct, ranks = np.unique(column, return_inverse=True)
    ends = np.quantile(ranks, [0.25, 0.5, 0.75], method="inverted_cdf", weights=weights)
    ends = np.unique(np.clip(ends, 0, max(len(distinct) - 2, 0)))[: len(distinct) - 1]
    borders = [_border(distinct[end], distinct[end + 1]) for end in ends]
    spans = [f"{low} to {high}" for low, high in itertools.pairwise(borders)]
    names = [f"under {borders[0]}", *spans, f"over {borders[-1]}"] if borders else ["all"]
    return Categories(np.searchsorted(ends, ranks).astype("int32"), names)


def cut_of(values: pd.Series, quarters: Categories) -> dict[str, list[Any]]:
    """The names of the groups that `quartiles` made of those values, and the numbers between."""
    by_group = pd.Series(numbers_or_text(values.infer_objects())).groupby(quarters.ids)
    ends = by_group.agg(["min", "max"]).drop(-1, errors="ignore").to_numpy()
    borders = map(_border, ends[:-1, 1], ends[1:, 0])
    return {"names": quarters.names, "borders": list(map(float, borders))}


def _border(below: Any, above: Any) -> str:
    """The shortest number or time that lies between two neighbouring values."""
    if isinstance(below, np.datetime64 | np.timedelta64):
        time = below + (above - below) // 2
        units = ["Y", "M"] if isinstance(below, np.datetime64) else []
        times = (time.astype(f"{time.dtype.char}8[{x}]") for x in [*units, "D", "h", "m", "s"])
        return str(next((x for x in times if below < x < above), time))
    middle = (float(below) + float(above)) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return f"{next((x for x in rounded if below < x < above), middle):.15g}"


def intersection(nuisances: Mapping[Any, Categories]) -> tuple[str, Categories]:
    """Its name, and a group for each combination that occurs."""
    ids = np.column_stack([groups.ids for groups in nuisances.values()])
    is_known, joint = (ids >= 0).all(axis=1), np.full(len(ids), -1, "int32")
    by_combination = pd.DataFrame(ids[is_known]).groupby(list(range(len(nuisances))))
    joint[is_known], combinations = by_combination.ngroup(), by_combination.size().index
    names = [
        " & ".join(str(groups.names[i]) for groups, i in zip(nuisances.values(), row, strict=True))
        for row in combinations
    ]
    return " & ".join(map(str, nuisances)), Categories(joint, names)


def by_name(groups: Any, name: Any = "groups") -> dict[Any, Any]:
    """The values of each nuisance. One-hot columns are one nuisance, and others are one each.

    Args:
        name: That of a nuisance which has none of its own.
    """
    groups = to_pandas(groups)
    if isinstance(groups, Mapping):
        if not groups:
            raise ValueError(f"`{name}` must hold at least one nuisance. Received: none")
        named: dict[Any, Any] = {}
        for key, values in groups.items():
            inner = by_name(values, key)
            named |= inner if len(inner) > 1 else {key: next(iter(inner.values()))}
        return named
    if isinstance(groups, np.ndarray) and groups.ndim == 2 and groups.shape[1] > 1:
        frame = pd.DataFrame(groups).infer_objects()
        return {name: groups} if _are_dummies(frame) else by_name(frame.add_prefix(f"{name}_"))
    if not isinstance(groups, pd.DataFrame):
        is_named = isinstance(groups, pd.Series) and groups.name not in (None, "")
        return {groups.name if is_named else name: groups}
    if _are_dummies(groups):
        ids = pd.Series(groups.to_numpy(float).argmax(axis=1), groups.index, object)
        return {name: ids.where(groups.any(axis=1), "none")}
    if groups.columns.has_duplicates:
        raise ValueError(f"`{name}` must name each nuisance once. Received: {list(groups)}")
    return dict(groups.items())


def _are_dummies(frame: pd.DataFrame) -> bool:
    if frame.shape[1] < 2 or not all(dtype.kind in "biuf" for dtype in frame.dtypes):
        return False
    values = frame.to_numpy(float, na_value=np.nan)
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) <= 1).all())


def from_model_ids(values: Any) -> Any:
    """Ids as a penalty takes them, with NaN for the unknown ones.

    A tensor of integers has no missing value, so there a negative id or a one-hot row of zeros
    stands for one.
    """
    array = categories.as_array(values)
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf":
        return np.where(array.any(axis=1), array.argmax(axis=1), np.nan)
    if array.dtype.kind not in "if" or is_fractional(array.ravel()) or not (array < 0).any():
        return values
    return np.where(array < 0, np.nan, array)
