"""`kmmd.hide`: set rows aside, train, and judge the model on those rows."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.evidence import nuisances
from kmmd.frames import selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.support import checks
from kmmd.support.warning import MMDWarning, recorded, warn
from kmmd.tables import curve as curves
from kmmd.tables import holdout
from kmmd.tables.estimators import InvariantClassifier, InvariantRegressor
from kmmd.tables.holdout import Part, TestRows
from kmmd.tables.result import HideResult

OBJECTIVES = ("accuracy", "ranking", "regression")
LEAST_ROWS = 100
MOST_CLASSES = 100

Names = str | Sequence[str] | None


def hide(
    frame: Any,
    label: str,
    hide: Names = None,
    max_leak: float = 0.05,
    *,
    objective: str = "accuracy",
    continuous: Names = None,
    ignore: Names = None,
    within_class: bool = False,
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
        hide: The columns to hide.
        max_leak: The ceiling on the leak, where 0 is chance and 1 is certainty.
        objective: `"accuracy"`, `"ranking"` for two classes, or `"regression"` for a number.
        continuous: Hidden columns to cut at their quartiles.
        ignore: Columns that are no features, such as an id.
        within_class: Hide only among the rows of each class, for equalized odds.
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
    roles = _Roles(_pandas("frame", frame), label, hide, continuous, ignore, weights, units)
    targets = checks.share("max_leak", max_leak), *_targets(curve)
    options: dict[str, Any] = {
        "continuous": roles.cut,
        "within_class": within_class,
        "levels": levels,
    }
    options |= {"random_state": checks.count("seed", seed, 0), "verbose": verbose}
    if objective == "regression":
        model: Any = InvariantRegressor(roles.hidden, max_leak, **options)
    else:
        model = InvariantClassifier(roles.hidden, max_leak, objective=objective, **options)

    with recorded() as told:
        whole = roles.part(roles.frame)
        _check_label(whole.y, objective)
        if test is None:
            training, held = holdout.set_aside(whole, model, seed)
        else:
            training, held = whole, roles.part(_pandas("test", test))
            held = holdout.without_training_rows(held, training, model)
        seen = training.given(model)
        classes = None if objective == "regression" else np.unique(seen.y)
        rows = TestRows.of(held, model, classes)
        if classes is not None:
            _check_test_classes(rows, classes)
        with warnings.catch_warnings():
            # The test rows give the verdict, and name the copies and the small groups.
            warnings.filterwarnings("ignore", "max_leak=.* (is undecided|was not met)", MMDWarning)
            if test is None:
                warnings.filterwarnings("ignore", ".* rows repeat an earlier row", MMDWarning)
            model.fit(**training._asdict())
        for text in rows.judged.small_groups():
            warn(text)
    found = None
    if len(targets) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MMDWarning)  # the table has each fit's verdict
            found = curves.of_parts(model, training, held, sorted(set(targets)), fitted=model)
    return HideResult(model, seen, rows, found, told, start)


class _Roles:
    """Which column is what."""

    def __init__(
        self,
        frame: pd.DataFrame,
        label: str,
        hide: Names,
        continuous: Names,
        ignore: Names,
        weights: str | None,
        units: str | None,
    ) -> None:
        self.frame = frame.rename(columns=str)

        def named(argument: str, given: Any) -> list[str]:
            return selecting.chosen(argument, given, frame, self.frame)

        self.cut = named("continuous", continuous)
        self.hidden = list(dict.fromkeys(named("hide", hide) + self.cut))
        if not self.hidden:
            raise ValueError("`hide` must name at least one column.")
        single = {"label": label, "weights": weights, "units": units}
        self.single = {
            role: named(role, [name])[0] for role, name in single.items() if name is not None
        }
        ignored, roles = named("ignore", ignore), dict.fromkeys(self.hidden, "hidden")
        for role, name in self.single.items():
            if name in roles or (role == "label" and name in ignored):
                raise ValueError(
                    f"The column {name!r} is the {role}, and cannot be "
                    f"{roles.get(name, 'ignored')} too."
                )
            roles[name] = f"the {role}"
        if both := [name for name in self.hidden if name in ignored]:
            raise ValueError(f"The column {both[0]!r} cannot be both hidden and ignored.")
        self.columns = [
            name for name in self.frame if name not in [*ignored, *self.single.values()]
        ]

    def part(self, frame: pd.DataFrame) -> Part:
        table = selecting.select(frame, [*self.columns, *self.single.values()])
        y, weights, units = (
            table.get(self.single.get(role)) for role in ("label", "weights", "units")
        )
        if y.hasnans:
            raise ValueError(f"The label {y.name!r} has no value in row {y.isna().argmax()}.")
        return Part(table[self.columns], y, weights, None, units)


def _pandas(name: str, frame: Any) -> pd.DataFrame:
    if not is_frame(frame):
        raise ValueError(f"`{name}` must be a frame with named columns. Received: {type(frame)}")
    return to_pandas(frame)


def _targets(curve: bool | Sequence[float]) -> list[float]:
    if isinstance(curve, bool):
        return list(curves.MAX_LEAKS) * curve
    return curves.checked_targets(curve)


def _check_label(labels: pd.Series, objective: str) -> None:
    name, count, values = f"The label {labels.name!r}", labels.nunique(), labels.infer_objects()
    if count < 2:
        raise ValueError(f"{name} must have two classes or values at least. Received: one class")
    if len(labels) < LEAST_ROWS:
        raise ValueError(
            f"{len(labels)} rows are too few to judge a leak. Give {LEAST_ROWS} or more."
        )
    if objective == "regression":
        if values.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must hold numbers for the objective regression. "
                f"Received: {labels.iloc[0]!r}"
            )
    elif count > MOST_CLASSES or nuisances.is_fractional(values.to_numpy()):
        raise ValueError(
            f"{name} must hold classes, {MOST_CLASSES} at most. Received: {count:,} values. To "
            "predict a quantity, use the objective regression, or kmmd.InvariantRegressor."
        )
    elif objective == "ranking" and count > 2:
        raise ValueError(
            f"{name} must have two classes for the objective ranking. Received: {count}"
        )


def _check_test_classes(rows: TestRows, classes: np.ndarray) -> None:
    assert rows.classes
    if unknown := rows.classes.names[len(classes) :]:
        message = (
            f"The test rows have the class {unknown[0]!r}, and the training rows have only "
            f"{classes[:10].tolist()}."
        )
        if rows.classes.ids.min() >= len(classes):
            raise ValueError(message)
        warn(message)
