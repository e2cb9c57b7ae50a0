"""`kmmd predict`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kmmd.datasets import tables
from kmmd.report.progress import progress
from kmmd.support import files
from kmmd.support.warning import warn
from kmmd.tables import columns, saving

_CHUNK = 50_000
#: A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def run(folder: Path, file: Path, output: Path, keep: str | None) -> int:
    _refuse_to_overwrite(output, file)
    predictor, classes = saving.read(folder)
    names = [column.name for column in predictor.columns]
    texts = [column.name for column in predictor.columns if column.vocabulary is not None]
    kept = tables.split_names(keep)
    table = tables.read(
        file, [*names, *kept], never_numbers=[*texts, *(k for k in kept if k not in names)]
    )
    features = table[[tables.find(file, table, name) for name in names]].set_axis(names, axis=1)
    for column in predictor.columns:
        if column.vocabulary:
            features[column.name] = _known(features[column.name], column, file)
    parts = []
    with progress(len(table), "predicting", "row") as bar:
        for start in range(0, len(table), _CHUNK):
            parts.append(predictor.codes(features.iloc[start : start + _CHUNK]))
            bar.update(len(parts[-1]))
    codes = np.concatenate(parts)
    probabilities = predictor.outputs(codes)
    scored = {
        **{name: table[name].to_numpy() for name in tables.find_all(file, table, keep)},
        "prediction": np.array(classes, object)[probabilities.argmax(axis=1)],
        **{f"probability_{name}": probabilities[:, i] for i, name in enumerate(classes)},
        **{f"code_{unit}": values for unit, values in enumerate(codes.T)},
    }
    with files.replacing(output) as scratch:
        if _is_parquet(output):
            pd.DataFrame(scored).to_parquet(scratch, index=False)
        else:
            _as_plain_text(pd.DataFrame(scored)).to_csv(scratch, index=False, lineterminator="\r\n")
    print(f"Wrote {len(table):,} rows to {output}.")
    return 0


def _known(values: pd.Series, column: columns.Column, file: Path) -> pd.Series:
    values = tables.respelt(columns.as_text(values), column.vocabulary or ()).set_axis(values.index)
    if not values.isin(column.vocabulary).any() and len(values) >= 20:
        warn(
            f"No value in the column {column.name!r} of {file}, such as {values.iloc[0]!r}, was "
            "seen in training."
        )
    return values


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _refuse_to_overwrite(output: Path, file: Path) -> None:
    """Only earlier predictions may be replaced."""
    if not output.exists():
        return
    try:
        if _is_parquet(output):
            header = list(pd.read_parquet(output))
        else:
            with output.open(encoding="utf-8", newline="") as stream:
                header = next(csv.reader(stream), [])
    except (OSError, ValueError, csv.Error):
        header = []
    ours = header[header.index("prediction") + 1 :] if "prediction" in header else []
    earlier = "code_0" in ours and all(name.startswith(("probability_", "code_")) for name in ours)
    if not earlier or output.samefile(file):
        raise FileExistsError(
            f"{output} exists, and is not an earlier result of this command. Use another --output."
        )


def _as_plain_text(scored: pd.DataFrame) -> pd.DataFrame:
    def guarded(value: Any) -> Any:
        if not isinstance(value, str) or not value.lstrip(" ").startswith(_FORMULA_STARTS):
            return value
        is_number = value.removeprefix("-").replace(".", "", 1).isdecimal()
        return value if is_number else f"'{value}"

    texts = [name for name, values in scored.items() if values.dtype.kind not in "biufmM"]
    return scored.assign(**{name: scored[name].map(guarded) for name in texts}).rename(
        columns=guarded
    )
