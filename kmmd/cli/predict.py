"""`kmmd predict`."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from kmmd.erasing import saving as erasers
from kmmd.erasing.erasure import as_finite_matrix
from kmmd.frames import schema, writing
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, split_names
from kmmd.support import files
from kmmd.support.progress import progress
from kmmd.tables import network, saving

_CHUNK = 50_000


class _Model(NamedTuple):
    """What a folder reads, and the columns that it makes of the schema's matrix."""

    columns: Sequence[schema.Column]
    made: list[str]
    apply: Callable[[np.ndarray], list[Any]]


def run(
    folder: Path, file: Path, output: Path, keep: str | None, restore: bool, hints: Hints
) -> int:
    is_eraser = erasers.holds_eraser(folder)
    if restore and not is_eraser:
        raise ValueError("--restore goes with a folder that `kmmd erase` wrote.")
    model = _eraser(folder, restore=restore) if is_eraser else _predictor(folder)
    names = [column.name for column in model.columns]
    table = TableFile(file, [*names, *split_names(keep)], hints, every_row=True)
    kept = table.find_all(keep)
    if clash := [name for name in kept if name in model.made]:
        raise ValueError(f"--keep names {clash[0]!r}, which the result has too. Rename it first.")
    if output.resolve() == file.resolve():
        raise FileExistsError(f"{output} is the file to be read. Use another --output.")
    is_released = functools.partial(_is_released, kept=kept)
    result = files.Results("predict", [output.resolve()], is_released)
    result.check()

    features, copied = table.read_and_keep(model.columns, kept)
    matrix = (as_finite_matrix if is_eraser else schema.as_matrix)(model.columns, features)
    schema.warn_of_unknowns(model.columns, matrix, str(file))
    scored = copied | dict(zip(model.made, model.apply(matrix), strict=True))
    with result.writing() as (scratch,):
        writing.write(scratch, pa.table(scored))
    print(f"Wrote {len(matrix):,} rows to {output}.")
    return 0


def _predictor(folder: Path) -> _Model:
    saved = saving.read(folder)
    predictor, classes = saved.predictor, [] if saved.classes_ is None else saved.classes_.tolist()
    made = ["prediction", *(f"probability_{name}" for name in classes)]
    made += [f"code_{unit}" for unit in range(predictor.network.get_layer("code").units)]

    def apply(matrix: np.ndarray) -> list[Any]:
        parts = []
        with progress(len(matrix), "predicting", "row") as bar:
            for start in range(0, len(matrix), _CHUNK):
                parts.append(network.codes_of(predictor.network, matrix[start : start + _CHUNK]))
                bar.update(len(parts[-1]))
        codes = np.concatenate(parts)
        outputs = predictor.outputs(codes)
        predicted = [pa.array(classes).take(outputs.argmax(axis=1))] if classes else []
        return [*predicted, *outputs.T, *codes.T]

    return _Model(predictor.columns, made, apply)


def _eraser(folder: Path, *, restore: bool) -> _Model:
    erasure = erasers.read(folder)
    columns, autoencoder = erasure.columns, erasure.autoencoder
    if not restore:
        return _Model(columns, erasure.code_names, lambda x: [*autoencoder.encoder(x).T])
    names = [column.name for column in columns]
    return _Model(columns, names, lambda x: [*autoencoder.decode(autoencoder.encoder(x)).T])


def _is_released(path: Path, kept: list[str]) -> bool:
    """Whether it holds nothing but kept columns, and one prediction for each code."""
    old = pd.read_parquet(path) if writing.is_parquet(path) else pd.read_csv(path, dtype=str)
    start = list(old).index("prediction")
    scores = old.iloc[:, start:].drop_duplicates()
    codes = scores.filter(regex=r"^code_\d+$")
    return (
        set(old.columns[:start]) <= {*kept, *writing.guarded(kept)}
        and list(scores) == ["prediction", *scores.filter(regex="^probability_"), *codes]
        and "code_0" in codes
        and scores.groupby(list(codes)).prediction.nunique().max() == 1
    )
