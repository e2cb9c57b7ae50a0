"""`kmmd hide`."""

from pathlib import Path
from typing import Any

import pandas as pd

from kmmd.cli import jobs
from kmmd.evidence import nuisances
from kmmd.frames import schema
from kmmd.frames.columns import as_text
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, respelt, split_names
from kmmd.jobs.hiding import job


def run(
    file: Path,
    label: str,
    hide: str | None,
    continuous: str | None,
    ignore: str | None,
    weights: str | None,
    units: str | None,
    test: Path | None,
    within_classes: str | None,
    output: Path,
    overwrite: bool,
    hints: Hints,
    **options: Any,
) -> int:
    jobs.require_tensorflow("hide")
    jobs.require_room("hide", output, overwrite)
    if not (hide or continuous):
        raise ValueError("--hide must name at least one column.")
    flags = [label, hide, continuous, ignore, weights, units]
    source = TableFile(file, [name for flag in flags for name in split_names(flag)], hints)
    label, cut, ignored = source.find(label), source.find_all(continuous), source.find_all(ignore)
    weights, units = (name and source.find(name) for name in (weights, units))
    hidden = list(dict.fromkeys(source.find_all(hide) + cut))
    complete = [name for name in (label, weights, units) if name]
    has_classes = options["objective"] != "regression"
    classes = label if has_classes else None
    groups = [name for name in (*hidden, units, classes) if name and name not in cut]
    used = {*hidden, *complete, *source.others([*hidden, *complete, *ignored])}
    table = source.read([name for name in source.header if name in used], groups, complete)
    tables = [table]
    if test:
        tables.append(_test_rows(TableFile(test, list(table), hints), table, groups, complete))
    if has_classes and not nuisances.is_fractional(table[label].to_numpy()):
        for each in tables:
            each[label] = as_text(each[label])  # classes are stored and predicted as text
    if within_classes:
        is_one_name = table[label].eq(within_classes).any()
        options["within_class"] = [within_classes] if is_one_name else split_names(within_classes)
    options |= {"continuous": cut, "weights": weights, "units": units}
    options["test"] = tables[1] if test else None
    options["ignore"] = [name for name in ignored if name in used]  # the rest were not read
    return jobs.finish(job.hide(table, label, hidden, **options, verbose=True), output, overwrite)


def _test_rows(
    source: TableFile, training: pd.DataFrame, groups: list[str], complete: list[str]
) -> pd.DataFrame:
    """Read as the training file was, with its spellings."""
    columns = schema.infer(training)
    table = source.read(columns, groups, complete)
    for column in columns:
        if column.kind == "text":
            table[column.name] = respelt(table[column.name], training[column.name].unique())
    return table
