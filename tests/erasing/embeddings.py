"""Small synthetic embeddings whose leak is known."""

import numpy as np
import pandas as pd


def shifted(rows=900, columns=6, seed=0):
    """The site only shifts the first column, so a linear code can keep all the others."""
    random = np.random.default_rng(seed)
    x, site = random.normal(size=(rows, columns)), random.integers(2, size=rows)
    x[:, 0] += 4 * site
    return x, site


def stretched(rows, seed):
    """Four topics, in columns 0 and 1. The site stretches the wider columns 2 and 3 eightfold."""
    random = np.random.default_rng(seed)
    topic, site = random.integers(4, size=rows), random.integers(2, size=rows)
    x = 0.5 * random.normal(size=(rows, 4))
    x[:, :2] += 3 * np.c_[topic % 2, topic // 2]
    x[:, 2:] *= np.where(site, 4.0, 0.5)[:, None]
    return x, site, topic


def typed(shares, rows=1500, seed=0, shift=3.0, columns=6):
    """Types lie far apart, and each batch is shifted. `shares` has each batch's mix of types."""
    random = np.random.default_rng(seed)
    batch = np.arange(rows) % len(shares)
    kind = (random.random(rows)[:, None] > np.cumsum(shares, axis=1)[batch]).sum(axis=1)
    x = random.normal(size=(rows, columns)) + 8 * np.eye(columns)[kind]
    x[:, -1] += shift * batch
    return x, batch, kind


def table(rows=900, seed=0):
    x, site = shifted(rows, seed=seed)
    frame = pd.DataFrame(x, columns=["class", "b b", "c", "d", "e", "f"])
    return frame.assign(site=np.array(["<north>", "south"])[site])
