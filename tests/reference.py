"""The estimators in plain float64 NumPy, written from the paper's equations with dense matrices."""

import itertools

import numpy as np
from scipy.spatial.distance import cdist, pdist

PROFILES = {
    "Gaussian": lambda r, k: np.exp(-(r**2)),
    "Laplacian": lambda r, k: np.exp(-r),
    "InverseMultiquadric": lambda r, k: (1 + r**2) ** -0.5,
    "RationalQuadratic": lambda r, k: (1 + r**2 / k.alpha) ** -k.alpha,
    "Energy": lambda r, k: -r,
    "Matern": lambda r, k: {
        0.5: np.exp(-r),
        1.5: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
        2.5: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    }[k.nu],
    "Cauchy": lambda r, k: 1 / (1 + r**k.power),  # the tests' own subclass
}


def flat(x):
    x = np.asarray(x, np.float64)
    return x.reshape(len(x), -1)


def gram(h, kernel, share):
    """The kernel matrix. `share` weighs the rows for an automatic bandwidth."""
    name = type(kernel).__name__
    if name == "Sum":
        return sum(
            w * gram(h, k, share) for k, w in zip(kernel.kernels, kernel.weights, strict=True)
        )
    if name == "Linear":
        return h @ h.T
    d = cdist(h, h)
    if kernel.bandwidth == "auto":
        widths = np.sqrt(share @ d**2 @ share) * np.atleast_1d(kernel.scale)
    elif kernel.bandwidth == "median":
        pairs = pdist(h[share > 0])
        widths = np.median(pairs[pairs > 0]) * np.atleast_1d(kernel.scale)
    else:
        widths = np.atleast_1d(kernel.bandwidth)
    return np.mean([PROFILES[name](d / b, kernel) for b in widths], axis=0)


def standardized(h, share):
    h = h - share @ h
    sd = np.sqrt(share @ h**2)
    return h / np.where(sd > 1e-12, sd, 1)


def whitened(h, share):
    """In the directions that the rows span."""
    h = standardized(h, share)
    _, sd, directions = np.linalg.svd(np.sqrt(share)[:, None] * h, full_matrices=False)
    return h @ directions[sd > 1e-4].T / sd[sd > 1e-4]


def joint_gram(views, kernels, share, scaling=lambda h, share: h):
    each = zip(views, kernels, strict=True)
    return np.prod([gram(scaling(flat(h), share), k, share) for h, k in each], axis=0)


def joint_mmd(xs, ys, kernels, estimator="biased", **scaling):
    first = np.arange(len(xs[0]) + len(ys[0])) < len(xs[0])
    a, b = first / first.sum(), ~first / (~first).sum()
    k = joint_gram(
        [np.r_[x, y] for x, y in zip(xs, ys, strict=True)], kernels, (a + b) / 2, **scaling
    )
    unbiased = estimator == "unbiased"
    return inner(k, a, a, unbiased) + inner(k, b, b, unbiased) - 2 * inner(k, a, b)


def hsic(
    features, nuisance, kernel, nuisance_kernel, estimator="biased", sample_weight=None, **scaling
):
    n = len(features)
    w = np.full(n, 1 / n) if sample_weight is None else sample_weight / np.sum(sample_weight)
    k = joint_gram([features], [kernel], w, **scaling)
    other = gram(flat(nuisance), nuisance_kernel, w)
    if estimator == "biased":
        centring = np.eye(n) - w
        return w @ (k * (centring @ other @ centring.T)) @ w
    if sample_weight is None:  # Song and others (2012), equation 5
        k, other = (m - np.diag(np.diag(m)) for m in (k, other))
        total = np.sum(k * other) + k.sum() * other.sum() / ((n - 1) * (n - 2))
        return (total - 2 / (n - 2) * k.sum(0) @ other.sum(0)) / (n * (n - 3))
    i, j, q, r = np.array(list(itertools.permutations(range(n), 4))).T
    each = k[i, j] * (other[i, j] + other[q, r] - 2 * other[i, q])
    return np.average(each, weights=w[i] * w[j] * w[q] * w[r])


def inner(k, a, b, unbiased=False):
    """The inner product of the kernel means under the weights a and b."""
    same = a * b * unbiased  # the weights of the pairs i = j, which are left out
    return (a @ k @ b - same @ np.diag(k)) / (a.sum() * b.sum() - same.sum())


def mmd(x, y, kernel, estimator="biased", x_weight=None, y_weight=None, from_x=False):
    x, y = flat(x), flat(y)
    a = np.r_[np.ones(len(x)) if x_weight is None else x_weight, np.zeros(len(y))]
    b = np.r_[np.zeros(len(x)), np.ones(len(y)) if y_weight is None else y_weight]
    a, b = a / a.sum(), b / b.sum()
    k = gram(np.r_[x, y], kernel, a if from_x else (a + b) / 2)
    unbiased = estimator == "unbiased"
    return inner(k, a, a, unbiased) + inner(k, b, b, unbiased) - 2 * inner(k, a, b)


def group_mmd(
    features, groups, kernel, estimator="biased", sample_weight=None, labels=None, standardize=False
):
    groups = np.asarray(groups)
    w = np.ones(len(groups)) if sample_weight is None else np.asarray(sample_weight, float)
    classes = np.ones((len(w), 1)) if labels is None else np.asarray(labels)
    if classes.ndim == 1:
        classes = classes[:, None] == np.unique(classes[classes >= 0])
    mass = (w * (groups >= 0))[:, None] * classes
    kept = mass.sum(1) > 0
    h, groups, mass = flat(features)[kept], groups[kept], mass[kept]
    share = mass.sum(1) / mass.sum()
    k = gram(standardized(h, share) if standardize else h, kernel, share)
    unbiased = estimator == "unbiased"
    values = []
    for column in mass.T:
        members = [column * (groups == g) for g in np.unique(groups)]
        members = [m for m in members if np.count_nonzero(m) > unbiased]
        if members:
            means = np.array(
                [[inner(k, a, b, unbiased and a is b) for a in members] for b in members]
            )
            pooled = np.sum(members, axis=1) / np.sum(members)
            values.append(sum(e @ means @ e for e in np.eye(len(members)) - pooled))
    return np.mean(values) if values else 0.0


def slopes(function, x, directions, step=1e-6):
    """Central differences of `function` at `x` along each direction."""
    x = np.asarray(x, np.float64)
    return np.array(
        [(function(x + step * v) - function(x - step * v)) / (2 * step) for v in directions]
    )


def gaussian_gradient(h, signs, bandwidth):
    """The closed-form gradient of `signs @ K @ signs`."""
    h = flat(h)
    p = np.outer(signs, signs) * np.exp(-cdist(h, h, "sqeuclidean") / bandwidth**2)
    return -4 / bandwidth**2 * (p.sum(1)[:, None] * h - p @ h)
