"""The frames of a job such as `kmmd.hide`, in which each column has a role, as `Rows`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.evidence import nuisances
from kmmd.evidence.rows import Rows
from kmmd.frames import annotated, schema, selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.jobs.workflow import reading, screening, splitting
from kmmd.jobs.workflow.reading import Layout

Names = str | Sequence[str] | None
LabelReader = Callable[[pd.Series], Any]


class Roles:
    """Which column is what. All columns that no argument names are features, unless they are ids.

    Those of AnnData's `obs` are not, except for the ones that `preserve` names.

    Attributes:
        hidden: The nuisances.
        continuous: Those of them that are cut at their quartiles.
        label, weights, units: One column each, or None.
        features: The columns that a model reads.
    """

    def __init__(
        self,
        frame: Any,
        *,
        label: str | None = None,
        hide: Names = None,
        continuous: Names | bool = None,
        ignore: Names = None,
        weights: str | None = None,
        units: str | None = None,
        preserve: Names = None,
    ) -> None:
        given = as_pandas("frame", frame)
        self.frame = given.rename(columns=str)

        def named(argument: str, names: Any) -> list[str]:
            return selecting.chosen(argument, names, given, self.frame)

        hidden = named("hide", hide)
        if isinstance(continuous, bool):
            continuous = hidden if continuous else None
        self.continuous = named("continuous", continuous)
        self.hidden = list(dict.fromkeys(hidden + self.continuous))
        asked = {"label": label, "weights": weights, "units": units}
        single = {role: named(role, [name])[0] for role, name in asked.items() if name is not None}
        self.label, self.weights, self.units = map(single.get, ("label", "weights", "units"))
        ignored, roles = named("ignore", ignore), dict.fromkeys(self.hidden, "hidden")
        if both := [name for name in (*self.hidden, self.label) if name in ignored]:
            raise ValueError(f"The column {both[0]!r} has a role, and cannot be ignored too.")
        for role, name in single.items():
            if name in roles:
                raise ValueError(
                    f"The column {name!r} is the {role}, and cannot be {roles[name]} too."
                )
            roles[name] = f"the {role}"
        self._with_role = list(roles)
        self._cuts: dict[str, Any] = {}
        unused = set(annotated.annotations(given)) - set(named("preserve", preserve))
        left_out = {*roles, *ignored, *unused}
        others = [name for name in self.frame if name not in left_out]
        if not others:
            raise ValueError("The table must have a column beside those that are given a role.")
        self.features = list(screening.without_ids(self.frame[others]))

    @property
    def layout(self) -> Layout:
        """That of an estimator which was fitted on the features and the hidden columns."""
        used = {*self.features, *self.hidden}
        names = list(selecting.select(self.frame.head(1), [n for n in self.frame if n in used]))
        return Layout(names, self.hidden, by_name=True)

    def to_plain(self) -> dict[str, Any]:
        """What gives new rows' columns the same roles, and the same groups as `rows` made."""
        single = {"label": self.label, "weights": self.weights, "units": self.units}
        return {"hide": self.hidden, "continuous": list(self._cuts), "cuts": self._cuts, **single}

    def rows(self, read_label: LabelReader | None, *others: Any) -> list[Rows]:
        """The rows of the frame and of others, with groups, classes and units numbered alike."""
        frames = [self.frame, *others]
        parts = [selecting.select(each, self._with_role) for each in frames if self._with_role]
        known = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
        ends = np.cumsum([len(each) for each in frames])
        groups = {name: known[name] for name in self.hidden}
        units, weights = known.get(self.units), known.get(self.weights)
        whole = Rows.read(groups or None, ends[-1], self.continuous, None, units, weights)
        whole = whole.replace(is_anonymous=True)
        for name, values in groups.items():
            column = values.dropna().infer_objects().to_numpy()
            if name in self.continuous or nuisances.is_varied(column, len(values)):
                self._cuts[name] = nuisances.cut_of(values, whole.named[name])
        if read_label:
            if (is_missing := known[self.label].isna()).any():
                row = np.concatenate([np.arange(len(each)) for each in frames])[is_missing.argmax()]
                raise ValueError(f"The label {self.label!r} has no value in row {row}.")
            whole = whole.replace(labels=read_label(known[self.label]))
        places = np.split(np.arange(ends[-1]), ends[:-1])
        return [
            reading.weighted_only(
                whole.take(own).replace(features=selecting.select(each, self.features))
            )
            for each, own in zip(frames, places, strict=True)
        ]

    def training_and_test(
        self, read_label: LabelReader | None, test: Any, seed: int, most: int | None = None
    ) -> tuple[Rows, Rows]:
        """Without a `test` frame, a fifth of the rows is set aside, and `most` rows at most."""
        if test is None:
            return splitting.set_aside(self.rows(read_label)[0], seed, most)
        training, held = self.rows(read_label, as_pandas("test", test, self.features))
        splitting.require_rows(training)
        schema.as_matrix(schema.infer(training.features), held.features)  # before any training
        training_copies = splitting.with_copies(training)
        return training_copies, splitting.without_training_rows(held, training, training_copies)


def known_groups(rows: Rows) -> list[list[str | None]]:
    """The nuisance, the group and any class of each comparison that new rows must allow too."""
    targets = [target for stratum in rows.strata for target in stratum.targets]
    return [
        [str(nuisance), str(group), None if within is None else str(within)]
        for nuisance, group, within in targets
        if group is not None
    ]


def as_pandas(name: str, frame: Any, wanted: Collection[str] = ()) -> pd.DataFrame:
    if not is_frame(frame):
        raise ValueError(f"`{name}` must be a frame with named columns. Received: {type(frame)}")
    return to_pandas(frame, wanted)
