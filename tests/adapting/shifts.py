"""Small pairs of domains whose truth is known."""

import numpy as np
import pandas as pd
from scipy import sparse


def blobs(rows=300, columns=8, shares=(1, 1, 1), shift=0.0, seed=0):
    """Three well-parted classes. A shift of 1 moves the first class onto the second."""
    centres = 2 * np.random.default_rng(99).normal(size=(3, columns))
    random = np.random.default_rng(seed)
    y = random.choice(3, rows, p=np.divide(shares, sum(shares)))
    return centres[y] + random.normal(size=(rows, columns)) + shift * (centres[1] - centres[0]), y


def table(rows=300, shift=0.0, seed=0):
    """Numbers, a category, blanks, and a column that no shift touches."""
    x, y = blobs(rows, 4, shift=shift, seed=seed)
    random = np.random.default_rng([seed, 1])
    frame = pd.DataFrame(x * [1, 1000, 1, 0.01], columns=["a", "b", "c", "d"])
    frame["colour"] = random.choice(["red", "<b>blue</b>"], rows)
    frame["noise"] = np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows))
    return frame.assign(y=np.array(["cat", "dog", "<i>eel</i>"])[y])


def words(rows=400, own=0, seed=0):
    """Counts of 20 shared words that tell a class weakly, and 40 of its own that tell it well."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    rates = np.zeros((rows, 6000))
    rates[:, :20] = np.where(np.arange(20) % 2 == y[:, None], 0.35, 0.2)
    start = 20 + 40 * own
    rates[:, start : start + 40] = np.where(np.arange(40) % 2 == y[:, None], 0.5, 0.1)
    rates[:, :100] = random.poisson(rates[:, :100])
    return sparse.csr_matrix(rates), y
