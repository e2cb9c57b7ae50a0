"""`kmmd adapt`."""

from pathlib import Path
from typing import Any

import pandas as pd

from kmmd.cli import jobs
from kmmd.frames import naming, schema, selecting
from kmmd.frames.columns import as_text
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, respelt, split_names
from kmmd.jobs.adapting import job


def run(
    source: Path,
    target: Path,
    rows: Path | None,
    label: str,
    domain: str | None,
    features: str | None,
    ignore: str | None,
    units: str | None,
    labelled: Path | None,
    suggest: int | None,
    test: Path | None,
    output: Path,
    overwrite: bool,
    seed: int,
    hints: Hints,
) -> int:
    jobs.require_tensorflow("adapt")
    jobs.require_room("adapt", output, overwrite)
    flagged = [
        name for flag in (label, domain, units, features, ignore) for name in split_names(flag)
    ]
    file = TableFile(source, flagged, hints, rows=rows)
    label, domain, units = (
        file.find(label),
        domain and file.find(domain),
        units and file.find(units),
    )
    roles = [name for name in (label, domain, units) if name]
    taken = [*roles, *file.find_all(ignore)]
    names = file.features(features, taken)
    seen = file.read([*names, *roles], groups=roles, complete=[label, *filter(None, [units])])
    seen[label] = as_text(seen[label])  # classes are stored and predicted as text
    columns = schema.infer(selecting.as_frame(seen[names]))

    def read(path: Path, *beside: str, every_row: bool = False) -> pd.DataFrame:
        """The source's features, read as they were there, with `beside` and any units."""
        other = TableFile(
            path, [*(column.name for column in columns), *beside], hints, every_row=every_row
        )
        if units and naming.key(units) in map(naming.key, other.header):
            beside = (*beside, units)
        table = other.read([*columns, *beside], groups=beside, complete=() if every_row else beside)
        for name in [*(column.name for column in columns if column.kind == "text"), *beside]:
            table[name] = respelt(table[name], seen[name].unique())
        return table

    few, held = (path and read(path, label) for path in (labelled, test))
    options: dict[str, Any] = {
        "domain": domain,
        "units": units,
        "labelled": few,
        "suggest": suggest,
        "test": held,
    }
    result = job.adapt(seen, read(target, every_row=True), label, **options, seed=seed)
    status = jobs.finish(result, output, overwrite)
    if suggest:
        print(f"{output / 'to_label.csv'} numbers the target's rows of data from 0.")
    return status
