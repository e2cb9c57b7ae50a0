"""The rows that an estimator learns from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kmmd.evidence import arrays, copies, splitting
from kmmd.evidence.rows import Rows
from kmmd.inputs.categories import Categories
from kmmd.support.warning import warn


class Examples(NamedTuple):
    matrix: np.ndarray
    target: np.ndarray  # class numbers, or values
    groups: Mapping[Any, Categories]
    weights: np.ndarray | None = None
    units: np.ndarray | None = None

    @property
    def mass(self) -> np.ndarray:
        """The weights, with a mean of 1."""
        return (
            np.ones(len(self.target))
            if self.weights is None
            else self.weights / self.weights.mean()
        )

    def take(self, rows: np.ndarray) -> "Examples":
        groups = {name: found._replace(ids=found.ids[rows]) for name, found in self.groups.items()}
        weights, units = (x if x is None else x[rows] for x in (self.weights, self.units))
        return Examples(self.matrix[rows], self.target[rows], groups, weights, units)

    def judged(self, classes: list[Any] | None) -> Rows:
        """With the classes' names, the leak is taken within each."""
        within = None if classes is None else Categories(self.target, classes)
        return Rows(dict(self.groups), within, self.units, self.weights)

    def split(self, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows to keep and rows to hold out, each with every class and group in its proportion."""
        is_class = self.target.dtype.kind == "i"
        strata = [self.target * is_class, *(found.ids for found in self.groups.values())]
        return splitting.split_by(strata, self.units, share, seed)

    def copied(self) -> np.ndarray | None:
        """For each row a number that its copies share, or None if no rows look copied."""
        known = [self.target * (not self.groups), *(found.ids for found in self.groups.values())]
        return copies.find(self.matrix, np.column_stack(known))

    def keys(self) -> np.ndarray:
        """For each row a number that depends only on what the rows hold."""
        known = [self.target, *(found.ids for found in self.groups.values())]
        known += [arrays.distinct_rows(self.matrix), *([] if self.units is None else [self.units])]
        return arrays.distinct_rows(np.column_stack(known))

    def distinct(self) -> tuple[np.ndarray, "Examples"]:
        """The rows in an order of their own, with copies as the weight of one, and their places.

        So a fit does not depend on the order of the rows, nor on whether weights come as repeats.
        """
        same, keys = self.copied(), self.keys()
        if same is None:
            order = np.lexsort([self.mass, keys])
            return order, self.take(order)
        if self.groups:
            warn(
                f"{len(same) - same.max() - 1:,} rows repeat an earlier row. Each set of copies "
                "counts as one row of a larger weight, and stays on one side of every split."
            )
        firsts = np.unique(keys, return_index=True)[1]
        merged = self._replace(units=copies.merged(self.units, same)).take(firsts)
        merged = merged._replace(weights=np.bincount(keys, self.weights).astype(float))
        is_related = merged.units is not None and len(np.unique(merged.units)) < len(firsts)
        return firsts, merged if is_related else merged._replace(units=None)
