"""Files whose columns have types of their own: Parquet, Arrow, JSON Lines, Stata and NumPy.

Each class has a `header`, and gives the columns at some of its places as Arrow tables.
"""

import contextlib
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from kmmd.frames import other_formats, vectors

MOST_UNPACKED_BYTES = 8 * 2**30
_PIECE_BYTES = 2**23
#: For each format, what opens a stream. Spark's dates would overflow in nanoseconds after 2262.
_OPENERS: dict[str, Callable[[Any], Any]] = {
    "Parquet": lambda stream: pq.ParquetFile(
        stream, buffer_size=2**16, coerce_int96_timestamp_unit="us", pre_buffer=False
    ),
    "Arrow": pa.ipc.open_file,
    "an Arrow stream": pa.ipc.open_stream,
    "JSON Lines": lambda stream: pa.json.read_json(stream).to_reader(),
    "Stata": lambda stream: pa.table(pd.read_stata(stream).replace("", None)).to_reader(),
}


def arrow_format(suffix: str, start: bytes) -> str | None:
    """The format that `ArrowFile` reads a file in, by its first bytes or else by its suffix."""
    by_start = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff" * 4: "an Arrow stream"}
    by_suffix = {
        ".parquet": "Parquet",
        **dict.fromkeys((".arrow", ".feather"), "Arrow"),
        **dict.fromkeys((".jsonl", ".ndjson"), "JSON Lines"),
        ".dta": "Stata",
    }
    shown = (kind for magic, kind in by_start.items() if start.startswith(magic))
    return next(shown, by_suffix.get(suffix))


class ArrowFile:
    """A file that Arrow reads as typed columns. `kind` is its `arrow_format`."""

    def __init__(self, path: Path, name: str, kind: str) -> None:
        self.path, self.name, self._kind = path, name, kind
        is_parquet = kind == "Parquet"
        pa.array(pd.array([], "period[D]"))  # this teaches Arrow the types that pandas adds
        with self._opened() as file:
            stored = file.schema_arrow if is_parquet else file.schema
            count = file.metadata.num_rows if is_parquet else None
        # pandas keeps an index of evenly spaced numbers in the metadata alone. Other programs
        # pass that on unchanged when they drop rows.
        indexes = (stored.pandas_metadata or {}).get("index_columns", [])
        ranges = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in indexes
            if isinstance(index, dict) and index["name"] not in (None, *stored.names)
        }
        self._ranges = {name: span for name, span in ranges.items() if len(span) == count}
        names = sorted(stored.names, key=lambda name: name not in indexes)
        self.header = [*self._ranges, *(n for n in names if not n.startswith("__index_level_"))]

    def tables(self, places: Sequence[int], whole: bool) -> Iterator[pa.Table]:
        names, start = [self.header[place] for place in places], 0
        stored = [name for name in names if name not in self._ranges]
        with self._opened() as file:
            batches: Iterable[Any] = file
            if self._kind == "Arrow":
                batches = map(file.get_batch, range(file.num_record_batches))
            elif self._kind == "Parquet":
                batches = [file.read(stored)] if whole else file.iter_batches(2048, columns=stored)
            for batch in batches:
                spans = {n: span[start : start + len(batch)] for n, span in self._ranges.items()}
                yield pa.table([spans[n] if n in spans else _plain(batch[n]) for n in names], names)
                start += len(batch)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with pa.OSFile(str(self.path)) as stream:
                yield _OPENERS[self._kind](stream)
        except (ValueError, OSError, NotImplementedError, struct.error) as error:
            raise ValueError(f"{self.name} cannot be read as {self._kind}: {error}") from None


class NumpyFile:
    """Each array of an `.npz` file is a column. That of an `.npy` file is called `features`."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.is_archive = zipfile.is_zipfile(path)
        self.header = ["features"]
        with path.open("rb") as stream:
            if not self.is_archive and stream.read(6) != b"\x93NUMPY":
                raise ValueError(f"{name} is not a NumPy file, or is cut short.")
        if self.is_archive:
            with self._errors(), zipfile.ZipFile(path) as archive:
                members = archive.infolist()
            self.header = [x.filename[:-4] for x in members if x.filename.endswith(".npy")]
            if not self.header:
                other_formats.refuse(name, path.suffix, b"PK\x03\x04")
            if sum(member.file_size for member in members) > MOST_UNPACKED_BYTES:
                raise ValueError(f"{name} unpacks to over 8 GiB, the limit. Save a subsample.")

    def array(self, place: int) -> np.ndarray:
        """With one row for each entry of its first axis. An `.npy` file is mapped, and not read."""
        with self._errors(f"The array {self.header[place]!r} in "):
            if self.is_archive:
                with np.load(self.path, allow_pickle=False) as arrays:
                    array = arrays[self.header[place]]
            else:
                array = np.load(self.path, mmap_mode="r", allow_pickle=False)
            if 0 in array.shape[1:]:
                raise ValueError(f"its shape, {array.shape}, has no columns.")
            if array.dtype.kind in "cV":
                raise ValueError(f"its type, {array.dtype}, is neither real numbers nor text.")
        return np.atleast_1d(array)

    def tables(self, places: Sequence[int], whole: bool) -> Iterator[pa.Table]:
        names = [self.header[place] for place in places]
        arrays = list(map(self.array, places))
        for name, array in zip(names, arrays, strict=True):
            if len(array) != len(arrays[0]):
                raise ValueError(
                    f"The arrays in {self.name} must have one length. Received: "
                    f"{len(arrays[0]):,} rows in {names[0]!r}, and {len(array):,} in {name!r}. "
                    "--ignore leaves an array out."
                )
        count, size = len(arrays[0]), sum(array.nbytes for array in arrays)
        step = 1 + (count if whole else count * _PIECE_BYTES // max(size, 1))
        for start in range(0, count, step):
            yield pa.table([as_column(array[start : start + step]) for array in arrays], names)
            if not self.is_archive:  # a new map lets go of the pages that were read
                arrays = list(map(self.array, places))

    @contextlib.contextmanager
    def _errors(self, subject: str = "") -> Iterator[None]:
        try:
            yield
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            cause = str(error)
            if "pickle" in cause or "Python objects" in cause:
                cause = "it holds Python objects. Save names with .astype(str), or --ignore it."
            raise ValueError(f"{subject}{self.name} cannot be read: {cause}") from None


def _plain(array: Any) -> Any:
    """Polars writes text as views, which many of Arrow's functions do not take."""
    text = pa.large_string()
    if pa.types.is_dictionary(array.type) and array.type.value_type == pa.string_view():
        return array.cast(pa.dictionary(pa.int32(), text))
    return array.cast(text) if array.type == pa.string_view() else array


def as_column(array: np.ndarray) -> pa.Array:
    """An array with several axes becomes a column of vectors."""
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "f":  # Arrow computes with no other floats than these two
        dtype = np.dtype("float32" if dtype.itemsize <= 4 else "float64")
    elif dtype.kind in "mM" and dtype.name != "datetime64[D]" and not dtype.name.endswith("[ns]"):
        dtype = np.dtype(f"{dtype.kind}8[us]")  # it has no hours, weeks or years
    rows = np.asarray(array, dtype).reshape(len(array), -1)
    return pa.array(rows[:, 0]) if rows.shape[1] == 1 else vectors.as_lists(rows)
