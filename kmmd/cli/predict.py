"""`kmmd predict`."""

import collections
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.utils import gen_batches

from kmmd.frames import annotated, schema, writing
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, split_names
from kmmd.frames.schema import Column
from kmmd.jobs import loading
from kmmd.support.outputs import OutputFiles
from kmmd.support.progress import progress

#: The output has this column if some row is blank in a column that every training row had.
BLANKS = "blank_columns"
#: The output is made this many cells at a time, since it may be far wider than the input.
PIECE_CELLS = 2**20

Pieces = Callable[[], Iterator[tuple[np.ndarray, dict[str, Any]]]]


def run(
    folder: Path,
    file: Path,
    rows: Path | None,
    output: Path,
    keep: str | None,
    restore: bool,
    overwrite: bool,
    hints: Hints,
) -> int:
    is_copy = output.suffix.lower() == annotated.SUFFIX
    if not is_copy:
        writing.check_suffix(output)
    elif file.suffix.lower() != annotated.SUFFIX:
        raise ValueError(f"An .h5ad output is a copy of an .h5ad input. Received: {file}")
    outputs = OutputFiles("predict", [output := output.resolve()], overwrite)
    outputs.check()
    model = loading.load(folder)
    if restore and not hasattr(model, "restored_columns"):
        raise ValueError("--restore goes with a folder that `kmmd erase` wrote.")
    apply, columns = model.restored_columns if restore else model.output_columns, model.columns_
    wanted = [*(column.name for column in columns), *split_names(keep)]
    source = TableFile(file, wanted, hints, rows=rows, every_row=True)
    kept = source.find_all(keep)

    def pieces() -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        for features, copied in source.pieces(columns, [] if is_copy else kept):
            yield schema.as_matrix(columns, features), copied

    with outputs.writing(output.parent) as staged:
        path = staged / output.name
        writer = functools.partial(writing.writer, path)
        if source.anndata and is_copy:
            writer = functools.partial(annotated.writer, source.anndata.path, path, BLANKS)
        counts = _write(writer, pieces, apply, columns, flag_blanks=False)
        count, unknowns = counts or _write(writer, pieces, apply, columns, flag_blanks=True)
    schema.warn_of_unknowns(unknowns, count, str(file))
    flagged = "" if counts else f" Its column {BLANKS} counts each row's unexpected blanks."
    print(f"Wrote {count:,} rows to {output}.{flagged}")
    return 0


def _write(
    writer: Callable[[], Any],
    pieces: Pieces,
    apply: Callable[[np.ndarray], dict[str, Any]],
    columns: list[Column],
    flag_blanks: bool,
) -> Any:
    """The number of rows and what was unknown in them; or None, at a blank that it cannot flag."""
    count, unknowns = 0, collections.Counter[str]()
    with writer() as write, progress(0, "predicting", "row") as bar:
        for matrix, copied in pieces():
            blanks = schema.blanks(columns, matrix).sum(axis=1)
            if blanks.any() and not flag_blanks:
                return None
            flags = {BLANKS: blanks} if flag_blanks else {}
            names = apply(matrix[:1]) | flags
            if clash := [name for name in copied if name in names]:
                raise ValueError(f"--keep names {clash[0]!r}, which the result has too. Rename it.")
            for rows in gen_batches(len(matrix), 1 + PIECE_CELLS // len(names)):
                before, after = ({k: x[rows] for k, x in each.items()} for each in (copied, flags))
                write(pa.table(before | apply(matrix[rows]) | after))
            count, unknowns = count + len(matrix), unknowns + schema.unknowns(columns, matrix)
            bar.update(len(matrix))
    return count, unknowns
