"""Pairs of samples that differ in one way each, by so little that a good test often misses it."""

import functools
from collections.abc import Callable

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits

Random = np.random.Generator
Pair = tuple[np.ndarray, np.ndarray]
ROWS = 200


def normal(random: Random, columns: int, rows: int = ROWS) -> Pair:
    return random.normal(size=(rows, columns)), random.normal(size=(rows, columns))


def mixture(random: Random) -> Pair:
    """That of Biggs, Schrab and Gretton (2023): one of four far clusters is 1.8 times as wide."""
    corners, noise = random.choice([-20, 20], (2, 500, 2)), random.normal(size=(2, 500, 2))
    noise[1, (corners[1] > 0).all(axis=1)] *= 1.8
    return corners[0] + noise[0], corners[1] + noise[1]


def location(random: Random) -> Pair:
    x, y = normal(random, 20)
    return x, y + 0.09


def spread(random: Random) -> Pair:
    x, y = normal(random, 10)
    return x, 1.1 * y


def tails(random: Random) -> Pair:
    """Student's t with 5 degrees of freedom, at the same variance."""
    return normal(random, 3)[0], random.standard_t(5, (ROWS, 3)) * 0.6**0.5


def dependence(random: Random) -> Pair:
    x, y = normal(random, 5)
    return x, 0.75**0.5 * y + 0.25**0.5 * random.normal(size=(ROWS, 1))


def one_of_many(random: Random) -> Pair:
    x, y = normal(random, 50)
    return x, y + 0.45 * np.eye(50)[0]


def ripples(random: Random) -> Pair:
    """A density with six waves along each side of a square."""
    x, y = random.random((ROWS, 2)), random.random((4 * ROWS, 2))
    return x, y[2 * random.random(len(y)) < 1 + np.sin(12 * np.pi * y).prod(axis=1)][:ROWS]


def blobs(random: Random, rows: int = ROWS) -> Pair:
    """Nine clusters, within which the second sample's columns are correlated."""
    (x, y), centres = normal(random, 2, rows), 10 * random.integers(3, size=(2, rows, 2))
    return x + centres[0], y @ np.linalg.cholesky([[1, 0.85], [0.85, 1]]).T + centres[1]


def mixed_units(random: Random) -> Pair:
    x, y = normal(random, 3)
    return x * [1, 1000, 0.01], (y + np.array([0.3, 0, 0])) * [1, 1000, 0.01]


def wide_column(random: Random) -> Pair:
    """The widest column holds the difference, which favours a test that keeps the units."""
    x, y = normal(random, 10)
    return x * np.geomspace(1, 0.1, 10), (y + 0.3 * np.eye(10)[0]) * np.geomspace(1, 0.1, 10)


def flags(random: Random) -> Pair:
    rates = np.geomspace(0.02, 0.5, 12)
    x, y = random.random((2, ROWS, 12))
    return 1.0 * (x < rates), 1.0 * (y < 1.25 * rates)


@functools.cache
def _labelled(load: Callable[..., Pair]) -> Pair:
    return load(return_X_y=True)


def thinned(load: Callable[..., Pair], kept: float, random: Random) -> Pair:
    """Real rows, of which the second sample has only that share of the class 0."""
    x, y = _labelled(load)
    first, rest = np.split(random.permutation(len(x)), [ROWS])
    return x[first], x[rest[(y[rest] != 0) | (random.random(len(rest)) < kept)][:ROWS]]


DIFFERENCES: dict[str, Callable[[Random], Pair]] = {
    "One of four far clusters is wider": mixture,
    "A shift in 20 columns": location,
    "A wider spread": spread,
    "Heavier tails": tails,
    "Correlated columns": dependence,
    "A shift in one of 50 columns": one_of_many,
    "Ripples in a density": ripples,
    "Correlation within nine clusters": blobs,
    "A shift, beside a column 1000 times as wide": mixed_units,
    "A shift in the widest of ten columns": wide_column,
    "Flags of 0 and 1": flags,
    "Digits, with the zeros thinned": functools.partial(thinned, load_digits, 0.2),
    "Tumours, with the malignant thinned": functools.partial(thinned, load_breast_cancer, 0.6),
}
