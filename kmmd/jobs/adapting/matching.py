"""Kernel ridge regression on the classes, with the MMD between the domains' outputs as a penalty.

The objective is that of Long and others (2014), with the target's predicted classes in the loss.
For given predictions it is quadratic, so each round is one linear solve.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

ROUNDS = 12
#: How soft the predicted classes are, where outputs run from 0 to 1.
SOFTNESS = 0.13
#: A row weighs as its class's share to this power. Least squares would mask a rare class otherwise.
BALANCE = -0.75


class Terms(NamedTuple):
    """The weights of the objective's terms, beside the labelled rows' squared error."""

    mmd: float
    neighbours: float
    ridge: float
    self_training: float  # the target's squared error under its predicted classes


#: Sparse rows, such as word counts, are so noisy that a row's neighbours say little of its class.
DENSE, SPARSE = Terms(4.0, 0.3, 0.05, 0.45), Terms(1.0, 0.0, 2.0, 1.0)


class Linear(NamedTuple):
    """A linear function of the features, with an output for each class."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.bias


def class_mass(classes: np.ndarray) -> np.ndarray:
    """What each row weighs, with a mean of 1."""
    mass = np.bincount(classes)[classes] ** BALANCE
    return (mass / mass.mean()).astype("float32")


def weighted_classes(classes: np.ndarray, count: int) -> np.ndarray:
    return np.eye(count, dtype="float32")[classes] * class_mass(classes)[:, None]


def fit(
    labelled: np.ndarray,
    classes: np.ndarray,
    others: np.ndarray,
    roughness: np.ndarray,
    terms: Terms,
) -> Linear:
    """Start from the labelled rows alone, then predict the others and refit, in turn.

    Args:
        classes: For each labelled row, its mass in the column of its class.
        roughness: That of `embedding.Features`.
    """
    mass, count = classes.sum(axis=1), classes.sum()
    centre, shares = mass @ labelled / count, classes.sum(axis=0) / count
    labelled, others = labelled - centre, others - centre
    means, products = class_means(labelled, classes), labelled.T @ classes
    labelled *= np.sqrt(mass)[:, None]
    form = labelled.T @ labelled + terms.neighbours * (count + len(others)) * roughness
    form += (terms.ridge + 1e-6 * count) * np.eye(len(form))  # which also covers float32's rounding
    weights = linalg.cho_solve(linalg.cho_factor(form), products).astype("float32")
    trust = terms.self_training * count / len(others)
    factor = linalg.cho_factor(form + trust * (others.T @ others))
    for _ in range(ROUNDS):
        predicted = soft_classes(others @ weights + shares, shares)
        gaps = class_gaps(means, others, predicted) * (terms.mmd * count) ** 0.5
        weights = _solve(factor, gaps, products + trust * (others.T @ (predicted - shares)))
    return Linear(weights, shares - centre @ weights)


def class_means(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return classes.T @ features / (classes.sum(axis=0)[:, None] + 1e-6)


def class_gaps(source_means: np.ndarray, target: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The matrix for which `sum((gaps @ weights) ** 2)` is the penalty.

    That is the squared MMD between the domains' outputs within each class, under the linear kernel,
    weighted by the class's share of the target. The domains as wholes are not matched, since that
    does harm where their shares of the classes differ.
    """
    return (class_means(target, predicted) - source_means) * predicted.mean(axis=0)[:, None] ** 0.5


def soft_classes(outputs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each row's membership of each class, for labelled rows that had those shares of them.

    Outputs are fainter in a new domain. They are first spread about as widely as labels are, or the
    largest class would take every row.
    """
    deviations, classes = outputs - shares, len(shares)
    spread = np.sqrt(np.square(deviations).sum(axis=1).mean()) + 1e-9
    outputs = shares + deviations * max(1, 0.8 * np.sqrt(shares @ (1 - shares)) / spread)
    contrast = outputs.std(axis=1).mean() * classes / (classes - 1) ** 0.5  # it is 1 for labels
    return special.softmax(outputs / (SOFTNESS * contrast + 1e-9), axis=1)


def _solve(factor: Any, gaps: np.ndarray, products: np.ndarray) -> np.ndarray:
    """With `gaps.T @ gaps` added to the factored matrix, by Woodbury's identity."""
    both = linalg.cho_solve(factor, np.hstack([products, gaps.T]), check_finite=False)
    free, pulls = np.hsplit(both, 2)
    pulled = pulls @ np.linalg.solve(np.eye(len(gaps)) + gaps @ pulls, gaps @ free)
    return (free - pulled).astype("float32")
