"""The rows that are most worth labelling."""

from typing import Any

import numpy as np

from kmmd import kernels
from kmmd.evidence import arrays
from kmmd.jobs.adapting import embedding, inputs

#: Rows are chosen from a random sample of this many at most.
MOST_ROWS = 5000


def herded(rows: Any, count: int, seed: int) -> np.ndarray:
    """The places of that many rows, each of which lowers the chosen ones' MMD from all rows most.

    That is kernel herding (Chen, Welling and Smola, 2010), on the rows' principal components.
    """
    places = np.sort(np.random.default_rng(seed).permutation(rows.shape[0])[:MOST_ROWS])
    mean, variances = inputs.moments(rows)
    points = (inputs.dense(rows[places]) - mean) * inputs.scales(variances)
    points = points @ arrays.principal_axes(points, embedding.LEADING, seed)
    points *= (points.std(axis=0) + 1e-9) ** -embedding.WHITENING
    slack = np.square(points).sum(axis=1).mean() if rows.shape[1] < embedding.LEADING else 0
    gram = np.asarray(kernels.Gaussian(0.7)(embedding.normalized(points, slack + 1e-12)))
    wanted, covered, chosen = gram.mean(axis=1), np.zeros(len(gram)), []
    for step in range(1, count + 1):
        chosen.append(int(np.argmax(wanted - covered / step)))
        covered += gram[chosen[-1]]
        wanted[chosen[-1]] = -np.inf
    return places[chosen]
