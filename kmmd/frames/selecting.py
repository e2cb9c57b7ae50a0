"""What scikit-learn passes as `X`, as a pandas frame with named columns of single values."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.frames import naming, vectors
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.frames.vectors import MOST_COLUMNS


def as_frame(x: Any) -> pd.DataFrame:
    """`x` with its vectors spread. An array's columns are called x0, x1 and so on."""
    if is_frame(x):
        x = to_pandas(x)
    else:
        from sklearn.utils.validation import check_array  # reading a file needs none of it

        # In a list of rows with some text, NumPy would turn the numbers into text too.
        mixed = isinstance(x, list | tuple) and np.asarray(x).dtype.kind in "US"
        array = check_array(
            np.array(x, object) if mixed else x, dtype=None, ensure_all_finite=False, input_name="X"
        )
        x = to_pandas(x) if np.ma.is_masked(x) else pd.DataFrame(array)
        x = x.infer_objects().add_prefix("x")
    frame = vectors.spread(x.rename(columns=str))
    if 0 in frame.shape or frame.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"X must have a row, and 1 to {MOST_COLUMNS:,} columns. Received: shape {frame.shape}"
        )
    if frame.columns.has_duplicates:
        raise ValueError(
            f"X has two columns named {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    return frame


def chosen(argument: str, given: Any, x: Any, frame: pd.DataFrame) -> list[str]:
    """The columns of `frame` that an argument names: by name, pattern, index or boolean mask.

    Args:
        x: What `as_frame` made `frame` from. Labels, indices and masks refer to its columns.
    """
    if given is None:
        return []
    entries = [given] if isinstance(given, str | numbers.Integral) else list(given)
    names = list(map(str, to_pandas(x).columns)) if is_frame(x) else list(frame)
    labels = list(x.columns) if isinstance(x, pd.DataFrame) else names
    if any(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != len(names):
            raise ValueError(
                f"As a mask, `{argument}` must have one entry for each of the {len(names)} columns "
                f"of X. Received: {given!r}"
            )
        entries = [label for label, is_chosen in zip(labels, entries, strict=True) if is_chosen]
    picked = []
    for entry in entries:
        if entry in labels or entry in names:
            picked.append(names[(labels if entry in labels else names).index(entry)])
        elif isinstance(entry, numbers.Integral) and -len(names) <= int(entry) < len(names):
            picked.append(names[entry])
        elif matches := naming.matching(str(entry), names):
            picked += matches
        else:
            raise ValueError(
                f"`{argument}` must name columns of X, or give their indices. Received: {entry!r}. "
                f"X has {len(names)} feature(s). {naming.nearest(str(entry), names)}"
            )
    inside = vectors.by_column(list(frame.columns.difference(names, sort=False)))
    return [part for name in dict.fromkeys(picked) for part in inside.get(name, [name])]


def select(x: Any, names: Sequence[str]) -> pd.DataFrame:
    """Those columns of a frame. Its other columns may hold anything, and have any names."""
    frame = to_pandas(x).rename(columns=str)
    absent = [name for name in names if name not in frame]
    for name in map(vectors.column_of, absent):
        if name not in frame:
            advice = naming.nearest(name, list(frame))
            raise ValueError(f"X lacks the column {name!r}, which training had. {advice}")
    if absent:
        parts = [vectors.entries(frame[n], inner) for n, inner in vectors.by_column(absent).items()]
        frame = pd.concat([frame, *parts], axis=1)
    return as_frame(frame[list(names)])


def may_name_rows(name: str) -> bool:
    """Whether R or pandas gives this name to a column of row names."""
    return naming.key(name) in ("", "rownames", "row.names", "unnamed: 0", "...1")


def count_rows(values: pd.Series) -> bool:
    """Whether the values are the rows' own numbers, from 0 or from 1."""
    as_numbers = pd.to_numeric(values.astype(str), errors="coerce").to_numpy(float)
    return any(np.array_equal(as_numbers, start + np.arange(len(values))) for start in (0, 1))


def are_row_names(values: pd.Series) -> bool:
    """Whether the values count upwards, or are distinct and no fractional numbers or vectors."""
    if values.isna().any() or vectors.matrix(values) is not None:
        return False
    as_numbers = pd.to_numeric(values.astype(object), errors="coerce")
    if as_numbers.notna().all() and (as_numbers % 1 != 0).any():
        return False
    return values.is_unique or (as_numbers.diff() == 1).mean() > 0.9
