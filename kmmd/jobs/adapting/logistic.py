"""The model that adapts nothing: a logistic regression on the source alone."""

import numpy as np
from scipy import optimize, special

from kmmd.jobs.adapting import inputs
from kmmd.jobs.adapting.inputs import Matrix
from kmmd.jobs.adapting.matching import Linear

#: The ridges to try, for standardised inputs whose rows have a mean squared length of 1.
RIDGES = (1.0, 0.1, 0.01)


def fit(x: Matrix, classes: np.ndarray, ridge: float) -> Linear:
    """`classes` has 1 in the column of each row's class, and may have classes with no row.

    The scaling is part of the weights, so the rows are not copied, and sparse ones stay sparse.
    """
    mean, variances = inputs.moments(x)
    scale = inputs.scales(variances)
    scale = (scale / np.sqrt(variances @ scale**2 + 1e-12))[:, None]
    reach = 0.1  # the bias is a weight on a column of about the others' size

    def model(flat: np.ndarray) -> Linear:
        parameters = flat.reshape(-1, classes.shape[1]).astype("float32")
        weights = scale * parameters[1:]
        return Linear(weights, reach * parameters[0] - mean @ weights)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(model(flat)(x), axis=1)
        errors, penalised = np.exp(logs) - classes, flat[classes.shape[1] :]
        sums = errors.sum(axis=0)
        slopes = (scale * (x.T @ errors - np.outer(mean, sums))).ravel() + ridge * penalised
        loss = ridge * penalised @ penalised / 2 - np.sum(logs * classes, dtype=float)
        return loss, np.concatenate([reach * sums, slopes])

    start = np.zeros((x.shape[1] + 1) * classes.shape[1])
    options = {"maxiter": 100, "ftol": 1e-5}
    return model(
        optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    )
