"""`kmmd audit`."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from kmmd.datasets import npz, tables
from kmmd.evidence import auditing, nuisances
from kmmd.evidence.findings import Audit
from kmmd.support import files


class Roles(NamedTuple):
    """The names that the flags give, each a list with commas or None."""

    features: str | None
    groups: str | None
    labels: str | None
    predictions: str | None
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
    **names: str | None,
) -> int:
    page = output or file.with_suffix(".audit.html")
    for flag, path in (("--output", page), ("--json", json)):
        if path and (path.is_dir() or path.resolve() == file.resolve() or json == page):
            raise ValueError(f"{flag} must name a file of its own. Received: {path}")
    roles = Roles(**names)
    is_npz = file.suffix.lower() == ".npz" or (zipfile.is_zipfile(file) and npz.holds_arrays(file))
    given = _from_arrays(file, roles) if is_npz else _from_table(file, roles)
    result = auditing.audit(**given, seed=seed, max_rows=max_rows)
    result.to_html(page)
    if json:
        files.write_json(json, result.to_dict())
    print(f"{result}\nWrote {page}{f' and {json}' if json else ''}.")
    return int(not _passes(result, max_probe, max_leak))


def _passes(result: Audit, max_probe: float | None, max_leak: float | None) -> bool:
    best_probe = max(part.probes.best.score for part in result.parts)
    gates = [("--max-probe", max_probe, best_probe), ("--max-leak", max_leak, result.leak)]
    passed = True
    for flag, limit, found in gates:
        if limit is not None:
            failed = result.collapsed or found > limit
            print(f"{'Failed' if failed else 'Passed'} {flag} {limit:g}.")
            passed &= not failed
    if passed and max_leak is not None and result.worst.high > max_leak:
        print(f"These rows cannot rule out a leak of up to {result.worst.high:.2f}.")
    return passed


def _from_arrays(file: Path, roles: Roles) -> dict[str, Any]:
    if roles.ignore:
        raise ValueError("--ignore names columns of a table, and an .npz file has none.")
    keys = {"features": roles.features, "labels": roles.labels}
    keys |= {role: key for role in ("predictions", "units") if (key := getattr(roles, role))}
    names = tables.split_names(roles.groups) or ["groups"]
    groups = {name: npz.read(file, {"groups": name})["groups"] for name in names}
    continuous = tables.split_names(roles.continuous)
    return {**npz.read(file, keys), "groups": groups, "continuous": continuous}


def _from_table(file: Path, roles: Roles) -> dict[str, Any]:
    roles = roles._replace(groups=roles.groups or roles.continuous or "groups")
    wanted = [name for names in roles for name in tables.split_names(names)]
    as_names = (roles.groups, roles.labels, roles.predictions, roles.units)
    table = tables.read(file, wanted, [name for x in as_names for name in tables.split_names(x)])
    chosen = {role: tables.find_all(file, table, names) for role, names in roles._asdict().items()}
    chosen["groups"] = list(dict.fromkeys(chosen["groups"] + chosen["continuous"]))
    taken = [name for role, names in chosen.items() if role != "features" for name in names]
    features = chosen["features"] or [name for name in table if name not in taken]
    if not features:
        raise ValueError(f"{file} has no column left to be a feature.")
    given: dict[str, Any] = {"features": table[features], "continuous": chosen["continuous"]}
    tables.require_values(file, table, chosen["groups"])
    given["groups"] = {
        name: table[name] if name in chosen["continuous"] else nuisances.as_names(table[name])
        for name in chosen["groups"]
    }
    for role in ("labels", "predictions", "units"):
        if len(chosen[role]) > 1:
            raise ValueError(f"--{role} takes one column. Received: {', '.join(chosen[role])}")
        tables.require_values(file, table, chosen[role])
        if chosen[role]:
            given[role] = nuisances.as_names(table[chosen[role][0]])
    return given
