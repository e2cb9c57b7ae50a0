"""A user's CSV or Parquet file as typed columns. Only the columns that are asked for are parsed."""

import collections
import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kmmd.frames import columns, schema, selecting
from kmmd.frames.cells import MISSING, TEXT, Cells, Kind
from kmmd.frames.csv_files import CsvFile, key
from kmmd.frames.schema import Column
from kmmd.support.warning import warn

MOST_BYTES = 4 * 2**30
MOST_COLUMNS = 20_000


class Hints(NamedTuple):
    """What the user says of a file's cells, with `--decimal` and `--date-format`."""

    decimal: str | None = None
    date_format: str | None = None


class TableFile:
    """A file whose header has been read.

    Args:
        wanted: Columns that it should have. They help to find the header.
        every_row: Keep the rows of a CSV file whose cells are all empty.
    """

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str] = (),
        hints: Hints | None = None,
        *,
        every_row: bool = False,
    ) -> None:
        if path.is_dir() or path.stat().st_size > MOST_BYTES:
            raise ValueError(f"{path} must be a CSV or Parquet file of at most 4 GiB.")
        with path.open("rb") as stream:
            start = stream.read(4)
        if start == b"PK\x03\x04":
            raise ValueError(f"{path} is a workbook or an archive. Save it as CSV or Parquet.")
        is_parquet = start == b"PAR1" or path.suffix.lower() == ".parquet"
        self.path, self._hints, self._every_row = path, hints or Hints(), every_row
        self._source = _ParquetFile(path) if is_parquet else CsvFile(path, wanted)
        self.header = self._source.header
        if len(self.header) > MOST_COLUMNS:
            raise ValueError(f"{path} has over {MOST_COLUMNS:,} columns, the limit.")
        self._places = collections.defaultdict(list)
        for place, name in enumerate(self.header):
            self._places[key(name)].append(place)

    def find(self, name: str) -> str:
        """The column of that name, whatever its letter case and its spaces."""
        return self.header[self._place(name)]

    def find_all(self, names: str | None) -> list[str]:
        """The columns of a flag such as `--hide sex,race`."""
        listed = [names] if names and names in self.header else split_names(names)
        return list(dict.fromkeys(map(self.find, listed)))

    def others(self, taken: Collection[str]) -> list[str]:
        """Every column but these."""
        unnamed = self._places[""]
        for place, cells in zip(unnamed, self._load(unnamed)[1] if unnamed else [], strict=True):
            if any(str(cell).strip() for cell in cells.unique().to_pylist()):
                warn(
                    f"Column {place + 1} of {self.path} has no name, like a saved row number, "
                    "and is left out."
                )
        return [name for name in self.header if key(name) and name not in taken]

    def untouched(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """Columns as the file holds them: text for a CSV file, and any type for Parquet."""
        places = self._only_places(names)
        arrays = self._load(places)[1] if names else []
        if isinstance(self._source, CsvFile):
            arrays = [pc.if_else(pc.equal(cells, ""), None, cells) for cells in arrays]
        return dict(zip(names, arrays, strict=True))

    def read(self, wanted: Sequence[str | Column], groups: Collection[str] = ()) -> pd.DataFrame:
        """Typed columns, indexed by each row's line, or by its number from 1 in a Parquet file.

        Args:
            wanted: Names, for columns whose kind is to be inferred, or columns of a schema.
            groups: Those that hold groups, classes or units. In them a word such as NA is a name,
                and no value may be missing.
        """
        known = [Column(each) if isinstance(each, str) else each for each in wanted]
        index, arrays = self._load(self._only_places([column.name for column in known]))
        found, cells = {}, {}
        for column, array in zip(known, arrays, strict=True):
            if isinstance(self._source, CsvFile):
                place = f"{self.path}, column {column.name!r}"
                cells[column.name] = Cells(pd.Series(array, index, TEXT), place)
            else:
                found[column.name] = self._of_parquet(array, column)
        del arrays
        kinds = {c.name: self._kind(c, cells[c.name], c.name in groups) for c in known if cells}
        marks = [cells[name].marks for name, kind in kinds.items() if kind == "number"]
        shown = {each[0] for each in marks if len(each) == 1}
        for column in known if cells else ():
            name = column.name
            if kinds[name] == "text":
                found[name] = _names(cells.pop(name), column, name in groups), schema.ANY_CASE
            else:
                found[name] = self._quantities(cells.pop(name), kinds[name], column, shown)
        frame = pd.DataFrame({name: values for name, (values, _) in found.items()}, copy=False)
        frame.attrs[schema.FORMATS] = json.dumps({name: form for name, (_, form) in found.items()})
        self._check_rows(frame.set_axis(index), groups)
        return frame.set_axis(index)

    def _place(self, name: str) -> int:
        alike = self._places.get(key(name), [])
        exact = [place for place in alike if self.header[place] == name]
        if not exact and len({self.header[place] for place in alike}) != 1:
            advice = selecting.nearest(name, self.header)
            raise ValueError(f"{self.path} has no column {name!r}. {advice}")
        return (exact or alike)[0]

    def _only_places(self, names: Sequence[str]) -> list[int]:
        places, counts = list(map(self._place, names)), collections.Counter(self.header)
        if twice := [self.header[place] for place in places if counts[self.header[place]] > 1]:
            raise ValueError(f"{self.path} has two columns named {twice[0]!r}. Rename one.")
        return places

    def _load(self, places: Sequence[int]) -> tuple[pd.Index, list[pa.Array]]:
        if isinstance(self._source, CsvFile):
            lines, arrays = self._source.columns(places, self._every_row)
            index = pd.Index(np.array(lines, int), name="line")
        else:
            arrays = self._source.columns(places)
            index = pd.RangeIndex(1, len(arrays[0]) + 1, name="row")
        if index.empty:
            raise ValueError(f"{self.path} has no rows of data.")
        return index, arrays

    def _kind(self, column: Column, cells: Cells, is_group: bool) -> Kind:
        if column.vocabulary is not None:
            return "text"
        kind = column.kind or cells.kind(self._hints.date_format)
        if not is_group or column.kind:
            return kind
        is_long_id = cells.distinct.str.fullmatch(r"\d{16,}").any()  # a float would round it
        return "text" if is_long_id or kind in ("boolean", "time") else kind

    def _quantities(
        self, cells: Cells, kind: Kind, column: Column, shown: set[str]
    ) -> tuple[Any, str | None]:
        """A flag goes before the schema's format. Either yields only to cells that refute it."""
        if kind == "date":
            told = self._hints.date_format or column.format
            values, used = cells.dates(told)
        elif kind == "time":
            told, (values, used) = None, cells.times()
        else:
            told = self._hints.decimal or (column.format if shown <= {column.format} else None)
            told = told or (column.format if column.format in shown else None)
            is_plain = getattr(self._source, "separator", "") == "," and "," not in shown
            values, used = cells.numbers(told or ("." if is_plain else None), shown)
            told = self._hints.decimal or column.format
            used = used or (min(shown) if len(shown) == 1 else None)
        cells.require(values, kind)
        if told and used and used != told:
            warn(f"{cells.place} is read with the format {used!r}, since {told!r} does not fit.")
        return _typed(values, kind), None if kind == "boolean" else used

    def _of_parquet(self, array: pa.Array, column: Column) -> tuple[Any, str | None]:
        if column.vocabulary is not None and pa.types.is_date(array.type):
            array = array.cast(pa.string())
        values = columns.to_pandas(pa.chunked_array(array)).rename(column.name)
        try:
            found = columns.numbers_or_text(values)
        except TypeError as error:
            raise ValueError(f"{self.path}: {error}") from None
        if found.dtype == object:
            return pd.Categorical(found), schema.ANY_CASE
        kind = schema.kind_of(values)
        is_wrong = (column.kind in ("date", "time") or kind in ("date", "time")) and column.kind
        if is_wrong and column.kind not in (kind, "text") and values.notna().any():
            raise ValueError(
                f"{self.path}: the column {column.name!r} holds {kind}s, and training had "
                f"{column.kind}s."
            )
        is_plain = values.dtype.kind in "biufmM" and isinstance(values.dtype, np.dtype)
        return values.array if is_plain or column.vocabulary else _typed(found, kind), None

    def _check_rows(self, frame: pd.DataFrame, groups: Iterable[str]) -> None:
        row = f"{self.path}, {frame.index.name}"
        for name, values in frame.select_dtypes("number", exclude="timedelta").items():
            above = np.nan_to_num(values.to_numpy()[:-1].astype(float))
            is_sum = np.isclose(above.sum(), values.iloc[-1], rtol=1e-6, atol=0)
            if is_sum and (above >= 0).all() and np.count_nonzero(above) > 4:
                warn(f"{row} {frame.index[-1]} seems to hold the total of {name!r}.")
                break
        for name in groups:
            if (absent := frame[name].isna()).any():
                raise ValueError(
                    f"{row} {absent.idxmax()}: the column {name!r} has no value "
                    f"({absent.sum():,} rows have none). Fill them in, or remove those rows."
                )


class _ParquetFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        pa.array(pd.array([], "period[D]"))  # this teaches Arrow the types that pandas adds
        with self._opened() as file:
            stored = file.schema_arrow
        # pandas keeps an index of evenly spaced numbers in the metadata alone.
        self._ranges = {
            str(index["name"]): pa.array(np.arange(index["start"], index["stop"], index["step"]))
            for index in (stored.pandas_metadata or {}).get("index_columns", [])
            if isinstance(index, dict) and index["name"] not in (None, *stored.names)
        }
        indexes = (stored.pandas_metadata or {}).get("index_columns", [])
        names = sorted(stored.names, key=lambda name: name not in indexes)
        self.header = [*self._ranges, *(n for n in names if not n.startswith("__index_level_"))]

    def columns(self, places: Sequence[int]) -> list[pa.Array]:
        names = [self.header[place] for place in places]
        with self._opened() as file:
            table = file.read([name for name in names if name not in self._ranges])
        return [self._ranges[name] if name in self._ranges else table[name] for name in names]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path) as file:
                yield file
        except (ValueError, OSError, NotImplementedError) as error:
            raise ValueError(f"{self.path} cannot be read as Parquet: {error}") from None


def split_names(names: str | None) -> list[str]:
    return [name.strip() for name in (names or "").split(",") if name.strip()]


def respelt(values: pd.Series, known: Iterable[Any]) -> pd.Series:
    """Names in the letter case that another table gave them."""
    exact = {name for name in known if isinstance(name, str)}
    folded = {name.casefold(): name for name in sorted(exact)}
    codes, names = pd.factorize(columns.as_text(values))
    spelt = [name if name in exact else folded.get(name.casefold(), name) for name in names]
    return pd.Series(np.array([*spelt, None], object)[codes], values.index, name=values.name)


def _typed(values: np.ndarray, kind: Kind) -> Any:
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
