"""Setting rows aside, so that no row, copy of a row or unit is on both sides."""

import numpy as np
import pandas as pd
from scipy import stats

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import arrays, copies
from kmmd.evidence.rows import Rows
from kmmd.evidence.splitting import hold_out
from kmmd.frames.columns import numbers_or_text
from kmmd.support import anonymity, checks
from kmmd.support.warning import warn

#: A job sets this share of the rows aside, before it does anything else.
TEST_SHARE = 0.2
LEAST_ROWS, LEAST_TEST_ROWS = 100, 20
#: Beside the test and the validation rows, these leave enough units to train on.
LEAST_UNITS = 2 * anonymity.LEAST_UNITS


def set_aside(rows: Rows, seed: int, most: int | None = None) -> tuple[Rows, Rows]:
    """A job's training rows and test rows, of which there are `most` at most."""
    require_rows(rows)
    share = min(TEST_SHARE, (most or len(rows)) / len(rows))
    return split(in_own_order(with_copies(rows)), share, seed)


def require_rows(rows: Rows) -> None:
    if len(rows) < LEAST_ROWS:
        raise ValueError(
            f"{len(rows)} rows are too few to judge a leak. Give {LEAST_ROWS} or more."
        )
    if rows.units is not None and (count := len(np.unique(rows.units))) < LEAST_UNITS:
        raise ValueError(
            f"The rows come from {count} units, and a model of so few would describe them. Give "
            f"{LEAST_UNITS} or more."
        )


def split(rows: Rows, share: float, seed: int) -> tuple[Rows, Rows]:
    """Rows to keep, and a share to hold out, each with every class and group in its proportion."""
    if checks.rate("validation_fraction", share) == 0:
        raise ValueError(f"`validation_fraction` must be above 0. Received: {share!r}")
    classes = [rows.target] if isinstance(rows.labels, Categories) else [np.zeros(len(rows), int)]
    strata = classes + [groups.ids for groups in rows.named.values()]
    kept, held = hold_out(strata, rows.units, share, seed)
    return rows.take(kept), rows.take(held)


def without_heavy_units(rows: Rows) -> Rows:
    """The rows to learn from, of which no unit has so many that the model would describe it."""
    if (units := people(rows)) is None:
        return rows
    kept = anonymity.without_heavy_units(units)
    return rows if len(kept) == len(rows) else rows.take(kept)


def people(rows: Rows) -> np.ndarray | None:
    """The units by which to tell what may be saved, of rows that `with_copies` gave."""
    return rows.units if rows.people is None else rows.people


def with_copies(rows: Rows) -> Rows:
    """The same rows, with each set of copies as one unit, and with their people.

    Both are found before any split, after which repeats would look otherwise.
    """
    if rows.copies is not None or rows.people is not None or not _has_repeats(rows.features):
        return rows
    found = rows.with_copies(matrix := _matrix(rows.features))
    if rows.units is not None:  # they say who is who, so nothing is guessed
        return found.replace(people=rows.units)
    persons = copies.people(matrix, found.units, rows.group_ids)
    if persons is not None and persons.max() < len(rows) / 2:
        warn(
            f"The {len(rows):,} rows may be the records of only {persons.max() + 1:,} people, so "
            f"a value is learnt only if {anonymity.LEAST_UNITS} different rows have it. If equal "
            "rows are no one person's, as those of a product are, pass `units`: the customer, or "
            "a number for each row."
        )
    return found.replace(people=persons)


def in_own_order(rows: Rows) -> Rows:
    """Sorted by what the rows hold, so that the order in which they came changes no result."""
    return rows.take(np.lexsort([rows.sample_weight, _kinds(rows)]))


def with_copies_as_weights(rows: Rows) -> Rows:
    """In their own order, and with each set of copies as one row of a larger weight.

    So a fit is the same whether weights come as numbers or as repeated rows.
    """
    rows = with_copies(rows)
    if rows.copies is None:
        return in_own_order(rows)
    # Equal rows that are no copies, as a placeholder's are, stay rows of their own.
    kinds = np.unique(np.c_[_kinds(rows), rows.copies], axis=0, return_inverse=True)[1]
    merged = rows.take(np.unique(kinds, return_index=True)[1])
    assert merged.units is not None
    are_related = len(np.unique(merged.units)) < len(merged)
    weights = np.bincount(kinds, rows.weights).astype(float)
    return merged.replace(weights=weights, units=merged.units if are_related else None, copies=None)


def without_training_rows(test: Rows, training: Rows, training_copies: Rows) -> Rows:
    """The test rows that neither share a unit with a training row nor copy one.

    In a table of few categories, rows repeat by nature. A new row then equals some training row as
    often as a training row equals another. Only more repeats than that are copies.

    Args:
        training_copies: What `with_copies` made of the training rows.
    """
    seen, new = (digests(rows.features.assign(_label=rows.target)) for rows in (training, test))
    is_shared = np.isin(new, seen)
    if training_copies.copies is not None:
        seen = seen[np.unique(training_copies.copies, return_index=True)[1]]
    is_natural = pd.Series(seen).duplicated(keep=False)
    natural = min(is_natural.mean() + 4 * is_natural.sem(ddof=0), 1)
    is_shared &= stats.binom.sf(is_shared.sum() - 1, len(new), natural) < 0.001
    if training.units is not None and test.units is not None:
        is_shared |= np.isin(test.units, training.units)
    if is_shared.any() and np.sum(~is_shared) < max(LEAST_TEST_ROWS, 0.01 * len(new)):
        raise ValueError(
            "The test rows are training rows too, so they can certify nothing. Give other test "
            "rows, or none."
        )
    if is_shared.any():
        warn(
            f"{is_shared.sum():,} of the {len(new):,} test rows are copies of training rows, or "
            "share a unit with them. They are left out of every figure."
        )
    return with_copies(test.take(np.flatnonzero(~is_shared)))


def _kinds(rows: Rows) -> np.ndarray:
    """For each row a number from 0, which only rows that are equal in everything share."""
    known = [digests(rows.features) >> 12, *(groups.ids for groups in rows.named.values())]
    known += [] if rows.labels is None else [rows.target]
    # Copies have one unit, whose number would depend on the order of the rows.
    known += [] if rows.units is None or rows.copies is not None else [rows.units]
    return arrays.distinct_rows(np.column_stack(known))


def digests(features: pd.DataFrame) -> np.ndarray:
    """For each row a hash of its values, whatever types they have."""
    hashes = np.zeros(len(features), "uint64")
    for _, values in features.items():
        hashes = pd.util.hash_array(hashes ^ pd.util.hash_array(_numbers(values) + 0.0))
    return hashes


def _has_repeats(features: pd.DataFrame) -> bool:
    return bool(pd.Series(digests(features)).duplicated().any())


def _matrix(features: pd.DataFrame) -> np.ndarray:
    return np.column_stack([_numbers(values) for _, values in features.items()])


def _numbers(values: pd.Series) -> np.ndarray:
    """A column in float64, where a text is a number made from its hash."""
    found = numbers_or_text(values)
    return (pd.util.hash_array(found) >> 12).astype(float) if found.dtype == object else found
