"""The model that adapts nothing: a logistic regression on the inputs as they are."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from kmmd.evidence import splitting
from kmmd.evidence.audit import learners
from kmmd.jobs.adapting import inputs
from kmmd.jobs.adapting.domains import Domain
from kmmd.jobs.adapting.inputs import Encoding
from kmmd.jobs.adapting.matching import Linear

#: The ridges to try, for standardised inputs whose rows have a mean squared length of 1.
RIDGES = (1.0, 0.1, 0.01)


class Tuned(NamedTuple):
    encoding: Encoding
    ridge: float
    held_out: np.ndarray  # the logits of each row, from a model that did not see it


def fit(rows: Domain, count: int, ridge: float, mass: np.ndarray | None = None) -> Linear:
    """For `count` classes, of which some may have no row."""
    mean, variances = inputs.moments(rows.x)
    scale = inputs.scales(variances)
    scale /= np.sqrt(variances @ scale**2 + 1e-12)
    mean = 0 * mean if sparse.issparse(rows.x) else mean  # sparse rows stay sparse
    x = rows.x @ sparse.diags(scale) if sparse.issparse(rows.x) else (rows.x - mean) * scale
    weights, bias = np.zeros((len(scale), count), "float32"), np.full(count, -30, "float32")
    bias[present := np.unique(rows.classes)] = 0
    if len(present) > 1:
        layer = learners.logistic_layer(x, rows.classes, mass, ridge)
        weights[:, present], bias[present] = scale[:, None] * layer[:-1], layer[-1]
    return Linear(weights, bias - mean @ weights)


def tune(offered: Sequence[Encoding], source: Domain, count: int, seed: int) -> Tuned:
    """The ridge that cross-validates best, in the first encoding unless another clearly wins."""
    results, are_right = [], []
    for encoding in offered:
        rows = source.with_x(inputs.encode(encoding, source.x))
        by_ridge = {
            ridge: held_out(lambda kept, ridge=ridge: fit(kept, count, ridge), rows, seed)  # type: ignore[misc]
            for ridge in RIDGES
        }
        ridge = max(RIDGES, key=lambda ridge: np.mean(by_ridge[ridge].argmax(1) == rows.classes))
        results.append(Tuned(encoding, ridge, by_ridge[ridge]))
        are_right.append(by_ridge[ridge].argmax(axis=1) == rows.classes)
    gains = are_right[-1].astype(float) - are_right[0]
    return results[-1] if gains.mean() > 2 * gains.std() / len(gains) ** 0.5 else results[0]


def held_out(
    fitted: Callable[[Domain], Any], rows: Domain, seed: int, count: int = 3
) -> np.ndarray:
    """The outputs for each row, from a model that was fitted on the other folds."""
    folds = splitting.folds([rows.classes], rows.units, count, seed)
    parts = [
        fitted(rows.take(np.flatnonzero(folds != fold)))(rows.x[folds == fold])
        for fold in np.unique(folds)
    ]
    return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]


def sharpness(outputs: np.ndarray, truth: np.ndarray, mass: np.ndarray | None = None) -> float:
    """The factor that turns held-out outputs into the logits of the least log loss."""

    def loss(factor: float) -> float:
        logs = special.log_softmax(factor * outputs, axis=1)[np.arange(len(truth)), truth]
        return -np.average(logs, weights=mass)

    return float(optimize.minimize_scalar(loss, bounds=(0.5, 30)).x)
