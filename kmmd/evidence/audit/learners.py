"""A logistic regression and a small network.

`target` numbers the categories from 0, and a fitted model gives a logit for each row and category.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression

from kmmd.evidence.audit import threads

Scorer = Callable[[np.ndarray], np.ndarray]
_HIDDEN_UNITS = (64, 64)
_WEIGHT_DECAY = 1e-2


def logistic(x: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None) -> Scorer:
    return functools.partial(_scores, [logistic_layer(x, target, weights)])


def logistic_layer(
    x: np.ndarray, target: np.ndarray, weights: np.ndarray | None, ridge: float = 1.0
) -> np.ndarray:
    """The slopes of each category's logit, with its bias in the last row. `ridge` is `1 / C`."""
    with threads.alone():
        model = LogisticRegression(C=1 / ridge, max_iter=200).fit(x, target, weights)
    layer = np.vstack([model.coef_.T, model.intercept_])
    return layer if layer.shape[1] > 1 else layer * [0, 1]


# With scikit-learn's MLPClassifier, which also swallows Ctrl-C, a whole check of 1500 rows takes
# 1.8 times the CPU time, and a quick one 2.9 times.
def network(
    x: np.ndarray, target: np.ndarray, weights: np.ndarray, batch_size: int, rate: float, seed: int
) -> Iterator[Scorer]:
    """Yield a ReLU network after each of endless epochs of Adam."""
    random = np.random.default_rng(seed)
    x, weights = x.astype("float32", copy=False), weights.astype("float32")
    wanted = np.eye(target.max() + 1, dtype="float32")[target]
    layers = [  # the last row of each is its bias
        (random.uniform(-1, 1, (a + 1, b)) * (6 / (a + b)) ** 0.5).astype("float32")
        for a, b in itertools.pairwise([x.shape[1], *_HIDDEN_UNITS, wanted.shape[1]])
    ]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    steps = itertools.count(1)
    while True:
        for rows in np.array_split(random.permutation(len(x)), -(-len(x) // batch_size)):
            step = next(steps)
            step_size = rate * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            gradients = _gradients(layers, x[rows], wanted[rows], weights[rows])
            for layer, gradient, mean, square in zip(
                layers, gradients, means, squares, strict=True
            ):
                gradient += 1e-15  # or idle units would sink to numbers that slow a CPU down
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient * gradient - square)
                layer -= step_size * mean / (np.sqrt(square) + 1e-8)
        yield functools.partial(_scores, [layer.copy() for layer in layers])


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    """The log-softmax of each column. It is never under -40, since tiny numbers slow a CPU down."""
    scores = np.maximum(scores - scores.max(axis=0), -40)
    return scores - np.log(np.exp(scores).sum(axis=0))


def _activations(layers: list[np.ndarray], x: np.ndarray) -> list[np.ndarray]:
    """The input of each layer, and then the scores."""
    values = [x]
    for layer in layers:
        result = values[-1] @ layer[:-1]
        result += layer[-1]
        values.append(result if layer is layers[-1] else result * (result > 0))
    return values


def _scores(layers: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    return _activations(layers, x)[-1]


def _gradients(
    layers: list[np.ndarray], x: np.ndarray, wanted: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """The gradients of the weighted mean cross-entropy, with a decay of the slopes."""
    *inputs, scores = _activations(layers, x)
    errors = (np.exp(_log_softmax(scores.T.copy())).T - wanted) * weights[:, None]
    gradients = []
    for layer, values in zip(layers[::-1], inputs[::-1], strict=True):
        slopes = values.T @ errors + _WEIGHT_DECAY * layer[:-1]
        gradients.append(np.vstack([slopes, errors.sum(axis=0)]) / weights.sum())
        if values is not x:
            errors = (errors @ layer[:-1].T) * (values > 0)
    return gradients[::-1]
