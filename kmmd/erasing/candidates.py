"""The autoencoders that one set of training rows gives: linear ones, and trained ones."""

import functools

import numpy as np

from kmmd.erasing import coding, targets
from kmmd.erasing.coding import Autoencoder, Encoder
from kmmd.erasing.design import LARGE, SMALL, Design
from kmmd.erasing.training import Members, Trainer
from kmmd.evidence.rows import Rows

#: The network reads the principal components that hold this share of the variance.
VARIANCE_READ = 0.97
#: With fewer training rows in all, or in a group, a network would only memorise them.
LEAST_ROWS, LEAST_IN_GROUP = 200, 10
#: More rows than this would not improve a linear decoder.
DECODER_ROWS = 20_000


class Candidates:
    """Makes autoencoders of any width. With no judged rows there is nothing to hide."""

    def __init__(
        self,
        matrix: np.ndarray,
        judged: Rows | None,
        weight: float,
        seed: int,
        design: Design = LARGE,
    ) -> None:
        self.matrix, self.weight, self.seed, self.design = matrix, weight, seed, design
        self.centre = matrix.mean(axis=0, dtype=float)
        self.covariance = coding.covariance(matrix, self.centre)
        if not self.covariance.any():
            raise ValueError("X must have a column that varies. Its training rows are all alike.")
        self.groups = group_ids(judged) if judged else []
        self.members = (
            [_members(found.ids) for found in judged.nuisances.values()] if judged else []
        )

    @functools.cached_property
    def linear(self) -> Autoencoder:
        """Every direction but those in which the groups' means differ, much as LEACE keeps."""
        white = coding.whitening(self.covariance)
        rows, rank = len(self.matrix), white.shape[1]
        # The squares of these add up to the share of each direction's variance between groups.
        offsets = [
            (self.matrix[group].mean(axis=0, dtype=float) - self.centre)
            * (len(group) / rows) ** 0.5
            for members in self.members
            for group in members
        ]
        between = np.reshape(offsets, (-1, len(self.centre))) @ white
        shares, directions = coding.axes(between.T @ between)
        # A wide code can spare the directions whose shares chance could explain.
        by_chance = (rank**0.5 + len(offsets) ** 0.5) ** 2 / rows
        most = min(max(np.sum(shares > by_chance), -(-rank // 4)), rank - 1)
        dropped = min(np.sum(shares > coding.NEGLIGIBLE), most)
        return self._around(Encoder.linear(self.centre, white @ directions[:, dropped:]))

    def trained(self, width: int) -> Autoencoder:
        assert self.trainer
        return self._around(self.trainer.trained(self._components, width))

    @functools.cached_property
    def trainer(self) -> Trainer | None:
        """None if the rows are too few, or do not vary within their groups."""
        large = [[g for g in members if len(g) >= LEAST_IN_GROUP] for members in self.members]
        compared = [members for members in large if len(members) > 1]
        if not compared or len(self.matrix) < LEAST_ROWS:
            return None
        inputs = self._components(self.matrix)
        varying = coding.within(inputs.astype(float), self.groups)
        if varying.var() < coding.NEGLIGIBLE:
            return None
        # With the groups' means taken from its targets, the decoder in effect gets the group.
        random = np.random.default_rng(self.seed)
        wanted = targets.of(varying, self.groups[0], self.design.shares, random)
        return Trainer(inputs, wanted, compared, self.design, self.weight, self.seed)

    @functools.cached_property
    def _components(self) -> Encoder:
        """Scaled together, to a mean variance of 1."""
        axes = coding.rescaled_axes(self.covariance, power=0)
        variances = np.sum(axes * (self.covariance @ axes), axis=0)
        needed = np.searchsorted(variances.cumsum(), VARIANCE_READ * variances.sum()) + 1
        count = np.clip(needed, SMALL.components, self.design.components)
        return Encoder.linear(self.centre, axes[:, :count] / variances[:count].mean() ** 0.5)

    def _around(self, encoder: Encoder) -> Autoencoder:
        rows = np.random.default_rng(self.seed).permutation(len(self.matrix))[:DECODER_ROWS]
        return Autoencoder.around(encoder, self.matrix[rows], [ids[rows] for ids in self.groups])


def group_ids(judged: Rows) -> list[np.ndarray]:
    """For each named nuisance. The rows that it leaves out are a group of their own."""
    return [found.ids + 1 for found in judged.named.values()]


def _members(ids: np.ndarray) -> Members:
    order = np.argsort(ids, kind="stable")
    names, starts = np.unique(ids[order], return_index=True)
    return [
        rows for name, rows in zip(names, np.split(order, starts[1:]), strict=True) if name >= 0
    ]
