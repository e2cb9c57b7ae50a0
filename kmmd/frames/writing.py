"""Writing a table, whole or in pieces, in the format that its suffix names."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kmmd.support import files

_BINARY = {
    **dict.fromkeys((".parquet", ".pq"), pq.ParquetWriter),
    **dict.fromkeys((".arrow", ".feather"), pa.ipc.new_file),
}
_SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t", ".tab": "\t"}
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
#: A spreadsheet takes text that starts like this for a formula, unless it is a number or a dash.
_FORMULA = r"^ *[-=+@\t\r]"
_HARMLESS = r"^ *(-+|[-+][\d.,]+([eE][-+]?\d+)?) *$"


def check_suffix(path: Path) -> str:
    """The suffix that names the format. Call it before long work too."""
    is_compressed = path.suffix in _COMPRESSED
    suffix = (path.with_suffix("") if is_compressed else path).suffix.lower()
    if suffix not in _SEPARATORS and (is_compressed or suffix not in _BINARY):
        raise ValueError(
            f"The output must end in .csv, .tsv, .csv.gz, .parquet or .arrow. Received: {path}"
        )
    return suffix


@contextlib.contextmanager
def writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """A function that adds rows to a file, which takes the place of `path` if the block succeeds.

    In a CSV file, text that a spreadsheet would take for a formula gets an apostrophe before it.
    """
    suffix = check_suffix(path)
    with files.replacing(path) as scratch, contextlib.ExitStack() as stack:
        stream = stack.enter_context(pa.output_stream(scratch))
        sink: Any = None

        def write_text(table: pa.Table) -> None:
            if not stream.tell():
                header = [pa.array([name]) for name in table.column_names]
                stream.write(_lines(header, _SEPARATORS[suffix]))
            stream.write(_lines(table.columns, _SEPARATORS[suffix]))

        def write_binary(table: pa.Table) -> None:
            nonlocal sink
            # Each piece may have a dictionary of its own, which an Arrow file does not allow.
            table = pa.table(list(map(_decoded, table.columns)), table.column_names)
            sink = sink or stack.enter_context(_BINARY[suffix](stream, table.schema))
            sink.write_table(table)

        yield write_binary if suffix in _BINARY else write_text


def write(path: Path, table: pa.Table) -> None:
    with writer(path) as add:
        add(table)


def _lines(columns: list[Any], separator: str) -> bytes:
    """Arrow's own writer would put every text in quotes."""
    cells = [_cells(column, separator, is_alone=len(columns) == 1) for column in columns]
    lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    return "".join(f"{line}\r\n" for line in lines.to_pylist()).encode()


def _cells(column: Any, separator: str, is_alone: bool) -> Any:
    column = _decoded(column)
    if pa.types.is_floating(column.type):
        text = pc.if_else(pc.is_nan(column), None, column).cast(pa.string())
    elif pa.types.is_integer(column.type):
        text = column.cast(pa.string())
    else:
        if column.type != pa.string():
            values = [None if value is None else str(value) for value in column.to_pylist()]
            column = pa.array(values, pa.string())
        matches = (pc.match_substring_regex(column, x) for x in (_FORMULA, _HARMLESS))
        text = pc.if_else(pc.and_not(*matches), pc.utf8_replace_slice(column, 0, 0, "'"), column)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, f'["\r\n{separator}]'), quoted, text)
    return text.fill_null('""') if is_alone else text  # an empty line would be no row


def _decoded(column: Any) -> Any:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
