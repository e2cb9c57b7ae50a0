"""What scikit-learn passes as `X`, as a pandas frame with named columns."""

import difflib
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.frames.columns import is_frame, to_pandas

MOST_COLUMNS = 5000


def as_frame(x: Any) -> pd.DataFrame:
    """An array's columns are called x0, x1 and so on."""
    if is_frame(x):
        x = to_pandas(x)
    else:
        from sklearn.utils.validation import check_array  # reading a file needs none of it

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
                f"X has {len(labels)} feature(s). {nearest(str(entry), list(frame))}"
            )
    return list(dict.fromkeys(found))


def select(x: Any, names: Sequence[str]) -> pd.DataFrame:
    """Those columns of a frame. Its other columns may hold anything, and have any names."""
    frame = to_pandas(x).rename(columns=str)
    for name in names:
        if name not in frame:
            raise ValueError(
                f"X lacks the column {name!r}, which training had. {nearest(name, list(frame))}"
            )
    return as_frame(frame[list(names)])


def nearest(name: str, names: list[str]) -> str:
    """A sentence of advice on a name that is not among `names`."""
    folded = difflib.get_close_matches(name.casefold(), {n.casefold() for n in names}, cutoff=0.5)
    near = [other for close in folded for other in names if other.casefold() == close]
    listed = ", ".join(map(repr, near or names[:20]))
    return f"Did you mean {listed}?" if near else f"Its columns include {listed}."
