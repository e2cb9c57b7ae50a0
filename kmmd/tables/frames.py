"""What scikit-learn passes as `X`, as a frame with named columns."""

import difflib
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

MOST_COLUMNS = 5000


def as_frame(x: Any) -> pd.DataFrame:
    """An array's columns are called x0, x1 and so on."""
    if not isinstance(x, pd.DataFrame):
        # In a list of rows with some text, NumPy would turn the numbers into text too.
        mixed = isinstance(x, list | tuple) and np.asarray(x).dtype.kind in "US"
        array = check_array(
            np.array(x, object) if mixed else x, dtype=None, ensure_all_finite=False, input_name="X"
        )
        x = pd.DataFrame(array).infer_objects().add_prefix("x")
    if 0 in x.shape or x.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"X must have a row, and 1 to {MOST_COLUMNS:,} columns. Received: shape {x.shape}"
        )
    frame = x.rename(columns=str)
    if frame.columns.has_duplicates:
        raise ValueError(
            f"X has two columns named {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    for name in frame.columns[frame.dtypes == np.dtype(object)]:
        if stray := [v for v in frame[name] if isinstance(v, dict | list | set | np.ndarray)]:
            raise TypeError(
                f"In the column {name!r}, each argument must be a string or a number. "
                f"Received: {stray[0]!r}"
            )
    return frame


def chosen(argument: str, given: Any, x: Any, frame: pd.DataFrame) -> list[str]:
    """The columns of `frame` that an argument names, by name or by index."""
    entries = (
        [] if given is None else [given] if isinstance(given, str | numbers.Integral) else given
    )
    labels = list(x.columns) if isinstance(x, pd.DataFrame) else list(frame)
    found = []
    for entry in entries:
        if entry in labels:
            found.append(frame.columns[labels.index(entry)])
        elif isinstance(entry, numbers.Integral) and -len(labels) <= int(entry) < len(labels):
            found.append(frame.columns[entry])
        else:
            raise ValueError(
                f"`{argument}` must name columns of X, or give their indices. Received: {entry!r}. "
                f"X has {len(labels)} feature(s){_nearest(str(entry), list(frame))}"
            )
    return list(dict.fromkeys(found))


def select(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    for name in names:
        if name not in frame:
            raise ValueError(
                f"X lacks the column {name!r}, which training had{_nearest(name, list(frame))}"
            )
    return frame[list(names)]


def _nearest(name: str, names: list[str]) -> str:
    folded = {other.casefold(): other for other in names}
    near = [folded[key] for key in difflib.get_close_matches(name.casefold(), folded)]
    return f". Did you mean {', '.join(map(repr, near))}?" if near else f": {names[:20]}"
