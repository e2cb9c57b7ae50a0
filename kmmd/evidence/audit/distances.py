"""How far apart the groups lie by the MMD, and whether chance explains that."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from kmmd import kernels
from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import arrays, kernel_sums, two_sample

#: A page lists this many groups, pairs, classes or rows. The result holds all groups and pairs.
LISTED = 20


class Witness(NamedTuple):
    """A row that is more typical of its group than of the others."""

    group: Any
    row: int
    value: float


class Distances(NamedTuple):
    mmd: float
    group_mmd: dict[Any, float]
    pair_mmd: dict[tuple[Any, Any], float]
    pvalue: float
    witnesses: list[Witness]
    projection: np.ndarray
    projection_groups: np.ndarray


def measure(
    matrix: np.ndarray,
    groups: Categories,
    rows: np.ndarray,
    kernel: kernels.Kernel | str,
    seed: int,
) -> Distances:
    """On a subsample, `rows`, that holds at least two rows of each group."""
    names, sample, points = groups.names, groups.ids[rows], arrays.clipped(matrix[rows])
    contrasts = two_sample.group_contrasts(np.bincount(sample), seed)
    permutations = min(999, 4096 // contrasts.shape[1] - 1)
    test = two_sample.permutation_test(points, sample, contrasts, kernel, permutations, seed)
    pool = np.bincount(groups.ids[groups.ids >= 0]) / np.sum(groups.ids >= 0)
    means, witness = _kernel_means(points, sample, two_sample.evidence_kernel(kernel), pool, seed)
    own = np.diag(means)
    from_pool = own - 2 * means @ pool + pool @ means @ pool
    between = own[:, None] + own[None, :] - 2 * means
    pairs = itertools.combinations(range(len(names)), 2)
    return Distances(
        mmd=float(from_pool.sum()),
        group_mmd=dict(zip(names, from_pool.tolist(), strict=True)),
        pair_mmd={(names[a], names[b]): float(between[a, b]) for a, b in pairs},
        pvalue=test.pvalue,
        witnesses=[
            Witness(names[sample[i]], int(rows[i]), float(witness[i]))
            for i in _most_typical(witness, sample)
        ],
        projection=arrays.project(points),
        projection_groups=sample,
    )


def _kernel_means(
    points: np.ndarray, groups: np.ndarray, kernel: kernels.Kernel, pool: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean kernel value between each two groups, and each row's witness."""
    sizes = np.bincount(groups)
    member = np.eye(len(sizes), dtype="float32")[groups]
    parts = kernel_sums.components(kernel, points, seed, split=False)
    sums = sum(part.weight * kernel_sums.product(part, points, member) for part in parts)
    to_group = sums / (sizes - member)  # a row is not compared with itself
    others = (1 - member) * pool
    witness = np.sum(to_group * (member - others / others.sum(axis=1, keepdims=True)), axis=1)
    return member.T @ to_group / sizes[:, None], witness


def _most_typical(witness: np.ndarray, groups: np.ndarray) -> list[int]:
    each = max(1, min(5, LISTED // (groups.max() + 1)))
    order = np.argsort(-witness, kind="stable")
    tops = [order[groups[order] == group][:each] for group in range(groups.max() + 1)]
    return np.concatenate(sorted(tops, key=lambda top: -witness[top[0]])[:LISTED]).tolist()
