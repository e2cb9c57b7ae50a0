"""The columns that must stay readable: as classes to compare within, and as scores."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import nuisances
from kmmd.evidence.rows import Rows
from kmmd.frames.columns import as_text
from kmmd.jobs.erasing.autoencoder import centred, covariance, means, whitening
from kmmd.jobs.erasing.neighbours import nearest

#: A score, or a missing value, learns from this many rows at most.
MOST_ROWS = 10_000

#: For each column its classes, with -1 for a missing one, or its numbers, with NaN.
Preserved = Mapping[str, Categories | np.ndarray]


def read(frame: pd.DataFrame, are_numbers: Mapping[str, bool]) -> Preserved:
    def column(values: pd.Series, is_number: bool) -> Categories | np.ndarray:
        if is_number:
            return pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
        ids, names = pd.factorize(
            pd.Series(as_text(values)).mask(values.isna().to_numpy()), sort=True
        )
        return Categories(ids, names.tolist())

    return {name: column(frame[name], is_number) for name, is_number in are_numbers.items()}


def holds_numbers(values: pd.Series) -> bool:
    """Whether a column is a quantity: numbers of many values, which do not count up from 0 or 1."""
    distinct = values.dropna().infer_objects().drop_duplicates()
    if len(distinct) < 2:
        raise ValueError(f"The preserved column {values.name!r} must hold two values at least.")
    if distinct.dtype.kind not in "iuf" or len(distinct) <= nuisances.FEW_VALUES:
        if len(distinct) > max(len(values) / 5, nuisances.FEW_VALUES):
            raise ValueError(
                f"The preserved column {values.name!r} must hold numbers, or classes that many "
                f"rows share. Received: {len(distinct):,} names in {len(values):,} rows"
            )
        return False
    if np.isinf(distinct).any():
        raise ValueError(f"The preserved column {values.name!r} must hold finite numbers.")
    are_ids = distinct.min() in (0, 1) and distinct.max() - distinct.min() == len(distinct) - 1
    return not (are_ids and 5 * len(distinct) < len(values))


def take(preserved: Preserved, rows: np.ndarray) -> Preserved:
    return {name: values.take(rows) for name, values in preserved.items()}


def compared_within(rows: Rows, preserved: Preserved) -> Rows:
    """The rows, with a class for each combination of preserved classes and quartiles."""
    if not preserved:
        return rows
    classes = {
        name: values if isinstance(values, Categories) else _quarters(name, values)
        for name, values in preserved.items()
    }
    labels = nuisances.intersection(classes)[1] if len(classes) > 1 else classes.popitem()[1]
    return rows.replace(labels=labels, within_class=True)


def filled(preserved: Preserved, points: np.ndarray) -> Preserved:
    """With each missing value taken from the nearest row that has one."""
    result = {}
    for name, values in preserved.items():
        is_known, sources = _is_known(values), np.arange(len(points))
        if is_known.any() and not is_known.all():
            donors = np.flatnonzero(is_known)[:: is_known.sum() // MOST_ROWS + 1]
            sources[~is_known] = donors[nearest(points[~is_known], points[donors], 1)[:, 0]]
        result[name] = values.take(sources)
    return result


def scores(
    seen: np.ndarray, known: Preserved, new: np.ndarray, truth: Preserved
) -> dict[str, float]:
    """How well a linear model of the rows `seen` reads each column from the `new` rows.

    For classes it is the balanced accuracy of a linear discriminant, and for numbers it is R². A
    column that is known in too few rows gets no score.
    """
    result = {}
    for name in known:
        old, now = (np.flatnonzero(_is_known(each[name])) for each in (known, truth))
        old = old[:: len(old) // MOST_ROWS + 1]
        if min(len(old), len(now)) > 1:
            labels = known[name].take(old), truth[name].take(now)
            result[name] = _score(seen[old].astype(float), new[now], *labels)
    return result


def only_in_one_group(rows: Rows, preserved: Preserved) -> list[str]:
    """A phrase for each preserved class that one group of some nuisance has to itself."""
    phrases, classes = [], [each for each in preserved.values() if isinstance(each, Categories)]
    for (name, (ids, names)), labels in itertools.product(rows.named.items(), classes):
        shown = rows.shown(np.where(ids >= 0, labels.ids, -1))
        for number, label in enumerate(labels.names):
            if len(present := np.unique(ids[shown == number])) == 1:
                phrases.append(f"{label} (only where {name} is {names[present[0]]})")
    return phrases


def _is_known(values: Categories | np.ndarray) -> np.ndarray:
    return values.ids >= 0 if isinstance(values, Categories) else ~np.isnan(values)


def _quarters(name: str, values: np.ndarray) -> Categories:
    is_known, ids = _is_known(values), np.full(len(values), -1)
    if is_known.any():
        ids[is_known] = nuisances.quartiles(name, values[is_known]).ids
    return Categories(ids, [f"quarter {number} of {name}" for number in range(1, 5)])


def _score(seen: np.ndarray, new: np.ndarray, known: Any, truth: Any) -> float:
    def whitener(spread: np.ndarray) -> np.ndarray:
        """With a ridge that grows with the columns for each row."""
        return whitening(spread + np.diag(seen.var(axis=0)) * (1e-6 + len(spread) / len(seen)))

    centre = seen.mean(axis=0)
    if isinstance(known, Categories):
        white = whitener(covariance(centred(seen, known.ids)))
        places = nearest((new - centre) @ white, (means(seen, known.ids) - centre) @ white, 1)
        guesses = np.array(known.names, object)[np.unique(known.ids)[places[:, 0]]]
        is_right = guesses == np.array(truth.names, object)[truth.ids]
        return float(means(is_right.astype(float), truth.ids).mean())
    white = whitener(covariance(seen, centre))
    slopes = white @ white.T @ ((seen - centre).T @ known) / len(seen)
    errors = truth - known.mean() - (new - centre) @ slopes
    return max(float(1 - np.mean(errors**2) / (truth.var() or 1)), 0.0)
