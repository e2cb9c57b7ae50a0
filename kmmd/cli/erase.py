"""`kmmd erase`."""

from pathlib import Path
from typing import Any

from kmmd.cli import jobs
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, split_names
from kmmd.jobs.erasing.job import erase


def run(
    file: Path,
    rows: Path | None,
    features: str | None,
    hide: str | None,
    continuous: str | None,
    preserve: str | None,
    ignore: str | None,
    units: str | None,
    output: Path,
    overwrite: bool,
    hints: Hints,
    **options: Any,
) -> int:
    jobs.require_room("erase", output, overwrite)
    if not (hide or continuous):
        raise ValueError("--hide must name at least one column.")
    flags = hide, continuous, preserve, ignore, units
    wanted = [name for flag in (*flags, features) for name in split_names(flag)]
    source = TableFile(file, wanted, hints, rows=rows)
    hidden, cut, preserved, ignored, unit = map(source.find_all, flags)
    if len(unit) > 1:
        raise ValueError(f"--units takes one column. Received: {units}")
    named = list(dict.fromkeys([*hidden, *cut, *preserved, *unit]))
    taken = {*named, *ignored}
    chosen = source.features(features, taken)
    groups = [name for name in [*hidden, *unit] if name not in cut]
    table = source.read([*chosen, *named], groups, complete=unit)
    options |= {"continuous": cut, "preserve": preserved, "units": unit[0] if unit else None}
    result = erase(
        table, hidden, ignore=[n for n in ignored if n in named], verbose=True, **options
    )
    return jobs.finish(result, output, overwrite)
