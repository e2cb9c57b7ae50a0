"""A fitted encoder and its linear decoder, as plain arrays, and the algebra that they rest on."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import keras
import numpy as np
from keras import layers, ops
from scipy import sparse

from kmmd.evidence.rows import Rows

#: Rows are worked on in float64, this many at a time.
CHUNK = 8192
#: A direction with less than this share of the largest variance holds only rounding error.
NEGLIGIBLE = 1e-9


class Encoder(NamedTuple):
    """A projection, then a linear map of it and of one rectified layer, which may have no units."""

    centre: np.ndarray  # which also stands in for a missing value
    projection: np.ndarray
    hidden_kernel: np.ndarray
    hidden_bias: np.ndarray
    code_kernel: np.ndarray  # the projection's rows, then the hidden layer's
    code_bias: np.ndarray

    @classmethod
    def linear(cls, centre: np.ndarray, projection: np.ndarray) -> Self:
        width = projection.shape[1]
        return cls(
            centre, projection, np.zeros((width, 0)), np.zeros(0), np.eye(width), np.zeros(width)
        )

    @property
    def width(self) -> int:
        return len(self.code_bias)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """The codes, worked out in float64 so that none depends on the rows beside it."""
        code = np.empty((len(matrix), self.width), "float32")
        for start in range(0, len(matrix), CHUNK):
            x = np.nan_to_num(matrix[start : start + CHUNK] - self.centre) @ self.projection
            hidden = np.maximum(x @ self.hidden_kernel + self.hidden_bias, 0)
            code[start : start + CHUNK] = np.hstack([x, hidden]) @ self.code_kernel + self.code_bias
        return code

    def then(self, matrix: np.ndarray, less: np.ndarray | float = 0) -> Self:
        """The encoder whose code is `(code - less) @ matrix`."""
        return self._replace(
            code_kernel=self.code_kernel @ matrix, code_bias=(self.code_bias - less) @ matrix
        )

    def as_keras(self) -> keras.Model:
        def dense(x: object, kernel: np.ndarray, bias: np.ndarray, **options: str) -> object:
            layer = layers.Dense(len(bias), kernel_initializer="zeros", dtype="float32", **options)
            result = layer(x)
            layer.set_weights([kernel, bias])
            return result

        rows = keras.Input(self.centre.shape, dtype="float32")
        # The centre is subtracted first, or float32 would lose a column that lies far from 0.
        x = ops.nan_to_num(layers.Rescaling(1.0, (-self.centre).tolist(), dtype="float32")(rows))
        x = dense(x, self.projection, np.zeros(self.projection.shape[1]))
        if len(self.hidden_bias):
            hidden = dense(x, self.hidden_kernel, self.hidden_bias, activation="relu")
            x = layers.Concatenate(dtype="float32")([x, hidden])
        return keras.Model(rows, dense(x, self.code_kernel, self.code_bias), name="network")


class Autoencoder(NamedTuple):
    """Its code is the principal components of the rows that it restores, and so has their scale."""

    encoder: Encoder
    decoder: np.ndarray

    @classmethod
    def around(cls, encoder: Encoder, rows: Rows) -> Self:
        """Put an encoder's units in that form, and solve for the decoder on these rows."""
        code = encoder(rows.features).astype(float)
        mean = code.mean(axis=0)
        white = whitening(covariance(code, mean))
        varying = without_groups((code - mean) @ white, rows)
        products = varying.T @ (rows.features - encoder.centre)
        decoder = np.linalg.lstsq(varying.T @ varying, products, rcond=1e-6)[0]
        turn, spreads, directions = np.linalg.svd(decoder, full_matrices=False)
        scales = np.where(spreads > 0, spreads, 1) * _signs(directions.T)
        turned = encoder.then(white @ turn * scales, less=mean)
        return cls(turned, (spreads / scales)[:, None] * directions)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(Encoder(*(arrays[name] for name in Encoder._fields)), arrays["decoder"])

    def arrays(self) -> dict[str, np.ndarray]:
        return {**self.encoder._asdict(), "decoder": self.decoder}

    def first(self, width: int) -> Self:
        chosen = np.eye(self.encoder.width)[:, :width]
        return self._replace(encoder=self.encoder.then(chosen), decoder=self.decoder[:width])

    def decode(self, code: np.ndarray) -> np.ndarray:
        return code @ self.decoder + self.encoder.centre

    def kept(self, rows: Rows) -> float:
        """The share of the variance within groups and classes that the decoder restores."""
        errors = rows.features - self.decode(self.encoder(rows.features))
        parts = errors, rows.features - self.encoder.centre
        lost, whole = (np.sum(within(x, rows) ** 2) for x in parts)
        return float(np.clip(1 - lost / whole, 0, 1)) if whole else 0.0


def means(matrix: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The mean row for each id that occurs, in order."""
    _, ids, sizes = np.unique(ids, return_inverse=True, return_counts=True)
    return sparse.csr_array((1 / sizes[ids], (ids, np.arange(len(ids))))) @ matrix


def centred(matrix: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each row less the mean of the rows that share its id."""
    return matrix - means(matrix, ids)[np.unique(ids, return_inverse=True)[1]]


def class_ids(rows: Rows) -> np.ndarray:
    return rows.classes.ids if rows.classes else np.zeros(len(rows), int)


def cell_ids(rows: Rows, groups: np.ndarray) -> np.ndarray:
    """A number that the rows of one group in one class share."""
    return class_ids(rows).astype(int) * (groups.max() + 2) + groups


def within(matrix: np.ndarray, rows: Rows) -> np.ndarray:
    """The rows less the mean of their group in their class. Several nuisances take turns."""
    matrix = matrix - matrix.mean(axis=0)
    for groups in list(rows.named.values()) * (1 if len(rows.named) == 1 else 4):
        matrix = centred(matrix, cell_ids(rows, groups.ids))
    return matrix


def without_groups(matrix: np.ndarray, rows: Rows) -> np.ndarray:
    """The centred rows, with each group moved to the mean of its class."""
    between_classes = matrix - matrix.mean(axis=0) - centred(matrix, class_ids(rows))
    return within(matrix, rows) + between_classes


def covariance(matrix: np.ndarray, centre: np.ndarray | float = 0.0) -> np.ndarray:
    starts = range(0, len(matrix), CHUNK)
    chunks = (matrix[start : start + CHUNK].astype(float) - centre for start in starts)
    return np.asarray(sum(chunk.T @ chunk for chunk in chunks)) / len(matrix)


def axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances along the principal axes that the rows span, largest first, and those axes."""
    variances, directions = np.linalg.eigh(covariance)
    spanned = np.flatnonzero(variances > NEGLIGIBLE * max(variances[-1], 0))[::-1]
    return variances[spanned], (directions * _signs(directions))[:, spanned]


def whitening(covariance: np.ndarray) -> np.ndarray:
    """A map to uncorrelated units of variance 1, which loses no column for its small scale."""
    spread = np.sqrt(np.diag(covariance))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    variances, directions = axes(covariance * np.outer(scale, scale))
    return scale[:, None] * directions / np.sqrt(variances)


def with_variance(total: float, matrix: np.ndarray) -> np.ndarray:
    """The centred columns, scaled together so that their variances add up to `total`."""
    matrix = matrix - matrix.mean(axis=0)
    return matrix * np.sqrt(total * len(matrix) / (np.sum(matrix**2) or 1))


def _signs(directions: np.ndarray) -> np.ndarray:
    """The sign of each column's largest entry. LAPACK leaves an axis's sign to chance."""
    return np.sign(np.take_along_axis(directions, np.abs(directions).argmax(axis=0)[None], 0))[0]
