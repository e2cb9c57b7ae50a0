"""Rows with their features, labels, nuisances, units and weights, read and checked once."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from kmmd.engine.inputs import categories
from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import copies, nuisances
from kmmd.evidence.leak import LEAST_TO_JUDGE, Target, listing, naming
from kmmd.evidence.strata import Stratum
from kmmd.frames.columns import to_pandas
from kmmd.support import anonymity, checks
from kmmd.support.warning import warn

MOST_NUISANCES = 20
#: Whether groups are compared within each class, or the only classes within which they are.
WithinClass = bool | Sequence[Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """All that is known of some rows. An id of -1 marks an unknown group or class."""

    named: dict[Any, Categories]  # the nuisances, of which there may be none
    labels: Any = None  # `Categories` for classes, or an array for numbers
    units: np.ndarray | None = None  # a number from 0, which related rows share
    weights: np.ndarray | None = None
    within_class: WithinClass = False
    features: Any = None  # a frame, or a matrix
    copies: np.ndarray | None = None  # a number from 0, which a row's copies share
    people: np.ndarray | None = None  # wider units, by which to tell what may be saved
    #: Whether what is found will be saved, so that it must describe no small group.
    is_anonymous: bool = False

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
        within_class: WithinClass = True,
    ) -> Self:
        """Read arguments that have an entry for each of `count` rows, matched by position.

        Args:
            groups: One nuisance or several, or None.
            beside: More arguments by name, whose pandas indexes must agree with these.
            within_class: It counts only with `labels`, which are classes.
        """
        given = {} if groups is None else nuisances.by_name(groups)
        if len(given) > MOST_NUISANCES:
            raise ValueError(f"There may be {MOST_NUISANCES} nuisances. Received: {len(given)}")
        others = {"labels": labels, "units": units, "sample_weight": weights}
        require_one_order([*(beside or {}).items(), *given.items(), *others.items()])
        weights = None if weights is None else _read_weights(weights, count)
        rows = cls(
            nuisances.read(given, count, continuous, weights) if given else {},
            None if labels is None else _read_classes(labels, count),
            None if units is None else _read_units(units, count),
            weights,
        )
        is_plain = labels is None and within_class is True
        return rows if is_plain else rows.compared_within(within_class)

    def __len__(self) -> int:
        return len(next(iter(self.named.values())).ids if self.named else self.features)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def take(self, rows: np.ndarray) -> Self:
        """Those rows. Groups and classes keep their names and numbers."""

        def taken(values: Any) -> Any:
            if isinstance(values, pd.DataFrame | Categories):
                return values.take(rows)
            return None if values is None else values[rows]

        fields = ("labels", "units", "weights", "features", "copies", "people")
        named = {name: groups.take(rows) for name, groups in self.named.items()}
        return self.replace(named=named, **{name: taken(getattr(self, name)) for name in fields})

    def one_of_each_unit(self) -> Self:
        """The first row of each unit, which leaves rows that are independent."""
        if self.units is None:
            return self
        return self.take(np.sort(np.unique(self.units, return_index=True)[1]))

    def compared_within(self, within_class: Any) -> Self:
        """The same rows, with their groups compared within all classes, within some, or not."""
        if isinstance(within_class, bool | np.bool_ | None):
            within_class = bool(within_class)
        if within_class is not False and not isinstance(self.labels, Categories):
            raise ValueError("`within_class` needs classes, and these rows have none.")
        if isinstance(within_class, bool):
            return self.replace(within_class=within_class)
        wanted = [within_class] if np.ndim(within_class) == 0 else list(within_class)
        if not wanted:
            raise ValueError("`within_class` must be True, False or some classes. Received: none")
        names = [class_named("within_class", name, self.labels.names) for name in wanted]
        return self.replace(within_class=names)

    def over_all_classes(self) -> Self:
        return self.replace(within_class=False) if self.within_class else self

    @property
    def target(self) -> np.ndarray:
        """The labels as an array: the numbers of the classes, or the values."""
        return self.labels.ids if isinstance(self.labels, Categories) else self.labels

    @functools.cached_property
    def classes(self) -> Categories | None:
        """The classes within which groups are compared, with -1 for the rows of any other."""
        if isinstance(self.within_class, bool):
            return self.labels if self.within_class else None
        ids, names = self.labels
        is_chosen = np.array([name in self.within_class for name in names])
        return Categories(np.where(is_chosen[ids], ids, -1), names)

    @functools.cached_property
    def nuisances(self) -> dict[Any, Categories]:
        """Each nuisance, and then the intersection of several."""
        joint = [nuisances.intersection(self.named)] if len(self.named) > 1 else []
        return dict([*self.named.items(), *joint])

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """Which rows have a known group."""
        return np.any([groups.ids >= 0 for groups in self.named.values()], axis=0)

    @property
    def judged_count(self) -> int:
        """The number of rows in which some groups are compared."""
        return int(np.sum(self.kept & (self.classes.ids >= 0 if self.classes else True)))

    @property
    def sample_weight(self) -> np.ndarray:
        """What each row counts for in the task: its weight, scaled to a mean of 1."""
        return np.ones(len(self)) if self.weights is None else self.weights / self.weights.mean()

    @functools.cached_property
    def mass(self) -> np.ndarray:
        """What each row counts for in a leak: its weight over its unit's rows, which count once."""
        mass = self.kept * (1.0 if self.weights is None else self.weights / self.weights.max())
        if self.units is None:
            return mass
        return mass / np.maximum(np.bincount(self.units, self.kept), 1)[self.units]

    @property
    def ids(self) -> np.ndarray:
        """A column for each nuisance, and one for the classes if groups are compared within."""
        every = [*self.named.values(), *([self.classes] if self.classes else [])]
        return np.column_stack([each.ids for each in every])

    @property
    def group_ids(self) -> np.ndarray | None:
        """A column for each nuisance, if there is any."""
        return self.over_all_classes().ids if self.named else None

    @property
    def has_given_units(self) -> bool:
        """Whether the user named the units. Otherwise they are only sets of copies, if any."""
        if self.units is None or self.copies is None:
            return self.units is not None
        return not np.array_equal(pd.factorize(self.units)[0], pd.factorize(self.copies)[0])

    def with_copies(self, matrix: np.ndarray) -> Self:
        """The same rows, with each set of copies in `matrix` as one unit, and a warning of them."""
        if (ids := self.group_ids) is not None:
            rows = np.flatnonzero(self.kept)
        else:
            rows = np.arange(len(self))
            ids = np.zeros(len(self)) if self.labels is None else self.target
        is_whole = len(rows) == len(self)
        classes = self.target[rows] if isinstance(self.labels, Categories) else None
        copy_ids = copies.find(matrix if is_whole else matrix[rows], ids[rows], classes)
        if copy_ids is None:
            return self
        same = len(self) + np.arange(len(self))  # a row that is left out is a copy of none
        same[rows] = copy_ids
        is_copy = pd.Series(same).duplicated().to_numpy()
        warn(
            f"{is_copy.sum():,} rows repeat an earlier row; the first is row {is_copy.argmax()}. A "
            "model could simply remember such copies, so each set of them stays on one side of "
            "every split, and counts once where rows are judged."
        )
        return self.replace(units=copies.merged(self.units, same), copies=same)

    @functools.cached_property
    def strata(self) -> list[Stratum]:
        """For each nuisance and class, the rows within which two or more groups are compared."""
        class_ids, class_names = self.classes or (np.zeros(len(self), int), [None])
        order = np.argsort(class_ids, kind="stable")
        starts = np.searchsorted(class_ids[order], np.arange(len(class_names) + 1))
        units, strata = np.arange(len(self)) if self.units is None else self.units, []
        for name, (ids, names) in self.nuisances.items():
            for within, rows in zip(class_names, np.split(order, starts)[1:], strict=False):
                rows = rows[ids[rows] >= 0]
                present, numbers = np.unique(ids[rows], return_inverse=True)
                if len(present) > 1:
                    groups = Categories(numbers, [names[i] for i in present])
                    counts = self.mass[rows], units[rows]
                    strata.append(Stratum(name, within, rows, groups, *counts, self.is_anonymous))
        return strata

    @property
    def shown_strata(self) -> list[Stratum]:
        """The same without the groups whose own figures may not be given."""
        if not self.is_anonymous:
            return self.strata
        return [stratum.shown() for stratum in self.strata if stratum.is_shown.sum() > 1]

    def shown(self, ids: np.ndarray) -> np.ndarray:
        """Groups or classes, with -1 for the rows of those that are too small to be described."""
        return np.where(anonymity.is_shared(ids, self.units), ids, -1)

    def require_two_groups(self) -> None:
        if not self.strata:
            where = " within some class" if self.classes else ""
            raise ValueError(
                f"{listing(list(self.named), repr)} must hold at least two groups{where}, in every "
                "set of rows that is judged. Received: fewer"
            )

    def unjudged(self, others: "Rows | None" = None) -> list[Target]:
        """The groups that these rows cannot judge, though they or the `others` hold them."""
        judged = {s.named_target(i) for s in self.strata for i in range(len(s.sizes))}
        groups, lacking = {target._replace(within=None) for target in judged}, []
        for name, (ids, names) in self.nuisances.items():
            shown = self.shown(ids) if self.is_anonymous else ids
            for i in np.unique(ids[ids >= 0]):
                if Target(name, names[i]) not in groups:
                    lacking.append(Target(name, names[i] if i in shown else None))
        theirs = [(s, i) for s in (others.strata if others else []) for i in range(len(s.sizes))]
        return lacking + [s.target(i) for s, i in theirs if s.named_target(i) not in judged]

    def small_groups(self) -> list[str]:
        """A warning of the groups with too few independent rows, if there are any."""
        named, unnamed, what = [], [], "rows" if self.units is None else "units"
        for stratum in self.strata:
            for group in np.flatnonzero(stratum.independent.round() < LEAST_TO_JUDGE).tolist():
                size = f"{stratum.independent[group]:.0f} {what}"
                if stratum.is_shown[group]:
                    named.append(f"{stratum.target(group)} ({size})")
                else:
                    unnamed.append(stratum.target(group))
        small = ", and ".join(filter(None, [listing(named), naming(unnamed)]))
        text = (
            f"Too small to judge, with under {LEAST_TO_JUDGE} rows: {small}. Only a glaring leak "
            "or gap would show there."
        )
        return [text] if small else []

    def warn_of_small_groups(self) -> None:
        """The terminal may name them all."""
        named = self.replace(is_anonymous=False).small_groups()
        for message, anonymous in zip(named, self.small_groups(), strict=True):
            warn(message, anonymous=anonymous)


def class_named(argument: str, name: Any, classes: Sequence[Any]) -> Any:
    """The class that an argument names, as it is or as text in any letter case."""
    alike = [each for each in classes if str(each).casefold() == str(name).casefold()]
    if name not in classes and len(alike) != 1:
        raise ValueError(
            f"`{argument}` must name classes among {listing(classes, repr)}. Received: {name!r}"
        )
    return classes[classes.index(name)] if name in classes else alike[0]


def require_one_order(given: Sequence[tuple[Any, Any]]) -> None:
    """Refuse arguments whose pandas indexes say that their rows are not in one order."""
    indexes = [(name, x.index) for name, x in given if isinstance(x, pd.Series | pd.DataFrame)]
    for (first, one), (second, other) in itertools.combinations(indexes, 2):
        if len(one) != len(other) or one.equals(other):
            continue
        # A fresh index of 0, 1, 2 beside the index of a part of a table says nothing.
        is_fresh = any(index.equals(pd.RangeIndex(len(one))) for index in (one, other))
        if not is_fresh or (one.nlevels == other.nlevels and other.isin(one).all()):
            raise ValueError(
                f"`{second}` and `{first}` differ in their pandas index. Put them in one order "
                "with .loc, or pass .to_numpy() to match their rows by position."
            )


def _read_classes(labels: Any, count: int) -> Categories:
    column = categories.column("labels", to_pandas(labels))
    checks.same_rows("labels", len(column), count)
    if column.dtype.kind == "f" and column.ndim == 1:
        checks.every_row("labels", column == column.round(), "whole numbers or names", column)
    return nuisances.each_value("labels", column)


def _read_weights(weights: Any, count: int) -> np.ndarray:
    values = np.asarray(checks.numeric("sample_weight", to_pandas(weights)), float)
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


def _read_units(units: Any, count: int) -> np.ndarray:
    column = categories.column("units", to_pandas(units))
    checks.same_rows("units", len(column), count)
    return nuisances.each_value("units", column).ids
