"""An attacker that reads a group from the means and the spreads of its features."""

import numpy as np
from scipy import special

from kmmd.evidence.audit.attackers import Reader, Sample, Setup

#: Each category's variances are pulled toward the common ones, as by this many more rows.
_PRIOR_ROWS = 10


def naive_bayes(sample: Sample, setup: Setup) -> Reader:
    """Gaussian naive Bayes. It has so few parameters that a small group is enough to fit it.

    Its first stage has one spread for each category, and its second one for each feature too.
    """
    x, target, weights = sample
    centre = np.average(x, axis=0, weights=weights)
    scale = np.sqrt(np.average(np.square(x - centre), axis=0, weights=weights)) + 1e-6
    z = (x - centre) / scale
    member = np.eye(target.max() + 1)[target] * weights[:, None]
    rows = member.sum(axis=0)[:, None] + _PRIOR_ROWS
    means = member.T @ z / rows
    squares = (member.T @ np.square(z) + _PRIOR_ROWS) / rows
    overall = np.broadcast_to(squares.mean(axis=1, keepdims=True), squares.shape)

    def odds(z: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        distances = np.square(z) @ (1 / variances).T - 2 * z @ (means / variances).T
        constants = np.sum(means**2 / variances + np.log(variances), axis=1)
        return special.softmax(-(distances + constants) / 2, axis=1)

    stages = [(0 * means, overall), (means, squares - means**2)]
    return lambda x: [odds((x - centre) / scale, *stage) for stage in stages]
