"""Measures of generated images. Each takes rows of pixels from 0 to 1."""

from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from kmmd import estimators, kernels
from kmmd.experiments.datasets.mnist import Digits
from kmmd.models.classifier import classifier

#: Samples are scored in this number, as in the Parzen protocol; the slower measures take a part.
SAMPLES = 10_000
PART = 2000
WINDOWS = np.geomspace(0.1, 0.4, 15)
#: A sample is a copy if one training image is this many times nearer than any other.
COPY_RATIO = 3


def flat(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1)
    return rows / np.float32(255) if images.dtype == np.uint8 else rows


def parzen(samples: np.ndarray, images: np.ndarray, windows: Any) -> np.ndarray:
    """The mean log likelihood of `images` under Gaussians on the samples, for each window."""
    total = np.zeros(len(windows))
    for start in range(0, len(images), 1000):
        distances = euclidean_distances(images[start : start + 1000], samples, squared=True)
        total += [logsumexp(distances / np.float32(-2 * w * w), axis=1).sum() for w in windows]
    normaliser = np.log(len(samples)) + images.shape[1] / 2 * np.log(2 * np.pi * np.square(windows))
    return total / len(images) - normaliser


def nearest(samples: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances to the two nearest images, and their indices."""
    return NearestNeighbors(n_neighbors=2, algorithm="brute").fit(images).kneighbors(samples)


def copying(samples: np.ndarray, train: np.ndarray, unseen: np.ndarray) -> dict[str, float]:
    distances = nearest(samples, train)[0]
    size = min(len(train), len(unseen))
    seen, other = (nearest(samples, images[:size])[0][:, 0] for images in (train, unseen))
    return {
        "nearest_distance": float(np.median(distances[:, 0])),
        "copied": float(np.mean(COPY_RATIO * distances[:, 0] <= distances[:, 1] + 1e-2)),
        "nearer_to_training": float(np.mean(seen < other)),
    }


def fitted_gaussian(train: np.ndarray, count: int, seed: int) -> np.ndarray:
    random, covariance = np.random.default_rng(seed), np.cov(train, rowvar=False)
    draws = random.multivariate_normal(
        train.mean(axis=0), covariance, count, method="eigh", tol=1e-4
    )
    return draws.clip(0, 1).astype("float32")


class Judge:
    """Scores samples. A fifth of the test file is for validation, and the rest is reported on."""

    def __init__(self, data: Digits, digits: int) -> None:
        everything = flat(data.train)
        self.train, self.real = everything[:digits], everything[:SAMPLES]
        cut = len(data.test) // 5
        mixed = np.random.default_rng(0).permutation(len(data.test))  # MNIST's is sorted by writer
        self.validation, self.test = np.split(flat(data.test)[mixed], [cut])
        self.classes, labels = np.unique(data.train_labels, return_inverse=True)
        # It sees real images and their labels only, and no generator sees it.
        shape = (everything.shape[1], (256, 128), len(self.classes))
        self.classifier = classifier(*shape, dropout=(0, 0, 0))
        self.classifier.compile("adam", "sparse_categorical_crossentropy", steps_per_execution=50)
        order = np.random.default_rng(0).permutation(len(labels))
        self.classifier.fit(everything[order], labels[order], 200, 3, shuffle=False, verbose=0)
        guesses = self.classes[np.asarray(self.classifier(self.test)).argmax(axis=1)]
        self.accuracy = float(np.mean(guesses == data.test_labels[mixed[cut:]]))
        spread = np.sqrt(2 * self.validation.var(axis=0).sum()) or 1.0
        self.kernel = kernels.Gaussian([spread * 2 ** (-step / 2) for step in range(4)])

    def recognise(self, samples: np.ndarray) -> dict[str, Any]:
        probabilities = np.asarray(self.classifier(samples))
        shares = np.bincount(probabilities.argmax(axis=1), minlength=len(self.classes)) / len(
            samples
        )
        return {
            "confident": float(np.mean(probabilities.max(axis=1) >= 0.9)),
            "rarest_class": float(shares.min()),
            "class_shares": shares.tolist(),
        }

    def mmd(self, samples: np.ndarray, images: np.ndarray) -> float:
        options: dict[str, Any] = {"kernel": self.kernel, "estimator": "unbiased"}
        return float(estimators.mmd(samples[: 2 * PART], images[: 2 * PART], **options))

    def score(self, samples: np.ndarray) -> dict[str, Any]:
        window = WINDOWS[parzen(samples, self.validation[:1000], WINDOWS).argmax()]
        return {
            **self.recognise(samples),
            **copying(samples[:PART], self.train, self.test),
            "held_out_mmd": self.mmd(samples, self.test),
            "parzen": float(parzen(samples, self.test, [window])[0]),
            "parzen_window": float(window),
        }

    def score_real(self) -> dict[str, Any]:
        """Each measure for real images that are new to what the measure compares them with."""
        new = copying(self.validation[:PART], self.train, self.test)
        return {**self.score(self.real), **self.recognise(self.test), **new}
