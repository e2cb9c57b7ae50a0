"""Rows within which the groups of one nuisance are compared, and how much those rows can tell."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from scipy import sparse

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence.leak import Target
from kmmd.support import anonymity


@dataclasses.dataclass(frozen=True, eq=False)
class Stratum:
    """All rows, or those of one class. Each array has an entry for each of them."""

    nuisance: Any
    within: Any  # the class, or None
    rows: np.ndarray  # indices into the judged rows
    groups: Categories  # only those that occur here
    mass: np.ndarray
    units: np.ndarray
    is_anonymous: bool = False  # whether what is found will be saved

    @functools.cached_property
    def is_shown(self) -> np.ndarray:
        """For each group, whether its name and its own figures may be given."""
        if not self.is_anonymous:
            return np.ones(len(self.sizes), bool)
        return np.bincount(self.groups.ids, anonymity.is_shared(self.groups.ids, self.units)) > 0

    def shown(self) -> Self:
        """The rows of those groups alone."""
        rows = np.flatnonzero(self.is_shown[self.groups.ids])
        present, ids = np.unique(self.groups.ids[rows], return_inverse=True)
        groups = Categories(ids, [self.groups.names[group] for group in present])
        taken = {name: getattr(self, name)[rows] for name in ("rows", "mass", "units")}
        return dataclasses.replace(self, groups=groups, **taken)

    def target(self, group: int) -> Target:
        return self.named_target(group) if self.is_shown[group] else Target(self.nuisance, None)

    def named_target(self, group: int) -> Target:
        return Target(self.nuisance, self.groups.names[group], self.within)

    @property
    def targets(self) -> list[Target]:
        return [self.target(group) for group in range(len(self.groups.names))]

    def ids_among(self, count: int) -> np.ndarray:
        """The group of each of the `count` judged rows, with -1 for those outside this stratum."""
        ids = np.full(count, -1)
        ids[self.rows] = self.groups.ids
        return ids

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.groups.ids)

    @functools.cached_property
    def totals(self) -> np.ndarray:
        return np.bincount(self.groups.ids, self.mass)

    @property
    def compared(self) -> list[int]:
        """The groups to set against all the others. Of two groups, the smaller stands for both."""
        return list(range(len(self.sizes))) if len(self.sizes) > 2 else [int(self.sizes.argmin())]

    @functools.cached_property
    def independent(self) -> np.ndarray:
        """The number of independent rows of equal weight that each group is worth."""
        return self.totals**2 / self._overlap.diagonal()

    @functools.cached_property
    def members(self) -> list[np.ndarray]:
        """The places of each group's rows."""
        return np.split(np.argsort(self.groups.ids, kind="stable"), np.cumsum(self.sizes)[:-1])

    def table(self, cells: np.ndarray) -> sparse.csr_matrix:
        """The mass of each group in each cell, for the cells of these rows."""
        # The conversion adds up repeated entries, which SciPy 1.13's `csr_matrix` does not.
        return sparse.coo_matrix((self.mass, (self.groups.ids, cells))).tocsr()

    @functools.cached_property
    def errors(self) -> np.ndarray:
        """For each group, the largest standard error of a rate in it less that in the others.

        For `n` independent rows against `m` it is `sqrt(1/n + 1/m) / 2`.
        """
        own, shared = self._overlap.diagonal(), np.asarray(self._overlap.sum(axis=1)).ravel()
        rest = self.totals.sum() - self.totals
        others = (shared.sum() - 2 * shared + own) / rest**2
        return np.sqrt(1 / self.independent + others + 2 * (shared - own) / self.totals / rest) / 2

    @functools.cached_property
    def pair_errors(self) -> np.ndarray:
        """The same, between each two groups."""
        shared = self._overlap.toarray() / np.outer(self.totals, self.totals)
        return np.sqrt(np.add.outer(1 / self.independent, 1 / self.independent) + 2 * shared) / 2

    @functools.cached_property
    def _overlap(self) -> sparse.csr_matrix:
        """For each two groups, the sum over units of the unit's mass in one times the other."""
        by_unit = self.table(self.units)
        return by_unit @ by_unit.T
