"""One space for all domains: a few principal components, and a kernel on them."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import linalg, sparse
from sklearn.neighbors import kneighbors_graph

from kmmd import kernels
from kmmd.jobs.adapting import inputs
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


@dataclasses.dataclass(frozen=True)
class Embedding:
    """The principal components of the rows, after each domain was centred by itself.

    A table's columns are also scaled in each domain by itself, and other columns alike in all.

    Attributes:
        source, target: The components of each row.
        projection, offset: Those of a target row are `inputs @ projection - offset`.
        slack: What `shortened` takes for these components.
    """

    source: np.ndarray
    target: np.ndarray
    projection: np.ndarray
    offset: np.ndarray
    slack: float

    @classmethod
    def of(
        cls, source: Matrix, sources: np.ndarray, target: Matrix, *, is_table: bool, seed: int
    ) -> Self:
        """`sources` numbers the source domain of each row, from 0."""
        places = [np.flatnonzero(sources == number) for number in range(sources.max() + 1)]
        domains = [*([source[rows] for rows in places] if len(places) > 1 else [source]), target]
        means, variances = zip(*map(inputs.moments, domains), strict=True)
        if not is_table:  # so that a word which only one domain uses counts for little in both
            variances = (np.max(variances, axis=0),) * len(domains)
        scales = list(map(inputs.scales, variances))
        basis = _principal_axes(domains, means, scales, seed)
        projections = [scale[:, None] * basis for scale in scales]
        parts = [x @ p - mean @ p for x, p, mean in zip(domains, projections, means, strict=True)]
        in_order = np.concatenate(parts[:-1])[np.argsort(np.concatenate(places))]
        # Among many columns a row's direction tells its class. Among few, so does its length.
        is_narrow = source.shape[1] < LEADING
        slack = float(np.mean(in_order**2) * basis.shape[1]) * is_narrow + 1e-12
        return cls(in_order, parts[-1], projections[-1], means[-1] @ projections[-1], slack)

    def take(self, source_rows: np.ndarray, target_rows: np.ndarray) -> Self:
        source, target = self.source[source_rows], self.target[target_rows]
        return dataclasses.replace(self, source=source, target=target)

    def with_shares(self, classes: np.ndarray, sources: np.ndarray, shares: np.ndarray) -> Self:
        """The domains moved back by as much as their shares of the classes explain of their means.

        Args:
            classes: For each source row, 1 in the column of its class.
            shares: The target's share of each class.
        """
        design = np.column_stack([classes, np.eye(sources.max() + 1, dtype="float32")[sources]])
        ridge = np.diag(np.repeat([1e-6, 1e-2], [len(shares), sources.max() + 1]))
        effects = linalg.solve(design.T @ design + ridge, design.T @ self.source).astype("float32")
        of_class, of_source = np.split(effects, [len(shares)])
        move = shares.astype("float32") @ of_class - self.target.mean(axis=0)
        moved = {"source": self.source - of_source[sources], "target": self.target + move}
        return dataclasses.replace(self, **moved, offset=self.offset - move)


def _principal_axes(
    domains: Sequence[Matrix], means: Sequence[np.ndarray], scales: Sequence[np.ndarray], seed: int
) -> np.ndarray:
    """By subspace iteration, which needs no centred copy, so sparse rows stay sparse."""

    def times_scatter(basis: np.ndarray) -> np.ndarray:
        total = np.zeros_like(basis)
        for x, mean, scale in zip(domains, means, scales, strict=True):
            scaled = scale[:, None] * basis
            points = x @ scaled - mean @ scaled
            points /= np.square(points).sum(axis=1, keepdims=True) + 1e-12  # rows have equal say
            total += scale[:, None] * (x.T @ points - np.outer(mean, points.sum(axis=0)))
        return total

    product = np.random.default_rng(seed).standard_normal((len(means[0]), COMPONENTS + 32), "f")
    for _ in range(5):
        basis = linalg.qr(product, mode="economic")[0]
        product = times_scatter(basis)
    return basis @ linalg.eigh(basis.T @ product)[1][:, ::-1][:, :COMPONENTS]


def shortened(components: np.ndarray, slack: float) -> np.ndarray:
    """Points of length 1 or, with slack, within that length."""
    return components / np.sqrt(np.square(components).sum(axis=1, keepdims=True) + slack)


def expanded(components: np.ndarray, slack: float, landmarks: np.ndarray) -> np.ndarray:
    """The Gaussian kernel with each landmark, and then the features of the linear kernel."""
    near = np.asarray(GAUSSIAN(shortened(components[:, :LEADING], slack), landmarks))
    return np.column_stack([near, shortened(components, slack)])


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
        landmarks = shortened(draws * leading.std(axis=0), slack)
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
            roughness += _roughness(neighbours(components[rows], slack), features[rows]) / count
        source, target = np.split(features, [len(embedding.source)])
        return cls(source, target, roughness, landmarks, whitening)


def neighbours(components: np.ndarray, slack: float) -> sparse.csr_matrix:
    """A matrix with 1 where either of two rows is among the other's nearest."""
    points = shortened(components[:, :LEADING], slack)
    links = kneighbors_graph(points, min(NEIGHBOURS, len(points) - 1))
    return links.maximum(links.T).astype("float32")


def _roughness(links: sparse.csr_matrix, features: np.ndarray) -> np.ndarray:
    """The features' quadratic form in the graph's normalised Laplacian."""
    evenly = sparse.diags(np.asarray(links.sum(axis=1)).ravel() ** -0.5)
    centred = features - features.mean(axis=0)
    return centred.T @ (centred - evenly @ links @ evenly @ centred)
