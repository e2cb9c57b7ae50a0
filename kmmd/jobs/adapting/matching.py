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


class Setting(NamedTuple):
    """The weights of the objective's terms, beside the source's squared error."""

    mmd: float
    neighbours: float
    ridge: float
    self_training: float  # the target's squared error, under its predicted classes


class Linear(NamedTuple):
    """A linear function of the features, with an output for each class."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.bias


class Problem:
    """Labelled and unlabelled features, with the sums that every setting needs.

    Args:
        classes: For each labelled row, 1 in the column of its class.
        roughness: That of `embedding.Features`.
    """

    def __init__(
        self, labelled: np.ndarray, classes: np.ndarray, others: np.ndarray, roughness: np.ndarray
    ) -> None:
        self.centre, self.shares = labelled.mean(axis=0), classes.mean(axis=0)
        labelled, self.others = labelled - self.centre, others - self.centre
        self.count = len(labelled)
        self.class_means = class_means(labelled, classes)
        self.products = labelled.T @ classes
        self.scatter = labelled.T @ labelled
        self.others_scatter = self.others.T @ self.others
        self.roughness = roughness * (len(labelled) + len(others))

    def solve(self, setting: Setting) -> Linear:
        """Start from the labelled rows alone, then predict the others and refit, in turn."""
        form = self.scatter + setting.neighbours * self.roughness
        rounding = 1e-6 * self.count  # of the float32 sums, which a small ridge may not cover
        form += (setting.ridge + rounding) * np.eye(len(form))
        weights = linalg.cho_solve(linalg.cho_factor(form), self.products).astype("float32")
        trust = setting.self_training * self.count / len(self.others)
        factor = linalg.cho_factor(form + trust * self.others_scatter)
        for _ in range(ROUNDS):
            predicted = soft_classes(self.others @ weights + self.shares, self.shares)
            gaps = class_gaps(self.class_means, self.others, predicted)
            products = self.products + trust * (self.others.T @ (predicted - self.shares))
            weights = _solve(factor, gaps * (setting.mmd * self.count) ** 0.5, products)
        return Linear(weights, self.shares - self.centre @ weights)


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
