"""`kmmd audit`."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from kmmd.evidence import nuisances
from kmmd.evidence.audit import auditing
from kmmd.evidence.audit.result import Audit
from kmmd.frames import npz
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, split_names
from kmmd.support import files, released

_RELEASED_KEYS = (
    "format verdict leak leak_interval found nuisance group pooled_leak certified_leak "
    "linear_probe rbf_probe tree_probe mlp_probe chance mmd pvalue collapsed columns parity_gap "
    "parity_interval odds_gap odds_interval group_accuracy sizes group_leaks nuisances "
    "intersection warnings notes"
)


class Roles(NamedTuple):
    """The names that the flags give, each a list with commas or None."""

    features: str | None
    groups: str | None
    labels: str | None
    predictions: str | None
    scores: str | None
    units: str | None
    continuous: str | None
    ignore: str | None


def run(
    file: Path,
    output: Path | None,
    json: Path | None,
    max_probe: float | None,
    max_leak: float | None,
    max_rows: int,
    seed: int,
    hints: Hints,
    **names: str | None,
) -> int:
    page = output or file.with_suffix(".audit.html")
    paths = [path.resolve() for path in (page, json) if path]
    for flag, path in zip(("--output", "--json"), paths, strict=False):
        if path.is_dir() or [file.resolve(), *paths].count(path) > 1:
            raise ValueError(f"{flag} must name a file of its own. Received: {path}")
    results = files.Results("audit", paths, _is_released)
    results.check()
    roles = Roles(**names)
    is_npz = file.suffix.lower() == ".npz" or (zipfile.is_zipfile(file) and npz.holds_arrays(file))
    given = _from_arrays(file, roles) if is_npz else _from_table(file, roles, hints)
    result = auditing.audit(**given, seed=seed, max_rows=max_rows)
    with results.writing() as scratch:
        result.to_html(scratch[0])
        if json:
            gate = None if max_leak is None else result.judge(max_leak)._asdict()
            files.write_json(scratch[1], {**result.to_dict(), "gate": gate})
    print(f"{result}\nWrote {page}{f' and {json}' if json else ''}.")
    return int(not _passes(result, max_probe, max_leak))


def _is_released(path: Path) -> bool:
    is_page = released.is_page(path, "<title>Feature audit<")
    return is_page or released.is_json(path, _RELEASED_KEYS.split())


def _passes(result: Audit, max_probe: float | None, max_leak: float | None) -> bool:
    gates = {}
    if max_probe is not None:
        best_probe = max(part.probes.best.score for part in result.parts)
        gates[f"--max-probe {max_probe:g}."] = not result.collapsed and best_probe <= max_probe
    if max_leak is not None:
        found = result.judge(max_leak)
        gates[f"--max-leak {max_leak:g}. Verdict: {found.outcome}. {found.reason}"] = found.passes
    for text, passed in gates.items():
        print(f"{'Passed' if passed else 'Failed'} {text}")
    return all(gates.values())


def _from_arrays(file: Path, roles: Roles) -> dict[str, Any]:
    if roles.ignore:
        raise ValueError("--ignore names columns of a table, and an .npz file has none.")
    keys = {"features": roles.features, "labels": roles.labels}
    keys |= {
        role: key for role in ("predictions", "scores", "units") if (key := getattr(roles, role))
    }
    names = split_names(roles.groups) or ["groups"]
    groups = {name: npz.read(file, {"groups": name})["groups"] for name in names}
    continuous = split_names(roles.continuous)
    return {**npz.read(file, keys), "groups": groups, "continuous": continuous}


def _from_table(file: Path, roles: Roles, hints: Hints) -> dict[str, Any]:
    roles = roles._replace(groups=roles.groups or roles.continuous or "groups")
    source = TableFile(file, [name for names in roles for name in split_names(names)], hints)
    chosen = {role: source.find_all(names) for role, names in roles._asdict().items()}
    cut, taken = chosen["continuous"], {name for names in chosen.values() for name in names}
    groups = list(dict.fromkeys(chosen["groups"] + cut))
    features = chosen["features"] or source.others(taken)
    if not features:
        raise ValueError(f"{file} has no column left to be a feature.")
    single = {}
    for role in ("labels", "predictions", "scores", "units"):
        if len(chosen[role]) > 1:
            raise ValueError(f"--{role} takes one column. Received: {', '.join(chosen[role])}")
        if chosen[role]:
            single[role] = chosen[role][0]
    complete = [*groups, *single.values()]
    table = source.read(list(dict.fromkeys(features + complete)), complete)
    given: dict[str, Any] = {"features": table[features], "continuous": cut}
    given["groups"] = {
        name: table[name] if name in cut else nuisances.as_names(table[name]) for name in groups
    }
    for role, name in single.items():
        given[role] = table[name] if role == "scores" else nuisances.as_names(table[name])
    return given
