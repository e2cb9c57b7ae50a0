"""A CSV file's separator, header and rows, as people and spreadsheets save them."""

import collections
import contextlib
import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from kmmd.support.warning import warn

#: The header must be among this many lines.
HEAD_LINES = 100
_CELLS_AT_ONCE = 500_000


class _StrayQuote(ValueError):
    pass


def key(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or the form of an accent."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip(" '").casefold()


class CsvFile:
    """Its header is the row that shows the most `wanted` names, or else the first full row."""

    def __init__(self, path: Path, wanted: Sequence[str], separators: str = ",;\t|") -> None:
        self.path = path
        with self._opened() as stream:
            head = list(itertools.islice(stream, HEAD_LINES))
            if any("\0" in line for line in head):
                raise UnicodeError
            options = [found for mark in separators for found in _headers(head, mark, wanted)]
        if not options:
            raise ValueError(f"{path} has no header in its first {HEAD_LINES} lines.")
        _, self.separator, self._header_end, self.header = max(options, key=lambda found: found[0])
        line, padding = head[self._header_end - 1], f"{self.separator} "
        is_one_cell = len(self.header) == 1 and key(self.header[0]) not in map(key, wanted)
        if is_one_cell and re.match('".*[,;\t|]', line):
            raise ValueError(f"Each row of {path} is one quoted cell. Remove the outer quotes.")
        self._is_padded = padding in line or f'{padding}"' in "".join(head)

    def rows(self, *, quotes: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header with its line, less comments and the header's repeats."""
        width, header = len(self.header), list(map(key, self.header))
        first = self.header[0].casefold()
        with self._opened() as stream:
            reader = csv.reader(
                itertools.chain(itertools.islice(stream, self._header_end, None), ["\n"]),
                delimiter=self.separator,
                skipinitialspace=self._is_padded or self.separator == " ",
                quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
            )
            line, row = self._header_end, []
            for row in reader:
                start, line = line + 1, self._header_end + reader.line_num
                if len(row) < width or line > start:
                    self._check_quotes(start, row)
                if not row and width > 1:
                    continue
                lead = row[0].strip().casefold() if row else ""
                is_comment = lead[:1] == "#" and width > 1 and not "".join(row[1:]).strip()
                if not is_comment and not (lead == first and list(map(key, row)) == header):
                    yield start, row
            if row:  # the empty line that was added has ended up in a cell
                raise _StrayQuote(f"{self.path}, line {start}: a quote is never closed.")

    def columns(self, places: Sequence[int], every_row: bool) -> tuple[list[int], list[pa.Array]]:
        """The rows' lines, and the text of the columns at those places.

        Args:
            every_row: Keep the rows whose cells are all empty, but for those at the end.
        """
        try:
            return self._columns(places, every_row, quotes=True)
        except _StrayQuote:
            if self.separator != "\t":
                raise
        return self._columns(places, every_row, quotes=False)  # as tab-separated files often are

    def _columns(
        self, places: Sequence[int], every_row: bool, quotes: bool
    ) -> tuple[list[int], list[pa.Array]]:
        width, filled, last = len(self.header), 0, ""
        lines, batches = [], []
        cells: list[str] = []
        for line, row in self.rows(quotes=quotes):
            text = "".join(row).strip()
            if not (text or (every_row and len(row) >= width - 1)):
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise ValueError(
                        f"{self.path}, line {line} has more cells than the header has names."
                    )
                row += [""] * (width - len(row))
            lines.append(line)
            cells += map(row.__getitem__, places)
            if text:
                filled, last = len(lines), text
            if len(cells) > _CELLS_AT_ONCE:
                batches.append(pa.array(cells, pa.large_string()))
                cells = []
        if width > 1 and filled < len(lines):
            warn(f"The {len(lines) - filled:,} empty row(s) that end {self.path} are left out.")
        if re.match(r"(?i)((grand |sub)?totals?|sum)(?![a-z])", last):
            warn(f"{self.path}, line {lines[filled - 1]} seems to hold totals. It counts as a row.")
        flat = pa.concat_arrays([*batches, pa.array(cells, pa.large_string())])
        starts = np.arange(filled) * len(places)
        return lines[:filled], [flat.take(starts + place) for place in range(len(places))]

    def _check_quotes(self, line: int, row: list[str]) -> None:
        """A stray quote shows where each line of a row would be a whole row without it."""
        width, parts = len(self.header), self.separator.join(row).splitlines()
        counts = {part.count(self.separator) + 1 for part in parts if part}
        if width > 1 and counts == {width}:
            message = (
                f"{self.path}, line {line}: a quote makes one cell of what seem to be several "
                "cells or rows. If it is a stray one, remove it."
            )
            if len(row) != width or self.separator == "\t":
                raise _StrayQuote(message)
            warn(message)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[TextIO]:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            with self.path.open(encoding="utf-8-sig") as stream:
                yield stream
        except UnicodeError:
            raise ValueError(f"{self.path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
        finally:
            csv.field_size_limit(limit)


def _headers(
    head: list[str], separator: str, wanted: Sequence[str]
) -> Iterator[tuple[tuple[int, ...], str, int, list[str]]]:
    """The rows that may be the header: how likely each is, the separator, its line, its names."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    widths = collections.Counter(len(row) for row, _ in rows if any(row))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    most = max((sum(map(bool, row)) for row, _ in rows), default=0)
    keys = set(map(key, wanted))
    for row, line in rows:
        names = sum(map(bool, row))
        is_full = names > most / 2 and abs(len(row) - usual) <= 1
        named = len(keys & set(map(key, row))) if names > 1 or len(row) == usual else 0
        if is_full or named:
            yield (named, is_full and usual > 1, -line, len(row)), separator, line, row
