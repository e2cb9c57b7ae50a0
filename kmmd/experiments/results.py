"""Scoring features, averaging over seeds and saving models, the same way in every experiment."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.editing.exporting import export
from kmmd.evidence import arrays
from kmmd.evidence.audit import probes
from kmmd.evidence.audit.attack import Options
from kmmd.evidence.audit.attackers import Setup
from kmmd.evidence.auditing import audit
from kmmd.evidence.report.pages import Table, percent
from kmmd.evidence.rows import Rows
from kmmd.support import checks

#: The probes' keys in `metrics.json`, and their headings in a report.
PROBES = {
    "linear_probe": "Linear probe",
    "rbf_probe": "RBF probe",
    "tree_probe": "Trees",
    "mlp_probe": "Network",
}
#: How a report writes the figures that are not shares.
_FORMATS = {"leak": ".2f", "denoising_loss": ".1f"}


def leak(
    features: np.ndarray,
    ids: np.ndarray,
    *,
    page: Path | None = None,
    names: Sequence[str] = (),
    labels: np.ndarray | None = None,
    units: np.ndarray | None = None,
    max_rows: int = 5000,
    linear: str = "logistic",
) -> dict[str, Any]:
    """The probes and the leak over all rows; with `page`, from a full audit that is written there.

    Collapsed features get no figures, which would look like success.
    """
    checks.has_not_diverged(features)
    if page is None:
        # Copies count as they do in an audit, so that a run reads the same with and without one.
        rows = Rows.read(ids, len(ids), units=units).with_copies(features)
        alike = Options(Setup(0, linear), max_rows, rows.units, rows.mass)
        attack, worst = probes.quick(features, ids, alike)
    else:
        options: dict[str, Any] = {"units": units, "max_rows": max_rows, "linear": linear}
        result = audit(features, np.array(names)[ids], labels=labels, **options)
        result.to_html(page)
        attack, worst = result.probes, result.pooled
    if arrays.collapsed(features):
        return {**dict.fromkeys([*PROBES, "leak"]), "collapsed": True}
    scores = {f"{name}_probe": probe.score for name, probe in attack.by_name.items()}
    return {**scores, "leak": worst.value, "collapsed": False}


def unprobed(features: np.ndarray) -> dict[str, Any]:
    """In place of `leak`, for a run that the probes leave out. A collapse still shows."""
    checks.has_not_diverged(features)
    return {"collapsed": bool(arrays.collapsed(features))}


def linear_probe(features: np.ndarray, ids: np.ndarray) -> float:
    """For the many trials of a search. Collapsed features give NaN, which fails the trial."""
    checks.has_not_diverged(features)
    return np.nan if arrays.collapsed(features) else probes.linear(features, ids, Options())


def summary(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each number's mean over the runs and its standard deviation, and the runs themselves."""
    result: dict[str, Any] = {}
    for name, first in runs[0].items():
        values = [run[name] for run in runs if name in run]
        if isinstance(first, bool):
            result[name] = any(values)
        elif None in values:
            result[name] = result[f"{name}_sd"] = None
        elif isinstance(first, float):
            result[name] = float(np.mean(values))
            result[f"{name}_sd"] = float(np.std(values, ddof=len(values) > 1))
    return {**result, "runs": list(runs)}


def cell(result: Mapping[str, Any], name: str) -> str | None:
    """A share in percent, with its standard deviation if several runs have it; or a mean."""
    if result.get(name) is None:
        return "collapsed" if result.get("collapsed") else None
    if name in _FORMATS:
        return format(result[name], _FORMATS[name])
    if sum(name in run for run in result["runs"]) == 1:
        return f"{100 * result[name]:.1f}"
    return percent(result[name], result[f"{name}_sd"])


def table(
    methods: Mapping[str, Any], paper: Mapping[str, Any], columns: Mapping[str, str], caption: str
) -> Table:
    """A row for each method: the paper's figure, and ours under the headings of `columns`."""
    rows = [[m, paper.get(m, ""), *(cell(r, c) for c in columns)] for m, r in methods.items()]
    return Table(["Method", "Paper", *columns.values()], rows, caption)


def warnings_of(methods: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """One message for each method and kind of problem."""
    problems: dict[tuple[str, str], str] = {}
    for method, result in methods.items():
        for run in result["runs"]:
            problems |= {(method, sign): text for sign, text in run.get("problems", {}).items()}
        if result.get("collapsed"):
            problems[method, "collapsed"] = "the features have collapsed. That is not invariance."
    return [f"{method}: {text}" for (method, _), text in problems.items()]


def save(model: keras.Model, folder: Path, features: str | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.keras")
    export(model, folder / "saved_model", features=features)
