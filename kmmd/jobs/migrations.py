"""Opening the estimators and results that earlier releases stored, in folders and in pickles.

Those pickles name inner classes that have since moved or gone. Each such name is answered with a
stand-in, which only collects what was stored. The outermost one then turns into today's object.
"""

import dataclasses
import pkgutil
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.engine.inputs.categories import Categories
from kmmd.support import files

#: The classes that those pickles name, under the modules that held them and are gone.
_OLD_CLASSES = {
    "tables.columns": ["Column"],
    "tables.curve": ["Curve"],
    "tables.estimators": ["InvariantClassifier", "InvariantRegressor"],
    "tables.examples": ["Examples"],
    "tables.holdout": ["TestRows"],
    "tables.network": ["Predictor"],
    "tables.result": ["HideResult"],
    "tables.saving": ["Saved"],
    "tables.tally": ["Tally"],
    "tables.training": ["Rows"],
    "erasing.coding": ["Autoencoder", "Encoder"],
    "erasing.erasure": ["Erasure"],
    "erasing.estimator": ["Eraser"],
    "report.hiding": ["Distribution", "Report"],
    "evidence.assessment": ["Assessment"],
    "evidence.columns": ["ColumnLeak"],
    "evidence.distances": ["Witness"],
    "evidence.findings": ["Audit"],
    "evidence.probes": ["Probe", "Probes"],
}
_ARRAYS = (
    *("centre", "projection", "hidden_kernel", "hidden_bias", "code_kernel", "code_bias"),
    "decoder",
)


class StandIn:
    """A named tuple's values are in `fields`, and any other object's are its attributes."""

    fields: tuple[Any, ...]

    def __new__(cls, *fields: Any) -> Any:
        if cls.__name__ == "HideResult":  # it holds a class of a module that still exists
            pkgutil.resolve_name("kmmd.evidence.rows").JudgedRows = StandIn
        stand_in = super().__new__(cls)
        stand_in.fields = fields
        return stand_in

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if upgrade := _UPGRADES.get(type(self).__name__):
            current = upgrade(self)
            self.__dict__, self.__class__ = vars(current), type(current)


def register() -> None:
    """Let pickle find the old names."""
    modules: dict[str, dict[str, Any]] = {"tables": {}, "erasing": {}, "report": {}, "inputs": {}}
    modules["inputs.categories"] = {"Categories": Categories}
    for name, classes in _OLD_CLASSES.items():
        modules[name] = {each: type(each, (StandIn,), {}) for each in classes}
    for name, contents in modules.items():
        vars(module := types.ModuleType(f"kmmd.{name}")).update(contents)
        sys.modules.setdefault(module.__name__, module)


def estimator_in(folder: Path, about: dict[str, Any]) -> Any:
    """The estimator of a folder whose `columns.json` has format 1 or 2."""
    # Format 1 stored no formats, and matched categories in any letter case.
    columns = [
        _column({"format": "any case" if entry["vocabulary"] else None, **entry})
        for entry in about["columns"]
    ]
    path = folder / "metrics.json"
    metrics = files.read_json(path) if path.is_file() else {}
    if about.get("kind") == "eraser":
        with (folder / "weights.npz").open("rb") as stream:
            arrays = dict(np.load(stream, allow_pickle=False))
        model = _eraser(arrays, columns, about["given"], about["by_name"])
    else:
        network = keras.saving.load_model(folder / "model.keras", compile=False)
        model = _predictor(network, columns, about["classes"], metrics.get("hidden", []))
    names = {"max_leak", "objective", "within_class"} & model.get_params().keys() & metrics.keys()
    known = {name: metrics[name] for name in names}
    return model.set_params(**known, hide=model.hidden_, random_state=metrics.get("seed"))


def metrics(stored: dict[str, Any]) -> dict[str, Any]:
    """A folder's `metrics.json`, with the keys that `kmmd.check` needs and release 0.3 lacks."""
    if "predictions" in stored:
        return stored
    by_group = stored.get("by_group", {})
    cut = [name for name, groups in by_group.items() if _are_quarters(list(groups))]
    roles = {"hide": stored.get("hidden", []), "continuous": cut, **stored.get("roles", {})}
    groups = [
        [name, group, None]
        for name in roles["hide"]
        for group in by_group.get(name, ())
        if name not in roles["continuous"]
    ]
    shares = stored.get("class_shares", {}).get("target", {})
    if stored.get("flagged") is not None:
        shares = {str(stored["positive"]): stored["flagged"]}
    return {**stored, "roles": {**roles, "cuts": {}}, "groups": groups, "predictions": shares}


def population(stored: dict[str, Any]) -> dict[str, Any]:
    """A folder's `population.npz`. Up to format 4 it had one kernel, and so no axis for them."""
    return stored | {key: np.atleast_2d(stored[key]) for key in ("mean", "variances")}


def lacks_its_cuts(metrics: dict[str, Any], name: str, values: Any) -> bool:
    """Whether a nuisance was cut at unrecorded borders. With no groups recorded, its values say."""
    from kmmd.evidence.nuisances import FEW_VALUES

    if metrics["groups"] or metrics["roles"]["continuous"]:
        return name in metrics["roles"]["continuous"]
    return values.dtype.kind in "iuf" and values.nunique() > FEW_VALUES


def _are_quarters(names: list[str]) -> bool:
    return names[0].startswith("under ") and names[-1].startswith("over ") and len(names) <= 4


def _new(name: str) -> Any:
    return pkgutil.resolve_name(f"kmmd:{name}")()


def _state(old: Any) -> dict[str, Any]:
    return {k: x for k, x in vars(old).items() if k not in ("fields", "audit_", "_sklearn_version")}


def _column(fields: dict[str, Any]) -> Any:
    from kmmd.frames.schema import Column, served_names

    served_name = fields.get("served_name") or next(served_names([fields["name"]]))
    return Column(**{**fields, "served_name": served_name})


def _with_columns(model: Any, columns: list[Any], given: list[str], by_name: bool) -> Any:
    names = [column.name for column in columns]
    model.columns_, model.given_columns_, model.n_features_in_ = columns, list(given), len(given)
    model.hidden_ = [name for name in given if name not in names]
    if by_name:
        model.feature_names_in_ = np.array(given, object)
    return model


def _predictor(served: keras.Model, columns: list[Any], classes: Any, hidden: list[str]) -> Any:
    """An estimator that can predict. A folder did not hold the evidence of its fit."""
    import pandas as pd

    model = _new("InvariantRegressor" if classes is None else "InvariantClassifier")
    if classes is not None:
        model.classes_, model.threshold_, model.positive_ = (
            pd.Series(classes).to_numpy(),
            None,
            None,
        )
    vars(model).update(network_=served.get_layer("network"), _leak=None, _counts=None)
    return _with_columns(model, columns, [*(column.name for column in columns), *hidden], True)


def _from_saved(old: Any) -> Any:
    """What `kmmd.load` gave for a folder of `hide`."""
    return _predictor(old.predictor.model, old.predictor.columns, old.classes_, [])


def _from_invariant(old: Any) -> Any:
    from kmmd.evidence import arrays, counted_rows, gauge, verdict

    state, model = _state(old), _new(type(old).__name__)
    if "model_" in state:
        state["network_"] = state.pop("model_").get_layer("network")
        state["columns_"] = [_column(_state(column)) for column in state["columns_"]]
        state |= {"given_columns_": state.pop("_all_columns"), "_leak": None, "_counts": None}
        state |= {"threshold_": None, "positive_": None} if "classes_" in state else {}
        classes = state["classes_"].tolist() if state["within_class"] else None
        judged = verdict.NOTHING_HIDDEN
        if tally := state.pop("_tally", None):
            kinds, sizes, _, state["_leak"] = tally.fields
            rows = _rows(kinds, classes).take(np.repeat(np.arange(len(sizes)), sizes))
        elif (validation := state.pop("_validation", None)) and validation.fields[2]:
            rows = _rows(validation, classes)  # the oldest kept the rows, and had no verdict
            state["_leak"] = gauge.check_cells(arrays.distinct_rows(rows.features), rows).leak
        if state["_leak"]:
            state["_counts"] = counted_rows.count(rows.features, rows)
            judged = verdict.judge(state["_leak"], state["max_leak"], len(rows))
        if judged.is_met and not state["target_met_"]:
            judged = verdict.Verdict("undecided", "The fit did not count it as met.")
        state = {"verdict_": judged.verdict, "reason_": judged.reason, **state}
    vars(model).update(state)
    return model


def _rows(old: Any, classes: list[Any] | None) -> Any:
    from kmmd.evidence.rows import Rows

    codes, target, groups, weights, units = old.fields + (None,) * (5 - len(old.fields))
    labels = None if classes is None else Categories(target, classes)
    return Rows(dict(groups), labels, units, weights, classes is not None, codes)


def _from_result(old: Any) -> Any:
    """Its page is made anew from its metrics, since its rows are not kept."""
    from kmmd.evidence import counted_rows
    from kmmd.evidence.report import pages
    from kmmd.evidence.rows import Rows

    state, result = vars(old), object.__new__(pkgutil.resolve_name("kmmd:HideResult"))
    judged, metrics = state["_test"].fields[2], old.metrics
    rows = Rows(judged.named, judged.classes, judged.units, judged.weights, bool(judged.classes))
    figures = [[key, value] for key, value in metrics.items() if isinstance(value, float)]
    table, title = pages.Table(["", "Hidden"], figures), f"Hiding {', '.join(metrics['hidden'])}"
    sections = [pages.Section("Figures", "", [table])]
    vars(result).update(
        {name: state[name] for name in ("model", "metrics", "verdict", "certificate")},
        command="hide",
        reason=metrics["reason"],
        summary=f"{metrics['reason']}\n\n{pages.as_text(table)}",
        page=pages.render(title, metrics["reason"], metrics["warnings"], sections),
        population=None,
        _curve=old.curve and {"table": old.curve.table, "measure": old.curve.measure},
        _leak=state["_report"].hidden.leak,
        _counts=counted_rows.count(state["_codes"], rows),
    )
    return result


def _from_curve(old: Any) -> Any:
    from kmmd.jobs.hiding.curve import Curve

    return Curve(old.table, old.measure)


def _eraser(arrays: dict[str, np.ndarray], columns: list[Any], given: Any, by_name: bool) -> Any:
    """An eraser that can transform. Every column was complete, since no blank was accepted."""
    if len(columns) != len(arrays["centre"]):
        raise ValueError("its columns and its weights differ in number")
    model = _new("Eraser")
    model.arrays_, model.units_ = {name: arrays[name] for name in _ARRAYS}, len(arrays["code_bias"])
    model.preserved_, model.clusters_, model.lost_ = {}, None, []
    complete = [dataclasses.replace(column, is_complete=True) for column in columns]
    return _with_columns(model, complete, given, by_name)


def _from_erasure(old: Any) -> Any:
    """What `kmmd.load` gave for a folder of `erase`, and what a fitted eraser held."""
    encoder, decoder = old.autoencoder.fields
    arrays = dict(zip(_ARRAYS, [*encoder.fields, decoder], strict=True))
    return _eraser(arrays, old.columns, old.given, old.by_name)


def _from_eraser(old: Any) -> Any:
    state = _state(old)
    model = state.pop("erasure_", None) or _new("Eraser")
    vars(model).update(state)
    return model


_UPGRADES: dict[str, Callable[[Any], Any]] = {
    "InvariantClassifier": _from_invariant,
    "InvariantRegressor": _from_invariant,
    "Eraser": _from_eraser,
    "Erasure": _from_erasure,
    "Saved": _from_saved,
    "HideResult": _from_result,
    "Curve": _from_curve,
}
