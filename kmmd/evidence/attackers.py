"""The classifiers that try to read a category from features.

Each is fitted by a function of `(x, target, setup)`. It returns a `Reader`, whose results are one
or more matrices of odds: for each row and category, how much likelier the row makes it, up to a
factor. There are several where no one amount of training suits both faint and intricate leaks.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

Reader = Callable[[np.ndarray], list[np.ndarray]]
#: Boosting grows a tree for each category in each round. Above this many, a forest takes its place.
MOST_BOOSTED = 20
#: Work on all pairs of columns is done up to this width.
MOST_PAIRED = 1000


class Setup(NamedTuple):
    seed: int = 0
    linear: str = "logistic"


Attacker = Callable[[np.ndarray, np.ndarray, Setup], Reader]


def _shares(target: np.ndarray) -> np.ndarray:
    return np.bincount(target) / len(target)


def _decisions(model: SVC | LinearSVC) -> Reader:
    return lambda x: [np.eye(len(model.classes_), dtype="float32")[model.predict(x)]]


def linear(x: np.ndarray, target: np.ndarray, setup: Setup) -> Reader:
    if setup.linear == "svm":
        # With `class_weight`, liblinear would weigh only the positive side of each category.
        weights = compute_sample_weight("balanced", target)
        return _decisions(LinearSVC(random_state=setup.seed).fit(x, target, weights))
    model = LogisticRegression(class_weight="balanced", max_iter=200).fit(x, target)
    return lambda x: [model.predict_proba(x)]


def discriminant(x: np.ndarray, target: np.ndarray, setup: Setup) -> Reader:
    """Barely regularised, it reads a leak in the small difference of two large features."""
    if x.shape[1] > min(MOST_PAIRED, len(x) / 4):
        return lambda x: []
    member = np.eye(target.max() + 1)[target]
    means = member.T @ x / member.sum(axis=0)[:, None]
    within = x - means[target]
    weights = linalg.solve(
        within.T @ within / len(x) + 1e-9 * np.eye(x.shape[1]), means.T, assume_a="pos"
    )
    return lambda x: [special.softmax(x @ weights - np.sum(means * weights.T, axis=1) / 2, axis=1)]


def _interactions(x: np.ndarray, target: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that appends the products of the few pairs of columns that tell most together.

    Trees split on one column at a time, so they can miss a pair that tells nothing one by one.
    """
    if not 2 <= x.shape[1] <= MOST_PAIRED:
        return lambda x: x
    x, target = x[:: len(x) // 20_000 + 1], target[:: len(x) // 20_000 + 1]
    centre = np.median(x, axis=0)
    signs = np.sign(x - centre)
    signs = (signs - signs.mean(axis=0)) / (signs.std(axis=0) + 1e-6)
    overall, scores = signs.T @ signs / len(x), np.zeros((x.shape[1],) * 2)
    for part in (signs[target == category] for category in np.unique(target)):
        scores += len(part) * np.square(part.T @ part / len(part) - overall)
    best = np.argsort(-np.triu(scores, 1), axis=None)[: min(3, x.shape[1] - 1)]
    first, second = np.unravel_index(best, scores.shape)
    return lambda x: np.hstack([x, (x[:, first] - centre[first]) * (x[:, second] - centre[second])])


def trees(x: np.ndarray, target: np.ndarray, setup: Setup) -> Reader:
    rows, shares = len(x), _shares(target)
    if len(shares) > MOST_BOOSTED:
        leaf = max(3, rows * len(shares) // 500_000)  # each leaf holds a number for each category
        forest = ExtraTreesClassifier(40, min_samples_leaf=leaf, random_state=setup.seed)
        forest.fit(x, target)
        return lambda x: [forest.predict_proba(x) / shares]
    widened = _interactions(x, target)
    x, each_round = widened(x), 1 if len(shares) == 2 else len(shares)

    def boosted(rounds: int, leaves: int, bins: int) -> Reader:
        rounds = max(min(rounds, rows // 12, 16 * rounds // (10 * each_round)), 8)
        model = HistGradientBoostingClassifier(
            learning_rate=float(np.clip(12 / rounds, 0.12, 0.3)),
            max_iter=rounds,
            max_leaf_nodes=leaves,
            min_samples_leaf=int(np.clip(rows * shares.min() / 3, 2, 20)),
            l2_regularization=1.0,
            max_bins=bins,
            early_stopping=False,  # an interaction may show only after many rounds of no gain
            random_state=setup.seed,
        ).fit(x, target)
        stages = (rounds // 8, rounds - 1)
        return lambda x: [
            p / shares for i, p in enumerate(model.staged_predict_proba(x)) if i in stages
        ]

    deep = boosted(100, 31 if each_round == 1 else 16, int(np.clip(rows // 50, 32, 255)))
    shallow = boosted(30, 6, 255)  # for a simple leak, where deep trees would fit the noise
    return lambda x: shallow(widened(x)) + deep(widened(x))


def network(x: np.ndarray, target: np.ndarray, setup: Setup) -> Reader:
    shares, batch = _shares(target), min(len(x), int(np.clip(len(x) // 100, 128, 512)))
    updates = np.clip(len(x) // 3, 40, 1500)
    epochs = max(8, round(updates / -(-len(x) // batch)))
    model = MLPClassifier(
        (64, 64),
        alpha=1e-2,
        batch_size=batch,
        learning_rate_init=5e-3,
        max_iter=epochs // 4,
        n_iter_no_change=epochs,
        warm_start=True,
        random_state=setup.seed,
    )
    early = copy.deepcopy(model.fit(x, target))
    model.set_params(max_iter=epochs - epochs // 4).fit(x, target)
    return lambda x: [stage.predict_proba(x) / shares for stage in (early, model)]


def rbf_svm(gram: np.ndarray, target: np.ndarray, setup: Setup) -> Reader:
    """This and the next two take the kernel between each row and the training rows."""
    return _decisions(SVC(kernel="precomputed", class_weight="balanced").fit(gram, target))


def kernel_ridge(gram: np.ndarray, target: np.ndarray, setup: Setup) -> Reader:
    """Unlike the SVM it gives odds, so it can tell one group from all the others."""
    shares = _shares(target)
    wanted = (np.eye(len(shares))[target] - shares).astype(gram.dtype)

    def fitted(power: float, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
        shifted = _to_power(gram, power)
        shifted[np.diag_indices_from(shifted)] += ridge
        weights = linalg.cho_solve(linalg.cho_factor(shifted.T, overwrite_a=True), wanted)
        return lambda gram: np.maximum(shares + _to_power(gram, power) @ weights, 1e-9) / shares

    readers = [fitted(0.3, 0.3), fitted(1, 2.0), fitted(16, 0.3)]  # from wide to narrow
    return lambda gram: [read(gram) for read in readers]


def _to_power(gram: np.ndarray, power: float) -> np.ndarray:
    """The kernel at another bandwidth, without the tiny numbers that slow a CPU down."""
    return np.maximum(gram, np.float32(1e-9 ** (1 / max(power, 1)))) ** np.float32(power)


def neighbours(gram: np.ndarray, target: np.ndarray, setup: Setup) -> Reader:
    """For leaks that are finer than the kernel's bandwidth."""
    shares = _shares(target)

    def votes(gram: np.ndarray, count: int) -> np.ndarray:
        nearest = target[np.argpartition(-gram, count - 1, axis=1)[:, :count]]
        found = np.zeros((len(gram), len(shares)))
        np.add.at(found, (np.arange(len(gram))[:, None], nearest), 1)
        return found / shares

    return lambda gram: [votes(gram, min(count, len(target))) for count in (1, 9)]


#: These take all rows. The keys are how a verdict names them.
FAST: dict[str, Attacker] = {
    "linear": linear,
    "discriminant": discriminant,
    "trees": trees,
    "network": network,
}
#: These take time quadratic in the rows, and so a subsample.
KERNEL: dict[str, Attacker] = {
    "RBF": rbf_svm,
    "kernel ridge": kernel_ridge,
    "neighbours": neighbours,
}
