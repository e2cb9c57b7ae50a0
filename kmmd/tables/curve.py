"""`kmmd.trade_off`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from kmmd.evidence import arrays, nuisances
from kmmd.evidence.certificate.bound import Certificate
from kmmd.frames.columns import to_pandas
from kmmd.report import plots
from kmmd.support import checks
from kmmd.tables import holdout, scoring
from kmmd.tables.estimators import InvariantClassifier, InvariantRegressor
from kmmd.tables.holdout import Part, TestRows

MAX_LEAKS = (0.02, 0.05, 0.1, 0.2, 1.0)
MOST_TARGETS = 50


@dataclasses.dataclass(frozen=True)
class Curve:
    """What each target costs, on rows that no fit saw.

    Attributes:
        table: A row for each target, with `max_leak`, `score`, `leak`, `certified_leak` and
            `verdict`.
        measure: What the score is: `"accuracy"`, `"auc"` or `"r2"`.
    """

    table: pd.DataFrame
    measure: str

    def plot(self) -> Any:
        """Draw the score against the leak.

        Returns:
            A Matplotlib figure, which a notebook displays and `savefig` writes.
        """
        return plots.cost_curve(self.table, self.measure)


def trade_off(
    model: InvariantClassifier | InvariantRegressor,
    X: Any,
    y: Any,
    max_leaks: Sequence[float] = MAX_LEAKS,
    *,
    sample_weight: Any = None,
    nuisance: Any = None,
    units: Any = None,
) -> Curve:
    """Fit a copy of an estimator at each target, and score all on a fifth of the rows.

    >>> x = np.random.default_rng(0).normal(size=(300, 2))
    >>> model = kmmd.InvariantClassifier(random_state=0)
    >>> curve = kmmd.trade_off(model, x, x[:, 0] > 0, [1], nuisance=x[:, 1] > 0)
    >>> list(curve.table)
    ['max_leak', 'score', 'leak', 'certified_leak', 'verdict']

    Args:
        model: An `InvariantClassifier` or an `InvariantRegressor`, which is left as it is.
        X: The table, as for its `fit`.
        y: The labels.
        max_leaks: The targets. At 1 the hidden columns are only dropped.
        sample_weight: As for `fit`.
        nuisance: As for `fit`.
        units: As for `fit`.

    Returns:
        The table and its plot. The score is the accuracy, the AUC or R², by the objective.

    Raises:
        ValueError: If a target is out of range, if nothing is hidden, or as `fit` does.
    """
    if not isinstance(model, InvariantClassifier | InvariantRegressor):
        raise ValueError(f"`model` must be one of kmmd's Invariant estimators. Received: {model!r}")
    targets = checked_targets(max_leaks)
    beside = None if nuisance is None else nuisances.by_name(nuisance)
    whole = Part(to_pandas(X), to_pandas(y), to_pandas(sample_weight), beside, to_pandas(units))
    if not whole.given(model).groups:
        raise ValueError("There is no trade-off with nothing to hide. Give `hide` or `nuisance`.")
    seed = model.random_state if isinstance(model.random_state, int) else 0
    return of_parts(model, *holdout.set_aside(whole, model, seed), targets)


def checked_targets(max_leaks: Any) -> list[float]:
    targets = [checks.share("max_leaks", target) for target in np.ravel(max_leaks)]
    checks.count("the number of `max_leaks`", len(targets), 1, MOST_TARGETS)
    return targets


def of_parts(
    model: Any, training: Part, held: Part, targets: Sequence[float], fitted: Any = None
) -> Curve:
    """`fitted` is an estimator that has been fitted on `training` already."""
    classes = np.unique(training.given(model).y) if is_classifier(model) else None
    test, rows = TestRows.of(held, model, classes), []
    measure = (
        "r2" if classes is None else "auc" if model.objective.lower() == "ranking" else "accuracy"
    )
    for target in targets:
        is_fitted = fitted is not None and fitted.max_leak == target
        each = (
            fitted
            if is_fitted
            else clone(model).set_params(max_leak=target).fit(**training._asdict())
        )
        codes = each.transform(test.features)
        outputs = (
            each.predict(test.features)[:, None]
            if classes is None
            else each.predict_proba(test.features)
        )
        found = scoring.assess(outputs, codes, test)
        bound = Certificate.of(arrays.distinct_rows(codes), test.judged, test.judged.strata, 0.95)
        verdict = scoring.verdict_on(each, found, outputs, test)
        leak = found.leak and found.leak.value
        rows.append([target, found.scores.get(measure, np.nan), leak, bound.leak, verdict.outcome])
    columns = ["max_leak", "score", "leak", "certified_leak", "verdict"]
    return Curve(pd.DataFrame(rows, columns=columns), measure)
