"""Checked NumPy arrays for the tests and the audit, and fair subsamples of them."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from kmmd.support import checks
from kmmd.support.collapse import has_collapsed

#: A value is far out beyond this many robust standard deviations.
FAR = 6.0


def matrix(name: str, values: Any, kept: np.ndarray | None = None) -> np.ndarray:
    """Finite features, one sample in each row. Rows outside `kept` may hold anything."""
    array = checks.numeric(name, values)
    checks.has_rows(name, array.shape)
    if array.dtype.kind in "cmM":
        raise ValueError(f"`{name}` must hold real numbers. Received: {array.dtype}")
    array = array.reshape(len(array), -1)
    array = array.astype(np.promote_types(array.dtype, "float32"), copy=False)
    good = np.isfinite(array)
    checks.every_row(name, good if kept is None else good | ~kept[:, None], "finite numbers", array)
    return array


def centred(features: np.ndarray) -> np.ndarray:
    """The features less their mean, in float64, with exact zeros where a feature is constant."""
    shifted = features.astype("float64") - features[0]
    return shifted - shifted.mean(axis=0)


def standardized(features: np.ndarray) -> np.ndarray:
    points = centred(features)
    spread = points.std(axis=0)
    return (points / np.where(spread > 0, spread, 1)).astype("float32")


def clipped(features: np.ndarray) -> np.ndarray:
    """Standardised, after values far out in a column have been drawn in. Their order stays.

    Otherwise one wild cell would set a column's scale, and flatten all the others. The centre and
    the spread are those of a column's distinct values, so that a code for "missing" such as -999
    counts once, however often it occurs. A column with no far value is only standardised.
    """
    result = np.empty(features.shape, "float32")
    for index in range(features.shape[1]):
        column = features[:, index].astype("float64")
        distinct = np.unique(column)
        centre = np.median(distinct)
        spread = 1.4826 * np.median(np.abs(distinct - centre)) or 1.0
        with np.errstate(over="ignore"):
            scores = np.nan_to_num((column - centre) / spread)
        excess = np.maximum(np.abs(scores) - FAR, 0)
        scores = np.clip(scores, -FAR, FAR) + np.sign(scores) * np.log1p(np.log1p(excess))
        result[:, index] = standardized(scores)
    return result


def principal_axes(features: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """The directions of the first `count` principal components, or of all there are, as columns."""
    centred = features - features.mean(axis=0)
    return randomized_svd(centred, count, n_iter=4, random_state=seed)[2].T


def project(features: np.ndarray) -> np.ndarray:
    """The first two principal components."""
    points = (features - features.mean(axis=0)) @ principal_axes(features, 2)
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])


def bins(values: np.ndarray, borders: np.ndarray, reach: np.ndarray | float = 0.0) -> np.ndarray:
    """Each value's bin. A border has its own, `reach` to each side, as many rows may lie on it."""
    starts = np.minimum(borders - reach, np.nextafter(borders, -np.inf))
    return np.searchsorted(np.c_[starts, borders + reach].ravel(), values)


def quantile_borders(values: np.ndarray, count: int) -> np.ndarray:
    """The distinct values that cut `values` into `count` parts of about equal size."""
    return np.unique(np.quantile(values, np.arange(1, count) / count, method="lower")).astype(float)


def distinct_rows(features: np.ndarray) -> np.ndarray:
    """For each row a number from 0, which equal rows share, whatever the order of the rows."""
    table = pd.DataFrame(features + 0.0, copy=False)  # adding turns -0.0 into 0.0
    return np.unique(pd.util.hash_pandas_object(table, index=False), return_inverse=True)[1]


def is_code(cells: np.ndarray) -> bool:
    """Whether enough rows share a number of `distinct_rows` for histograms to mean anything."""
    return bool(2 * np.count_nonzero(np.bincount(cells)) <= len(cells))


def collapsed(features: np.ndarray) -> bool:
    """Whether nearly all of 4000 random pairs of rows differ by rounding only."""
    first, second = np.random.default_rng(0).integers(0, len(features), (2, 4000))
    a, b = features[first], features[second]
    last_places = np.finfo(a.dtype).eps * np.maximum(np.abs(a), np.abs(b))
    return bool(has_collapsed(a - b, last_places, first != second, np))


def subsample(ids: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At most `most` random rows of those with an id, taken from the largest groups last."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(ids >= 0))
    order = order[np.argsort(ids[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(ids[order], ids[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:most]])
