"""Mistakes in a table that training would not reveal. They are caught before it starts."""

import re

import numpy as np
import pandas as pd

from kmmd.evidence.rows import Rows
from kmmd.frames import schema
from kmmd.support.warning import warn

#: Fewer rows than this say too little about a column to warn of it.
LEAST_ROWS = 50
_NAME_OF_AN_ID = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|key)|index|row[ _.]?(names?|id|no|num|number)?|unnamed: \d+)"
    r"|.*[a-z](Id|ID)"
)


def without_ids(features: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that only number the rows, which a model could only memorise.

    Such a column has a whole number of its own in each row. It is named like an id, or it counts
    the rows in their order.
    """
    if len(features) < LEAST_ROWS:
        return features
    ids = [name for name, values in features.items() if _is_an_id(str(name), values)]
    if not ids or len(ids) == features.shape[1]:
        return features
    for name in ids:
        warn(f"The column {name!r} numbers the rows, like an id, and is left out.")
    return features.drop(columns=ids)


def _is_an_id(name: str, values: pd.Series) -> bool:
    if values.dtype.kind not in "iuf":
        return False
    numbers = values.to_numpy(float, na_value=np.nan)
    counts_rows = numbers[0] in (0, 1) and np.all(np.diff(numbers) == 1)
    is_named = _NAME_OF_AN_ID.fullmatch(name) and values.is_unique and np.all(numbers % 1 == 0)
    return bool(counts_rows or is_named)


def check_groups(rows: Rows, most: int) -> None:
    if len(rows) < 2:
        raise ValueError("There must be two rows at least. Received: 1 sample")
    for name, (ids, names) in rows.named.items():
        names = [names[number] for number in np.unique(ids[ids >= 0])]
        if len(names) < 2:
            raise ValueError(
                f"The hidden column {name!r} must hold at least two groups. "
                f"Received: {f'one group, {names[0]!r}' if names else 'none'}"
            )
        if len(names) > most:
            raise ValueError(
                f"The hidden column {name!r} may hold {most:,} groups at most. Received: "
                f"{len(names):,}. If it is a quantity such as an income, name it as continuous."
            )
        if rows.labels is not None and _determines(ids[ids >= 0], rows.target[ids >= 0]):
            warn(
                f"The hidden column {name!r} is a copy of the label, or gives it away. Hiding it "
                "leaves nothing to predict from."
            )


def check_features(rows: Rows) -> None:
    """For rows that have labels."""
    features, target = rows.features, rows.target
    if len(features) < LEAST_ROWS:
        return
    for name, values in features.items():
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        is_number = values.dtype.kind in "iuf"
        if (
            is_number
            and target.dtype.kind == "f"
            and abs(values.corr(pd.Series(target, values.index))) > 0.9999
        ):
            warn(f"The column {name!r} is a copy of the label. Leave it out.")
        elif _determines(codes, target):
            warn(
                f"The column {name!r} is a copy of the label, or gives it away. If it is not known "
                "before the label is, leave it out."
            )
        elif len(distinct) > 0.95 * len(values) and _could_be_an_id(values):
            warn(
                f"The column {name!r} looks like an id: nearly every row has its own value. Leave "
                "it out, unless it is a measurement."
            )


def _determines(codes: np.ndarray, target: np.ndarray) -> bool:
    """Whether a column of few values has one target for each of them."""
    if len(target) < LEAST_ROWS or 10 * (codes.max() + 1) > len(target):
        return False
    counts = pd.DataFrame({"code": codes, "target": target}).value_counts()
    wrong = len(target) - counts.groupby("code").max().sum()
    wrong_by_guessing = len(target) - counts.groupby("target").sum().max()
    return bool(wrong <= 0.002 * wrong_by_guessing and wrong_by_guessing > 0)


def _could_be_an_id(values: pd.Series) -> bool:
    if values.dtype.kind == "f":
        return bool((values == values.round()).all())
    return schema.kind_of(values) not in ("date", "time")
