"""`kmmd audit`."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kmmd.cli.jobs import STATUS
from kmmd.evidence import auditing
from kmmd.frames import reading, vectors
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, split_names
from kmmd.support import files
from kmmd.support.outputs import OutputFiles

#: The flags that name one column each.
_SINGLE = ("labels", "predictions", "scores", "units")


def run(
    file: Path,
    output: Path | None,
    json: Path | None,
    max_leak: float | None,
    max_rows: int,
    seed: int,
    hints: Hints,
    overwrite: bool,
    positive: str | None,
    within_classes: str | None,
    rows: Path | None,
    **flags: str | None,
) -> int:
    """`flags` are those that name columns, each a list with commas or None."""
    beside = Path("audit.html") if reading.is_pipe(file) else file.with_suffix(".audit.html")
    page = output or beside
    paths = [files.local_path(path).resolve() for path in (page, json) if path]
    for flag, path in zip(("--output", "--json"), paths, strict=False):
        if path.is_dir() or paths.count(path) > 1:
            raise ValueError(f"{flag} must name a file of its own. Received: {path}")
        OutputFiles("audit", [path], overwrite).check()
    if within_classes and not flags["labels"]:
        raise ValueError("--within-classes needs --labels, the column that holds the classes.")

    flags["groups"] = flags["groups"] or flags["continuous"] or "groups"
    wanted = [name for names in flags.values() for name in split_names(names)]
    result = auditing.audit(
        **_arguments(TableFile(file, wanted, hints, rows=rows), flags),
        max_leak=max_leak,
        within_class=split_names(within_classes) or True,
        positive=positive,
        seed=seed,
        max_rows=max_rows,
    )
    gate = None if max_leak is None else result.judge(max_leak)

    with contextlib.ExitStack() as stack:
        staged = [
            stack.enter_context(OutputFiles("audit", [x], overwrite).writing(x.parent)) / x.name
            for x in paths
        ]
        result.to_html(staged[0])
        if json:
            decided = {"verdict": gate.verdict, "reason": gate.reason} if gate else {}
            met = {"target_met": bool(gate and gate.is_met)}
            files.write_json(staged[1], result.to_dict() | decided | met)
    print(f"{result}\nWrote {page}{f' and {json}' if json else ''}.")
    if gate:
        print(f"Verdict: {gate.verdict}. {gate.reason}")
    return STATUS[gate.verdict if gate else None]


def _arguments(source: TableFile, flags: dict[str, str | None]) -> dict[str, Any]:
    """The arguments of `kmmd.audit` that come from the file."""
    chosen = {flag: source.find_all(names) for flag, names in flags.items()}
    for flag in _SINGLE:
        if len(chosen[flag]) > 1:
            raise ValueError(f"--{flag} takes one column. Received: {', '.join(chosen[flag])}")
    single = {flag: chosen[flag][0] for flag in _SINGLE if chosen[flag]}
    cut, groups = chosen["continuous"], list(dict.fromkeys(chosen["groups"] + chosen["continuous"]))
    taken = {*groups, *single.values(), *chosen["ignore"]}
    # A pattern may match a column that has another role. A name is meant.
    taken -= set(split_names(flags["features"])) - set(chosen["ignore"])
    features = source.features(flags["features"], taken, every=True)
    if not (features or "predictions" in single or "scores" in single):
        raise ValueError(f"{source.path} has no column left to be a feature.")

    names = [name for name in (*groups, *single.values()) if name not in cut + chosen["scores"]]
    every = list(dict.fromkeys([*features, *groups, *single.values()]))
    table = source.read(every, names, complete=list(single.values()))
    matrix = vectors.matrix(table[features[0]]) if len(features) == 1 else None
    is_array = matrix is not None and np.isfinite(matrix).all()
    return {
        "features": matrix if is_array else table[features] if features else None,
        "groups": {name: _values(table[name]) for name in groups},
        "continuous": cut,
        **{flag: _values(table[name]) for flag, name in single.items()},
    }


def _values(column: pd.Series) -> Any:
    """One-hot rows and probabilities are a matrix."""
    matrix = vectors.matrix(column) if isinstance(column.dtype, pd.ArrowDtype) else None
    return column if matrix is None else matrix
