"""The audit: how much any model's features tell about a nuisance."""

import itertools
from typing import Any

import numpy as np
from scipy import stats

from kmmd import kernels
from kmmd.evidence import arrays, kernel_sums, probes, two_sample
from kmmd.evidence.findings import LISTED, Audit, Witness
from kmmd.inputs.categories import categories
from kmmd.report import plots
from kmmd.support import checks

MOST_CATEGORIES = 1000
MOST_ROWS = 20_000
#: The leak within a class is probed for this many classes, the largest.
MOST_CLASSES = 50


def audit(
    features: Any,
    groups: Any,
    *,
    labels: Any = None,
    seed: int = 0,
    kernel: kernels.Kernel | str = "gaussian",
    max_rows: int = 5000,
    linear: str = "logistic",
    units: Any = None,
) -> Audit:
    """Measure what standardised features still tell about the group of each row.

    Pass rows that the model was not trained on.

    >>> site = np.repeat(["north", "south"], 50)
    >>> features = np.random.default_rng(0).normal(size=(100, 2)) + 9 * (site == "south")[:, None]
    >>> kmmd.audit(features, site).linear_probe
    1.0

    Args:
        groups: An id or a name for each row, or one-hot rows. A negative id leaves the row out.
        labels: The task's classes, in the same forms. The audit then also says how much of the
            task the features keep, and how much they leak within each class.
        max_rows: Each measurement takes at most this many rows, as evenly over groups as it can.
        linear: The linear probe, `"logistic"` or `"svm"`.
        units: An id for each row, where rows are not independent, such as a patient's several
            scans. The probes keep a unit in one fold. The p-value still assumes independent rows.
    """
    shape = checks.numeric("features", features).shape
    checks.has_rows("features", shape)
    checks.count("max_rows", max_rows, 20, MOST_ROWS)
    checks.count("seed", seed, 0)
    ids, names = _categories("groups", groups, shape[0], max_rows)
    features = arrays.matrix("features", features, ids >= 0)
    classes, class_names = (
        (None, []) if labels is None else _categories("labels", labels, shape[0], max_rows)
    )
    sizes = np.bincount(ids[ids >= 0])
    options: dict[str, Any] = {"seed": seed, "linear": linear}
    if units is not None:
        units = categories("units", units, shape[0])[0]
    found = probes.probe(features, ids, max_rows=max_rows, units=units, **options)
    if found is None:
        raise ValueError(
            f"`groups` must hold at least two groups of {probes.LEAST_ROWS} rows or more. "
            f"Received: {len(names)} group(s), of {sorted(sizes.tolist())[::-1][:5]} rows"
        )

    notes, warnings = [], []
    small = sizes < probes.LEAST_ROWS
    if small.any():
        notes.append(f"{small.sum()} group(s) of under {probes.LEAST_ROWS} rows were left out.")
        ids = np.where(ids >= 0, np.where(small, -1, np.cumsum(~small) - 1)[ids], -1)
        names, sizes = list(itertools.compress(names, ~small)), sizes[~small]
    rows = arrays.subsample(ids, max_rows, seed)
    if len(rows) < sizes.sum():
        notes.append(
            f"Subsampled: each measurement used at most {max_rows:,} of the {sizes.sum():,} rows, "
            "drawn at random and as evenly over groups as their sizes allow."
        )
    sample, points = ids[rows], arrays.standardized(features[rows])
    if is_collapsed := arrays.collapsed(features[rows]):
        warnings.append(
            "The features have collapsed: nearly all rows are the same. They hide the group by "
            "holding nothing. Lower the penalty's weight or the learning rate."
        )

    kernel = two_sample.evidence_kernel(kernel)
    contrasts = two_sample.group_contrasts(np.bincount(sample), seed)
    permutations = min(999, 4096 // contrasts.shape[1] - 1)
    test = two_sample.permutation_test(points, sample, contrasts, kernel, permutations, seed)
    pool = sizes / sizes.sum()
    means, witness = _kernel_means(points, sample, kernel, pool, seed)
    own = np.diag(means)
    from_pool = own - 2 * means @ pool + pool @ means @ pool
    between = own[:, None] + own[None, :] - 2 * means

    task, within, cost = None, {}, None
    if classes is not None:
        classes = np.where(ids >= 0, classes, -1)
        task = probes.probe(features, classes, max_rows=max_rows, units=units, **options)
        counts = np.bincount(classes[classes >= 0], minlength=1)
        largest = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
        if len(counts) > MOST_CLASSES:
            notes.append(f"The leak within a class covers the {MOST_CLASSES} largest classes.")
        budget = min(max_rows, max(2 * max_rows // len(largest), 300))
        for c in largest:
            members = np.where(classes == c, ids, -1)
            if leak := probes.probe(features, members, max_rows=budget, units=units, **options):
                within[class_names[c]] = leak
        cost = accuracy_cost(ids, classes)
        if cost >= 0.02:
            warnings.append(
                "The labels are spread unevenly over the groups: features that hide the group "
                f"must get at least {cost:.1%} of the rows wrong. To match groups within each "
                "class, pass `labels` to the penalty, and judge it by the leak within classes."
            )
        if task and not is_collapsed and max(task.linear.low, task.rbf.low) <= task.chance:
            warnings.append("The features keep nothing of the task that a probe can read.")

    return Audit(
        sizes=dict(zip(names, sizes.tolist(), strict=True)),
        mmd=float(from_pool.sum()),
        group_mmd=dict(zip(names, from_pool.tolist(), strict=True)),
        pair_mmd={
            (names[a], names[b]): float(between[a, b])
            for a, b in itertools.combinations(range(len(names)), 2)
        },
        pvalue=test.pvalue,
        probes=found,
        task=task,
        within_class=within,
        accuracy_cost=cost,
        collapsed=is_collapsed,
        warnings=warnings,
        notes=notes,
        witnesses=[
            Witness(names[sample[i]], int(rows[i]), float(witness[i]))
            for i in _most_typical(witness, sample)
        ],
        projection=plots.project(points),
        projection_groups=sample,
    )


def accuracy_cost(groups: np.ndarray, classes: np.ndarray) -> float:
    """A lower bound on the error of any classifier whose features hide the group.

    Its predictions have one distribution in all groups, so in each it errs at least by the total
    variation distance between that and the group's labels. 0 if chance explains the spread.
    """
    kept = (groups >= 0) & (classes >= 0)
    table = stats.contingency.crosstab(groups[kept], classes[kept]).count
    if min(table.shape) < 2 or stats.chi2_contingency(table).pvalue > 0.01:
        return 0.0
    sizes = table.sum(axis=1)
    shares = table / sizes[:, None]
    best = np.quantile(shares, 0.5, axis=0, weights=sizes, method="inverted_cdf")
    return float(sizes @ np.abs(shares - best).sum(axis=1) / (2 * sizes.sum()))


def _categories(name: str, values: Any, rows: int, max_rows: int) -> tuple[np.ndarray, list[Any]]:
    ids, names = categories(name, values, rows)
    if len(names) > (most := min(MOST_CATEGORIES, max_rows // probes.LEAST_ROWS)):
        raise ValueError(
            f"`{name}` may hold {most:,} different values at most, with max_rows={max_rows}. "
            f"Received: {len(names):,}. Put a continuous quantity into bins."
        )
    return ids, names


def _kernel_means(
    points: np.ndarray, groups: np.ndarray, kernel: kernels.Kernel, pool: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean kernel value between each two groups, and each row's witness."""
    sizes = np.bincount(groups)
    member = np.eye(len(sizes), dtype="float32")[groups]
    parts = kernel_sums.components(kernel, points, seed)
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
