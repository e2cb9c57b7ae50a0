"""Nearest neighbours, and the means of the neighbourhoods that a code with no label must keep.

A narrow code of the rows alone spends its units on whatever varies most. The mean of a row's
neighbourhood has lost the noise and keeps the clusters. Neighbourhoods reach into other groups, so
like rows of different groups get like targets, and the penalty has less to undo.
"""

import math

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from kmmd.jobs.erasing.autoencoder import axes, covariance, with_variance

#: A walk steps to one of this many neighbours in a row's own group, or of as many in the others.
NEAREST = 5
#: Neighbours in different groups are often unlike, unless each is among the other's nearest. A link
#: that is not mutual counts for this much.
ONE_SIDED = 0.05
#: What a group's links to other groups count for in all, against its own.
ACROSS = 0.2
#: The shares of the squared error for the row itself, for one step of the walk, and for its end.
ROW, STEP, END, STEPS = 0.05, 0.05, 0.9, 20


def nearest(asking: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """For each asking row the places of its nearest rows. Too few are repeated."""
    search = NearestNeighbors(n_neighbors=min(count, len(among)), algorithm="brute").fit(among)
    found = search.kneighbors(asking, return_distance=False)
    return found[:, np.arange(count) % found.shape[1]]


def by_id(points: np.ndarray, ids: np.ndarray, count: int, *, own: bool = True) -> np.ndarray:
    """Each row's nearest rows among those with its id, itself first, or among all the others."""
    found = np.empty((len(points), count), int)
    for each in np.unique(ids):
        among = np.flatnonzero((ids == each) == own)
        found[ids == each] = among[nearest(points[ids == each], points[among], count)]
    return found


def sizes(ids: np.ndarray) -> np.ndarray:
    """For each row the number of rows with its id, or with its row of ids."""
    _, numbers, counts = np.unique(ids, axis=0, return_inverse=True, return_counts=True)
    return counts[numbers]


def links(places: np.ndarray, columns: int) -> sparse.csr_array:
    """A matrix with a 1 for each row and each of its neighbours."""
    starts = np.arange(0, places.size + 1, places.shape[1])
    return sparse.csr_array((np.ones(places.size), places.ravel(), starts), (len(places), columns))


def targets(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """For rows less their groups' means. The columns are centred, with variances that sum to 1."""
    points = normalize(rows).astype("float32")
    own, other = (links(by_id(points, ids, NEAREST, own=own), len(ids)) for own in (True, False))
    other = other.minimum(other.T) + ONE_SIDED * other
    # A group that lies apart has few mutual links, and needs them most.
    numbers = np.unique(ids, return_inverse=True)[1]
    usual = np.bincount(numbers, other.sum(axis=1)) / np.bincount(numbers)
    step = own + own.T + sparse.diags_array(2 * NEAREST * ACROSS / usual[numbers]) @ other
    step = sparse.diags_array(1 / step.sum(axis=1)) @ step
    end = rows
    for _ in range(STEPS):
        end = step @ end
    # Partly whitened, so that clusters which lie close together count as much as distant ones.
    variances, directions = axes(covariance(end, end.mean(axis=0)))
    end = end @ directions / np.sqrt(variances + 0.05 * variances[:1])
    parts = (ROW, rows), (STEP, step @ rows), (END, end)
    return np.hstack([with_variance(*part) for part in parts])


def share_kept(before: np.ndarray, after: np.ndarray, ids: np.ndarray, count: int = 10) -> float:
    """The share of each row's nearest neighbours in its own group that are so afterwards too."""
    old, new = (by_id(x, ids, count + 1)[:, 1:] for x in (before, after))
    shares = (old[:, :, None] == new[:, None]).any(axis=2)[sizes(ids) > count + 1]
    return float(shares.mean()) if len(shares) else math.nan
