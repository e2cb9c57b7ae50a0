"""Permutation tests on the MMD."""

from typing import Any, NamedTuple

import numpy as np

from kmmd import kernels
from kmmd.evidence import arrays, kernel_sums
from kmmd.support import checks

#: Rows times permutations at most. The labellings take 4 bytes for each, twice.
MOST_ENTRIES = 500_000_000
#: With more groups than this, the test looks at this many random contrasts between them.
MOST_CONTRASTS = 16


class TwoSampleResult(NamedTuple):
    """The biased squared MMD, and the chance of so large a one with no difference."""

    statistic: float
    pvalue: float


def evidence_kernel(kernel: kernels.Kernel | str) -> kernels.Kernel:
    """By name, the Gaussian spans a range of scales around the median distance."""
    if isinstance(kernel, str) and isinstance(kernels.get(kernel), kernels.Gaussian):
        return kernels.Gaussian("median", scale=[2, 1, 0.5, 0.25, 0.125])
    return kernels.get(kernel)


def two_sample_test(
    x: Any,
    y: Any,
    *,
    kernel: kernels.Kernel | str = "gaussian",
    permutations: int = 1000,
    seed: int = 0,
) -> TwoSampleResult:
    """Test whether two samples of independent rows come from one distribution.

    `statistic` is the biased squared MMD. With several bandwidths, as by default, each one's MMD
    is standardised over all labellings and the largest is tested. That treats the true labelling
    like any other, so the level is exact. `pvalue` is at least `1 / (permutations + 1)`.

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
        The pair `(statistic, pvalue)`.

    Raises:
        ValueError: If the samples differ in width or hold NaN, or if rows times permutations pass
            500 million.
    """
    x, y = (arrays.matrix(*entry) for entry in checks.matched_columns({"x": x, "y": y}).items())
    checks.same_width(("x", "y"), x.shape[1], y.shape[1])
    groups = np.repeat([0, 1], [len(x), len(y)])
    contrast = np.array([[1 / len(x)], [-1 / len(y)]])
    pooled = np.concatenate([x, y])
    return permutation_test(pooled, groups, contrast, evidence_kernel(kernel), permutations, seed)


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
    kernel: kernels.Kernel,
    permutations: int,
    seed: int,
) -> TwoSampleResult:
    """The test of `Σ_c vᵀ K v` with `v = contrasts[groups, c]`, in one pass for all labellings."""
    checks.count("permutations", permutations, 1, MOST_ENTRIES // contrasts[groups].size)
    random = np.random.default_rng(checks.count("seed", seed, 0))
    labellings = np.tile(groups.astype("int16"), (permutations + 1, 1))
    random.permuted(labellings[1:], axis=1, out=labellings[1:])
    columns = contrasts.astype("float32")[labellings.T].reshape(len(groups), -1)
    centred = arrays.centred(features)

    parts = kernel_sums.components(kernel, centred, seed, split=True)
    forms = kernel_sums.quadratic_forms(parts, centred, columns)
    values = forms.reshape(len(parts), permutations + 1, -1).sum(axis=2)
    statistic = max(float(np.dot([part.weight for part in parts], values[:, 0])), 0.0)

    # A bandwidth under which all labellings agree up to rounding has nothing to say.
    spread = values.std(axis=1, keepdims=True)
    telling = spread[:, 0] > 1e-5 * np.abs(values).max(axis=1)
    if not telling.any():
        return TwoSampleResult(statistic, 1.0)
    scores = (values - values.mean(axis=1, keepdims=True))[telling] / spread[telling]
    scores = scores.max(axis=0)
    # Labellings that tie with the true one, up to rounding, count against it.
    return TwoSampleResult(statistic, float(np.mean(scores >= scores[0] - 1e-3)))
