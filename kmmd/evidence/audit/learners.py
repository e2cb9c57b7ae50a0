"""A linear model and a small network for the attackers, each trained for a fixed time.

scikit-learn's would warn whenever that time runs out, and its network swallows Ctrl-C. Here
`target` numbers the categories from 0, and a fitted model gives a score for each row and category.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize

Scorer = Callable[[np.ndarray], np.ndarray]
_HIDDEN_UNITS = (64, 64)
_WEIGHT_DECAY = 1e-2


def linear(x: np.ndarray, target: np.ndarray, weights: np.ndarray, *, hinge: bool) -> Scorer:
    """Logistic regression, or with `hinge` an SVM for each category. Both are those of `C=1`."""
    wanted = np.eye(target.max() + 1)[:, target]  # a column for each row, which sums faster

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat.reshape(len(wanted), -1)
        slopes = parameters[:, :-1]
        scores = slopes.astype(x.dtype) @ x.T + parameters[:, -1:]
        if hinge:
            shortfall = np.maximum(1 - (2 * wanted - 1) * scores, 0)
            losses, errors = np.square(shortfall), (2 - 4 * wanted) * shortfall
        else:
            logs = _log_softmax(scores)
            losses, errors = -wanted * logs, np.exp(logs) - wanted
        errors *= weights
        gradient = np.c_[errors.astype(x.dtype) @ x + slopes, errors.sum(axis=1)]
        loss = np.sum(losses * weights) + np.square(slopes).sum() / 2
        return loss / weights.sum(), gradient.ravel() / weights.sum()

    start, limits = np.zeros(len(wanted) * (x.shape[1] + 1)), {"maxiter": 200, "gtol": 1e-4}
    best = optimize.minimize(objective, start, method="L-BFGS-B", jac=True, options=limits).x
    return functools.partial(_scores, [best.reshape(len(wanted), -1).T.astype(x.dtype)])


def network(
    x: np.ndarray, target: np.ndarray, weights: np.ndarray, batch_size: int, rate: float, seed: int
) -> Iterator[Scorer]:
    """A ReLU network after each of endless epochs of Adam."""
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
    """Of each column. It is never under -40, since tiny numbers slow a CPU down."""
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
    """Of the weighted mean of the cross-entropy, with a decay of the slopes."""
    *inputs, scores = _activations(layers, x)
    errors = (np.exp(_log_softmax(scores.T.copy())).T - wanted) * weights[:, None]
    gradients = []
    for layer, values in zip(layers[::-1], inputs[::-1], strict=True):
        slopes = values.T @ errors + _WEIGHT_DECAY * layer[:-1]
        gradients.append(np.vstack([slopes, errors.sum(axis=0)]) / weights.sum())
        if values is not x:
            errors = (errors @ layer[:-1].T) * (values > 0)
    return gradients[::-1]
