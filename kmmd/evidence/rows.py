"""The judged rows: nuisances, labels, units and weights, read and aligned once."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from kmmd.evidence import copies, nuisances
from kmmd.evidence.leak import LEAST_TO_JUDGE, listing
from kmmd.evidence.strata import Stratum
from kmmd.inputs import categories
from kmmd.inputs.categories import Categories
from kmmd.support import checks
from kmmd.support.warning import warn

MOST_NUISANCES = 20


@dataclasses.dataclass(frozen=True, eq=False)
class JudgedRows:
    """All that is known of some rows beside their features. An id of -1 leaves a row out."""

    named: dict[Any, Categories]  # the nuisances, as they were given
    classes: Categories | None = None  # with these, the leak is taken within each class
    units: np.ndarray | None = None  # a number from 0, which related rows share
    weights: np.ndarray | None = None
    warnings: tuple[str, ...] = ()  # that reading gave

    @classmethod
    def read(
        cls,
        groups: Any,
        count: int,
        continuous: nuisances.Continuous = None,
        labels: Any = None,
        units: Any = None,
        weights: Any = None,
        beside: Mapping[str, Any] | None = None,
    ) -> Self:
        """Rows are matched by position. `beside` names more arguments, to check their indexes."""
        named = nuisances.read(groups, count, continuous)
        if len(named) > MOST_NUISANCES:
            raise ValueError(
                f"`groups` may hold {MOST_NUISANCES} nuisances. Received: {len(named)}"
            )
        classes = None if labels is None else categories.categories("labels", labels, count)
        every = [*named.items(), *([("labels", classes)] if classes else [])]
        told = [text for name, found in every if (text := categories.left_out(str(name), found))]
        others = {"labels": labels, "units": units, "sample_weight": weights}
        told += index_warnings({**(beside or {}), **nuisances.by_name(groups), **others})
        for text in told:
            warn(text)
        if weights is not None:
            weights = read_weights(weights, count)
            named = {
                name: found._replace(ids=np.where(weights > 0, found.ids, -1))
                for name, found in named.items()
            }
        units = None if units is None else read_units(units, count)
        return cls(named, classes, units, weights, tuple(told))

    def __len__(self) -> int:
        return len(next(iter(self.named.values())).ids)

    @functools.cached_property
    def nuisances(self) -> dict[Any, Categories]:
        """Each nuisance, and then the intersection of several."""
        joint = [nuisances.intersection(self.named)] if len(self.named) > 1 else []
        return dict([*self.named.items(), *joint])

    @functools.cached_property
    def kept(self) -> np.ndarray:
        return np.any([found.ids >= 0 for found in self.named.values()], axis=0)

    @functools.cached_property
    def mass(self) -> np.ndarray:
        """What each row counts for: its weight, over the rows of its unit. A unit counts once."""
        mass = self.kept * (1.0 if self.weights is None else self.weights / self.weights.max())
        if self.units is None:
            return mass
        return mass / np.maximum(np.bincount(self.units, self.kept), 1)[self.units]

    @property
    def ids(self) -> np.ndarray:
        """With a column for each nuisance, and one for the classes."""
        every = [*self.named.values(), *([self.classes] if self.classes else [])]
        return np.column_stack([found.ids for found in every])

    def take(self, rows: np.ndarray) -> Self:
        """Groups keep their names and cuts."""
        return dataclasses.replace(
            self,
            named={name: found._replace(ids=found.ids[rows]) for name, found in self.named.items()},
            classes=self.classes and self.classes._replace(ids=self.classes.ids[rows]),
            units=None if self.units is None else self.units[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def over_all_classes(self) -> Self:
        return dataclasses.replace(self, classes=None) if self.classes else self

    def with_copies(self, matrix: np.ndarray) -> Self:
        """With each set of copied rows as one unit, and a warning of their number."""
        rows = np.flatnonzero(self.kept)
        found = copies.find(matrix[rows], self.over_all_classes().ids[rows]) if len(rows) else None
        if found is None:
            return self
        same = len(self) + np.arange(len(self))  # a row that is left out is a copy of none
        same[rows] = found
        is_copy = pd.Series(same).duplicated().to_numpy()
        text = (
            f"{is_copy.sum():,} rows repeat an earlier row, in its features and its group; the "
            f"first is row {is_copy.argmax()}. A model could simply remember such copies, so each "
            "set of them counts once, and stays on one side of every split."
        )
        warn(text)
        units = copies.merged(self.units, same)
        return dataclasses.replace(self, units=units, warnings=(*self.warnings, text))

    @functools.cached_property
    def strata(self) -> list[Stratum]:
        """For each nuisance and class, the rows within which two or more groups are compared."""
        class_ids, class_names = self.classes or (np.zeros(len(self), int), [None])
        order = np.argsort(class_ids, kind="stable")
        starts = np.searchsorted(class_ids[order], np.arange(len(class_names) + 1))
        units, found = np.arange(len(self)) if self.units is None else self.units, []
        for name, (ids, names) in self.nuisances.items():
            for within, rows in zip(class_names, np.split(order, starts)[1:], strict=False):
                rows = rows[ids[rows] >= 0]
                present, numbers = np.unique(ids[rows], return_inverse=True)
                if len(present) > 1:
                    groups = Categories(numbers, [names[i] for i in present])
                    found.append(Stratum(name, within, rows, groups, self.mass[rows], units[rows]))
        return found

    def require_two_groups(self) -> None:
        if not self.strata:
            where = " within some class" if self.classes else ""
            raise ValueError(f"`groups` must hold at least two groups{where}. Received: fewer")

    def small_groups(self) -> list[str]:
        """A warning that names the groups with too few independent rows, if there are any."""
        small = [
            f"{stratum.target(group)} ({count:.0f} {'rows' if self.units is None else 'units'})"
            for stratum in self.strata
            for group, count in enumerate(stratum.independent)
            if round(count) < LEAST_TO_JUDGE
        ]
        text = (
            f"Too small to judge, with under {LEAST_TO_JUDGE} rows: {listing(small)}. Only a "
            "glaring leak or gap would show there."
        )
        return [text] if small else []


def read_weights(weights: Any, count: int) -> np.ndarray:
    values = np.asarray(checks.numeric("sample_weight", weights), float)
    values = np.full(count, values) if values.ndim == 0 else values
    if values.shape != (count,):
        raise ValueError(
            f"`sample_weight` must have one entry for each of the {count} rows. "
            f"Received: shape {values.shape}"
        )
    valid = np.isfinite(values) & (values >= 0)
    checks.every_row("sample_weight", valid, "finite weights that are not negative", values)
    if not values.any():
        raise ValueError("`sample_weight` must hold a weight above 0. Received: all are zero")
    return values


def read_units(units: Any, count: int) -> np.ndarray:
    values = categories.column("units", units)
    if values.ndim == 1 and values.dtype.kind in "if":  # any number can name a unit
        checks.every_row("units", np.isfinite(values), "an id in every row", values)
        values = np.unique(values, return_inverse=True)[1]
    return categories.categories("units", values, count).ids + 1


def index_warnings(given: Mapping[Any, Any]) -> list[str]:
    """A warning, if the pandas indexes suggest that the rows are not in one order."""
    indexes = [(n, x.index) for n, x in given.items() if isinstance(x, pd.Series | pd.DataFrame)]
    for place, (name, index) in enumerate(indexes):
        for other_name, other in indexes[:place]:
            if len(index) != len(other) or index.equals(other):
                continue
            # A fresh index of 0, 1, 2 beside the index of a part of a table says nothing.
            fresh = any(each.equals(pd.RangeIndex(len(each))) for each in (index, other))
            shared = index.isin(other) if index.nlevels == other.nlevels else np.zeros(1, bool)
            if shared.all() if fresh else shared.any():
                return [
                    f"`{name}` and `{other_name}` differ in their pandas index, and are matched by "
                    "position. If the index names the rows, put them in one order with .loc."
                ]
    return []
