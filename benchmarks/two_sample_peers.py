"""MMDAgg (Schrab and others, 2023) and MMD-FUSE (Biggs, Schrab and Gretton, 2023), in NumPy.

Each has the kernels and the bandwidths of its authors' default, and says whether it rejects at 5%.
Both take samples of equal size. They hold the whole kernel matrix, in float32.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist, squareform

LEVEL, BANDWIDTHS = 0.05, 10


def _distances(x: np.ndarray, y: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The power of the distance in a Laplacian and a Gaussian kernel, and each one's distances."""
    for power, metric in ((1, "cityblock"), (2, "euclidean")):
        yield power, squareform(pdist(np.vstack([x, y]), metric).astype("float32"))


def _gram(exponents: np.ndarray) -> np.ndarray:
    """With a diagonal of 0. The limit avoids subnormal numbers, which are slow."""
    gram = np.exp(-np.minimum(exponents, 60), dtype="float32")
    np.fill_diagonal(gram, 0)
    return gram


def mmd_agg(x: np.ndarray, y: np.ndarray, draws: int, seed: int) -> bool:
    """Half of the wild bootstrap's draws give each kernel's quantiles, and half correct them."""
    n, statistics = len(x), []
    signs = np.random.default_rng(seed).choice(np.array([-1, 1], "float32"), (n, 2 * draws + 1))
    signs[:, 0] = 1
    for power, apart in _distances(x, y):
        across = apart[:n, n:][:500, :500]
        least = across.min() if across.min() >= 0.1 else max(np.quantile(across, 0.05), 0.1)
        for width in np.geomspace(least / 2, 2 * max(across.max(), 0.3), BANDWIDTHS, dtype="f"):
            gram = _gram((apart / width) ** power)
            pairs = gram[:n, :n] + gram[n:, n:] - gram[:n, n:] - gram[n:, :n]
            np.fill_diagonal(pairs, 0)
            statistics.append(np.sum(signs * (pairs @ signs), axis=0))
    least_p = np.min(
        [1 - np.searchsorted(np.sort(x[: draws + 1]), x) / (draws + 1) for x in statistics], axis=0
    )
    return bool(np.mean(least_p[draws + 1 :] <= least_p[0]) <= LEVEL)


def mmd_fuse(x: np.ndarray, y: np.ndarray, draws: int, seed: int) -> bool:
    """A soft maximum over the kernels of the MMD, each divided by the size of its matrix."""
    n, statistics = len(x), []
    signs = np.tile(np.repeat(np.array([1, -1], "float32"), n)[:, None], draws + 1)
    signs[:, 1:] = np.random.default_rng(seed).permuted(signs[:, 1:], axis=0)
    for power, apart in _distances(x, y):
        low, high = np.quantile(np.where(apart > 0, apart, np.median(apart)), [0.05, 0.95])
        for width in np.linspace(low / 2, 2 * high, BANDWIDTHS, dtype="float32"):
            gram = _gram(2**0.5 * apart / width if power == 1 else (apart / width) ** 2 / 2)
            # With samples of equal size, this is the unbiased MMD times n (n - 1).
            sums = (
                np.sum(signs * (gram @ signs), axis=0) * (n - 0.5) + gram.sum(dtype=float) / 2
            ) / n
            statistics.append(sums * (n * (n - 1)) ** 0.5 / np.linalg.norm(gram))
    fused = special.logsumexp(statistics, axis=0)
    return bool(np.mean(fused >= fused[0]) <= LEVEL)
