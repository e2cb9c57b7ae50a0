"""Setting rows aside."""

from collections.abc import Sequence

import numpy as np


def split(
    rows: int, share: float, strata: Sequence[np.ndarray], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep and a random share to hold out, with each stratum in its proportion.

    Unlike scikit-learn's stratified split, it takes strata of a single row.
    """
    order = np.lexsort([np.random.default_rng(seed).random(rows), *strata])
    is_held = np.diff(np.floor(np.arange(rows + 1) * share + 0.5)) > 0
    if not is_held.any() or is_held.all():
        is_held = np.arange(rows) == rows - 1
    return np.sort(order[~is_held]), np.sort(order[is_held])
