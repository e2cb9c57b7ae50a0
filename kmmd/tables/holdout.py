"""Test rows for an estimator: set aside before it is fitted, and checked for training rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from kmmd.evidence import arrays, copies
from kmmd.evidence.rows import Rows
from kmmd.frames.columns import as_text
from kmmd.inputs.categories import Categories
from kmmd.support.warning import warn
from kmmd.tables.examples import Examples
from kmmd.tables.given import Given

#: This share of the rows is set aside before anything else is done.
TEST_SHARE = 0.2
LEAST_TEST_ROWS = 20


class Part(NamedTuple):
    """The arguments of `fit`, in pandas or NumPy."""

    X: Any
    y: Any
    sample_weight: Any = None
    nuisance: dict[Any, Any] | None = None
    units: Any = None

    def take(self, rows: np.ndarray) -> "Part":
        def taken(values: Any) -> Any:
            if isinstance(values, dict):
                return {name: taken(each) for name, each in values.items()}
            return None if values is None else _safe_indexing(values, rows)

        return Part(*map(taken, self))

    def given(self, model: Any) -> Given:
        X, y, weights, nuisance, units = self
        return Given.read(X, y, model.hide, model.continuous, nuisance, weights, units)


class TestRows(NamedTuple):
    features: pd.DataFrame
    y: np.ndarray
    judged: Rows  # within classes, if the model hides within them
    classes: Categories | None  # the model's, and then any that only these rows have

    @classmethod
    def of(cls, part: Part, model: Any, classes: np.ndarray | None) -> "TestRows":
        given = part.given(model)
        labels = None if classes is None else _numbered(given.y, classes)
        within = labels if model.within_class else None
        judged = Rows(given.groups, within, given.units, given.weights)
        judged.require_two_groups()
        return cls(given.features, given.y, judged, labels)


def set_aside(part: Part, model: Any, seed: int) -> tuple[Part, Part]:
    """Rows to train on and rows to test on. Units and copies stay on one side."""
    if part.sample_weight is not None:
        part.given(model)  # refuses bad weights
        part = part.take(np.flatnonzero(np.asarray(part.sample_weight, float)))
    examples = _examples(part.given(model))
    if (same := examples.copied()) is not None:
        warn(
            f"{len(same) - same.max() - 1:,} of the {len(same):,} rows repeat an earlier row. Each "
            "set of copies stays on one side of every split, and counts once among the test rows. "
            "If rows are related in other ways too, name their units."
        )
        examples = examples._replace(units=copies.merged(examples.units, same))
    order = np.argsort(examples.keys(), kind="stable")  # so that their order does not matter
    training, test = examples.take(order).split(TEST_SHARE, seed)
    # The fit finds copies by itself, and takes them as weights. Among test rows they count once.
    held = part._replace(units=examples.units).take(np.sort(order[test]))
    return part.take(np.sort(order[training])), held


def without_training_rows(test: Part, training: Part, model: Any) -> Part:
    """A table of categories repeats rows by nature. Only more repeats than that are left out."""
    seen, new = (
        _examples(part._replace(sample_weight=None).given(model)) for part in (training, test)
    )
    both = np.vstack([np.column_stack([e.matrix, e.target]) for e in (seen, new)])
    old, keys = np.split(arrays.distinct_rows(both), [len(seen.target)])
    is_shared = np.isin(keys, old)
    natural = 0.0 if seen.copied() is not None else np.mean(np.bincount(old)[old] > 1)
    is_shared &= (
        is_shared.mean() > min(1.5 * natural, 0.5 + natural / 2) + 3 * (natural / len(keys)) ** 0.5
    )
    if training.units is not None and test.units is not None:
        is_shared |= pd.Series(as_text(test.units)).isin(as_text(training.units)).to_numpy()
    if np.sum(~is_shared) < max(LEAST_TEST_ROWS, 0.01 * len(keys)) and is_shared.any():
        raise ValueError(
            "The test rows are training rows too, so they can certify nothing. Give other test "
            "rows, or none."
        )
    if is_shared.any():
        warn(
            f"{is_shared.sum():,} of the {len(keys):,} test rows are copies of training rows, or "
            "share a unit with them. They are left out of every figure."
        )
    if (same := new.copied()) is not None:
        warn(f"{len(same) - same.max() - 1:,} test rows repeat an earlier one, and count once.")
        test = test._replace(units=copies.merged(new.units, same))
    return test.take(np.flatnonzero(~is_shared))


def _examples(given: Given) -> Examples:
    """With a float for a target, which tells labels apart and is no stratum."""
    return given.examples((pd.util.hash_array(as_text(pd.Series(given.y))) >> 12).astype(float))


def _numbered(y: np.ndarray, classes: np.ndarray) -> Categories:
    names = pd.Index(classes).append(pd.Index(pd.unique(y)).difference(classes, sort=False))
    return Categories(names.get_indexer(y), names.tolist())
