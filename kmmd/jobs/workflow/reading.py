"""The arguments of an estimator's `fit`, as `Rows`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import nuisances
from kmmd.evidence.leak import listing
from kmmd.evidence.rows import Rows, require_one_order
from kmmd.frames import annotated, selecting
from kmmd.frames.columns import as_text, to_pandas
from kmmd.jobs.workflow import screening
from kmmd.support import anonymity, checks
from kmmd.support.warning import warn

MOST_CLASSES = 1000


class Layout(NamedTuple):
    """The columns of the X that an estimator was fitted on."""

    names: list[str]  # all of them, in order
    hidden: list[str]  # those that are nuisances
    by_name: bool  # whether the names came with X


def read(
    X: Any,
    labels: Categories | np.ndarray | None = None,
    *,
    hide: Any = None,
    continuous: Any = None,
    nuisance: Any = None,
    weights: Any = None,
    units: Any = None,
    y: Any = None,
) -> tuple[Rows, Layout]:
    """The rows, whose features are a frame without the hidden columns and the ids.

    Args:
        labels: What `classes` or `numbers` made of `y`.
        y: As it was given. Its pandas index must agree with the others.
    """
    X = to_pandas(X)
    frame = selecting.as_frame(X)
    beside = {} if nuisance is None else _nuisances_beside(nuisance, frame)
    require_one_order([("X", X), ("y", y)])
    hidden = selecting.chosen("hide", hide, X, frame)
    if isinstance(continuous, bool | np.bool_ | None):
        cut = [*hidden, *beside] if continuous else []
    else:
        named = np.atleast_1d(np.array(continuous, object)).tolist()
        cut = selecting.chosen("continuous", [n for n in named if n not in beside], X, frame)
        hidden, cut = list(dict.fromkeys(hidden + cut)), cut + [n for n in named if n in beside]
    if twice := [name for name in hidden if name in beside]:
        raise ValueError(f"{twice[0]!r} is named in both `hide` and `nuisance`. Give it once.")
    frame = frame.drop(columns=[name for name in annotated.annotations(X) if name not in hidden])
    # A column that is also given as a nuisance would give that nuisance away.
    left_out = hidden + [name for name in beside if name in frame]
    if len(left_out) == frame.shape[1]:
        raise ValueError(
            f"X must have a column beside the hidden ones. It has {len(left_out)} feature(s)."
        )
    for name in hidden:
        as_text(frame[name])  # it refuses lists and dicts
    groups = {name: frame[name].array for name in hidden} | beside
    rows = Rows.read(groups or None, len(frame), cut, None, units, weights, {"X": X})
    if labels is not None:
        count = len(labels.ids if isinstance(labels, Categories) else labels)
        checks.same_rows("y", count, len(frame))
    features = screening.without_ids(frame.drop(columns=left_out))
    rows = rows.replace(labels=labels, features=features, is_anonymous=True)
    by_name = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X)
    return weighted_only(rows), Layout(list(frame), left_out, by_name)


def weighted_only(rows: Rows) -> Rows:
    """Without the rows of weight 0."""
    return rows if rows.weights is None else rows.take(np.flatnonzero(rows.weights))


def classes(y: Any) -> Categories:
    """A classifier's labels, numbered in their sorted order."""
    y = column_or_1d(to_pandas(y), warn=True)
    checks.every_row("y", ~pd.isna(y), "a class in every row, and no NaN", y)
    if y.dtype.kind == "f":
        check_array(y, ensure_2d=False, input_name="y")
    check_classification_targets(y)
    ids, names = pd.factorize(y, sort=True)
    if len(names) > MOST_CLASSES:
        raise ValueError(f"The label may have {MOST_CLASSES:,} classes. Received: {len(names):,}")
    return Categories(ids.astype("int32"), pd.Index(names).tolist())


def numbers(y: Any) -> np.ndarray:
    """A regressor's labels."""
    y = column_or_1d(to_pandas(y), warn=True)
    y = y.astype(object) if y.dtype.kind in "US" else y
    return check_array(y, ensure_2d=False, dtype="float64", input_name="y")


def class_numbers(classes: np.ndarray, labels: pd.Series) -> np.ndarray:
    """Each label's place among a model's classes, in any spelling, or -1 where it has none."""
    names = list(enumerate(as_text(pd.Series(classes))))
    places = {spelling(name): place for place, name in names} | {name: i for i, name in names}
    codes, given = pd.factorize(as_text(labels))
    ids = [places.get(name, places.get(spelling(name), -1)) for name in given]
    return np.array([*ids, -1], "int32")[codes]


def spelling(name: Any) -> str:
    """What a name has in common with its other spellings."""
    plain = str(name).casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(plain, plain)


def with_own_classes(rows: Rows, people: np.ndarray | None) -> Rows:
    """The rows with only the classes that a model may learn, numbered anew.

    An estimator also takes a toy of under 50 rows, as scikit-learn demands, with all its classes.
    """
    if len(rows) >= screening.LEAST_ROWS:
        rows = rows.take(rows_of_shared_classes(rows.labels, people))
    present, ids = np.unique(rows.target, return_inverse=True)
    if len(present) < 2:
        raise ValueError("The label must have two classes at least. Received: one class")
    names = [rows.labels.names[number] for number in present]
    return rows.replace(labels=Categories(ids.astype("int32"), names))


def rows_of_shared_classes(labels: Categories, units: np.ndarray | None) -> np.ndarray:
    """The places of the rows to learn from. The weights of a smaller class would describe it."""
    is_kept = anonymity.is_shared(labels.ids, units)
    small = [labels.names[number] for number in np.unique(labels.ids[~is_kept])]
    size = f"under {anonymity.LEAST_UNITS} {'rows' if units is None else 'units'}"
    if small and len(np.unique(labels.ids[is_kept])) < 2:
        raise ValueError(
            f"The label must have two classes at least that a model may learn. These have {size} "
            f"to train on, and a model of them would describe those few: {listing(small, repr)}"
        )
    if small:
        left_out = (
            f"{len(small):,} class(es) of {size} are left out of training and never predicted, "
            "since a model of them would describe those few"
        )
        warn(f"{left_out}: {listing(small, repr)}.", anonymous=f"{left_out}.")
    return np.flatnonzero(is_kept)


def _nuisances_beside(nuisance: Any, frame: pd.DataFrame) -> dict[Any, Any]:
    """scikit-learn splits an array or a frame with the rows, and passes a dict on whole.

    So a Series that holds more rows than X is matched with X by its index.
    """
    named = nuisances.by_name(nuisance, "nuisance")
    for name, values in named.items():
        if np.ndim(values) == 0 or len(values) <= len(frame):
            continue
        is_series = isinstance(values, pd.Series) and values.index.is_unique
        is_part = not frame.index.equals(pd.RangeIndex(len(frame))) or isinstance(nuisance, dict)
        if is_series and is_part and frame.index.isin(values.index).all():
            named[name] = values.loc[frame.index]
        elif isinstance(nuisance, dict):
            raise ValueError(
                f"The nuisance {name!r} has {len(values):,} rows, and X has {len(frame):,}. "
                "scikit-learn does not split a dict with the rows, so pass a DataFrame."
            )
    return named
