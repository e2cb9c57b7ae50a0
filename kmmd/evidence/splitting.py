"""Setting rows aside."""

from collections.abc import Sequence

import numpy as np

from kmmd.evidence.rows import JudgedRows


def split(judged: JudgedRows, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep and a random share to hold out, with each group in its proportion."""
    return split_by(list(judged.ids.T), judged.units, share, seed)


def split_by(
    strata: Sequence[np.ndarray], units: np.ndarray | None, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A unit stays on one side. Unlike scikit-learn's splits, this takes strata of one row."""
    units = np.arange(len(strata[0])) if units is None else units
    firsts, units = np.unique(units, return_index=True, return_inverse=True)[1:]
    count = len(firsts)
    if count < 2:
        raise ValueError("There must be two rows or units at least, to split. Received: 1 sample")
    order = np.lexsort([np.random.default_rng(seed).random(count), *(s[firsts] for s in strata)])
    is_held = np.zeros(count, bool)
    is_held[order] = np.diff(np.floor(np.arange(count + 1) * share + 0.5)) > 0
    if not is_held.any() or is_held.all():
        is_held = np.arange(count) == order[-1]
    return np.flatnonzero(~is_held[units]), np.flatnonzero(is_held[units])
