"""The autoencoders that one set of training rows gives: from the input to a narrow code."""

import functools

import numpy as np

from kmmd.evidence import arrays
from kmmd.evidence.rows import Rows
from kmmd.jobs.erasing import autoencoder, neighbours, preserving
from kmmd.jobs.erasing.autoencoder import NEGLIGIBLE, Autoencoder, Encoder, axes, covariance
from kmmd.jobs.erasing.preserving import Preserved
from kmmd.jobs.erasing.training import Trainer, finest_groups

#: A network reads this many principal components at most, so that it has less to memorise.
MOST_COMPONENTS, WIDEST = 96, 64
#: With fewer training rows a network would only memorise them, and more would only take time.
LEAST_ROWS, MOST_ROWS = 200, 24_000
#: A network sees each column's spread within this factor of the median column's.
MOST_SCALE = 10
#: A correction has this many times the penalty's weight.
CORRECTION_FACTOR = 2


class Candidates:
    """Makes autoencoders of any width.

    Args:
        rows: Their features are a matrix with no missing value.
        weight: That of the penalty, for the narrowest code.
    """

    def __init__(self, rows: Rows, weight: float, seed: int) -> None:
        ids = finest_groups(rows) + 1 if rows.named else np.zeros(len(rows), int)
        self.places = arrays.subsample(ids, MOST_ROWS, seed)
        self.rows, self.weight, self.seed = rows.take(self.places), weight, seed
        self.centre = rows.features.mean(axis=0, dtype=float)
        self.covariance = covariance(rows.features, self.centre)
        if not self.covariance.any():
            raise ValueError("X must have a column that varies. Its training rows are all alike.")
        self.white = autoencoder.whitening(self.covariance)
        self.components = self._principal_components()

    def compare_within(self, preserved: Preserved) -> None:
        """Match the groups only among like rows from now on. No code learns to predict those.

        One that did would write each training row's own value into its code.
        """
        points = self.components(self.rows.features)
        preserved = preserving.filled(preserving.take(preserved, self.places), points)
        self.rows = preserving.compared_within(self.rows, preserved)

    @functools.cached_property
    def input(self) -> Autoencoder:
        """The rows as they are, turned to their principal axes."""
        whole = self.rows.replace(named={}).over_all_classes()
        return Autoencoder.around(Encoder.linear(self.centre, self.white), whole)

    @functools.cached_property
    def linear(self) -> Autoencoder:
        """Every direction but those in which the groups' means differ, much as LEACE keeps."""
        matrix, rank, offsets = self.rows.features, self.white.shape[1], []
        for stratum in self.rows.shown_strata:
            large = [stratum.rows[own] for own in stratum.members]
            sizes = np.array(list(map(len, large)))
            if len(large) > 1:
                centres = np.array([matrix[own].mean(axis=0, dtype=float) for own in large])
                apart = centres - sizes @ centres / sizes.sum()
                offsets += list(apart * np.sqrt(sizes / len(matrix))[:, None])
        # The squares of these add up to the share of each direction's variance between groups.
        between = np.reshape(offsets, (-1, len(self.centre))) @ self.white
        shares, directions = np.linalg.eigh(between.T @ between)
        # A wide code can spare the directions whose shares chance could explain.
        by_chance = (rank**0.5 + len(offsets) ** 0.5) ** 2 / len(matrix)
        most = min(max(np.sum(shares > by_chance), rank // 8), rank - 1)
        kept = directions[:, : rank - min(np.sum(shares > NEGLIGIBLE), most)]
        return Autoencoder.around(Encoder.linear(self.centre, self.white @ kept), self.rows)

    @property
    def widest_network(self) -> int:
        """It is 0 if the rows are too few, or do not vary within their groups."""
        return min(WIDEST, self.components.width, self._wanted.shape[1])

    @property
    def correction(self) -> Autoencoder:
        """The rows plus a small nonlinear correction."""
        spread = self.input.encoder(self.rows.features).var(axis=0).mean() ** 0.5
        whole = Encoder.linear(self.centre, self.input.decoder.T / spread)
        trained = Trainer(self.rows, whole, self.seed).corrected(CORRECTION_FACTOR * self.weight)
        return Autoencoder.around(trained, self.rows)

    def network(self, width: int) -> Autoencoder:
        """The penalty grows as the code narrows, so that one search finds both."""
        weight = self.weight * (1 - width / (self.components.width + 1)) ** 0.5
        return Autoencoder.around(self._trainer.narrowed(self._wanted, width, weight), self.rows)

    def _principal_components(self) -> Encoder:
        """Scaled together, to a mean variance of 1."""
        spreads = np.sqrt(np.diag(self.covariance))
        usual = np.median(spreads[spreads > 0])
        scales = np.clip(spreads, usual / MOST_SCALE, usual * MOST_SCALE)
        scales = np.divide(scales, spreads, out=np.zeros_like(scales), where=spreads > 0)
        variances, directions = axes(self.covariance * np.outer(scales, scales))
        projection = directions[:, :MOST_COMPONENTS] / variances[:MOST_COMPONENTS].mean() ** 0.5
        return Encoder.linear(self.centre, scales[:, None] * projection)

    @functools.cached_property
    def _wanted(self) -> np.ndarray:
        """What a narrow code must reconstruct, as principal components."""
        points = self.components(self.rows.features).astype(float)
        # With the groups' means taken from its targets, the decoder in effect gets the group.
        varying = autoencoder.without_groups(points, self.rows)
        if len(points) < LEAST_ROWS or varying.var() < NEGLIGIBLE:
            return varying[:, :0]
        targets = neighbours.targets(varying, finest_groups(self.rows))
        return targets @ axes(covariance(targets))[1][:, :MOST_COMPONENTS]

    @functools.cached_property
    def _trainer(self) -> Trainer:
        return Trainer(self.rows, self.components, self.seed)
