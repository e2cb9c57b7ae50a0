"""The data that every contender gets."""

import numpy as np


def two_samples(
    n: int, d: int, shift: float = 0.3, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, float]:
    """`n` normal rows in all, the second half shifted, and a bandwidth that suits them."""
    rows = np.random.default_rng(seed).standard_normal((n, d), "float32")
    return rows[: n // 2], rows[n // 2 :] + np.float32(shift), (2 * d) ** 0.5


def two_groups(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """The same rows in a random order, with the id of each one's sample."""
    x, y, _ = two_samples(n, d)
    order = np.random.default_rng(0).permutation(n)
    return np.concatenate([x, y])[order], (order >= len(x)).astype("int32")
