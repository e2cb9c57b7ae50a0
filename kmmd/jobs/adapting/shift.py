"""What kind of shift lies between the domains: none, the class shares alone, or the features."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse, stats
from sklearn.decomposition import TruncatedSVD
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import KernelCenterer

from kmmd.evidence import arrays, splitting, two_sample
from kmmd.jobs.adapting import inputs, source_model
from kmmd.jobs.adapting.domains import Domain

#: The chance that each of the tests finds a shift which is not there.
LEVEL = 0.01
#: The test of the features takes this many rows of each domain at most, and this many draws.
MOST_ROWS, DRAWS = 1000, 499
#: Of wider inputs, the finer scales are tested on this many leading components.
MOST_COLUMNS = 128
#: A model may be too sure by this much on its own domain, so that is no sign of a shift.
SURE_BY = 0.05


def features_test(source: Domain, target: Domain, ridge: float, seed: int) -> tuple[float, float]:
    """The MMD of `mixture_test` on the inputs, and a p-value that also covers a model's outputs.

    A drift toward another class does the most harm, and hardly shows among many columns. So half of
    the source trains a model, whose outputs for the other half and the target are tested too.
    """
    source, target = _evened(source), _evened(target)
    mmd, of_inputs = mixture_test(source, target, seed)
    if of_inputs <= 1 / (DRAWS + 1):  # no test can give less
        return mmd, 2 * of_inputs
    source, target = source.sample(2 * MOST_ROWS, seed), target.sample(MOST_ROWS, seed)
    folds = splitting.folds([source.classes], source.units, 2, seed)
    seen, held = (source.take(np.flatnonzero(folds == fold)) for fold in (0, 1))
    model = source_model.fit(seen, source.classes.max() + 1, ridge)
    held, target = (rows.with_x(model(rows.x)) for rows in (held, target))
    of_outputs = mixture_test(held, target, seed)[1]
    return mmd, min(2 * min(of_inputs, of_outputs), 1.0)


def labels_refute(chances: np.ndarray, truth: np.ndarray) -> bool:
    """Whether a model errs on labelled rows far more often than its probabilities allow."""
    errors, expected = np.sum(chances.argmax(axis=1) != truth), 1 - chances.max(axis=1).mean()
    allowed = min(expected + SURE_BY, 1)
    return bool(stats.binom.sf(errors - 1, len(truth), allowed) < LEVEL)


def mixture_test(source: Domain, target: Domain, seed: int) -> tuple[float, float]:
    """The squared MMD from the target to the nearest mixture of the source's classes, and its p.

    If the target is such a mixture, what remains is a weighted sum of each row's deviation from its
    class's or the target's mean embedding, less the part that other shares can explain. The null
    distribution gives each unit's deviations a random sign, which is the wild bootstrap.
    Those draws take the place of the permutations in `two_sample_test`.
    """
    random = np.random.default_rng(seed)
    scaled, sets, units = _pooled(source, target, seed)
    means = np.eye(sets.max() + 1)[sets] / np.bincount(sets)  # each column averages over one set
    gram = _gram(scaled)
    # Pairs of rows from one unit are left out, which makes the products unbiased.
    are_apart = units[:, None] != units
    unbiased = gram * are_apart
    products = means.T @ unbiased @ means / (means.T @ are_apart @ means + 1e-12)
    shares = _nearest_mixture(products)
    contrast = np.r_[-shares, 1]
    weights = (means @ contrast)[:, None]
    draws = weights * _wild_signs(gram, sets, units, random)

    classes = means[:, :-1]
    sums = _unexplained(np.hstack([weights, draws]), classes[:, shares > 0], gram)
    wide = np.sum(sums * (gram @ sums), axis=0)
    # The finer kernels did not choose the shares, so each draw errs in them as the rows may have.
    # That goes for a share of 0 too, since the wide kernel may hardly see the classes.
    sums = np.hstack([weights, _unexplained(draws, classes, unbiased)]).astype("float32")
    order = random.permutation(len(sets))
    finer = two_sample.finer_statistics(_points(scaled, seed)[order], sums[order], DRAWS + 1, seed)
    pvalue = two_sample.pvalue_of_largest(np.vstack([wide, finer]))
    return float(contrast @ products @ contrast), pvalue


def shares_differ(of_source: np.ndarray, of_target: np.ndarray) -> bool:
    """Whether one model's classes for independent rows have other shares in the two domains."""
    domains = np.repeat([0, 1], [len(of_source), len(of_target)])
    table = stats.contingency.crosstab(domains, np.r_[of_source, of_target]).count
    return bool(table.shape[1] > 1 and stats.chi2_contingency(table).pvalue < LEVEL)


def likeliest_shares(chances: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The target's class shares, from a model's probabilities under the shares `before`.

    This is the EM algorithm of Saerens and others (2002). The old shares count as one more row of
    each class, so the new ones move only as far as the rows bear out.
    """
    shares = before
    for _ in range(200):
        posterior = chances * (shares / before)
        counts = (1 / posterior.sum(axis=1)) @ posterior + len(before) * before
        shares = counts / counts.sum()
    return shares


def _evened(rows: Domain) -> Domain:
    """With no unit far larger than the usual one, since its noise would drown any shift."""
    by_unit = pd.Series(rows.unit_ids).groupby(rows.unit_ids)
    is_kept = by_unit.cumcount().to_numpy() < 8 * by_unit.size().median()
    return rows if is_kept.all() else rows.take(np.flatnonzero(is_kept))


def _pooled(source: Domain, target: Domain, seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """Scaled rows of both domains, their sets and their units. The last set is the target."""
    # A sample may lack some class, so those that it has are numbered anew.
    names, classes = np.unique(source.classes, return_inverse=True)
    chosen = arrays.subsample(classes, max(MOST_ROWS, 8 * len(names)), seed)
    source, target = source.take(chosen), target.sample(MOST_ROWS, seed)
    sets = np.r_[classes[chosen], np.full(len(target), len(names))]
    units = np.unique(np.r_[source.unit_ids, -1 - target.unit_ids], return_inverse=True)[1]
    pooled = inputs.stacked(source.x, target.x)
    return pooled @ sparse.diags(inputs.scales(inputs.moments(pooled)[1])), sets, units


def _wild_signs(
    gram: np.ndarray, sets: np.ndarray, units: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For each draw a column of the units' random signs, centred within each set.

    A few units may show too little spread, so each set gets a t-test's allowance. Its degrees of
    freedom grow with the directions of that spread.
    """
    signs = random.choice([-1.0, 1.0], (units.max() + 1, DRAWS))[units]
    for is_in_set in sets == np.unique(sets)[:, None]:
        count = len(np.unique(units[is_in_set]))
        centred = KernelCenterer().fit_transform(gram[np.ix_(is_in_set, is_in_set)])
        directions = max(np.trace(centred) ** 2 / (np.square(centred).sum() + 1e-12), 1)
        squares = random.chisquare(max(count - 1, 2) * directions, DRAWS)
        signs[is_in_set] -= signs[is_in_set].mean(axis=0)
        signs[is_in_set] *= np.sqrt(count * directions / squares)
    return signs


def _unexplained(sums: np.ndarray, classes: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Each column of weights, less what other shares of these classes explain under a kernel."""
    moves = classes[:, 1:] - classes[:, :1]
    toward = moves.T @ gram
    return sums - moves @ linalg.lstsq(toward @ moves, toward @ sums)[0]


def _gram(scaled: inputs.Matrix) -> np.ndarray:
    """The mean of two Gaussians. Far values, such as -999, set the width of the first alone."""
    squares = euclidean_distances(scaled, squared=True)
    apart = squares[squares > 1e-9 * squares.mean()]
    widths = (squares.mean(), np.quantile(apart, 0.25)) if len(apart) else (1, 1)
    return (np.exp(-squares / widths[0], dtype=float) + np.exp(-squares / widths[1])) / 2


def _points(scaled: inputs.Matrix, seed: int) -> np.ndarray:
    if scaled.shape[1] > MOST_COLUMNS:
        scaled = TruncatedSVD(MOST_COLUMNS, n_iter=1, random_state=seed).fit_transform(scaled)
    return arrays.centred(two_sample.on_one_scale(inputs.dense(scaled)))


def _nearest_mixture(products: np.ndarray) -> np.ndarray:
    """The classes' shares, from the products of their mean embeddings and, last, the target's."""
    from_target = products[:-1, :-1] - products[:-1, -1:] - products[-1:, :-1] + products[-1, -1]
    # Least squares over non-negative weights, whose sum is then scaled to 1, solves this too.
    values, vectors = linalg.eigh(from_target)
    root = np.sqrt(values.clip(1e-9))[:, None] * vectors.T
    weights = optimize.nnls(np.vstack([root, np.ones(len(root))]), np.r_[0 * values, 1])[0]
    return weights / weights.sum()
