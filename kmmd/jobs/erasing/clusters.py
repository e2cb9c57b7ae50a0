"""Finding the kinds of row that groups share, with no label.

Each group is shifted onto the others by its mutual nearest neighbours (Haghverdi and others, 2018).
The shifted rows are cut into many pieces, which are joined until gaps part all that remain.
"""

import numpy as np
import threadpoolctl
from sklearn.cluster import KMeans

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import arrays
from kmmd.evidence.rows import Rows
from kmmd.jobs.erasing.autoencoder import Encoder, means
from kmmd.jobs.erasing.neighbours import links, nearest, sizes
from kmmd.jobs.erasing.training import LEAST_IN_GROUP, finest_groups
from kmmd.support import anonymity

MOST_ROWS, MOST_COMPONENTS, MOST_PIECES, LEAST_IN_CLUSTER = 3000, 50, 30, 20
#: Clusters lie this many standard deviations apart. The halves of an even spread lie 3.5 apart.
GAP = 4.0
#: A group has a cluster if this share of its rows is in it. Fewer are taken for strays.
STRAYS = 0.02
#: A cluster with this share of all rows is part of the data's main structure, whoever has it.
LARGE = 0.1

#: Under "centres" the mean of each group in each cluster, and under "ids" the cluster of each mean.
Clusters = dict[str, np.ndarray]


def find(training: Rows, components: Encoder, seed: int) -> Clusters:
    matrix, groups = training.features, finest_groups(training)
    rows = arrays.subsample(groups + 1, MOST_ROWS, seed)
    units = None if training.units is None else training.units[rows]
    points = _aligned(components(matrix[rows])[:, :MOST_COMPONENTS].astype(float), groups[rows])
    count = np.clip(len(np.unique(points, axis=0)) // (2 * LEAST_IN_CLUSTER), 1, MOST_PIECES)
    with threadpoolctl.threadpool_limits(1, "openmp"):  # or the threads would change its sums
        ids = _joined(points, KMeans(count, n_init=1, random_state=seed).fit_predict(points))
    ids = _paired(points, ids, groups[rows])
    # The few rows of small groups are pooled or left out, so that no centre is a row's own.
    cells = np.c_[ids, groups[rows]]
    cells[~anonymity.is_shared(cells, units), 1] = -1
    if not (is_kept := anonymity.is_shared(cells, units)).any():
        cells, is_kept = 0 * cells, ~is_kept
    distinct, numbers = np.unique(cells[is_kept], axis=0, return_inverse=True)
    owners = rows if units is None else units
    centres = _centres(matrix[rows[is_kept]], numbers, owners[is_kept])
    return {"centres": centres, "ids": distinct[:, 0]}


def assign(clusters: Clusters, matrix: np.ndarray, groups: np.ndarray) -> Categories:
    """The cluster of the centre nearest to each row, or -1 for a stray."""
    ids = clusters["ids"][nearest(matrix, clusters["centres"].astype(matrix.dtype), 1)[:, 0]]
    is_stray = sizes(np.c_[ids, groups]) < STRAYS * sizes(groups)
    names = [f"cluster {number + 1}" for number in range(clusters["ids"].max() + 1)]
    return Categories(np.where(is_stray, -1, ids), names)


def main_ones(clusters: Clusters, rows: Rows) -> Clusters | None:
    """Those that half of each nuisance's groups share, or that are large; or None if under two.

    A small cluster of one group may well be the nuisance itself. So may large ones, where most rows
    are in such clusters.
    """
    ids, names = assign(clusters, rows.features, finest_groups(rows))
    shares = np.bincount(ids[ids >= 0], minlength=len(names)) / len(ids)
    is_shared = np.ones(len(names), bool)
    for groups in rows.named.values():
        pairs = np.unique(np.c_[ids, groups.ids][(ids >= 0) & (groups.ids >= 0)], axis=0)
        holders = np.bincount(pairs[:, 0], minlength=len(names))
        if shares[holders > 1].sum() < 0.5:
            return None
        is_shared &= holders >= max(len(np.unique(pairs[:, 1])) / 2, 2)
    is_kept = (is_shared | (shares >= LARGE))[clusters["ids"]]
    distinct, numbers = np.unique(clusters["ids"][is_kept], return_inverse=True)
    return {"centres": clusters["centres"][is_kept], "ids": numbers} if len(distinct) > 1 else None


def _centres(matrix: np.ndarray, cells: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each cell's mean over its units. It is rounded, since one row alone may use some column."""
    pairs, numbers = np.unique(np.c_[cells, units], axis=0, return_inverse=True)
    of_units = means(matrix, numbers)
    centres = means(of_units, pairs[:, 0])
    return anonymity.rounded(centres, (of_units - centres[pairs[:, 0]]).std(axis=0) / 2)


def _aligned(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group shifted onto those before it. The most varied one is first."""
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    members = [rows for rows in members if len(rows) >= LEAST_IN_GROUP]
    members.sort(key=lambda rows: -points[rows].var(axis=0).sum())
    for place, rows in enumerate(members[1:], 1):
        own, others = points[rows], points[np.concatenate(members[:place])]
        near, near_error = _shifted(own, others)
        # A shift that is larger than the gaps shows only from the means. But a group of one kind
        # fits any cluster from there, so that start must be far better to win.
        far, far_error = _shifted(own - own.mean(axis=0) + others.mean(axis=0), others)
        points[rows] = far if far_error < near_error / 2 else near
    return points


def _shifted(own: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows at the end of their shift, and their mean squared distance from the others."""
    for share in (0.2, 0.2, 0.2, 0.1, 0.05, 0.02):  # many neighbours move it far, and few, exactly
        count = int(np.clip(share * min(len(own), len(others)), 5, 150))
        forth, back = nearest(own, others, count), nearest(others, own, count)
        pairs = links(forth, len(others)).multiply(links(back, len(own)).T)
        own = own + (pairs.sum(axis=0) @ others - pairs.sum(axis=1) @ own) / pairs.sum()
    return own, float(np.mean((own - others[forth[:, 0]]) ** 2))


def _paired(points: np.ndarray, ids: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """With each cluster of one group joined to the nearest cluster that its group lacks.

    That is one kind of row, which the group has moved further than the rest. It is left alone if a
    cluster that its group shares with others lies nearer, or if there is none to compare with. A
    group has a cluster if it gives a third of the rows that chance would.
    """
    centres, by_chance = means(points, ids), sizes(ids) * sizes(groups) / len(ids)
    is_member = sizes(np.c_[ids, groups]) >= by_chance / 3
    holders = [set(groups[is_member & (ids == number)]) for number in range(len(centres))]
    joined = np.arange(len(centres))
    for own, by_distance in enumerate(nearest(centres, centres, len(centres))):
        others = [other for other in by_distance if holders[other] - holders[own]]
        is_judged = len(holders[own]) == 1 and any(holders[x] & holders[own] for x in others)
        if is_judged and not holders[others[0]] & holders[own]:
            joined[joined == joined[own]] = joined[others[0]]
    return np.unique(joined, return_inverse=True)[1][ids]


def _joined(points: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The pieces, with the two least apart joined for as long as no gap parts them."""
    while True:
        _, ids, counts = np.unique(ids, return_inverse=True, return_counts=True)
        centres = means(points, ids)
        along = (points - centres[ids]) @ centres.T
        # The variance of each piece along the line to each other one, times that line's square.
        spreads = means((along - along[np.arange(len(ids)), ids, None]) ** 2, ids)
        squares = np.sum((centres[:, None] - centres) ** 2, axis=2)
        gaps = squares / np.sqrt((spreads + spreads.T) / 2 + 1e-300)
        np.fill_diagonal(gaps, np.inf)
        first, second = np.unravel_index(gaps.argmin(), gaps.shape)
        if gaps[first, second] > GAP:
            if len(counts) == 1 or counts.min() >= LEAST_IN_CLUSTER:
                return ids
            first, second = counts.argmin(), gaps[counts.argmin()].argmin()
        ids[ids == first] = second
