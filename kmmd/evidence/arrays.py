"""Checked NumPy arrays for the tests and the audit, and fair subsamples of them."""

from typing import Any

import numpy as np

from kmmd import checks, inputs


def matrix(name: str, values: Any, kept: np.ndarray | None = None) -> np.ndarray:
    """Finite features, one sample in each row. Rows outside `kept` may hold anything."""
    array = checks.numeric(name, values)
    checks.has_rows(name, array.shape)
    if array.dtype.kind == "c":
        raise ValueError(f"`{name}` must hold real numbers. Received: {array.dtype}")
    array = array.reshape(len(array), -1)
    array = array if array.dtype == np.float64 else array.astype("float32", copy=False)
    good = np.isfinite(array)
    checks.every_row(name, good if kept is None else good | ~kept[:, None], "finite numbers", array)
    return array


def categories(name: str, values: Any, rows: int) -> tuple[np.ndarray, list[Any]]:
    """Ids from 0, with -1 for rows left out, and the id or name that each stands for."""
    array = np.asarray(values)
    checks.same_rows(name, len(array) if array.ndim else 0, rows)
    if array.ndim == 2 and array.shape[1] > 1:
        array = inputs.from_one_hot(name, array)
    if array.size != rows:
        raise ValueError(f"`{name}` must have the shape ({rows},). Received: {array.shape}")
    ids, names = inputs.host_ids(name, array.ravel())
    return ids, names.astype({"S": str, "f": int}.get(names.dtype.kind, names.dtype)).tolist()


def centred(features: np.ndarray) -> np.ndarray:
    """In float64, with exact zeros where a feature is constant."""
    shifted = features.astype("float64") - features[0]
    return shifted - shifted.mean(axis=0)


def standardized(features: np.ndarray) -> np.ndarray:
    points = centred(features)
    spread = points.std(axis=0)
    return (points / np.where(spread > 0, spread, 1)).astype("float32")


def subsample(ids: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At most `most` random rows of those with an id, taken from the largest groups last."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(ids >= 0))
    order = order[np.argsort(ids[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(ids[order], ids[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:most]])
