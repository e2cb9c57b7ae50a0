"""What the code must reconstruct: each row, and the mean of the rows around it.

A narrow code of the rows alone spends its units on whatever varies most. The mean of a row's
neighbourhood has lost the noise and keeps the clusters. Half of the neighbours come from other
groups, so like rows of different groups get like targets, and the penalty has less to undo.
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

#: A neighbourhood is where a walk ends. Each step goes to one of a row's `NEAREST` rows of any
#: group, or of as many in other groups, among `ANCHORS` random rows.
NEAREST, ANCHORS = 5, 10_000


def of(
    rows: np.ndarray, ids: np.ndarray, shares: Mapping[int, float], random: np.random.Generator
) -> np.ndarray:
    """For rows less their groups' means. The columns are centred, with variances that sum to 1."""
    neighbours = _neighbours(normalize(rows).astype("float32"), ids, random)
    count = neighbours.shape[1]
    starts = np.arange(0, neighbours.size + 1, count)
    entries = np.full(neighbours.size, 1 / count), neighbours.ravel(), starts
    step, around, parts = sparse.csr_array(entries, (len(rows), len(rows))), rows, []
    for steps in range(max(shares) + 1):
        if steps in shares:
            parts.append(_with_variance(shares[steps], around).astype("float32"))
        around = step @ around
    return np.hstack(parts)


def _neighbours(points: np.ndarray, ids: np.ndarray, random: np.random.Generator) -> np.ndarray:
    def nearest(asking: np.ndarray, among: np.ndarray) -> np.ndarray:
        search = NearestNeighbors(n_neighbors=NEAREST, algorithm="brute").fit(points[among])
        return among[search.kneighbors(asking, return_distance=False)]

    order = random.permutation(len(points))
    found = np.tile(nearest(points, order[:ANCHORS]), 2)
    for group in np.unique(ids):
        if len(others := order[ids[order] != group][:ANCHORS]) >= NEAREST:
            found[ids == group, NEAREST:] = nearest(points[ids == group], others)
    return found


def _with_variance(total: float, matrix: np.ndarray) -> np.ndarray:
    centred = matrix - matrix.mean(axis=0)
    return centred * np.sqrt(total * len(matrix) / (np.sum(centred**2) or 1))
