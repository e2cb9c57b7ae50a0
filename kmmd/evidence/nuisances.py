"""One or several named nuisances, as groups. A continuous one is cut at its quartiles."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.inputs import categories
from kmmd.inputs.categories import Categories
from kmmd.support import checks

#: Which nuisances to cut: their names, one name, or True for all.
Continuous = bool | str | Sequence[Any] | None


def read(groups: Any, rows: int, continuous: Continuous = None) -> dict[Any, Categories]:
    """`groups` is one nuisance, or a DataFrame or a dict of several."""
    named = _named(groups)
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
        if name in cut or is_fractional(column):
            found[name] = quartiles(str(name), column)
        else:
            found[name] = categories.categories(str(name), column)
    return found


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
    combinations, joint[kept] = np.unique(ids[kept], axis=0, return_inverse=True)
    names = [
        " & ".join(str(found.names[i]) for found, i in zip(nuisances.values(), row, strict=True))
        for row in combinations
    ]
    return " & ".join(map(str, nuisances)), Categories(joint, names)


def with_intersection(nuisances: Mapping[Any, Categories]) -> dict[Any, Categories]:
    return dict([*nuisances.items(), *([intersection(nuisances)] if len(nuisances) > 1 else [])])


def restricted(found: Categories, kept: np.ndarray) -> Categories:
    """With the rows of all other groups left out."""
    ids = np.where(found.ids >= 0, np.where(kept, np.cumsum(kept) - 1, -1)[found.ids], -1)
    return Categories(ids, list(itertools.compress(found.names, kept)))


def _named(groups: Any) -> dict[Any, Any]:
    if isinstance(groups, pd.DataFrame) and not _are_dummies(groups):
        if groups.columns.has_duplicates:
            raise ValueError(f"`groups` must name each nuisance once. Received: {list(groups)}")
        groups = dict(groups.items())
    if not isinstance(groups, Mapping):
        name = groups.name if isinstance(groups, pd.Series) else None
        return {"groups" if name is None else name: groups}
    if not groups:
        raise ValueError("`groups` must hold at least one nuisance. Received: none")
    return dict(groups)


def _are_dummies(frame: pd.DataFrame) -> bool:
    """One-hot rows are one nuisance, in a frame as in an array."""
    if frame.shape[1] < 2 or not all(dtype.kind in "biuf" for dtype in frame.dtypes):
        return False
    values = frame.to_numpy(float, na_value=np.nan)
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) <= 1).all())
