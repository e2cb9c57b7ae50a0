"""A user's file as typed columns, whole or in pieces. Every command reads its files here."""

import collections
import json
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kmmd.frames import annotated, columns, naming, schema, selecting, vectors
from kmmd.frames.annotated import AnnDataFile
from kmmd.frames.binary_files import ArrowFile, NumpyFile, arrow_format, as_column
from kmmd.frames.conversion import Converter, Hints
from kmmd.frames.csv_files import CsvFile
from kmmd.frames.schema import Column

#: The limit for a file that is read whole.
MOST_BYTES = 4 * 2**30
MOST_COLUMNS = 20_000
PIECE_BYTES = 2**24


class TableFile:
    """A file whose header has been read.

    Args:
        path: A table, or a NumPy or AnnData file. It may be a pipe, or `-` for the standard input.
        wanted: Columns that it should have. They help to find the header of a CSV file, and they
            choose what is read of AnnData.
        rows: A table with the other columns, one row for each row of an `.npy` file.
        every_row: Keep the rows of a CSV file whose cells are all empty.
    """

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str] = (),
        hints: Hints | None = None,
        *,
        rows: Path | None = None,
        every_row: bool = False,
    ) -> None:
        self.path, self._hints = path, hints or Hints()
        self._copies: list[Any] = []
        wanted = list(dict.fromkeys([*wanted, *map(vectors.column_of, wanted)]))
        self._table = self._opened(path, wanted, every_row)
        self._arrays = self._table if isinstance(self._table, NumpyFile) else None
        self.anndata = self._table if isinstance(self._table, AnnDataFile) else None
        names = self._table.header
        if rows:
            if not self._arrays or self._arrays.is_archive:
                raise ValueError(f"--rows goes with an .npy file. Received: {path}")
            self._table = self._opened(rows, wanted, True, len(self._arrays.array(0)))
            names = [*self._table.header, *self._arrays.header]
        if len(names) > MOST_COLUMNS:
            raise ValueError(f"{path} has over {MOST_COLUMNS:,} columns, the limit.")
        self._unnamed = [place for place, name in enumerate(names) if not naming.key(name)]
        self.header = [x if naming.key(x) else naming.unnamed(i) for i, x in enumerate(names)]
        self._places = collections.defaultdict(list)
        for place, name in enumerate(self.header):
            self._places[naming.key(name)].append(place)

    def find(self, name: str) -> str:
        """The column of that name, whatever its letter case and its spaces."""
        return self.header[self._place(name)]

    def find_all(self, names: str | None) -> list[str]:
        """The columns of a flag such as `--hide sex,race` or `--features "pc_*"`."""
        chosen: list[str] = []
        for name in [names] if names and names in self.header else split_names(names):
            is_name = naming.key(name) in self._places
            chosen += (not is_name and naming.matching(name, self.header)) or [self.find(name)]
        return list(dict.fromkeys(chosen))

    def features(self, names: str | None, taken: Collection[str], every: bool = False) -> list[str]:
        """The columns of `--features` that have no other role, or without the flag the `others`."""
        if names is None:
            return self.others(taken, every)
        if self.anndata and names == "X" and names not in self.header:
            return [name for name in self.anndata.genes if name not in taken]
        if chosen := [name for name in self.find_all(names) if name not in taken]:
            return chosen
        raise ValueError(
            "--features must name a column that has no other role, and is not ignored. "
            f"Received: {names!r}"
        )

    def others(self, taken: Collection[str], every: bool = False) -> list[str]:
        """The features where no flag names them: every column that is not taken.

        Row names are left out, and so is an empty column with no name. Of NumPy's arrays the
        features are the one of that name, or else the matrices. AnnData has its own default.

        Args:
            every: Leave out nothing that holds data, but only empty columns and a count of rows.
        """
        left = {place: name for place, name in enumerate(self.header) if name not in taken}
        if self.anndata:
            return [x for x in annotated.without_annotations(self.anndata.frame) if x not in taken]
        if self._arrays and not every:
            if named := [name for name in left.values() if naming.key(name) == "features"]:
                return named
            return [name for place, name in left.items() if self._arrays.array(place).ndim > 1]
        are_spare = selecting.count_rows if every else selecting.are_row_names
        for place, name in list(left.items()):
            is_unnamed = place in self._unnamed
            if is_unnamed or (place == 0 and selecting.may_name_rows(name)):
                pieces = (columns.to_pandas(x[0]).replace("", None) for x in self._tables([place]))
                first = next((cells for cells in pieces if cells.notna().any()), None)
                if first is None or (place == 0 and are_spare(first)):
                    del left[place]
        return list(left.values())

    def read(
        self,
        wanted: Sequence[str | Column],
        groups: Collection[str] = (),
        complete: Collection[str] = (),
    ) -> pd.DataFrame:
        """Typed columns, indexed by the rows' numbers from 1.

        Args:
            wanted: Names, for columns whose kind is to be inferred, or columns of a schema.
            groups: Those that hold groups, classes or units. In them codes such as `007` and words
                such as `NA` are names, and only an empty cell is missing.
            complete: Those in which no value may be missing.
        """
        table = self._table
        size = table.size if isinstance(table, CsvFile | AnnDataFile) else table.path.stat().st_size
        if self._arrays and self._arrays is not table:
            size += self._arrays.path.stat().st_size
        if size > MOST_BYTES:
            raise ValueError(f"{self.path} is over 4 GiB, the limit. Save a subsample.")
        ((frame, _),) = self.pieces(wanted, (), groups, complete, whole=True)
        return frame

    def pieces(
        self,
        wanted: Sequence[str | Column],
        kept: Sequence[str] = (),
        groups: Collection[str] = (),
        complete: Collection[str] = (),
        whole: bool = False,
    ) -> Iterator[tuple[pd.DataFrame, dict[str, pa.ChunkedArray]]]:
        """What `read` gives, some rows at a time, and the `kept` columns as the file holds them."""
        known = [Column(each) if isinstance(each, str) else each for each in wanted]
        entries = self._entries([column.name for column in known])
        inside = {name for names in entries.values() for name in names}
        plain = [column for column in known if column.name not in inside]
        names = dict.fromkeys([*kept, *entries, *(column.name for column in plain)])
        place_of = dict(zip(names, self._only_places(names), strict=True))
        places = list(dict.fromkeys(place_of.values()))
        csv_file = self._table if isinstance(self._table, CsvFile) else None
        converter = Converter(self._table.name, self._hints, groups, csv_file, whole)
        as_text = {place_of[name] for name in [*kept, *groups] if name in place_of}
        types = converter.number_types({place_of[x.name]: x for x in plain}, as_text)
        start = 1
        for table in _joined(self._tables(places, types, whole), np.inf if whole else PIECE_BYTES):
            index = pd.RangeIndex(start, start + len(table), name="row")
            at_place = dict(zip(places, table.columns, strict=True))
            arrays = {name: at_place[place] for name, place in place_of.items()}
            frame = converter.frame([(column, arrays[column.name]) for column in plain], index)
            if entries:
                parts = [
                    vectors.entries(columns.to_series(arrays[name], index, name), inner)
                    for name, inner in entries.items()
                ]
                frame = pd.concat([frame, *parts], axis=1)[[column.name for column in known]]
            frame.attrs[schema.FORMATS] = json.dumps(converter.formats)
            self._require_values(frame, complete)
            yield frame, {name: _without_empty(arrays[name], csv_file) for name in kept}
            start += len(table)
        if start == 1:
            raise ValueError(f"{self._table.name} has no rows of data.")

    def _entries(self, names: list[str]) -> dict[str, list[str]]:
        """For each column of vectors, the names that stand for its entries."""
        absent = [name for name in names if naming.key(name) not in self._places]
        if absent and self._arrays and not self._arrays.is_archive:
            if len(absent) == self._arrays.array(0)[:1].size > 1:
                return {"features": absent}
            if absent[0] != vectors.column_of(absent[0]):
                return {"features": [name for name in absent if name != vectors.column_of(name)]}
        return vectors.by_column(absent)

    def _tables(
        self, places: list[int], types: dict[int, pa.DataType] | None = None, whole: bool = False
    ) -> Iterator[pa.Table]:
        """The columns at those places. With `rows`, the last place is that of the `.npy` file."""
        source, last = self._table, len(self._table.header)
        own = [place for place in places if place < last] or [0]
        if isinstance(source, CsvFile):
            tables = (table.select(own) for table in source.tables(types or {}, whole))
        else:
            tables = source.tables(own, whole)
        if not self._arrays or self._arrays is source:
            yield from tables
            return
        start, (count, *shape) = 0, self._arrays.array(0).shape
        step = sys.maxsize if whole else 1 + PIECE_BYTES // (4 * int(np.prod(shape)))
        for table in (x.slice(i, step) for x in tables for i in range(0, len(x), step)):
            start += len(table)
            if start <= count:
                matrix = as_column(self._arrays.array(0)[start - len(table) : start])
                arrays = dict(zip(own, table.columns, strict=True)) | {last: matrix}
                yield pa.table([arrays[place] for place in places], list(map(str, places)))
        if start != count:
            raise ValueError(
                f"--rows must have one row for each of the {count:,} rows of {self.path}. "
                f"Received: {start:,} in {source.name}"
            )

    def _opened(self, path: Path, wanted: list[str], every_row: bool, least_rows: int = 0) -> Any:
        """The reader for a file's format, which its first bytes tell."""
        name = "the standard input" if str(path) == "-" else str(path)
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file in it.")
        if is_pipe(path):  # it can be read only once
            copy = tempfile.TemporaryDirectory(prefix="kmmd-")
            self._copies.append(copy)
            with sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe:
                path = Path(copy.name, path.name)
                with path.open("wb") as stream:
                    shutil.copyfileobj(pipe, stream)
        with path.open("rb") as stream:
            start, suffix = stream.read(6), path.suffix.lower()
        if suffix == annotated.SUFFIX:
            return AnnDataFile(path, name, wanted)
        if start.startswith((b"PK\x03\x04", b"\x93NUMPY")) or suffix in (".npy", ".npz"):
            return NumpyFile(path, name)
        if kind := arrow_format(suffix, start):
            return ArrowFile(path, name, kind)
        return CsvFile(path, name, wanted, every_row, least_rows)

    def _place(self, name: str) -> int:
        alike = self._places.get(naming.key(name), [])
        exact = [place for place in alike if self.header[place] == name]
        if not exact and len({self.header[place] for place in alike}) != 1:
            advice = naming.nearest(name, self.header)
            if self._arrays is self._table and self.header == ["features"]:
                advice = "Give the other columns of an .npy file with --rows table.csv."
            elif self.anndata:
                advice += f" {self.anndata.advice}"
            elif isinstance(self._table, CsvFile) and any(x[:1].isdigit() for x in self.header):
                last = naming.unnamed(len(self.header) - 1)
                advice += f" If the file has no header, call its columns column_1 to {last}."
            raise ValueError(f"{self._table.name} has no column {name!r}. {advice}")
        return (exact or alike)[0]

    def _only_places(self, names: Iterable[str]) -> list[int]:
        places, counts = list(map(self._place, names)), collections.Counter(self.header)
        if twice := [self.header[place] for place in places if counts[self.header[place]] > 1]:
            raise ValueError(f"{self.path} has two columns named {twice[0]!r}. Rename one.")
        return places

    def _require_values(self, frame: pd.DataFrame, complete: Iterable[str]) -> None:
        for name in complete:
            if (absent := frame[name].isna()).any():
                raise ValueError(
                    f"{self._where(absent.idxmax())}: the column {name!r} has no value "
                    f"({absent.sum():,} rows have none). Fill them in, or remove those rows."
                )

    def _where(self, row: int) -> str:
        place = self._table.place_of(row) if isinstance(self._table, CsvFile) else f"row {row}"
        return f"{self._table.name}, {place}"


def is_pipe(path: Path) -> bool:
    is_stream = str(path) == "-" or path.parent in (Path("/dev"), Path("/dev/fd"))
    return is_stream or path.is_fifo()


def split_names(names: str | None) -> list[str]:
    return [name.strip() for name in (names or "").split(",") if name.strip()]


def respelt(values: pd.Series, known: Iterable[Any]) -> pd.Series:
    """Names in the letter case that another table gave them."""
    exact = {name for name in known if isinstance(name, str)}
    folded = {name.casefold(): name for name in sorted(exact)}
    codes, names = pd.factorize(columns.as_text(values))
    spelt = [name if name in exact else folded.get(name.casefold(), name) for name in names]
    return pd.Series(np.array([*spelt, None], object)[codes], values.index, name=values.name)


def _joined(tables: Iterable[pa.Table], size: float) -> Iterator[pa.Table]:
    """Consecutive tables of the same types, joined until they have that many bytes."""
    waiting: list[pa.Table] = []
    held = 0
    for table in filter(len, tables):
        if waiting and (held >= size or table.schema != waiting[0].schema):
            yield pa.concat_tables(waiting)
            waiting, held = [], 0
        waiting.append(table)
        held += table.nbytes if size < np.inf else 0
    if waiting:
        yield pa.concat_tables(waiting)


def _without_empty(cells: pa.ChunkedArray, csv_file: CsvFile | None) -> pa.ChunkedArray:
    is_text = csv_file and cells.type == pa.string()
    return pc.if_else(pc.equal(cells, ""), None, cells) if is_text else cells
