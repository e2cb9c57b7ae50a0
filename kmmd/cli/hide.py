"""`kmmd hide`."""

from pathlib import Path
from typing import Any

import pandas as pd

from kmmd.backend import backend
from kmmd.evidence import nuisances
from kmmd.frames import schema
from kmmd.frames.columns import as_text
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, respelt, split_names
from kmmd.tables import hiding, saving


def run(
    file: Path,
    label: str,
    hide: str | None,
    continuous: str | None,
    ignore: str | None,
    weights: str | None,
    units: str | None,
    test: Path | None,
    output: Path,
    hints: Hints,
    **options: Any,
) -> int:
    backend.require_tensorflow(ValueError("kmmd hide needs KERAS_BACKEND=tensorflow."))
    saving.require_room(output)
    if not (hide or continuous):
        raise ValueError("--hide must name at least one column.")
    flags = [label, hide, continuous, ignore, weights, units]
    source = TableFile(file, [name for flag in flags for name in split_names(flag)], hints)
    label, cut, ignored = source.find(label), source.find_all(continuous), source.find_all(ignore)
    weights, units = (name and source.find(name) for name in (weights, units))
    hidden = list(dict.fromkeys(source.find_all(hide) + cut))
    complete = [name for name in (label, *hidden, weights, units) if name]
    table = source.read(source.others(set(ignored) - set(complete)), complete)
    test_table = _test_rows(TableFile(test, list(table), hints), table, complete) if test else None
    if options["objective"] != "regression" and not nuisances.is_fractional(
        table[label].to_numpy()
    ):
        for each in (table,) if test_table is None else (table, test_table):
            each[label] = as_text(each[label])  # classes are stored and predicted as text
    options |= {"continuous": cut, "weights": weights, "units": units, "test": test_table}
    options["ignore"] = [name for name in ignored if name in complete]  # the rest were not read
    result = hiding.hide(table, label, hidden, **options, verbose=True)
    result.save(output)
    print(f"\n{result}\nWrote {output / 'report.html'}, with metrics.json and the model beside it.")
    return int(not result.metrics["target_met"])


def _test_rows(source: TableFile, training: pd.DataFrame, complete: list[str]) -> pd.DataFrame:
    """Read as the training file was, with its spellings."""
    columns = schema.infer(training)
    table = source.read(columns, complete)
    schema.as_matrix(columns, table)  # refuses text among numbers before training
    for column in columns:
        if column.kind == "text":
            table[column.name] = respelt(table[column.name], training[column.name].unique())
    return table
