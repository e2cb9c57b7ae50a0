"""`kmmd.trade_off`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from kmmd.evidence.report import plots
from kmmd.evidence.rows import Rows
from kmmd.jobs.hiding.estimators import InvariantClassifier, InvariantRegressor
from kmmd.jobs.hiding.testing import Tested
from kmmd.jobs.workflow import splitting
from kmmd.jobs.workflow.reading import Layout
from kmmd.support import checks

MAX_LEAKS = (0.02, 0.05, 0.1, 0.2, 1.0)
MOST_TARGETS = 50


@dataclasses.dataclass(frozen=True)
class Curve:
    """What each target costs, on rows that no fit saw.

    Attributes:
        table: A row for each target, with `max_leak`, `score`, `leak`, `certified_leak` and
            `verdict`.
        measure: What the score is: `"accuracy"`, `"auc"`, `"r2"` or, with `rate`, `"precision"`.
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
    rows, layout = model.read_rows(X, y, sample_weight, nuisance, units)
    if not rows.named:
        raise ValueError("There is no trade-off with nothing to hide. Give `hide` or `nuisance`.")
    seed = model.random_state if isinstance(model.random_state, int) else 0
    return at_targets(model, targets, *splitting.set_aside(rows, seed), layout)


def checked_targets(max_leaks: Any) -> list[float]:
    targets = [checks.share("max_leaks", target) for target in np.ravel(max_leaks)]
    checks.count("the number of `max_leaks`", len(targets), 1, MOST_TARGETS)
    return targets


def at_targets(
    model: Any,
    targets: Sequence[float],
    training: Rows,
    test: Rows,
    layout: Layout,
    done: Tested | None = None,
) -> Curve:
    """`done` is a fit on the same rows, which need not be repeated."""
    points = []
    for target in targets:
        if done and done.model.max_leak == target:
            tested = done
        else:
            tested = Tested.of(clone(model).set_params(max_leak=target), training, test, layout)
        points.append(tested.on_curve())
    return Curve(pd.DataFrame(points), tested.measure)
