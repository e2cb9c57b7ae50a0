"""What `fit` was given, read and checked, and then split into rows to train and to validate on."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_consistent_length, column_or_1d

from kmmd.evidence import nuisances, rows
from kmmd.frames import schema, selecting
from kmmd.frames.columns import numbers_or_text, to_pandas
from kmmd.frames.schema import Column
from kmmd.inputs import categories
from kmmd.inputs.categories import Categories
from kmmd.support import checks
from kmmd.support.warning import warn
from kmmd.tables import screening
from kmmd.tables.examples import Examples

#: More validation rows than this would only take time.
MOST_VALIDATION_ROWS = 30_000


@dataclasses.dataclass(frozen=True, eq=False)
class Given:
    """Without the rows of weight 0."""

    names: list[str]  # of all columns
    hidden: list[str]
    features: pd.DataFrame
    y: np.ndarray
    groups: dict[Any, Categories]
    weights: np.ndarray | None
    units: np.ndarray | None

    @classmethod
    def read(
        cls, X: Any, y: Any, hide: Any, continuous: Any, nuisance: Any, weights: Any, units: Any
    ) -> Self:
        frame = selecting.as_frame(X)
        beside = {} if nuisance is None else _beside(nuisance, frame)
        for text in rows.index_warnings({"X": X, "y": y, "sample_weight": weights, **beside}):
            warn(text)
        y = column_or_1d(to_pandas(y), warn=True)
        check_consistent_length(frame, y)
        if hide is None and continuous is None and not beside:
            warn("`hide` names no column, so nothing is hidden.")
        wanted = [continuous] if np.ndim(continuous) == 0 else list(continuous)
        cut = [name for name in beside if name in wanted or continuous is True]
        wanted = [name for name in wanted if name not in cut and not isinstance(name, bool | None)]
        cut_columns = selecting.chosen("continuous", wanted, X, frame)
        hidden = list(dict.fromkeys(selecting.chosen("hide", hide, X, frame) + cut_columns))
        if len(hidden) == frame.shape[1]:
            raise ValueError(
                f"X must have a column beside the hidden ones. It has {len(hidden)} feature(s)."
            )
        values = {**dict(frame[hidden].items()), **beside}
        weights = None if weights is None else rows.read_weights(weights, len(y))
        units = None if units is None else rows.read_units(to_pandas(units), len(y))
        groups = groups_of(values, len(y), cut + cut_columns)
        given = cls(list(frame), hidden, frame.drop(columns=hidden), y, groups, weights, units)
        return given if weights is None else given.take(np.flatnonzero(weights))

    def take(self, kept: np.ndarray) -> Self:
        return dataclasses.replace(
            self,
            features=self.features.iloc[kept],
            y=self.y[kept],
            groups={name: g._replace(ids=g.ids[kept]) for name, g in self.groups.items()},
            weights=None if self.weights is None else self.weights[kept],
            units=None if self.units is None else self.units[kept],
        )

    def examples(self, target: np.ndarray) -> Examples:
        """With a matrix that only tells rows apart: a text is a number made from its hash."""
        matrix = np.empty(self.features.shape, order="F")
        for index, (_, values) in enumerate(self.features.items()):
            found = numbers_or_text(values)
            matrix[:, index] = pd.util.hash_array(found) >> 12 if found.dtype == object else found
        return Examples(matrix, target, self.groups, self.weights, self.units)

    def prepare(
        self, target: np.ndarray, share: float | None, seed: int
    ) -> tuple[list[Column], tuple[Examples, Examples]]:
        """The schema, and the training and validation rows as its matrix."""
        screening.check_groups(self.groups, target)
        places, examples = self.examples(target).distinct()
        features, count = self.features.iloc[places], len(places)
        screening.check_features(features, examples.target)
        if share is None:
            usual = min(np.clip(4000 / count, 0.2, 0.33), MOST_VALIDATION_ROWS / count)
            share = usual if self.groups else 0.15
        elif checks.rate("validation_fraction", share) == 0:
            raise ValueError(f"`validation_fraction` must be above 0. Received: {share!r}")
        training, validation = examples.split(share, seed)
        columns = schema.infer(features, training)
        # From the rows as they were given, so that an error names the right one.
        examples = examples._replace(matrix=schema.as_matrix(columns, self.features)[places])
        return columns, (examples.take(training), examples.take(validation))


def groups_of(values: dict[Any, pd.Series], count: int, cut: list[Any]) -> dict[Any, Categories]:
    """In a table no row is left out: -1 is a group like any other."""
    named = {n: x if n in cut else nuisances.as_names(x) for n, x in values.items()}
    return nuisances.read(named, count, cut) if named else {}


def _beside(nuisance: Any, frame: pd.DataFrame) -> dict[Any, pd.Series]:
    found = {}
    for name, values in nuisances.by_name(nuisance).items():
        name = "nuisance" if name == "groups" else name
        column = categories.column(str(name), values)
        if column.ndim == 2:  # several nuisances, or one-hot rows
            return _beside(pd.DataFrame(column).add_prefix(f"{name}_"), frame)
        checks.same_rows("nuisance", len(column), len(frame))
        if name in frame:
            warn(f"X has a column {name!r} too, which stays a feature unless `hide` names it.")
        found[name] = values if isinstance(values, pd.Series) else pd.Series(column)
    return found
