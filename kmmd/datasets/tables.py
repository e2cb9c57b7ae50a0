"""Reading a user's CSV or Parquet file, as people and spreadsheets save them."""

import collections
import csv
import difflib
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from kmmd.datasets import cells
from kmmd.support.warning import warn

MOST_BYTES = 4 * 2**30
MOST_COLUMNS = 20_000
#: The header must be among this many lines.
HEAD_LINES = 100


class _Dialect(NamedTuple):
    separator: str
    header_row: int  # from 0, counting a quoted cell's lines as one
    header: list[str]


def read(
    path: Path,
    wanted: Sequence[str] = (),
    text: Sequence[str] = (),
    never_numbers: Sequence[str] = (),
) -> pd.DataFrame:
    """The table, with numbers as numbers and NaN where a value is missing.

    The index holds each row's line in a CSV file, or its number from 1 in a Parquet file.

    Args:
        wanted: Columns that the table should have. They help to find its header.
        text: Columns in which words such as NA are names, and only an empty cell is missing.
        never_numbers: Columns that hold names, even if these rows' names all look like numbers.
    """
    if path.is_dir() or path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} must be a CSV or Parquet file of at most {MOST_BYTES >> 30} GiB.")
    with path.open("rb") as stream:
        start = stream.read(4)
    if start == b"PK\x03\x04":
        raise ValueError(f"{path} is a workbook or an archive. Save the table as CSV or Parquet.")
    is_parquet = start == b"PAR1" or path.suffix.lower() == ".parquet"
    table = _read_parquet(path) if is_parquet else _read_csv(path, wanted, text, never_numbers)
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    return table


def find(path: Path, table: pd.DataFrame, name: str) -> str:
    """The column of that name, whatever its letter case and its spaces."""
    alike = [column for column in table if _key(column) == _key(name)]
    if name in table or len(alike) == 1:
        return name if name in table else alike[0]
    keys = {_key(column): column for column in table}
    near = alike or [keys[key] for key in difflib.get_close_matches(_key(name), keys, cutoff=0.5)]
    hint = "Did you mean" if near else "Its columns include"
    listed = ", ".join(map(repr, near or list(table)[:20]))
    raise ValueError(f"{path} has no column {name!r}. {hint} {listed}{'?' if near else '.'}")


def find_all(path: Path, table: pd.DataFrame, names: str | None) -> list[str]:
    """The columns of a flag such as `--hide sex,race`."""
    if names and names in table:  # a name with a comma in it
        return [names]
    return list(dict.fromkeys(find(path, table, name) for name in split_names(names)))


def split_names(names: str | None) -> list[str]:
    return [name.strip() for name in (names or "").split(",") if name.strip()]


def require_values(path: Path, table: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if (absent := table[name].isna()).any():
            raise ValueError(
                f"{path}, {table.index.name} {absent.idxmax()}: the column {name!r} has no value "
                f"({absent.sum():,} rows have none). Fill them in, or remove those rows."
            )


def respelt(values: pd.Series, known: Iterable[Any]) -> pd.Series:
    """Names in the letter case that another table gave them."""
    exact = {name: name for name in known if isinstance(name, str)}
    folded = {name.casefold(): name for name in exact}
    return values.map(
        lambda v: exact.get(v) or folded.get(v.casefold(), v) if isinstance(v, str) else v
    )


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def _places(header: list[str], names: Sequence[str]) -> set[int]:
    keys = set(map(_key, names))
    return {index for index, name in enumerate(header) if _key(name) in keys}


def _check_header(path: Path, names: Sequence[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise ValueError(f"{path} has {len(names):,} columns. The limit is {MOST_COLUMNS:,}.")
    if twice := [name for name, count in collections.Counter(names).items() if name and count > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}. Rename one.")


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (ValueError, OSError, NotImplementedError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
    table = table.reset_index(drop=None in table.index.names).rename(columns=str)
    _check_header(path, list(table))
    for name in table.select_dtypes(object, exclude="string"):
        kind = pd.api.types.infer_dtype(table[name])
        if kind == "decimal":
            table[name] = table[name].astype(float)
        elif kind == "mixed":
            raise ValueError(f"{path}: the column {name!r} holds lists. Give each entry a column.")
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))


def _read_csv(
    path: Path, wanted: Sequence[str], text: Sequence[str], never_numbers: Sequence[str]
) -> pd.DataFrame:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            separator, header_row, header = _dialect(
                path, "".join(itertools.islice(stream, HEAD_LINES)), wanted
            )
            _check_header(path, header)
            stream.seek(0)
            as_text, as_names = (_places(header, names) for names in (text, never_numbers))
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)
                table = pd.read_csv(
                    stream,
                    sep=separator,
                    names=range(len(header)),
                    skiprows=header_row + 1,
                    index_col=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    low_memory=False,
                    keep_default_na=False,
                    na_values={i: [""] for i in range(len(header))},
                    dtype=dict.fromkeys(as_text | as_names, str),
                )
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except pd.errors.ParserWarning:
        raise ValueError(f"{path} has rows with more cells than its header has names.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise ValueError(f"{path} cannot be read as a table: {cause}") from None
    table.index = pd.RangeIndex(header_row + 2, header_row + 2 + len(table), name="line")
    table = _without_empty_rows(table, header)
    if separator != ",":
        cells.refuse_mixed_marks(table, path, header)

    columns = {}
    for index, name in enumerate(header):
        if name:
            place = f"{path}, column {name!r}"
            found = None if index in as_names else cells.numbers(table[index], place, separator)
            if found is None:
                found = cells.names(table[index], place, words_are_names=index in as_text)
            columns[name] = found
        elif table[index].notna().any():
            warn(
                f"Column {index + 1} of {path} has no name, like a saved row number, "
                "and is left out."
            )
    return pd.DataFrame(columns, table.index)


def _without_empty_rows(table: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """With its text stripped, less the rows that are blank, a comment or the header again."""
    for index in table:
        if table[index].dtype.kind not in "biuf" and table[index].notna().any():
            stripped = table[index].astype("str").where(table[index].notna()).str.strip()
            table[index] = stripped.where(stripped != "")
    filled = table.notna().sum(axis=1)
    first = table[0].astype("str")
    comment = (filled == 1) & first.str.startswith("#") & (len(header) > 1)
    maybe = table[first == header[0]]
    again = maybe.index[(maybe.fillna("").astype("str") == header).all(axis=1)]
    return table[(filled > 0) & ~comment].drop(again)


def _dialect(path: Path, head: str, wanted: Sequence[str]) -> _Dialect:
    """The separator and the row that show the most wanted names, or else the first full row."""
    if "\0" in head:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
    keys, options = set(map(_key, wanted)), []
    for separator in ",;\t|":
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        ]
        widths = collections.Counter(len(row) for row in rows if any(row))
        usual = max(widths, key=lambda width: (widths[width], width), default=0)
        most = max((sum(map(bool, row)) for row in rows), default=0)
        for number, row in enumerate(rows):
            names = sum(map(bool, row))
            is_full = names > most / 2 and abs(len(row) - usual) <= 1
            named = len(keys & set(map(_key, row))) if names > 1 or len(row) == usual else 0
            if is_full or named:
                rank = (named, is_full and usual > 1, -number, len(row))
                options.append((rank, _Dialect(separator, number, row)))
    if not options:
        raise ValueError(f"{path} has no header in its first {HEAD_LINES} lines.")
    return max(options, key=lambda option: option[0])[1]
