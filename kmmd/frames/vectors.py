"""Columns whose cells are vectors. The column `emb` holds the features `emb[0]`, `emb[1]`, ..."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kmmd.frames.naming import MISSING

#: The most features, once vectors are spread.
MOST_COLUMNS = 5000
_ENTRY = r"([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|[+-]?inf|\.\.\.)"
_AS_TEXT = re.compile(rf"\s*\[\s*{_ENTRY}([\s,]+{_ENTRY})*\s*\]\s*", re.IGNORECASE)


def matrix(values: pd.Series) -> np.ndarray | None:
    """A column's vectors as rows, with NaN for a missing one; or None if it holds no vectors.

    Raises:
        ValueError: If the vectors differ in length, or if text among them is no vector.
    """
    if values.dtype.kind in "biufmM" or not (is_known := values.notna().to_numpy()).any():
        return None
    known = values if is_known.all() else values[is_known]
    if isinstance(known.iloc[0], str):
        filled = (cell for cell in map(str, known) if cell.strip().lower() not in MISSING)
        first = list(itertools.islice(filled, 20))
        if sum(bool(_AS_TEXT.fullmatch(cell)) for cell in first) <= 0.75 * len(first):
            return None
        is_known = ~_are_missing(values)
        known = values[is_known]
        entries, lengths = _of_text(known)
    elif isinstance(values.dtype, pd.ArrowDtype):
        entries, lengths = _of_lists(pa.array(known))
    elif np.ndim(np.asarray(known.iloc[0], object)):
        cells = [np.ravel(cell) for cell in known]
        entries, lengths = np.concatenate(cells), np.array(list(map(len, cells)))
    else:
        return None
    if entries.dtype.kind not in "biuf" or not len(entries):
        return None
    if (differs := lengths != lengths[0]).any():
        raise ValueError(
            f"The vectors in the column {values.name!r} must have one length. Received: "
            f"{lengths[0]} in row {known.index[0]}, and {lengths[differs][0]} in row "
            f"{known.index[differs][0]}"
        )
    rows = entries.reshape(len(known), -1).astype(np.result_type(entries, "float32"), copy=False)
    if is_known.all():
        return rows
    padded = np.full((len(values), rows.shape[1]), np.nan, rows.dtype)
    padded[is_known] = rows
    return padded


def as_lists(rows: np.ndarray) -> pa.Array:
    """The rows of a matrix as one column."""
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])


def spread(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with a column for each entry of its vectors."""
    parts, start = [], 0
    for place in np.flatnonzero([dtype.kind not in "biufmM" for dtype in frame.dtypes]).tolist():
        if (rows := matrix(frame.iloc[:, place])) is not None:
            names = [f"{frame.columns[place]}[{entry}]" for entry in range(rows.shape[1])]
            parts += [
                frame.iloc[:, start:place],
                pd.DataFrame(rows, frame.index, names, copy=False),
            ]
            start = place + 1
    if not parts:
        return frame
    wide = pd.concat([*parts, frame.iloc[:, start:]], axis=1)
    wide.attrs = frame.attrs
    return wide


def column_of(name: str) -> str:
    """`emb` for `emb[3]`. Any other name is returned as it is."""
    return re.sub(r"\[\d+\]$", "", name)


def by_column(names: Iterable[str]) -> dict[str, list[str]]:
    """Those of the names that are entries of vectors, under the names of their columns."""
    grouped: dict[str, list[str]] = {}
    for name in names:
        if (column := column_of(name)) != name:
            grouped.setdefault(column, []).append(name)
    return grouped


def entries(values: pd.Series, names: Iterable[str]) -> pd.DataFrame:
    """A column of vectors under the names that its entries had in training.

    Raises:
        ValueError: If it holds anything but vectors with as many entries.
    """
    names, rows = list(names), matrix(values)
    if rows is None and _are_missing(values).all():
        rows = np.full((len(values), len(names)), np.nan)
    if rows is None or rows.shape[1] != len(names):
        received = repr(values.iloc[0])[:40] if rows is None else f"vectors of {rows.shape[1]}"
        raise ValueError(
            f"The column {values.name!r} must hold vectors of {len(names)} numbers, as it did in "
            f"training. Received: {received}"
        )
    return pd.DataFrame(rows, values.index, names, copy=False)


def _are_missing(values: pd.Series) -> np.ndarray:
    return (values.isna() | values.astype(str).str.strip().str.lower().isin(MISSING)).to_numpy()


def _of_text(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    text = pc.replace_substring(pa.array(cells.astype(str), pa.large_string()), ",", " ")
    lists = pc.ascii_split_whitespace(pc.ascii_trim(text, "[] \t\r\n"))
    try:
        return _of_lists(lists.cast(pa.large_list(pa.float64())))
    except pa.ArrowInvalid:
        row = next(
            row for row, cell in cells.items() if "..." in cell or not _AS_TEXT.fullmatch(cell)
        )
        cause = "was cut short with '...'" if "..." in cells[row] else "is no vector of numbers"
        raise ValueError(
            f"The column {cells.name!r} holds vectors, but its cell in row {row} {cause}. "
            f"Received: {cells[row][:40]!r}"
        ) from None


def _of_lists(lists: Any) -> tuple[np.ndarray, np.ndarray]:
    """The entries of all the lists, and the length of each."""
    if isinstance(lists.type, pa.BaseExtensionType):  # such as a tensor
        lists = lists.cast(lists.type.storage_type)
    if not isinstance(lists.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return np.empty(0), np.empty(0)
    flat = pc.list_flatten(lists).to_numpy(zero_copy_only=False)
    return flat, pc.list_value_length(lists).to_numpy(zero_copy_only=False)
