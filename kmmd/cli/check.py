"""`kmmd check`."""

from pathlib import Path

from kmmd.cli import jobs
from kmmd.frames import naming
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile
from kmmd.jobs.checking import result
from kmmd.jobs.checking.job import Saved


def run(
    folder: Path,
    file: Path,
    rows: Path | None,
    label: str | None,
    output: Path | None,
    overwrite: bool,
    hints: Hints,
) -> int:
    output = output or file.with_name(f"{file.stem}.check")
    result.output_files(output, overwrite).check()
    saved = Saved(folder, label)
    columns = saved.model.columns_
    source = TableFile(file, [column.name for column in columns], hints, rows=rows)
    present = set(map(naming.key, source.header))
    others = [name for name in saved.other_columns if name == label or naming.key(name) in present]
    quantities = [*saved.roles["continuous"], saved.roles.get("weights")]
    quantities += [] if saved.metrics.get("groups") else saved.roles["hide"]
    quantities += saved.metrics.get("preserve", [])
    quantities += [] if hasattr(saved.model, "classes_") else [saved.label]
    groups = [name for name in others if name not in quantities]
    checked = saved.check(frame for frame, _ in source.pieces([*columns, *others], groups=groups))
    checked.save(output, overwrite=overwrite)
    print(f"\n{checked}\nWrote {output / 'report.html'}, with metrics.json beside it.")
    return jobs.STATUS[checked.verdict]
