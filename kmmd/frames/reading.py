"""A user's CSV or Parquet file as typed columns. Only the columns that are asked for are parsed."""

import collections
import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kmmd.frames import columns, conversion, schema, selecting
from kmmd.frames.cells import Cells
from kmmd.frames.conversion import Hints
from kmmd.frames.csv_files import CsvFile, key
from kmmd.frames.schema import Column
from kmmd.support.warning import warn

MOST_BYTES = 4 * 2**30
MOST_COLUMNS = 20_000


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

    def read(self, wanted: Sequence[str | Column], groups: Collection[str] = ()) -> pd.DataFrame:
        """Typed columns, indexed by each row's line, or by its number from 1 in a Parquet file.

        Args:
            wanted: Names, for columns whose kind is to be inferred, or columns of a schema.
            groups: Those that hold groups, classes or units. In them a word such as NA is a name,
                and no value may be missing.
        """
        return self.read_and_keep(wanted, [], groups)[0]

    def read_and_keep(
        self, wanted: Sequence[str | Column], kept: Sequence[str], groups: Collection[str] = ()
    ) -> tuple[pd.DataFrame, dict[str, pa.Array]]:
        """What `read` gives, and the `kept` columns as the file holds them."""
        known = [Column(each) if isinstance(each, str) else each for each in wanted]
        names = [column.name for column in known]
        index, arrays = self._load(self._only_places([*kept, *names]))
        untouched = dict(zip(kept, arrays, strict=False))
        given = zip(known, arrays[len(kept) :], strict=True)
        if isinstance(self._source, CsvFile):
            cells = [
                (c, Cells(text, index, f"{self.path}, column {c.name!r}")) for c, text in given
            ]
            typed = conversion.of_csv(cells, groups, self._hints, self._source.separator)
            untouched = {n: pc.if_else(pc.equal(x, ""), None, x) for n, x in untouched.items()}
        else:
            typed = [conversion.of_parquet(*each, str(self.path)) for each in given]
        found = dict(zip(names, typed, strict=True))
        frame = pd.DataFrame({name: each.values for name, each in found.items()}, index)
        self._check_rows(frame, groups)
        frame.attrs[schema.FORMATS] = json.dumps({n: each.format for n, each in found.items()})
        return frame, untouched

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
