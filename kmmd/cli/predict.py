"""`kmmd predict`."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from kmmd.frames import schema, writing
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, split_names
from kmmd.support import files
from kmmd.support.progress import progress
from kmmd.tables import network, saving

_CHUNK = 50_000


def run(folder: Path, file: Path, output: Path, keep: str | None, hints: Hints) -> int:
    saved = saving.read(folder)
    predictor, classes = saved.predictor, [] if saved.classes_ is None else saved.classes_.tolist()
    names = [column.name for column in predictor.columns]
    table = TableFile(file, [*names, *split_names(keep)], hints, every_row=True)
    kept = table.find_all(keep)
    made = ["prediction", *(f"probability_{name}" for name in classes)]
    made += [f"code_{unit}" for unit in range(predictor.network.get_layer("code").units)]
    if clash := [name for name in kept if name in made]:
        raise ValueError(f"--keep names {clash[0]!r}, which the result has too. Rename it first.")
    if output.resolve() == file.resolve():
        raise FileExistsError(f"{output} is the file to be read. Use another --output.")
    is_released = functools.partial(_is_released, kept=kept)
    result = files.Results("predict", [output.resolve()], is_released)
    result.check()

    features, copied = table.read_and_keep(predictor.columns, kept)
    matrix = schema.as_matrix(predictor.columns, features)
    schema.warn_of_unknowns(predictor.columns, matrix, str(file))
    parts = []
    with progress(len(matrix), "predicting", "row") as bar:
        for start in range(0, len(matrix), _CHUNK):
            parts.append(network.codes_of(predictor.network, matrix[start : start + _CHUNK]))
            bar.update(len(parts[-1]))
    codes = np.concatenate(parts)
    outputs = predictor.outputs(codes)
    predicted = [pa.array(classes).take(outputs.argmax(axis=1))] if classes else []
    scores = [*predicted, *outputs.T, *codes.T]
    with result.writing() as (scratch,):
        scored = copied | dict(zip(made, scores, strict=True))
        writing.write(scratch, pa.table(scored))
    print(f"Wrote {len(matrix):,} rows to {output}.")
    return 0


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
