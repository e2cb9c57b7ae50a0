"""A file's columns with their types, which are inferred or which a schema gives."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from kmmd.frames import columns, schema, vectors
from kmmd.frames.cells import NUMBER, Cells, Kind
from kmmd.frames.csv_files import CsvFile
from kmmd.frames.naming import MISSING
from kmmd.frames.schema import Column
from kmmd.support.warning import warn

_PLAIN = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_COMMA = re.compile(NUMBER[","])
_TYPOGRAPHIC = str.maketrans("‘’“”–—", "''\"\"--")


class Hints(NamedTuple):
    """What the user says of a file's cells, with `--decimal` and `--date-format`."""

    decimal: str | None = None
    date_format: str | None = None


class Converter:
    """Gives types to the pieces of one file, and keeps to what the first piece showed.

    Args:
        source: What messages call the file.
        groups: The columns that hold groups, classes or units.
        csv_file: The file, if its cells are text that must be parsed.
        whole: Whether there is only one piece.
    """

    def __init__(
        self,
        source: str,
        hints: Hints,
        groups: Collection[str],
        csv_file: CsvFile | None,
        whole: bool,
    ) -> None:
        self._source, self._hints, self._groups = source, hints, groups
        self._csv_file, self._whole = csv_file, whole
        self._kinds: dict[str, Kind] = {}
        #: For each column that needed one, its decimal mark or date format.
        self.formats: dict[str, str | None] = {}
        # Semicolons are the separator of places where a point may mark thousands.
        self._doubted = ",." if csv_file and csv_file.separator == ";" else ","

    def number_types(
        self, wanted: Mapping[int, Column], as_text: Collection[int]
    ) -> dict[int, pa.DataType]:
        """The places whose first cells are numbers with one reading, which Arrow can parse."""
        if not self._csv_file or self._hints.decimal == ",":
            return {}
        types = {}
        for place, column in wanted.items():
            if place in as_text or column.vocabulary is not None or column.format == ",":
                continue
            first = [row[place].strip() for row in self._csv_file.sample if place < len(row)]
            cells = [cell for cell in first if cell.lower() not in MISSING]
            if not cells or column.kind not in (None, "number"):
                continue
            if all(re.fullmatch(r"-?\d+", cell) for cell in cells):
                if column.kind or not self._hints.date_format:  # 20240131 may be a date
                    types[place] = pa.int64()
            elif (
                column.kind and not (self._hints.decimal or column.format) and "." in self._doubted
            ):
                continue
            elif all(map(_PLAIN.fullmatch, cells)) and not all(map(_COMMA.fullmatch, cells)):
                types[place] = pa.float64()
        return types

    def frame(self, given: Sequence[tuple[Column, Any]], index: pd.Index) -> pd.DataFrame:
        """The Arrow arrays of those columns as a frame."""
        typed, texts, shown = {}, [], set[Any]()
        for column, array in given:
            name = column.name
            if self._csv_file and array.type in (pa.int64(), pa.float64()):
                typed[name] = array.to_numpy()
                if array.type == pa.float64():
                    shown.add(self.formats.setdefault(name, "."))
                continue
            values = columns.to_series(array, index, name)
            is_name = name in self._groups and array.type == pa.string()
            if not (column.kind or is_name) and (rows := vectors.matrix(values)) is not None:
                typed[name] = pd.arrays.ArrowExtensionArray(vectors.as_lists(rows))
            elif self._csv_file and array.type == pa.string():
                place = f"{self._source}, column {name!r}"
                cells = Cells(array, index, place, self._csv_file.place_of)
                self._kinds[name] = self._kinds.get(name) or self._kind(column, cells)
                texts.append((column, cells))
                if self._kinds[name] == "number" and len(cells.marks) == 1:
                    shown.add(cells.marks[0])
            else:
                typed[name] = self._stored(column, values)
        typed |= {column.name: self._parsed(column, cells, shown) for column, cells in texts}
        if mark := self._hints.decimal or (min(shown) if len(shown) == 1 else None):
            for column, array in given:  # whole numbers have the mark of their file
                if self._csv_file and array.type == pa.int64():
                    self.formats.setdefault(column.name, mark)
        return pd.DataFrame({x.name: typed[x.name] for x, _ in given}, index, copy=False)

    def _kind(self, column: Column, cells: Cells) -> Kind:
        if column.vocabulary is not None:
            return "text"
        if column.name in self._groups and not column.kind:
            return "number" if self._whole and not cells.are_names() else "text"
        return column.kind or cells.kind(self._hints.date_format)

    def _parsed(self, column: Column, cells: Cells, shown: set[Any]) -> Any:
        """A column of text. If no schema gives its format, a hint yields to cells that refute it.

        Args:
            shown: The decimal marks that the file's columns leave no doubt of.
        """
        kind, earlier = self._kinds[column.name], self.formats.get(column.name)
        if kind == "text":
            self.formats[column.name] = schema.ANY_CASE
            return _names(cells, column, column.name in self._groups)
        if column.kind or column.served_name:  # the first folders stored no kinds
            return self._as_in_training(column, kind, cells)
        if kind == "time":
            told, (values, used) = None, cells.times()
        elif kind == "date":
            told = earlier or self._hints.date_format
            values, used = cells.dates(told)
        else:
            told = earlier or self._hints.decimal
            has_points = self._csv_file and self._csv_file.separator == "," and "," not in shown
            values, used = cells.numbers(told or ("." if has_points else None), shown)
            used = used or (min(shown) if len(shown) == 1 else None)
        cells.require(values, kind, used)
        if earlier and used != earlier:
            raise ValueError(
                f"{cells.place}: its first rows were read with the format {earlier!r}, and later "
                f"ones need {used!r}. Name the right one with --decimal or --date-format."
            )
        if told and used != told:
            warn(f"{cells.place} is read with the format {used!r}, since {told!r} does not fit.")
        self.formats[column.name] = None if kind == "boolean" else used
        return _as_kind(values, kind)

    def _as_in_training(self, column: Column, kind: Kind, cells: Cells) -> Any:
        """No cell's value depends on another's. A hint goes before the schema's format."""
        if kind == "time":
            values, form = cells.times()
        elif kind == "date":
            form = self._hints.date_format or column.format
            values = cells.stored_dates(form)
        else:
            form = self._hints.decimal or column.format
            values = cells.stored_numbers(form, self._doubted)
        cells.require(values, kind, form)
        self.formats[column.name] = None if kind == "boolean" else form
        return _as_kind(values, kind)

    def _stored(self, column: Column, values: pd.Series) -> Any:
        """A column to which the file gave a type."""
        try:
            numbers = columns.numbers_or_text(values)
        except TypeError as error:
            raise ValueError(f"{self._source}: {error}") from None
        if column.kind and column.kind != "text" and numbers.dtype == object:
            place = f"{self._source}, column {column.name!r}"
            cells = Cells(pa.array(numbers, pa.large_string()), values.index, place)
            return self._as_in_training(column, column.kind, cells)
        if column.vocabulary is not None or numbers.dtype == object:
            self.formats[column.name] = schema.ANY_CASE
            return pd.Categorical(columns.as_text(values))
        kind = schema.kind_of(values)
        agrees = column.kind in (None, kind) or {kind, column.kind} == {"number", "boolean"}
        if not agrees and values.notna().any():
            raise ValueError(
                f"{self._source}: the column {column.name!r} holds {kind}s, and training had "
                f"{column.kind}s."
            )
        is_plain = values.dtype.kind in "biufmM" and isinstance(values.dtype, np.dtype)
        is_id = column.name in self._groups and values.dtype == object and kind == "number"
        return values.array if is_plain or is_id else _as_kind(numbers, kind)


def _as_kind(values: np.ndarray, kind: Kind) -> Any:
    if kind in ("date", "time"):
        spans = (values * 1e6).round().astype("timedelta64[us]")
        if kind == "time":
            return spans
        return pd.to_datetime(np.datetime64(0, "us") + spans, utc=True).array
    if kind == "boolean" and np.isin(values[~np.isnan(values)], (0, 1)).all():
        return pd.array(values, "boolean")
    is_whole = np.all((values == values.round()) & (np.abs(values) < 2**53))
    return values.astype("int64") if is_whole else values


def _folded(name: str) -> str:
    """Without its letter case, and with the punctuation that a word processor replaces."""
    return unicodedata.normalize("NFKC", name).translate(_TYPOGRAPHIC).casefold()


def _names(cells: Cells, column: Column, is_group: bool) -> pd.Categorical:
    """Each name in its commonest spelling. The schema matches a known column's spellings itself."""
    # As a category, "none" mostly is an answer.
    missing = {""} if is_group else set(MISSING) - {"none"}
    names = columns.as_text(cells.distinct)
    counts = pd.Series(np.bincount(cells.codes)).groupby(names, sort=False).sum().to_dict()
    commonest: dict[str, str] = {}
    spelling = {}
    for name in sorted(counts, key=lambda name: -counts[name]):
        if name.casefold() in missing and not (name and name in (column.vocabulary or ())):
            continue
        usual = commonest.setdefault(_folded(name), name)
        # In a code, such as the genotype Aa or the id x7Q, letter case counts unless it is a slip.
        is_code = len(name) < 3 or any(map(str.isdigit, name))
        is_own = column.vocabulary or (is_code and 10 * counts[name] > counts[usual])
        spelling[name] = name if is_own else usual
    if rare := [name for name in spelling if spelling[name] != name]:
        warn(f"{cells.place}: {rare[0]!r} is read as {spelling[rare[0]]!r}, its usual spelling.")
    return pd.Categorical(list(map(spelling.get, names)))[cells.codes]
