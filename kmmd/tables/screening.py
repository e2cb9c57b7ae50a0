"""Mistakes in a table that training would not reveal. They are caught before it starts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kmmd.frames import schema
from kmmd.inputs.categories import Categories
from kmmd.support.warning import warn

MOST_GROUPS = 100
#: Fewer rows than this say too little about a column to warn of it.
LEAST_ROWS = 50


def check_groups(groups: Mapping[Any, Categories], target: np.ndarray) -> None:
    for name, (ids, names) in groups.items():
        if len(names) < 2:
            raise ValueError(
                f"The hidden column {name!r} must hold at least two groups. "
                f"Received: one group, {names[0]!r}"
            )
        if len(names) > MOST_GROUPS:
            raise ValueError(
                f"The hidden column {name!r} may hold {MOST_GROUPS} groups at most. Received: "
                f"{len(names):,}. If it is a quantity such as an income, name it as continuous."
            )
        if _determines(ids, target):
            warn(
                f"The hidden column {name!r} is a copy of the label, or gives it away. Hiding it "
                "leaves nothing to predict from."
            )


def check_features(features: pd.DataFrame, target: np.ndarray) -> None:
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
