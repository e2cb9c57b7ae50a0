"""Files whose columns have types of their own: Parquet, Arrow, `.npz` and `.npy`.

Each class has a `header`, and gives the columns at some of its places as Arrow tables.
"""

import contextlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kmmd.frames import vectors

MOST_UNPACKED_BYTES = 8 * 2**30
_PIECE_BYTES = 2**23


class ArrowFile:
    """A Parquet file, or an Arrow file, which is also called Feather."""

    def __init__(self, path: Path, name: str, is_parquet: bool) -> None:
        self.path, self.name, self._is_parquet = path, name, is_parquet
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
            batches: Iterable[Any]
            if not self._is_parquet:
                batches = map(file.get_batch, range(file.num_record_batches))
            else:
                batches = [file.read(stored)] if whole else file.iter_batches(2048, columns=stored)
            for batch in batches:
                spans = {n: span[start : start + len(batch)] for n, span in self._ranges.items()}
                yield pa.table([spans[n] if n in spans else _plain(batch[n]) for n in names], names)
                start += len(batch)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile | pa.ipc.RecordBatchFileReader]:
        try:
            with pa.OSFile(str(self.path)) as stream:
                if not self._is_parquet:
                    yield pa.ipc.open_file(stream)
                    return
                # In nanoseconds, the dates that Spark writes would overflow after the year 2262.
                options = {"coerce_int96_timestamp_unit": "us", "pre_buffer": False}
                yield pq.ParquetFile(stream, buffer_size=2**16, **options)
        except (ValueError, OSError, NotImplementedError) as error:
            kind = "Parquet" if self._is_parquet else "Arrow"
            raise ValueError(f"{self.name} cannot be read as {kind}: {error}") from None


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
                raise ValueError(f"{name} is a workbook or an archive. Save it as CSV or Parquet.")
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
                    f"{len(arrays[0]):,} rows in {names[0]!r}, and {len(array):,} in {name!r}"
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
                cause = "it holds Python objects. Save names with .astype(str)."
            raise ValueError(f"{subject}{self.name} cannot be read: {cause}") from None


def _plain(array: Any) -> Any:
    """Polars writes text as views, which many of Arrow's functions do not take."""
    text = pa.large_string()
    if pa.types.is_dictionary(array.type) and array.type.value_type == pa.string_view():
        return array.cast(pa.dictionary(pa.int32(), text))
    return array.cast(text) if array.type == pa.string_view() else array


def as_column(array: np.ndarray) -> pa.Array:
    """An array with several axes becomes a column of vectors."""
    array = np.asarray(array, "float32" if array.dtype.str[1:] == "f2" else array.dtype.type)
    rows = array.reshape(len(array), -1)
    return pa.array(rows[:, 0]) if rows.shape[1] == 1 else vectors.as_lists(rows)
