"""Dealing rows into parts, with each stratum in its proportion and each unit in one part.

Unlike scikit-learn's splits, these take strata of one row.
"""

from collections.abc import Sequence

import numpy as np


def hold_out(
    strata: Sequence[np.ndarray], units: np.ndarray | None, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows to keep, and of a random share to hold out."""
    turns = _turns(strata, units, seed)
    if turns.max() == 0:
        raise ValueError("There must be two rows or units at least, to split. Received: 1 sample")
    is_held = np.floor((turns + 1) * share + 0.5) > np.floor(turns * share + 0.5)
    if not is_held.any() or is_held.all():
        is_held = turns == turns.max()
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def folds(
    strata: Sequence[np.ndarray], units: np.ndarray | None, count: int, seed: int
) -> np.ndarray:
    """For each row the number of its fold."""
    return _turns(strata, units, seed) % count


def _turns(strata: Sequence[np.ndarray], units: np.ndarray | None, seed: int) -> np.ndarray:
    """For each row its unit's place in a queue, which is random within each stratum."""
    units = np.arange(len(strata[0])) if units is None else units
    firsts, units = np.unique(units, return_index=True, return_inverse=True)[1:]
    chance = np.random.default_rng(seed).random(len(firsts))
    return np.argsort(np.lexsort([chance, *(stratum[firsts] for stratum in strata)]))[units]
