"""`kmmd adapt`."""

from pathlib import Path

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
    labelled = file.read([*names, *roles], groups=roles, complete=[label, *filter(None, [units])])
    labelled[label] = as_text(labelled[label])  # classes are stored and predicted as text
    columns = schema.infer(selecting.as_frame(labelled[names]))

    def read(path: Path, *beside: str) -> pd.DataFrame:
        """The source's features, read as they were there, with `beside` and any units."""
        other = TableFile(path, [*(column.name for column in columns), *beside], hints)
        if units and naming.key(units) in map(naming.key, other.header):
            beside = (*beside, units)
        table = other.read([*columns, *beside], groups=beside, complete=beside)
        for name in [*(column.name for column in columns if column.kind == "text"), *beside]:
            table[name] = respelt(table[name], labelled[name].unique())
        return table

    held = test and read(test, label)
    result = job.adapt(
        labelled, read(target), label, domain=domain, units=units, test=held, seed=seed
    )
    return jobs.finish(result, output, overwrite)
