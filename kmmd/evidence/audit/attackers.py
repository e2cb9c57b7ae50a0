"""The classifiers that try to read a category from features.

Each is fitted by a function of `(sample, setup)`. It returns a `Reader`, whose results are one
or more matrices of odds: for each row and category, how much likelier the row makes it, up to a
factor. There are several where no one amount of training suits both faint and intricate leaks.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.svm import LinearSVC

from kmmd.evidence.audit import learners, threads

Reader = Callable[[np.ndarray], list[np.ndarray]]
#: Boosting grows a tree for each category in each round. Above this many, a forest takes its place.
MOST_BOOSTED = 20
#: Work on all pairs of columns is done up to this width.
MOST_PAIRED = 1000
#: Naive Bayes pulls each category's variances toward the common ones, as by this many more rows.
_PRIOR_ROWS = 10
#: The rate of each RBF kernel, from wide to narrow, and its ridge. The third is like `SVC(C=10)`.
_KERNELS = ((0.3, 0.3), (1, 2.0), (1.5, 0.05), (16, 0.3))


class Setup(NamedTuple):
    seed: int = 0
    linear: str = "logistic"
    brief: bool = False  # whether the trees and the network train less, for a check in every epoch


class Sample(NamedTuple):
    x: np.ndarray
    target: np.ndarray
    weights: np.ndarray  # the number of rows that each stands for

    @property
    def rows(self) -> int:
        return max(round(self.weights.sum()), len(self.x))

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.target, self.weights) / self.weights.sum()

    @property
    def balanced(self) -> np.ndarray:
        """Weights under which all categories are equally common."""
        return self.weights / (self.shares * len(self.shares))[self.target]

    @property
    def uneven_weights(self) -> np.ndarray | None:
        """The weights, or None if all are 1, which is faster."""
        return None if np.allclose(self.weights, 1) else self.weights


Attacker = Callable[[Sample, Setup], Reader]
LINEAR = ("logistic", "svm")


def linear(sample: Sample, setup: Setup) -> Reader:
    if setup.linear == "logistic":
        scores = learners.logistic(sample.x, sample.target, sample.balanced)
        return lambda x: [special.softmax(scores(x), axis=1)]
    with threads.alone():
        svm = LinearSVC(dual=False).fit(sample.x, sample.target, sample.balanced)
    # An SVM only names a category.
    return threads.alone()(lambda x: [np.eye(len(sample.shares))[svm.predict(x)]])


def discriminant(sample: Sample, setup: Setup) -> Reader:
    """Barely regularised, it reads a leak in the small difference of two large features."""
    x, target, weights = sample
    # scikit-learn's takes no weights. With none at all, a planted leak of 0.68 reads as 0.21.
    if x.shape[1] > min(MOST_PAIRED, sample.rows / 4):
        return lambda x: []
    member = np.eye(target.max() + 1)[target] * weights[:, None]
    means = member.T @ x / member.sum(axis=0)[:, None]
    within = (x - means[target]) * np.sqrt(weights / weights.sum())[:, None]
    slopes = linalg.solve(within.T @ within + 1e-9 * np.eye(x.shape[1]), means.T, assume_a="pos")
    return lambda x: [special.softmax(x @ slopes - np.sum(means * slopes.T, axis=1) / 2, axis=1)]


def naive_bayes(sample: Sample, setup: Setup) -> Reader:
    """Gaussian naive Bayes. It has so few parameters that a small group is enough to fit it.

    Its first stage has one spread for each category, and its second one for each feature too.
    """
    # GaussianNB has no first stage. With it, a wider spread in 300 rows reads as 0.08, not 0.23.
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


def _binning(x: np.ndarray, bins: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function that gives each value's bin: one for each value of `x`, or for each quantile."""
    edges = []
    for column in x.T:
        values = np.unique(column).astype("float64")
        if len(values) <= bins:
            edges.append((values[:-1] + values[1:]) / 2)
        else:
            edges.append(np.quantile(column, np.arange(1, bins) / bins))
    return lambda x: np.column_stack(list(map(np.searchsorted, edges, x.T)))


def trees(sample: Sample, setup: Setup) -> Reader:
    (x, target, _), rows, shares = sample, sample.rows, sample.shares
    if len(shares) > MOST_BOOSTED:
        leaf = max(3 * len(x) // rows, len(x) * len(shares) // 500_000, 1)  # to bound the memory
        forest = ExtraTreesClassifier(40, min_samples_leaf=leaf, random_state=setup.seed)
        with threads.alone():
            forest.fit(x, target, sample.uneven_weights)
        return threads.alone()(lambda x: [forest.predict_proba(x) / shares])
    widened = _interactions(x, target)
    x, each_round = widened(x), 1 if len(shares) == 2 else len(shares)

    def boosted(rounds: int, leaves: int, bins: int) -> Reader:
        rounds = max(min(rounds, rows // 12, len(x), 16 * rounds // (10 * each_round)), 8)
        model = HistGradientBoostingClassifier(
            learning_rate=float(np.clip(12 / rounds, 0.12, 0.3)),
            max_iter=rounds,
            max_leaf_nodes=leaves,
            min_samples_leaf=max(int(np.clip(rows * shares.min() / 3, 2, 20)) * len(x) // rows, 1),
            l2_regularization=1.0,
            max_bins=bins,
            early_stopping=False,  # an interaction may show only after many rounds of no gain
            random_state=setup.seed,
        )
        # With sample weights, scikit-learn's own bins make the fit eight times as slow.
        binned = np.asarray if sample.uneven_weights is None else _binning(x, bins)
        with threads.alone():
            model.fit(binned(x), target, sample.uneven_weights)

        @threads.alone()
        def read(x: np.ndarray) -> list[np.ndarray]:
            stages = enumerate(model.staged_predict_proba(binned(x)))
            return [chances / shares for i, chances in stages if i in (rounds // 8, rounds - 1)]

        return read

    if setup.brief:
        small = boosted(24, 12, 32)
        return lambda x: small(widened(x))
    deep = boosted(100, 31 if each_round == 1 else 16, int(np.clip(rows // 50, 32, 255)))
    shallow = boosted(30, 6, 255)  # for a simple leak, where deep trees would fit the noise
    return lambda x: shallow(widened(x)) + deep(widened(x))


def network(sample: Sample, setup: Setup) -> Reader:
    x, shares = sample.x, sample.shares
    batch = min(len(x), int(np.clip(len(x) // 40, 256 if setup.brief else 128, 512)))
    updates = np.clip(min(sample.rows // 3, 60 + len(x)), 40, 100 if setup.brief else 1500)
    updates = min(updates, max(150_000 // batch, len(x) // 40))  # larger batches need fewer
    epochs = max(8, round(updates / -(-len(x) // batch)))
    rate = 1e-2 if setup.brief else 5e-3
    training = learners.network(*sample, batch_size=batch, rate=rate, seed=setup.seed)
    by_epoch = enumerate(itertools.islice(training, epochs), 1)
    stages = [scores for epoch, scores in by_epoch if epoch in (epochs // 4, epochs)]
    return lambda x: [special.softmax(scores(x), axis=1) / shares for scores in stages]


def kernel_ridge(sample: Sample, setup: Setup) -> Reader:
    """A least-squares SVM with an RBF kernel, at several bandwidths.

    This and the next attacker take each row's scaled squared distances from the training rows.
    """
    shares = sample.shares
    wanted = (np.eye(len(shares))[sample.target] - shares).astype("float32")

    def fitted(gamma: float, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
        shifted = _kernel(sample.x, gamma)
        shifted[np.diag_indices_from(shifted)] += np.maximum(ridge / sample.weights, 1e-3)
        factor = linalg.cho_factor(shifted.T, overwrite_a=True, check_finite=False)
        weights = linalg.cho_solve(factor, wanted, check_finite=False)
        return lambda squares: np.maximum(shares + _kernel(squares, gamma) @ weights, 1e-9) / shares

    readers = [fitted(*setting) for setting in _KERNELS]
    return lambda squares: [read(squares) for read in readers]


def _kernel(squares: np.ndarray, gamma: float) -> np.ndarray:
    """The Gaussian, without the tiny numbers that slow a CPU down."""
    exponents = squares * np.float32(-gamma)
    return np.exp(np.maximum(exponents, -20, out=exponents), out=exponents)


def neighbours(sample: Sample, setup: Setup) -> Reader:
    """Nearest neighbours read leaks finer than the kernel's bandwidth. Tied rows all vote."""
    votes = np.eye(len(sample.shares))[sample.target] * sample.weights[:, None] / sample.shares
    votes, counts = votes.astype("float32"), np.minimum([1, 9], len(votes))

    def read(squares: np.ndarray) -> list[np.ndarray]:
        nearest = np.sort(np.partition(squares, counts[-1] - 1)[:, : counts[-1]])
        return [(squares <= nearest[:, [count - 1]]) @ votes for count in counts]

    return read


#: These take all rows. The keys are how a verdict names them.
FAST: dict[str, Attacker] = {
    "trees": trees,
    "network": network,
    "linear": linear,
    "discriminant": discriminant,
    "naive Bayes": naive_bayes,
}
#: These take time quadratic in the rows, and so a subsample.
KERNEL: dict[str, Attacker] = {"RBF": kernel_ridge, "neighbours": neighbours}
