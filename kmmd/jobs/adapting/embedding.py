"""One space for all domains: a few principal components, and a kernel on them."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import linalg, sparse
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from kmmd import kernels
from kmmd.evidence import arrays
from kmmd.jobs.adapting import inputs
from kmmd.jobs.adapting.domains import Domain
from kmmd.jobs.adapting.inputs import Matrix

#: The kernel is a sum: a linear one on all the components, and a Gaussian on the leading ones.
COMPONENTS, LEADING = 160, 40
#: Points have a length near 1, so this bandwidth is the usual distance between two of them.
GAUSSIAN = kernels.Gaussian(2**0.5)
#: The factor on the linear kernel's features.
LINEAR = 0.6
#: The Gaussian is approximated from this many landmarks, by this many features at most.
LANDMARKS, GAUSSIAN_FEATURES = 400, 256
NEIGHBOURS = 10
#: Each component is divided by its spread to this power, so that a few do not drown the others.
WHITENING = 0.25
#: The axes come from this many rows at most, or from fewer if they have over 5000 columns.
MOST_SAMPLED = 16_000


@dataclasses.dataclass(frozen=True)
class Embedding:
    """The principal components of the rows, after each domain was standardised by itself.

    Attributes:
        source, target: The components of each row.
        projection, offset: Those of a target row are `inputs @ projection - offset`.
        slack: What `normalized` takes for these components.
        class_means: Those of the source's components.
        shift: How far the target's mean lay from the source's.
    """

    source: np.ndarray
    target: np.ndarray
    projection: np.ndarray
    offset: np.ndarray
    slack: float
    class_means: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, source: Domain, target: Domain, seed: int) -> Self:
        sources = np.zeros(len(source), int) if source.sources is None else source.sources
        sources = np.unique(sources, return_inverse=True)[1]
        places = [np.flatnonzero(sources == number) for number in range(sources.max() + 1)]
        domains = [
            *([source.x[rows] for rows in places] if len(places) > 1 else [source.x]),
            target.x,
        ]
        means, variances = zip(*map(inputs.moments, domains), strict=True)
        scales = list(map(inputs.scales, variances))
        basis = _basis(domains, means, scales, seed)
        projections = [scale[:, None] * basis for scale in scales]
        parts = [x @ p - mean @ p for x, p, mean in zip(domains, projections, means, strict=True)]
        in_order = np.concatenate(parts[:-1])[np.argsort(np.concatenate(places))]

        # Each source is moved back by as much as its shares of the classes explain of its mean.
        count = source.classes.max() + 1
        design = np.hstack([np.eye(count)[source.classes], np.eye(len(places))[sources]])
        ridge = np.diag(np.repeat([1e-6, 1e-2], [count, len(places)]))
        effects = linalg.solve(design.T @ design + ridge, design.T @ in_order).astype("float32")
        in_order -= effects[count + sources]

        moved = means[-1] - np.average(means[:-1], axis=0, weights=list(map(len, places)))
        shift = (moved * inputs.scales(np.max(variances, axis=0))) @ basis
        # Among many columns a row's direction tells its class. Among few, so does its length.
        slack = np.mean(in_order**2) * basis.shape[1] if source.x.shape[1] < LEADING else 0
        offset = means[-1] @ projections[-1]
        return cls(
            in_order,
            parts[-1],
            projections[-1],
            offset,
            float(slack) + 1e-12,
            effects[:count],
            shift,
        )

    def with_shares(self, shares: np.ndarray) -> Self:
        """With the target's mean where those shares of the source's classes would put it."""
        move = shares.astype("float32") @ self.class_means - self.target.mean(axis=0)
        return dataclasses.replace(self, target=self.target + move, offset=self.offset - move)

    def shares_by_the_shift(self, classes: np.ndarray) -> np.ndarray:
        """The target's class shares, as far as the shift of its mean bears them out.

        The shift is a change of shares plus a drift, which is taken to be alike in all directions.
        The directions that no shares explain give the drift's size. The result is the posterior
        mean, under a prior that spreads evenly around the source's shares.
        """
        before, points = np.bincount(classes) / len(classes), self.source[:, :LEADING]
        spread = np.std(points - self.class_means[classes, :LEADING], axis=0) + 1e-3 * points.std()
        means, shift = self.class_means[:, :LEADING] / spread, self.shift[:LEADING] / spread
        means -= before @ means
        if (free := len(shift) - len(before) + 1) < 1:
            return before
        rest = shift - means.T @ np.linalg.lstsq(means.T, shift, rcond=1e-4)[0]
        prior = (np.diag(before) - np.outer(before, before)) / (len(before) + 1)
        variance = means.T @ prior @ means + (rest @ rest / free + 1e-9) * np.eye(len(shift))
        shares = (before + prior @ means @ np.linalg.solve(variance, shift)).clip(
            0.01 / len(before)
        )
        return shares / shares.sum()


def _basis(
    domains: Sequence[Matrix], means: Sequence[np.ndarray], scales: Sequence[np.ndarray], seed: int
) -> np.ndarray:
    """The principal axes of a sample in which all rows have equal say, partly whitened."""
    random, total = np.random.default_rng(seed), sum(x.shape[0] for x in domains)
    share = min(MOST_SAMPLED / total, MOST_SAMPLED * 5000 / total / len(means[0]))
    parts = [
        (inputs.dense(x[random.random(x.shape[0]) < share]) - mean) * scale
        for x, mean, scale in zip(domains, means, scales, strict=True)
    ]
    sample = normalize(np.vstack(parts), copy=False)
    axes = arrays.principal_axes(sample, COMPONENTS, seed)
    return axes * (np.linalg.norm(sample @ axes, axis=0) + 1e-3) ** -WHITENING


def normalized(components: np.ndarray, slack: float) -> np.ndarray:
    """Points of length 1 or, with slack, within that length."""
    return components / np.sqrt(np.square(components).sum(axis=1, keepdims=True) + slack)


def expanded(components: np.ndarray, slack: float, landmarks: np.ndarray) -> np.ndarray:
    """The Gaussian kernel with each landmark, and then the features of the linear kernel."""
    near = np.asarray(GAUSSIAN(normalized(components[:, :LEADING], slack), landmarks))
    return np.column_stack([near, normalized(components, slack)])


@dataclasses.dataclass(frozen=True)
class Features:
    """Nyström features, whose dot products approximate the kernel.

    The landmarks are random points with the rows' spread, so a model holds no row.

    Attributes:
        source, target: What `expanded` gives for each row, times `whitening`.
        roughness: For weights `w`, `w @ roughness @ w` is the mean over the rows of how much
            the output differs between neighbours.
    """

    source: np.ndarray
    target: np.ndarray
    roughness: np.ndarray
    landmarks: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(cls, embedding: Embedding, seed: int) -> Self:
        random, slack = np.random.default_rng(seed), embedding.slack
        components = np.concatenate([embedding.source, embedding.target])
        (count, width), leading = components.shape, components[:, :LEADING]
        draws = random.standard_normal((LANDMARKS, leading.shape[1]), "f")
        landmarks = normalized(draws * leading.std(axis=0), slack)
        values, vectors = linalg.eigh(np.asarray(GAUSSIAN(landmarks), float))
        is_kept = values > max(values[-GAUSSIAN_FEATURES - 1], 1e-3)
        whitening = linalg.block_diag(
            vectors[:, is_kept] / np.sqrt(values[is_kept]), LINEAR * np.eye(width)
        ).astype("float32")

        # Neighbours are sought within random blocks, so that the time is linear in the rows.
        features = np.empty((count, whitening.shape[1]), "float32")
        roughness = np.zeros((whitening.shape[1],) * 2)
        for rows in np.array_split(random.permutation(count), len(inputs.blocks(count))):
            features[rows] = expanded(components[rows], slack, landmarks) @ whitening
            roughness += _roughness(_neighbours(components[rows], slack), features[rows]) / count
        source, target = np.split(features, [len(embedding.source)])
        return cls(source, target, roughness, landmarks, whitening)


def _neighbours(components: np.ndarray, slack: float) -> sparse.csr_matrix:
    """A matrix with 1 where either of two rows is among the other's nearest."""
    points = normalized(components[:, :LEADING], slack)
    links = kneighbors_graph(points, min(NEIGHBOURS, len(points) - 1))
    return links.maximum(links.T).astype("float32")


def _roughness(links: sparse.csr_matrix, features: np.ndarray) -> np.ndarray:
    """The features' quadratic form in the graph's normalised Laplacian."""
    evenly = sparse.diags(np.asarray(links.sum(axis=1)).ravel() ** -0.5)
    centred = features - features.mean(axis=0)
    return centred.T @ (centred - evenly @ links @ evenly @ centred)
