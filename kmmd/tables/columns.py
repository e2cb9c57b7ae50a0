"""A table's feature columns: which hold numbers, which hold categories, and how each is encoded."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.models.table_encoding import TableEncoding

#: The encoding has about this many outputs at most, shared among the columns.
MOST_OUTPUTS = 3000
#: A category or an exact number gets an indicator once it occurs this often in training.
LEAST_COUNT = 8
_EPOCH = pd.Timestamp(0, tz="UTC")


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    #: The categories that training knew, as text; None for numbers, booleans and dates.
    vocabulary: Sequence[str] | None = None

    @classmethod
    def of(cls, name: str, values: pd.Series, most: int) -> "Column":
        values = values.infer_objects()
        if values.dtype.kind in "biufmM" or _all_numbers(values):
            return cls(name)
        counts = (
            as_text(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        least = min(LEAST_COUNT, max(2, len(values) // 100))
        return cls(name, counts.index[counts >= least][:most].tolist())

    def numbers(self, values: pd.Series) -> np.ndarray:
        """With NaN for a missing number. A category is its place from 1, or 0 if unknown."""
        if self.vocabulary is not None:
            return pd.Index(self.vocabulary, dtype=object).get_indexer(
                as_text(values)
            ) + np.float32(1)
        values = values.infer_objects()
        if values.dtype.kind == "M":
            values = pd.to_datetime(values, utc=True) - _EPOCH
        if values.dtype.kind == "m":
            values = values.dt.total_seconds()
        numbers = pd.to_numeric(values, errors="coerce").to_numpy("float64", na_value=np.nan)
        bad = (np.isnan(numbers) & values.notna().to_numpy()) | (np.abs(numbers) > 1e37)
        if bad.any():
            raise ValueError(
                f"The column {self.name!r} must hold finite numbers or missing values. "
                f"Received: {values.iloc[bad.argmax()]!r} in row {bad.argmax()}"
            )
        return numbers


def _all_numbers(values: pd.Series) -> bool:
    kinds = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")
    return values.dtype == object and pd.api.types.infer_dtype(values) in kinds


def as_text(values: pd.Series) -> pd.Series:
    """A missing value is the empty text. 1.0 is "1", since a missing value turns 1 into 1.0."""

    def text(value: Any) -> str:
        return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

    codes, distinct = pd.factorize(values)
    return pd.Series(np.array([*map(text, distinct), ""], object)[codes], dtype=object)


def describe(frame: pd.DataFrame) -> list[Column]:
    most = int(np.clip(MOST_OUTPUTS // frame.shape[1], 16, 1000))
    return [Column.of(str(name), values, most) for name, values in frame.items()]


def as_matrix(columns: Sequence[Column], frame: pd.DataFrame) -> np.ndarray:
    """For a frame with these columns in this order."""
    parts = [column.numbers(frame.iloc[:, index]) for index, column in enumerate(columns)]
    return np.column_stack(parts).astype("float32")


def encoding(columns: Sequence[Column], matrix: np.ndarray) -> TableEncoding:
    """Finer for more rows, so that a small table is not given the means to memorise them."""
    rows, budget = len(matrix), MOST_OUTPUTS // len(columns)
    pieces = int(np.clip(min(rows // (30 * len(columns)), rows**0.5 / 12, budget), 1, 16))
    ramps, indicators, missing = [], [], []
    for index, column in enumerate(columns):
        if column.vocabulary is not None:
            indicators += [(index, place + 1) for place in range(len(column.vocabulary))]
            continue
        values = matrix[:, index][~np.isnan(matrix[:, index])]
        missing += [index] * (0 < len(values) < rows)
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) < 2:
            continue
        # A value that fills much of a column, such as an amount of 0, must not use up its knots.
        capped = np.repeat(distinct, np.minimum(counts, -(-len(values) // (4 * pieces))))
        knots = np.unique(
            np.quantile(capped, np.linspace(0.002, 0.998, pieces + 1), method="nearest")
        )
        knots = knots if len(knots) > 1 else distinct[[0, -1]]
        for low, high in itertools.pairwise(knots):
            ramps.append((index, low, high, np.clip((values - low) / (high - low), 0, 1).mean()))
        if 2 < len(distinct) <= min(rows // 100, budget):  # the numbers may be codes
            indicators += [(index, value) for value in distinct[counts >= LEAST_COUNT]]
    if not (ramps or indicators or missing):
        raise ValueError(
            "No feature varies, or has a value that occurs more than once, so there is nothing to "
            f"learn from. Received: {rows} sample(s) of {len(columns)} feature(s)"
        )
    return TableEncoding(ramps, indicators, missing, name="encoding")
