"""Writing columns as a CSV or Parquet file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

#: A spreadsheet takes text that starts like this for a formula, unless it is a number or a dash.
_FORMULA = r"^ *[-=+@\t\r]"
_HARMLESS = r"^ *(-+|[-+][\d.,]+([eE][-+]?\d+)?) *$"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def write(path: Path, table: pa.Table) -> None:
    """In the format that the path's suffix names. In a CSV file, text stays text."""
    if is_parquet(path):
        pq.write_table(table, path)
        return
    frame = pd.DataFrame({place: _cells(column) for place, column in enumerate(table.columns)})
    frame.to_csv(path, index=False, header=guarded(table.column_names), lineterminator="\r\n")


def guarded(texts: list[str]) -> list[str]:
    """With an apostrophe before what a spreadsheet would take for a formula."""
    array = pa.array(texts, pa.large_string())
    is_formula = pc.and_not(*(pc.match_substring_regex(array, p) for p in (_FORMULA, _HARMLESS)))
    return pc.if_else(is_formula, pc.utf8_replace_slice(array, 0, 0, "'"), array).to_pylist()


def _cells(column: pa.ChunkedArray) -> np.ndarray:
    """Each distinct value is written out once."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    codes, distinct = np.arange(len(column)), column
    if not (pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType)):
        encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
        codes, distinct = encoded.indices.to_numpy(), encoded.dictionary
    is_float = pa.types.is_floating(column.type)
    values = distinct.to_numpy(zero_copy_only=False) if is_float else distinct.to_pylist()
    texts = ["" if value is None or value != value else str(value) for value in values]
    return np.array(texts if is_float else guarded(texts), object)[codes]
