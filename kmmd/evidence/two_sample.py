"""Permutation tests on the MMD."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from kmmd import kernels
from kmmd.evidence import arrays, kernel_sums
from kmmd.kernels.distances import MEDIAN_ROWS
from kmmd.support import checks

#: Rows times permutations at most. The labellings take 4 bytes for each, twice.
MOST_ENTRIES = 500_000_000
#: With more groups than this, the test looks at this many random contrasts between them.
MOST_CONTRASTS = 16
#: The fine bandwidths halve from one to the next, or fall faster if they would outnumber this.
MOST_BANDWIDTHS = 7


class TwoSampleResult(NamedTuple):
    """The biased squared MMD, and the chance that like samples would seem to differ as much."""

    statistic: float
    pvalue: float


def is_default(kernel: kernels.Kernel | str) -> bool:
    return isinstance(kernel, str) and isinstance(kernels.get(kernel), kernels.Gaussian)


def evidence_kernel(kernel: kernels.Kernel | str) -> kernels.Kernel:
    """By name, the Gaussian spans a range of scales around the median distance."""
    wide = kernels.Gaussian("median", scale=[2, 1, 0.5, 0.25, 0.125])
    return wide if is_default(kernel) else kernels.get(kernel)


def two_sample_test(
    x: Any,
    y: Any,
    *,
    kernel: kernels.Kernel | str = "gaussian",
    permutations: int = 1000,
    seed: int = 0,
) -> TwoSampleResult:
    """Test whether two samples of independent rows come from one distribution.

    By default the columns are first brought to one scale, so their units do not matter. The test
    then looks at each column's mean and spread, and at every bandwidth from the distance between
    neighbours to the width of the sample. Any other kernel, and any instance, sees the columns as
    they are.

    Each kernel's MMD is standardised over all labellings, and the largest is tested. That treats
    the true labelling like any other, so the level is exact.

    >>> x = np.random.default_rng(0).normal(size=(40, 2))
    >>> kmmd.two_sample_test(x[:20], x[20:] + 5, permutations=99).pvalue
    0.01

    Args:
        x: One sample, with a row for each draw.
        y: The other, with the same columns.
        kernel: A kernel, or its name.
        permutations: The number of random labellings.
        seed: The seed that draws them.

    Returns:
        The pair `(statistic, pvalue)`. The first is the biased squared MMD, by default that of the
        scaled columns. The second is at least `1 / (permutations + 1)`.

    Raises:
        ValueError: If a sample has one row or holds NaN, if the samples differ in width, or if
            rows times permutations pass 500 million.
    """
    x, y = (arrays.matrix(*entry) for entry in checks.matched_columns({"x": x, "y": y}).items())
    checks.same_width(("x", "y"), x.shape[1], y.shape[1])
    if min(len(x), len(y)) < 2:
        raise ValueError(
            f"`x` and `y` must each hold two rows or more. Received: {len(x):,} and {len(y):,}"
        )
    groups = np.repeat([0, 1], [len(x), len(y)])
    contrast = np.array([[1 / len(x)], [-1 / len(y)]])
    pooled = np.concatenate([x, y])
    return permutation_test(pooled, groups, contrast, kernel, permutations, seed)


def group_contrasts(sizes: np.ndarray, seed: int) -> np.ndarray:
    """One row for each group: contrasts whose squares add up to the weighted form of equation 3.

    Each group's distance from the pool is weighed by its size, so that the noise of a small group
    does not drown the others.
    """
    root = np.sqrt(sizes / sizes.sum())
    draws = np.random.default_rng(seed).normal(
        size=(len(sizes), min(len(sizes) - 1, MOST_CONTRASTS))
    )
    basis = np.linalg.qr(np.column_stack([root, draws]))[0][:, 1:]
    return basis * (root / sizes)[:, None]


def permutation_test(
    features: np.ndarray,
    groups: np.ndarray,
    contrasts: np.ndarray,
    kernel: kernels.Kernel | str,
    permutations: int,
    seed: int,
) -> TwoSampleResult:
    """The test of `Σ_c vᵀ K v` with `v = contrasts[groups, c]`, in one pass for all labellings."""
    checks.count("permutations", permutations, 1, MOST_ENTRIES // contrasts[groups].size)
    random = np.random.default_rng(checks.count("seed", seed, 0))
    # Rounding errors follow the rows' order, which must not set the true labelling apart.
    order = random.permutation(len(groups))
    features, groups = features[order], groups[order]
    labellings = np.tile(groups.astype("int16"), (permutations + 1, 1))
    random.permuted(labellings[1:], axis=1, out=labellings[1:])
    columns = contrasts.astype("float32")[labellings.T].reshape(len(groups), -1)
    centred = arrays.centred(on_one_scale(features) if is_default(kernel) else features)

    parts = kernel_sums.components(evidence_kernel(kernel), centred, seed, split=True)
    forms = kernel_sums.quadratic_forms(parts, centred, columns)
    values = forms.reshape(len(parts), permutations + 1, -1).sum(axis=2)
    statistic = max(float(np.dot([part.weight for part in parts], values[:, 0])), 0.0)
    if is_default(kernel):
        values = np.vstack([values, finer_statistics(centred, columns, permutations + 1, seed)])
    return TwoSampleResult(statistic, pvalue_of_largest(values))


def finer_statistics(centred: np.ndarray, columns: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """For each draw, the MMDs that see what a wide kernel misses: fine structure, and one column.

    Args:
        centred: Rows on one scale, in a random order.
        columns: The rows' signed weights, which add up to 0. A draw has one column, or several.
    """
    fine = [kernel_sums.normalised_forms(x, centred, columns) for x in _ladder(centred, seed)]
    by_column = np.square(_places_and_spreads(centred).T @ columns)
    of_scales, of_columns = (
        np.reshape(each, (len(each), draws, -1)).sum(axis=2) for each in (fine, by_column)
    )
    return np.vstack([of_scales, np.sqrt(of_columns.max(axis=0))])


def pvalue_of_largest(values: np.ndarray) -> float:
    """For a row of each statistic, which holds its true value and then draws with no difference."""
    # A bandwidth under which all draws agree up to rounding has nothing to say.
    spread = values.std(axis=1, keepdims=True)
    telling = spread[:, 0] > 1e-5 * np.abs(values).max(axis=1)
    if not telling.any():
        return 1.0
    scores = (values - values.mean(axis=1, keepdims=True))[telling] / spread[telling]
    scores = scores.max(axis=0)
    # Draws that tie with the true value, up to rounding, count against it.
    return float(np.mean(scores >= scores[0] - 1e-3))


def on_one_scale(features: np.ndarray) -> np.ndarray:
    """Each column over the spread of its distinct values, after wild ones have been drawn in.

    Its own standard deviation would blow up a column that is nearly always 0, such as a rare flag.
    """
    points = arrays.clipped(np.column_stack([_without_rounding(x) for x in features.T]))
    return points / [np.unique(column).std() or 1 for column in points.T]


def _without_rounding(column: np.ndarray) -> np.ndarray:
    """With a fraction and its own float32 as one value, and a constant exactly so."""
    column = column.astype(float)
    with np.errstate(over="ignore"):
        rounded = column.astype("float32")
        column = np.where(
            (column % 1 > 0) & (rounded != 0) & np.isin(rounded, column), rounded, column
        )
        return column if np.ptp(column) > 1e-15 * np.abs(column).max() else 0 * column


def _places_and_spreads(centred: np.ndarray) -> np.ndarray:
    """The features whose means show a shift of one column, and a change of its spread."""
    return np.hstack([arrays.standardized(x) for x in (centred, np.abs(centred))])


def _ladder(centred: np.ndarray, seed: int) -> list[kernel_sums.Component]:
    """For shuffled rows, Gaussians from the median distance to half of that between neighbours."""
    apart = squareform(pdist(centred[:MEDIAN_ROWS]))
    widest = nearest = 1.0
    if apart.any():
        widest = float(np.median(apart[apart > 0]))
        nearest = float(np.median(np.where(apart > 0, apart, np.inf).min(axis=1)))
    count = min(round(np.log2(4 * widest / nearest)), MOST_BANDWIDTHS)
    ladder = kernels.Gaussian(np.geomspace(widest, nearest / 2, max(count, 2)).tolist())
    return kernel_sums.components(ladder, centred, seed, split=True)
