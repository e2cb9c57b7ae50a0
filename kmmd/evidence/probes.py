"""Classifiers that try to read a category from features, scored on rows they did not see."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, cross_val_predict
from sklearn.svm import SVC, LinearSVC

from kmmd.evidence import arrays
from kmmd.support import checks

#: A category needs this many rows to be probed.
LEAST_ROWS = 3
LINEAR = ("logistic", "svm")


class Probe(NamedTuple):
    """A balanced accuracy, with its 95% interval."""

    score: float
    low: float
    high: float


class Probes(NamedTuple):
    linear: Probe
    rbf: Probe
    chance: float
    rows: int


def probe(
    features: np.ndarray,
    ids: np.ndarray,
    *,
    seed: int = 0,
    max_rows: int = 5000,
    linear: str = "logistic",
    units: np.ndarray | None = None,
) -> Probes | None:
    """Cross-validated linear and RBF probes, or None unless two categories have enough rows.

    Args:
        ids: The category of each row, from 0; -1 leaves a row out.
        units: Rows that share a unit, such as two copies of an image, stay in one fold.
    """
    rows = arrays.subsample(ids, max_rows, seed)
    rows = rows[np.bincount(ids[rows], minlength=1)[ids[rows]] >= LEAST_ROWS]
    _, target, sizes = np.unique(ids[rows], return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    points = arrays.standardized(features[rows])
    count = min(5 if len(rows) <= 2000 else 3, sizes.min())
    splitter = StratifiedKFold if units is None else StratifiedGroupKFold
    folds = list(
        splitter(count, shuffle=True, random_state=seed).split(
            points, target, None if units is None else units[rows]
        )
    )
    if checks.choice("linear", linear, LINEAR) == "svm":
        flat = LinearSVC(class_weight="balanced", random_state=seed)
    else:
        flat = LogisticRegression(class_weight="balanced", max_iter=200)
    gram = rbf_kernel(points, gamma=1 / max(int(points.any(axis=0).sum()), 1))
    curved = SVC(kernel="precomputed", class_weight="balanced")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        linear_probe, rbf_probe = (
            _score(cross_val_predict(model, x, target, cv=folds) == target, target, sizes)
            for model, x in ((flat, points), (curved, gram))
        )
    return Probes(linear_probe, rbf_probe, 1 / len(sizes), len(rows))


def _score(right: np.ndarray, target: np.ndarray, sizes: np.ndarray) -> Probe:
    score = float(np.mean(np.bincount(target, right) / sizes))
    # A mean of recalls is as certain as a plain accuracy on this many rows, or more so.
    effective = round(len(sizes) ** 2 / np.sum(1 / sizes))
    interval = stats.binomtest(round(score * effective), effective).proportion_ci(method="wilson")
    return Probe(score, min(float(interval.low), score), max(float(interval.high), score))
