"""A file's columns with their types: inferred, or as a schema says."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from kmmd.frames import columns, schema
from kmmd.frames.cells import MISSING, Cells, Kind
from kmmd.frames.schema import Column
from kmmd.support.warning import warn


class Hints(NamedTuple):
    """What the user says of a file's cells, with `--decimal` and `--date-format`."""

    decimal: str | None = None
    date_format: str | None = None


class Typed(NamedTuple):
    values: Any  # an array of NumPy or pandas
    format: str | None


def of_csv(
    given: Sequence[tuple[Column, Cells]], groups: Collection[str], hints: Hints, separator: str
) -> list[Typed]:
    """A hint goes before the schema's format. Either yields only to cells that refute it."""
    kinds = [_kind(column, cells, hints, column.name in groups) for column, cells in given]
    marks = [cells.marks for (_, cells), kind in zip(given, kinds, strict=True) if kind == "number"]
    shown = {each[0] for each in marks if len(each) == 1}
    usual = "." if separator == "," and "," not in shown else None

    def typed(column: Column, cells: Cells, kind: Kind) -> Typed:
        if kind == "text":
            return Typed(_names(cells, column, column.name in groups), schema.ANY_CASE)
        if kind == "time":
            told, (values, used) = None, cells.times()
        elif kind == "date":
            told = hints.date_format or column.format
            values, used = cells.dates(told)
        else:
            # A file that shows only the other mark was saved otherwise than the training file.
            told = hints.decimal or (column.format if column.format in shown or not shown else None)
            values, used = cells.numbers(told or usual, shown)
            if len(cells.marks) == 1:
                told = hints.decimal or column.format
            used = used or (min(shown) if len(shown) == 1 else None)
        cells.require(values, kind)
        if told and used != told:
            warn(f"{cells.place} is read with the format {used!r}, since {told!r} does not fit.")
        return Typed(_as_kind(values, kind), None if kind == "boolean" else used)

    return [typed(*each, kind) for each, kind in zip(given, kinds, strict=True)]


def of_parquet(column: Column, array: pa.Array, place: str) -> Typed:
    is_text = column.vocabulary is not None
    if is_text and pa.types.is_date(array.type):  # as release 0.2 read them
        array = array.cast(pa.string())
    values = columns.to_pandas(pa.chunked_array(array)).rename(column.name)
    try:
        found = columns.numbers_or_text(values)
    except TypeError as error:
        raise ValueError(f"{place}: {error}") from None
    if is_text or found.dtype == object:
        return Typed(pd.Categorical(columns.as_text(values)), schema.ANY_CASE)
    kind = schema.kind_of(values)
    agrees = column.kind in (None, kind) or {kind, column.kind} == {"number", "boolean"}
    if not agrees and values.notna().any():
        raise ValueError(
            f"{place}: the column {column.name!r} holds {kind}s, and training had {column.kind}s."
        )
    is_plain = values.dtype.kind in "biufmM" and isinstance(values.dtype, np.dtype)
    return Typed(values.array if is_plain else _as_kind(found, kind), None)


def _kind(column: Column, cells: Cells, hints: Hints, is_group: bool) -> Kind:
    if column.vocabulary is not None:
        return "text"
    kind = column.kind or cells.kind(hints.date_format)
    if not is_group or column.kind:
        return kind
    is_long_id = cells.distinct.str.fullmatch(r"\d{16,}").any()  # a float would round it
    return "text" if is_long_id or kind in ("boolean", "time") else kind


def _as_kind(values: np.ndarray, kind: Kind) -> Any:
    if kind in ("date", "time"):
        spans = (values * 1e6).round().astype("timedelta64[us]")
        return (
            spans
            if kind == "time"
            else pd.to_datetime(np.datetime64(0, "us") + spans, utc=True).array
        )
    if kind == "boolean" and np.isin(values[~np.isnan(values)], (0, 1)).all():
        return pd.array(values, "boolean")
    is_whole = np.all((values == values.round()) & (np.abs(values) < 2**53))
    return values.astype("int64") if is_whole else values


def _names(cells: Cells, column: Column, is_group: bool) -> pd.Categorical:
    """Each name in its commonest spelling. The schema matches a known column's spellings itself."""
    # As a category, "none" mostly is an answer.
    missing = {""} if is_group else set(MISSING) - {"none"}
    names = columns.as_text(cells.distinct)
    counts = pd.Series(np.bincount(cells.codes)).groupby(names, sort=False).sum()
    usual: dict[str, str] = {}
    spelling = {
        name: usual.setdefault(name if column.vocabulary else name.casefold(), name)
        for name in counts.sort_values(ascending=False, kind="stable").index
        if name.casefold() not in missing or (name in (column.vocabulary or ()) and name)
    }
    if rare := [name for name in spelling if spelling[name] != name]:
        warn(f"{cells.place}: {rare[0]!r} is read as {spelling[rare[0]]!r}, in any letter case.")
    return pd.Categorical(list(map(spelling.get, names)))[cells.codes]
