"""The header and the rows of a CSV file.

Arrow reads a regular file. Python's `csv` module takes over where rows need to be left out or
padded, or where a message needs a line's number.
"""

import collections
import contextlib
import csv
import functools
import io
import itertools
import lzma
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kmmd.frames import other_formats
from kmmd.frames.naming import MISSING, key, unnamed

#: The header must be among this many lines.
HEAD_LINES = 100
_CELLS_AT_ONCE = 500_000
_NULLS = sorted({case(word) for word in MISSING for case in (str.lower, str.upper)} | {"NaN"})
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
#: What spreadsheets and people call a row of totals.
_TOTAL = (
    r"(?i)\s*((grand |sub)?totals?|totale|totaal|sum|summ?a|summe|somme|gesamt|(gesamt)?ergebnis"
    r"|итого?|合计|合計):?\s*"
)


class _Irregular(ValueError):
    """One way to read the file has failed, and the next may not."""


class CsvFile:
    """A text file whose header has been found.

    The header is the row that holds the most `wanted` names, or else the first full row. If the
    columns are wanted by position alone, as `column_3` is, the file has no header.

    Args:
        name: What messages call the file.
        every_row: Keep the rows whose cells are all empty, except those that end the file.
        least_rows: Keep those that end it too, until it has this many rows.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        wanted: Sequence[str],
        every_row: bool = False,
        least_rows: int = 0,
    ) -> None:
        self.path, self.name, self._every_row, self._least_rows = path, name, every_row, least_rows
        self._quoting: int = csv.QUOTE_MINIMAL
        self._is_xz = path.suffix.lower() == ".xz"
        with self._unpacked() as unpacked:
            other_formats.refuse(name, path.suffix, unpacked.read(4096))
        with self._opened() as stream:
            head = list(itertools.islice(self._lines(stream), HEAD_LINES))
        options = [option for mark in ",;\t|" for option in _headers(head, mark, wanted)]
        if not any(named or is_table for (named, is_table, *_), *_ in options):
            options += _headers(head, " ", wanted)
        if not options:
            raise ValueError(f"{name} has no header in its first {HEAD_LINES} lines.")
        (named, *_), self.separator, self._skipped, self.header = max(options, key=lambda x: x[0])
        line = head[self._skipped - 1]
        if len(self.header) == 1 and not named and re.match('".*[,;\t|]', line):
            raise ValueError(f"Each row of {name} is one quoted cell. Remove the outer quotes.")
        self._is_padded = f"{self.separator} " in line
        positions = [unnamed(place) for place in range(len(self.header))]
        filled = {key(x) for x, name in zip(positions, self.header, strict=True) if name}
        if not named and filled & set(map(key, wanted)):
            self.header, self._skipped = positions, self._skipped - 1
        #: The first rows below the header.
        self.sample = list(filter(any, _split(head[self._skipped :], self.separator)))
        if self.sample and all(len(row) == len(self.header) + 1 for row in self.sample):
            # R's `write.table` has no name for its row names. Others end rows with a separator.
            has_row_names = any(row[-1].strip() for row in self.sample)
            self.header = ["", *self.header] if has_row_names else [*self.header, ""]

    def tables(self, types: Mapping[int, pa.DataType], whole: bool) -> Iterator[pa.Table]:
        """The rows in order, with every column.

        Args:
            types: For some places, a type of number to try. All else is text.
            whole: Whether the whole file may be in memory, which lets Arrow use every core.
        """
        attempts = [self._by_arrow(types, whole)] if types else []
        attempts.append(self._by_arrow({}, whole))
        if self._is_padded or self._is_xz or self._may_end_in_quotes:
            attempts.clear()
        attempts.append(self._by_python(csv.QUOTE_MINIMAL))
        if self.separator == "\t":  # its quotes are often mere characters
            attempts.append(self._by_python(csv.QUOTE_NONE))
        given = 0
        for attempt in attempts:
            try:
                passed = 0
                for table in attempt:
                    passed += len(table)
                    if passed > given:
                        yield table.slice(len(table) - (passed - given))
                        given = passed
                return
            except (_Irregular, pa.ArrowInvalid, OSError):
                if attempt is attempts[-1]:
                    raise

    @property
    def size(self) -> int:
        """Its bytes, once it is unpacked."""
        return self._end[0]

    def place_of(self, row: int) -> str:
        """The line of a row, where rows count from 1."""
        return f"line {next(itertools.islice(self.rows(), row - 1, None))[0]}"

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of data with its line, less comments and repeats of the header."""
        width, header = len(self.header), list(map(key, self.header))
        first_name, totals, count, lengths = self.header[0].casefold(), 0, 0, [0, 0]
        empty: list[int] = []
        for line, row in self._records():
            if not "".join(row).strip():
                if self._every_row and (len(row) >= width or width == 1):
                    empty.append(line)
                continue
            lead = row[0].strip().casefold()
            is_comment = lead.startswith("#") and width > 1 and not "".join(row[1:]).strip()
            if is_comment or (lead == first_name and list(map(key, row)) == header):
                lengths = [0, 0]
                continue
            if "".join(row[width:]).strip():
                raise ValueError(f"{self.name}, line {line} has more cells than the header.")
            yield from ((number, [""] * width) for number in empty)
            yield line, row[:width] + [""] * (width - len(row))
            count, lengths = count + len(empty) + 1, [lengths[1], min(len(row), width)]
            empty, last = [], (line, lead)
            totals += bool(re.fullmatch(_TOTAL, lead))
        yield from ((number, [""] * width) for number in empty[: max(self._least_rows - count, 0)])
        if lengths[1] < lengths[0] and self._end[1].strip():
            raise ValueError(f"{self.name} seems to be cut short: it ends inside line {last[0]}.")
        if lengths[1] == 1 < lengths[0]:
            raise ValueError(f"{self.name}, line {last[0]} seems to be a note. Remove it.")
        if totals == 1 and re.fullmatch(_TOTAL, last[1]):
            raise ValueError(f"{self.name}, line {last[0]} seems to hold totals. Remove it.")

    def _by_arrow(self, types: Mapping[int, pa.DataType], whole: bool) -> Iterator[pa.Table]:
        names = list(map(str, range(len(self.header))))
        options = {
            "read_options": pa.csv.ReadOptions(column_names=names, block_size=2**20 << 2 * whole),
            "parse_options": pa.csv.ParseOptions(
                delimiter=self.separator, ignore_empty_lines=len(names) > 1
            ),
            "convert_options": pa.csv.ConvertOptions(
                column_types={name: types.get(int(name), pa.string()) for name in names},
                null_values=_NULLS,
            ),
        }
        with self._opened("utf-8") as text:
            start = len("".join(itertools.islice(text, self._skipped)).encode())
        with self._unpacked() as stream:
            stream.read(start)
            read = pa.csv.read_csv if whole else pa.csv.open_csv
            parsed = read(stream, **options)
            for table in [parsed] if whole else (pa.table(batch) for batch in parsed):
                if len(table) and not self._is_regular(table):
                    raise _Irregular
                yield table

    def _is_regular(self, table: pa.Table) -> bool:
        """Whether `rows` would give just these rows."""
        texts = [column for column in table.columns if column.type == pa.string()]
        if any(pc.any(pc.match_substring_regex(x, r'[\n\r\x00]|^ +"')).as_py() for x in texts):
            return False
        is_no_data = pa.scalar(True)
        for name, column in zip(self.header, table.columns, strict=True):
            if column.type == pa.string():
                pattern = rf"(?i)^\s*(#.*|{re.escape(name)})?\s*$"
                is_no_data = pc.and_(is_no_data, pc.match_substring_regex(column, pattern))
            else:
                is_no_data = pc.and_(is_no_data, column.is_null())
            if not pc.any(is_no_data).as_py():
                return not re.fullmatch(_TOTAL, str(table[0][-1]))
        return False

    def _by_python(self, quoting: int) -> Iterator[pa.Table]:
        self._quoting = quoting
        rows, count = (row for _, row in self.rows()), _CELLS_AT_ONCE // len(self.header) + 1
        while batch := list(itertools.islice(rows, count)):
            columns = [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]
            yield pa.table(columns, list(map(str, range(len(columns)))))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        with self._opened() as stream:
            below = itertools.islice(self._lines(stream), self._skipped, None)
            reader = _split(itertools.chain(below, ["\n"]), self.separator, self._quoting)
            # The empty line that is added comes last, unless it ends up inside a cell.
            line, end, row = 0, self._skipped, None
            for following in reader:
                if row is not None:
                    yield line, row
                row, line, end = following, end + 1, self._skipped + reader.line_num
                is_suspect = end > line or len(row) < len(self.header)
                if is_suspect and self._has_stray_quote(row) and not self._may_end_in_quotes:
                    raise _Irregular(
                        f"{self.name}, line {line}: a quote makes one cell of what seem to be "
                        "several cells or rows. If it is a stray one, remove it."
                    )
        if row:
            raise ValueError(
                f"{self.name}, line {line}: a quote is never closed. The file may be cut short."
            )

    @functools.cached_property
    def _end(self) -> tuple[int, str]:
        """The unpacked size, and what follows the last line break."""
        size, rest = 0, b""
        with self._unpacked() as stream:
            if isinstance(stream, pa.OSFile):
                size = stream.seek(max(stream.size() - 2**23, 0))
            while block := stream.read(2**23):
                size, rest = size + len(block), rest[-(2**23) :] + block
                rest = rest[max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1 :]
        return size, rest.decode(errors="replace")

    @functools.cached_property
    def _may_end_in_quotes(self) -> bool:
        """Arrow takes the end of the file for a closing quote."""
        return bool(list(_split([self._end[1], "\n"], self.separator))[-1])

    def _has_stray_quote(self, row: list[str]) -> bool:
        """Whether each line of a row would be a whole row without its quotes."""
        width, lines = len(self.header), self.separator.join(row).splitlines()
        is_suspect = width > 1 and (len(row) != width or self.separator == "\t")
        return is_suspect and {x.count(self.separator) + 1 for x in lines if x} == {width}

    def _lines(self, stream: TextIO) -> Iterator[str]:
        for number, line in enumerate(stream, 1):
            if "\0" in line:
                raise ValueError(
                    f"{self.name}, line {number} holds a NUL byte, which text does not have. "
                    "Remove it, or save the file as CSV in UTF-8."
                )
            yield line

    @contextlib.contextmanager
    def _opened(self, encoding: str = "utf-8-sig") -> Iterator[TextIO]:
        csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
        try:
            with self._unpacked() as raw, io.TextIOWrapper(raw, encoding, newline="") as stream:
                yield stream
        except UnicodeError:
            raise ValueError(f"{self.name} is not UTF-8 text. Save it as CSV in UTF-8.") from None

    @contextlib.contextmanager
    def _unpacked(self) -> Iterator[Any]:
        path, codec = self.path, _CODECS.get(self.path.suffix.lower())
        try:
            with lzma.open(path) if self._is_xz else pa.input_stream(path, codec) as stream:
                yield stream
        except (OSError, EOFError, lzma.LZMAError) as error:  # such as a file that is cut short
            raise OSError(f"{self.name} cannot be read: {error}") from None


def _split(lines: Iterable[str], separator: str, quoting: Any = csv.QUOTE_MINIMAL) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)


def _headers(
    head: list[str], separator: str, wanted: Sequence[str]
) -> Iterator[tuple[tuple[int, ...], str, int, list[str]]]:
    """The rows that may be the header: how likely each is, the separator, its line, its names."""
    reader = _split(head, separator)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    widths = collections.Counter(len(row) for row, _ in rows if any(row))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    most = max((sum(map(bool, row)) for row, _ in rows), default=0)
    keys = set(map(key, wanted))
    for row, line in rows:
        names = sum(map(bool, row))
        is_full = names > most / 2 and abs(len(row) - usual) <= 1
        can_name = keys and (names > 1 or len(row) == usual)
        named = len(keys & set(map(key, row))) if can_name else 0
        if is_full or named:
            yield (named, is_full and usual > 1, -line, len(row)), separator, line, row
