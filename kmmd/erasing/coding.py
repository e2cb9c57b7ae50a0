"""A fitted encoder and its linear decoder, as plain arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

#: Rows are worked on in float64, this many at a time.
CHUNK = 8192
#: A direction with less than this share of the largest variance holds only rounding error.
NEGLIGIBLE = 1e-9


class Encoder(NamedTuple):
    """A projection, then a linear map of it and of one rectified layer, which may have no units."""

    centre: np.ndarray
    projection: np.ndarray
    hidden_kernel: np.ndarray
    hidden_bias: np.ndarray
    code_kernel: np.ndarray  # the projection's rows, then the hidden layer's
    code_bias: np.ndarray

    @classmethod
    def linear(cls, centre: np.ndarray, projection: np.ndarray) -> "Encoder":
        width = projection.shape[1]
        return cls(
            centre, projection, np.zeros((width, 0)), np.zeros(0), np.eye(width), np.zeros(width)
        )

    @property
    def width(self) -> int:
        return len(self.code_bias)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """In float64, so that a row's code does not depend on the rows beside it."""
        code = np.empty((len(matrix), self.width), "float32")
        for start in range(0, len(matrix), CHUNK):
            x = (matrix[start : start + CHUNK] - self.centre) @ self.projection
            hidden = np.maximum(x @ self.hidden_kernel + self.hidden_bias, 0)
            code[start : start + CHUNK] = np.hstack([x, hidden]) @ self.code_kernel + self.code_bias
        return code

    def then(self, matrix: np.ndarray, less: np.ndarray | float = 0) -> "Encoder":
        """The encoder whose code is `(code - less) @ matrix`."""
        return self._replace(
            code_kernel=self.code_kernel @ matrix, code_bias=(self.code_bias - less) @ matrix
        )


class Autoencoder(NamedTuple):
    """Its code is the principal components of the rows that it restores, and so has their scale."""

    encoder: Encoder
    decoder: np.ndarray

    @classmethod
    def around(
        cls, encoder: Encoder, matrix: np.ndarray, groups: Sequence[np.ndarray]
    ) -> "Autoencoder":
        """Put an encoder's units in that form, and solve for the decoder on these rows."""
        code = encoder(matrix).astype(float)
        mean = code.mean(axis=0)
        white = whitening(covariance(code, mean))
        varying = within((code - mean) @ white, groups)
        products = varying.T @ (matrix - encoder.centre)
        decoder = np.linalg.lstsq(varying.T @ varying, products, rcond=1e-6)[0]
        turn, spreads, directions = np.linalg.svd(decoder, full_matrices=False)
        scales = np.where(spreads > 0, spreads, 1)
        turned = encoder.then(white @ turn * scales, less=mean)
        return cls(turned, (spreads / scales)[:, None] * directions)

    def first(self, width: int) -> "Autoencoder":
        chosen = np.eye(self.encoder.width)[:, :width]
        return Autoencoder(self.encoder.then(chosen), self.decoder[:width])

    def decode(self, code: np.ndarray) -> np.ndarray:
        return code @ self.decoder + self.encoder.centre

    def kept(self, matrix: np.ndarray, groups: Sequence[np.ndarray]) -> float:
        """The share of the variance within groups that the decoder restores."""
        errors = matrix - self.decode(self.encoder(matrix))
        lost, whole = (
            np.sum(within(x, groups) ** 2) for x in (errors, matrix - self.encoder.centre)
        )
        return float(np.clip(1 - lost / whole, 0, 1)) if whole else 0.0


def group_means(matrix: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """One row for each id from 0."""
    shares = 1 / np.bincount(ids)[ids]
    return sparse.csr_array((shares, (ids, np.arange(len(ids))))) @ matrix


def within(matrix: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """The rows less the effect of each nuisance. Those of several are found by turns."""
    matrix = matrix - matrix.mean(axis=0)
    for ids in list(groups) * (1 if len(groups) == 1 else 4):
        matrix -= group_means(matrix, ids)[ids]
    return matrix


def covariance(matrix: np.ndarray, centre: np.ndarray) -> np.ndarray:
    chunks = (matrix[start : start + CHUNK] - centre for start in range(0, len(matrix), CHUNK))
    return np.asarray(sum(chunk.T @ chunk for chunk in chunks)) / len(matrix)


def axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances along the principal axes, largest first, and those axes as columns."""
    variances, directions = np.linalg.eigh(covariance)
    return variances[::-1], directions[:, ::-1]


def rescaled_axes(covariance: np.ndarray, power: float) -> np.ndarray:
    """The axes that the rows span, each divided by its standard deviation to that power."""
    variances, directions = axes(covariance)
    spanned = variances > NEGLIGIBLE * variances[0]
    return directions[:, spanned] / variances[spanned] ** (power / 2)


def whitening(covariance: np.ndarray) -> np.ndarray:
    """A map to uncorrelated units of variance 1, which loses no column for its small scale."""
    spread = np.sqrt(np.diag(covariance))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return scale[:, None] * rescaled_axes(covariance * np.outer(scale, scale), power=1)
