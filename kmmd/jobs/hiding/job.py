"""`kmmd.hide`: set rows aside, train, and judge the model on those rows."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import nuisances, verdict
from kmmd.evidence.report.audit import by_nuisance
from kmmd.evidence.rows import Rows, WithinClass
from kmmd.jobs.hiding import curve as curves
from kmmd.jobs.hiding import fitting
from kmmd.jobs.hiding.estimators import InvariantClassifier, InvariantRegressor
from kmmd.jobs.hiding.report import Report
from kmmd.jobs.hiding.result import HideResult
from kmmd.jobs.hiding.testing import Tested
from kmmd.jobs.workflow import reading
from kmmd.jobs.workflow.folder import name_for_json
from kmmd.jobs.workflow.roles import Names, Roles, known_groups
from kmmd.support import checks
from kmmd.support.warning import collected, warn

OBJECTIVES = ("accuracy", "ranking", "regression")
MOST_CLASSES = 100


def hide(
    frame: Any,
    label: str,
    hide: Names = None,
    max_leak: float = 0.05,
    *,
    objective: str = "accuracy",
    rate: float | None = None,
    positive: Any = None,
    continuous: Names | bool = None,
    ignore: Names = None,
    within_class: WithinClass = False,
    weights: str | None = None,
    units: str | None = None,
    levels: int | None = None,
    test: Any = None,
    curve: bool | Sequence[float] = False,
    seed: int = 0,
    verbose: bool = False,
) -> HideResult:
    """Train a model that hides some columns of a table, and judge it on rows that it never saw.

    >>> import pandas as pd
    >>> table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
    >>> table = table.assign(hired=table.a > 0, site=table.b > 0)
    >>> kmmd.hide(table, label="hired", hide=["site"], max_leak=1).metrics["rows"]
    {'training': 240, 'test': 60}

    Args:
        frame: A frame of pandas, Polars or Arrow.
        label: The column to predict.
        hide: The columns to hide. They may be missing in most rows.
        max_leak: The ceiling on the leak, where 0 is chance and 1 is certainty.
        objective: `"accuracy"`, `"ranking"` for two classes, or `"regression"` for a number.
        rate: For two classes, the share of rows to flag as the positive class.
        positive: The favourable class, whose rates the parity ratio compares. By default it is 1 or
            true. Among other names it is the class whose ratio is worst or, with `rate`, the rarer.
        continuous: Hidden columns to cut at their quartiles, or True for all.
        ignore: Columns that are no features, such as an id.
        within_class: True hides among the rows of each class, for equalized odds. A list of classes
            hides among their rows alone, for equal opportunity or equal false-positive rates.
        weights: A column with each row's weight.
        units: A column that ties related rows together, such as a patient's id.
        levels: The number of values that each unit of the code takes.
        test: A frame of rows to judge on. By default a fifth of `frame` is set aside first.
        curve: Also fit at other targets: those of `kmmd.trade_off`, or the ones in this list.
        seed: The seed of the splits and of training.
        verbose: Show progress bars.

    Returns:
        The fitted estimator, with its verdict, metrics and certificate. `save` writes them.

    Raises:
        ValueError: Before any training, if a column is unknown or has two roles, the label does not
            fit the objective, a weight is bad, or there are under 100 rows.
    """
    start = time.monotonic()
    objective = checks.choice("objective", objective, OBJECTIVES)
    named: dict[str, Any] = {"hide": hide, "continuous": continuous, "ignore": ignore}
    targets = checks.share("max_leak", max_leak), *_targets(curve)
    options: dict[str, Any] = {"within_class": within_class, "levels": levels, "verbose": verbose}
    options["random_state"] = checks.count("seed", seed, 0)
    if objective == "regression" and (rate is not None or positive is not None):
        raise ValueError(
            "`rate` and `positive` need classes, and the objective regression has none."
        )

    with collected() as warnings:
        roles = Roles(frame, label=label, **named, weights=weights, units=units)
        if not roles.hidden:
            raise ValueError("`hide` must name at least one column.")
        options |= {"hide": roles.hidden, "max_leak": max_leak, "continuous": roles.continuous}
        if objective == "regression":
            model: Any = InvariantRegressor(**options)
        else:
            model = InvariantClassifier(
                objective=objective, rate=rate, positive=positive, **options
            )
        training, held = roles.training_and_test(lambda y: _labels(y, objective), test, seed)
        if objective != "regression":
            _check_test_classes(training, held)
        tested = Tested.of(model, training, held, roles.layout)
        tested.test.warn_of_small_groups()
        if tested.verdict is verdict.CONSTANT and objective == "accuracy":
            warn(f"The model predicts one class for every row. {fitting.ONE_CLASS}")
    cost = None
    if len(targets) > 1:
        with collected(shown=False):  # its table has each fit's verdict
            others = sorted(set(targets))
            cost = curves.at_targets(model, others, training, held, roles.layout, tested)
    report = Report.of(tested, training, cost, warnings)
    metrics = _metrics(report) | {
        "roles": roles.to_plain(),
        "groups": known_groups(training.compared_within(within_class)),
        "rows": {"training": len(training), "test": len(held)},
        "seconds": round(time.monotonic() - start),
    }
    return HideResult(report, metrics, training.one_of_each_unit().features)


def _metrics(report: Report) -> dict[str, Any]:
    tested, plain, shares = report.tested, report.plain, report.class_shares
    model, hidden, certificate = tested.model, tested.assessment, tested.certificate
    assert hidden.leak and plain.leak
    within, positive = tested.test.within_class, hidden.outputs.positive
    return {
        **hidden.figures(),
        **{f"plain_{name}": value for name, value in plain.figures().items()},
        "baseline": report.baseline.figures(),
        "majority_accuracy": None if shares is None else float(shares.max()),
        "leak": hidden.leak.value,
        "leak_interval": [hidden.leak.low, hidden.leak.high],
        "parity_interval": hidden.parity and list(hidden.parity[1:]),
        "plain_leak": plain.leak.value,
        "certified_leak": certificate.leak,
        "certified_gap": certificate.gap,
        "made_worse": report.made_worse(),
        "by_group": by_nuisance(hidden.by_group),
        "curve": report.curve and report.curve.table.replace(np.nan, None).to_dict("records"),
        "max_leak": model.max_leak,
        "objective": report.objective,
        "rate": getattr(model, "rate", None),
        "positive": None if positive is None else name_for_json(positive),
        "validation_leak": model.leak_ if math.isfinite(model.leak_) else None,
        "hidden": model.hidden_,
        "within_class": within if isinstance(within, bool) else list(map(name_for_json, within)),
        "weighted": certificate.weighted,
        "units": certificate.units,
        "seed": model.random_state,
        "warnings": report.warnings,
    }


def _targets(curve: bool | Sequence[float]) -> list[float]:
    if isinstance(curve, bool):
        return list(curves.MAX_LEAKS) if curve else []
    return curves.checked_targets(curve)


def _labels(labels: pd.Series, objective: str) -> Categories | np.ndarray:
    name, count, values = f"The label {labels.name!r}", labels.nunique(), labels.infer_objects()
    if count < 2:
        raise ValueError(f"{name} must have two classes or values at least. Received: one class")
    if objective == "regression":
        if values.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must hold numbers for the objective regression. "
                f"Received: {labels.iloc[0]!r}"
            )
        return reading.numbers(values)
    if count > MOST_CLASSES or nuisances.is_fractional(values.to_numpy()):
        raise ValueError(
            f"{name} must hold classes, {MOST_CLASSES} at most. Received: {count:,} values. To "
            "predict a quantity, use the objective regression, or kmmd.InvariantRegressor."
        )
    if len(set(map(type, values.unique()))) > 1:  # as where only the test rows hold them as text
        values = values.astype(str)
    return reading.classes(values)


def _check_test_classes(training: Rows, test: Rows) -> None:
    known, names = np.unique(training.target), training.labels.names
    if (is_unknown := ~np.isin(test.target, known)).any():
        message = (
            f"The test rows have the class {names[test.target[is_unknown][0]]!r}, and the training "
            f"rows have only {[names[number] for number in known[:10]]}."
        )
        if is_unknown.all():
            raise ValueError(message)
        count = f"{is_unknown.sum():,} test rows have a class that no training row has."
        warn(message, anonymous=count)
