"""What kind of shift lies between the domains: none, the class shares alone, or the features."""

import dataclasses

import numpy as np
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
    # A sample may lack some class, so those that it has are numbered anew.
    source = dataclasses.replace(source, classes=np.unique(source.classes, return_inverse=True)[1])
    random, count = np.random.default_rng(seed), source.classes.max() + 1
    source = source.take(arrays.subsample(source.classes, max(MOST_ROWS, 8 * count), seed))
    target = target.sample(MOST_ROWS, seed)
    sets = np.r_[source.classes, np.full(len(target), count)]
    units = np.unique(np.r_[source.unit_ids, -1 - target.unit_ids], return_inverse=True)[1]
    pooled = inputs.stacked(source.x, target.x)
    scaled = pooled @ sparse.diags(inputs.scales(inputs.moments(pooled)[1]))
    sizes = np.bincount(sets)
    means = np.eye(count + 1)[sets] / sizes  # each column averages over one set
    # Pairs of rows from one unit are left out, which makes the products unbiased.
    are_apart = units[:, None] != units
    kernel = _gram(scaled)
    gram = kernel * are_apart
    products = means.T @ gram @ means / (means.T @ are_apart @ means + 1e-12)
    shares = _nearest_mixture(products)
    contrast = np.r_[-shares, 1]

    present = np.flatnonzero(shares > 0)
    others = means[:, present[1:]] - means[:, present[:1]]  # the ways in which shares can move
    signs = random.choice([-1.0, 1.0], (units.max() + 1, DRAWS))[units]
    signs -= means @ (sizes[:, None] * (means.T @ signs))
    weights = (means @ contrast)[:, None]
    inflations = np.array([_inflation(kernel, units, sets == x, random) for x in range(count + 1)])
    draws = weights * inflations[sets] * signs
    sums = _unexplained(np.hstack([weights, draws]), others, kernel)
    wide = np.sum(sums * (kernel @ sums), axis=0)
    # The other kernels did not choose the shares, so each draw errs in them as the rows may have.
    sums = np.hstack([weights, _unexplained(draws, others, gram)]).astype("float32")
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


def _inflation(
    kernel: np.ndarray, units: np.ndarray, is_in_set: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For each draw a factor on a set's deviations, since a few units may show too little spread.

    This is a t-test's allowance. The degrees of freedom grow with the directions of that spread.
    """
    count = len(np.unique(units[is_in_set]))
    centred = KernelCenterer().fit_transform(kernel[np.ix_(is_in_set, is_in_set)])
    directions = max(np.trace(centred) ** 2 / (np.square(centred).sum() + 1e-12), 1)
    squares = random.chisquare(max(count - 1, 2) * directions, DRAWS)
    return np.sqrt(count * directions / squares)


def _unexplained(sums: np.ndarray, others: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Each column of weights, less the combination of `others` that is nearest under a kernel."""
    toward = others.T @ gram
    return sums - others @ linalg.lstsq(toward @ others, toward @ sums)[0]


def _gram(scaled: inputs.Matrix) -> np.ndarray:
    """A Gaussian kernel whose bandwidth is the usual distance."""
    squares = euclidean_distances(scaled, squared=True)
    return np.exp(-squares / (squares.mean() or 1), dtype=float)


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
