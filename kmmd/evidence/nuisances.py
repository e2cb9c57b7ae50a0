"""One or several named nuisances, as groups. A continuous one is cut at its quartiles."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.frames.columns import numbers_or_text, to_pandas
from kmmd.inputs import categories
from kmmd.inputs.categories import Categories
from kmmd.support import checks

#: Which nuisances to cut: their names, one name, or True for all.
Continuous = bool | str | Sequence[Any] | None
#: Fractional numbers that take no more values than this, such as doses, each name a group.
FEW_VALUES = 20


def read(groups: Any, rows: int, continuous: Continuous = None) -> dict[Any, Categories]:
    """`groups` is one nuisance, or a DataFrame or a dict of several."""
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
    found = {}
    for name, values in named.items():
        column = categories.column(str(name), values)
        checks.same_rows(str(name), len(column), rows)
        found[name] = quartiles(str(name), column) if name in cut else _groups(str(name), column)
    return found


def _groups(name: str, column: np.ndarray) -> Categories:
    if not is_fractional(column):
        return one_spelling(categories.categories(name, column))
    distinct, ids = np.unique(column, return_inverse=True)
    if len(distinct) > min(FEW_VALUES, len(column) // 5) or not np.isfinite(distinct).all():
        return quartiles(name, column)
    return Categories(ids.astype("int32"), [float(str(value)) for value in distinct])


def one_spelling(found: Categories) -> Categories:
    """A name typed with a composed and with a decomposed accent is one name."""
    names = [unicodedata.normalize("NFC", x) if isinstance(x, str) else x for x in found.names]
    if names == found.names:
        return found
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return Categories(np.array([*map(numbers.get, names), -1], "int32")[found.ids], list(numbers))


def as_names(column: pd.Series) -> pd.Series:
    """Whole numbers as text if any is negative, since in a table -1 is a category too."""
    values = column.infer_objects()
    if isinstance(values.dtype, pd.CategoricalDtype) and not values.hasnans:
        values = values.astype(values.dtype.categories.dtype)
    if values.dtype.kind not in "if" or values.hasnans or values.min() >= 0:
        return column
    return values.map("{:.0f}".format) if (values == values.round()).all() else column


def is_fractional(column: np.ndarray) -> bool:
    if column.ndim != 1 or column.dtype.kind != "f":
        return False
    return bool(np.any(np.isfinite(column) & (column != np.round(column))))


def quartiles(name: str, column: np.ndarray) -> Categories:
    """Four groups of about equal size, or fewer where many rows share a value."""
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
    ends = np.quantile(ranks, [0.25, 0.5, 0.75], method="lower")
    ends = np.unique([*np.clip(ends, 0, max(len(distinct) - 2, 0)), len(distinct) - 1])
    starts = [0, *(ends[:-1] + 1)]
    for digits in (4, 8, 17):
        form = f".{digits}g" if column.dtype.kind == "f" else ""
        names = [
            " to ".join(dict.fromkeys(format(distinct[i], form) for i in span))
            for span in zip(starts, ends, strict=True)
        ]
        if len(set(names)) == len(names):
            break
    return Categories(np.searchsorted(ends, ranks).astype("int32"), names)


def intersection(nuisances: Mapping[Any, Categories]) -> tuple[str, Categories]:
    """Its name, and a group for each combination that occurs."""
    ids = np.column_stack([found.ids for found in nuisances.values()])
    kept, joint = (ids >= 0).all(axis=1), np.full(len(ids), -1, "int32")
    by_combination = pd.DataFrame(ids[kept]).groupby(list(range(len(nuisances))))
    joint[kept], combinations = by_combination.ngroup(), by_combination.size().index
    names = [
        " & ".join(str(found.names[i]) for found, i in zip(nuisances.values(), row, strict=True))
        for row in combinations
    ]
    return " & ".join(map(str, nuisances)), Categories(joint, names)


def by_name(groups: Any) -> dict[Any, Any]:
    """The values of each nuisance, as they were given."""
    groups = to_pandas(groups)
    if isinstance(groups, pd.DataFrame) and _are_dummies(groups):
        # Rows of zeros are the category that dummies often drop.
        ids = pd.Series(groups.to_numpy(float).argmax(axis=1), groups.index, object)
        return {"groups": ids.where(groups.any(axis=1), "none")}
    if isinstance(groups, pd.DataFrame):
        if groups.columns.has_duplicates:
            raise ValueError(f"`groups` must name each nuisance once. Received: {list(groups)}")
        groups = dict(groups.items())
    if not isinstance(groups, Mapping):
        name = groups.name if isinstance(groups, pd.Series) else None
        return {"groups" if name in (None, "") else name: groups}
    if not groups:
        raise ValueError("`groups` must hold at least one nuisance. Received: none")
    return {name: to_pandas(values) for name, values in groups.items()}


def _are_dummies(frame: pd.DataFrame) -> bool:
    """One-hot rows are one nuisance, in a frame as in an array."""
    if frame.shape[1] < 2 or not all(dtype.kind in "biuf" for dtype in frame.dtypes):
        return False
    values = frame.to_numpy(float, na_value=np.nan)
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) <= 1).all())
