"""The schema: what each column holds, inferred once and obeyed from then on."""

import dataclasses
import datetime
import json
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kmmd.frames.cells import Cells, Kind
from kmmd.frames.columns import as_text, numbers_or_text
from kmmd.frames.naming import MISSING
from kmmd.support import anonymity
from kmmd.support.warning import warn

#: The columns' categories number about this many at most, in all.
MOST_CATEGORIES = 3000
#: A column that training always had is refused if it is blank in all of this many rows or more.
_ROWS_OF_A_BLANK_COLUMN = 20
#: The key in the `attrs` of a frame that was read from a file, for its columns' formats as JSON.
FORMATS = "kmmd_formats"
#: The format of text from a file: neither its letter case nor the word for "missing" matters.
ANY_CASE = "any case"

_BLANK = "the column {!r} is blank, as it never was in training, and is taken to be average"
_UNSEEN = "the column {!r} holds a value, or an empty cell, that training saw seldom or never"
_KINDS: dict[Kind, Any] = {
    "boolean": bool | np.bool_,
    "date": datetime.date | np.datetime64 | pd.Period,
    "time": datetime.time | datetime.timedelta | np.timedelta64,
}


@dataclasses.dataclass(frozen=True)
class Column:
    """One column of the schema."""

    name: str
    #: The categories that training knew, with "" for a missing one; None for all but text.
    vocabulary: Sequence[str] | None = None
    kind: Kind | None = None
    #: How the training file wrote it: a decimal mark, a date format or `ANY_CASE`.
    format: str | None = None
    #: Its name in the SavedModel's default signature.
    served_name: str | None = None
    #: What is subtracted from it, where float32 could not otherwise tell its values apart.
    origin: float = 0.0
    #: Whether every training row had a value.
    is_complete: bool = False
    #: Whether it is text, and its vocabulary held most of the training rows' values.
    is_covered: bool = False

    def numbers(self, values: pd.Series) -> np.ndarray:
        """With NaN for a missing number. A category is its place from 1, or 0 if unknown."""
        if self.vocabulary is not None:
            codes, names = pd.factorize(values if values.dtype != object else as_text(values))
            return self._places_or_blanks([*as_text(pd.Series(names)), ""])[codes]
        if values.dtype == object and pd.api.types.infer_dtype(values).startswith("mixed"):
            # A number or a date beside text is not text, so no format applies to it.
            is_text = np.array([isinstance(value, str) for value in values])
            if is_text.any() and values[~is_text].notna().any():
                parts = values.where(is_text, None), values.where(~is_text, None)
                return np.where(is_text, *map(self.numbers, parts))
        is_digits = self.kind == "date" and self.format and kind_of(values) == "number"  # 20240131
        found = as_text(values) if is_digits else numbers_or_text(values)
        failed = np.zeros(len(found), bool)
        if found.dtype == object:
            rows = pd.RangeIndex(len(found), name="row")
            cells = Cells(pa.array(found, pa.large_string()), rows, f"The column {self.name!r}")
            if self.kind == "date":
                found = cells.stored_dates(self.format)
            elif self.kind == "time":
                found = cells.times().values
            else:
                found = cells.stored_numbers(self.format)
            failed = cells.failed(found)
        if (bad := failed | (np.abs(found) > 1e37)).any():
            expected = f"{self.kind}s" if self.kind in ("date", "time") else "finite numbers"
            form = self.format or {"date": "%Y-%m-%d", "time": "%H:%M:%S"}.get(str(self.kind), ".")
            advice = f". Text is read as in training, with {form!r}, so convert other text first."
            raise ValueError(
                f"The column {self.name!r} must hold {expected} or missing values. Received: "
                f"{values[bad].tolist()[0]!r} in row {bad.argmax()}{advice if failed.any() else ''}"
            )
        return found

    def places(self, names: Sequence[str]) -> np.ndarray:
        known = [unicodedata.normalize("NFC", word) for word in self.vocabulary or ()]
        exact = {word: place for place, word in reversed(list(enumerate(known, 1)))}
        loose = {}
        if self.format == ANY_CASE:
            loose = dict.fromkeys(set(MISSING) - {"none"}, exact.get("", 0))
            loose |= {word.casefold(): place for word, place in exact.items()}
        found = [exact.get(name) or loose.get(name.strip().casefold(), 0) for name in names]
        return np.array(found, "float32")

    def _places_or_blanks(self, names: Sequence[str]) -> np.ndarray:
        """An empty cell is NaN, unless it is a category. A model reads that as it reads 0."""
        places, empty = self.places(names), MISSING if self.format == ANY_CASE else [""]
        is_empty = np.array([name.strip().casefold() in empty for name in names])
        return np.where(is_empty & (places == 0), np.nan, places)

    def spellings(self) -> dict[str, float]:
        """The place of each known category, under the usual ways to write it."""
        words = [*(self.vocabulary or ()), *MISSING]
        words += [case(word) for case in (str.lower, str.upper, str.title) for word in words]
        return {
            unicodedata.normalize(form, word): place
            for word, place in zip(words, self.places(words), strict=True)
            for form in ("NFC", "NFD")
            if place
        }


def infer(frame: pd.DataFrame, units: np.ndarray | None = None) -> list[Column]:
    """The schema of a frame. Its vocabularies hold only categories that several units share."""
    most = int(np.clip(MOST_CATEGORIES // frame.shape[1], 16, 1000))
    formats = json.loads(frame.attrs.get(FORMATS, "{}"))
    schema = []
    for name, served_name in zip(frame, served_names(list(frame)), strict=True):
        found = numbers_or_text(frame[name])
        column = Column(name, None, "text", formats.get(name), served_name)
        if found.dtype == object:
            names = pd.Series(found, dtype=object).fillna("")
            counts = names[anonymity.is_shared(names, units)].value_counts().sort_index()
            counts = counts.sort_values(ascending=False, kind="stable")[:most]
            learnt = {"vocabulary": counts.index.tolist(), "is_complete": not names.eq("").any()}
            learnt["is_covered"] = bool(counts.sum() > len(names) / 2)
        else:
            learnt = {"kind": kind_of(frame[name]), "origin": _origin(found, units)}
            learnt["is_complete"] = not np.isnan(found).any()
        schema.append(dataclasses.replace(column, **learnt))
    return schema


def _origin(values: np.ndarray, units: np.ndarray | None) -> float:
    """The middle of a column that lies so far from 0 that float32 would merge its values; or 0."""
    sample = values[:: len(values) // 20_000 + 1]
    distinct = np.unique(sample[np.abs(sample) < 1e37])
    middle = distinct[len(distinct) // 4 : len(distinct) - len(distinct) // 4]
    if len(middle) < 2:
        return 0.0
    is_coarse = np.spacing(np.abs(middle).astype("float32")).max() > 1e-5 * np.ptp(middle)
    merges = len(np.unique(middle.astype("float32"))) < 0.99 * len(middle)
    if not (is_coarse and merges):
        return 0.0
    shared = anonymity.shared_values(np.where(np.abs(values) < 1e37, values, np.nan), units)
    return float(np.median(np.unique(shared))) if len(shared) else 0.0


def kind_of(values: pd.Series) -> Kind:
    """Which of the quantities a column holds. It does not tell text from numbers."""
    if values.dtype.kind in "iuf":
        return "number"
    first = values.iloc[values.notna().argmax()]
    kinds = [kind for kind, types in _KINDS.items() if isinstance(first, types)]
    return kinds[0] if kinds else "number"


def as_matrix(schema: Sequence[Column], frame: pd.DataFrame) -> np.ndarray:
    """The frame's columns by name, each less its origin, as float32 in the schema's order."""
    matrix = np.empty((len(frame), len(schema)), "float32", order="F")
    for index, column in enumerate(schema):
        matrix[:, index] = column.numbers(frame[column.name]) - column.origin
    return np.ascontiguousarray(matrix)


def to_learn_from(
    schema: Sequence[Column], matrix: np.ndarray, units: np.ndarray | None
) -> np.ndarray:
    """What `as_matrix` gave, without the numbers that a model would give away."""
    is_number = np.array([column.vocabulary is None for column in schema])
    tamed = anonymity.without_lone_values(matrix, units)
    return tamed if is_number.all() else np.where(is_number, tamed, matrix)


def blanks(schema: Sequence[Column], matrix: np.ndarray) -> np.ndarray:
    """Which cells of `as_matrix` are empty in a column that every training row had.

    A column of text in which none of many rows has a known category is as good as empty.
    """
    is_blank = np.isnan(matrix) & np.array([column.is_complete for column in schema])
    if len(matrix) >= _ROWS_OF_A_BLANK_COLUMN:
        for index in np.flatnonzero([column.is_covered for column in schema]):
            is_blank[:, index] |= not np.any(matrix[:, index] > 0)
    return is_blank


def check_blanks(schema: Sequence[Column], matrix: np.ndarray) -> None:
    """A model has not learnt what such a cell means, and takes it for an average one."""
    counts = Counter[str]()
    for column, count in zip(schema, blanks(schema, matrix).sum(axis=0), strict=True):
        if count == len(matrix) >= _ROWS_OF_A_BLANK_COLUMN:
            what = "blank" if column.vocabulary is None else "blank, or holds a new category,"
            raise ValueError(
                f"The column {column.name!r} is {what} in all {count:,} rows, as it was not in "
                "training. Fill it in, or train a model without it."
            )
        counts[_BLANK.format(column.name)] = int(count)
    warn_of_unknowns(+counts, len(matrix), "X")


def is_unknown(column: Column, values: np.ndarray) -> np.ndarray:
    """Which cells of one column of `as_matrix` are empty, or hold no known category."""
    if column.vocabulary is None:
        return np.isnan(values)
    return np.isnan(values) | (values == 0) | (values == column.places([""]))


def unknowns(schema: Sequence[Column], matrix: np.ndarray) -> Counter[str]:
    """The number of rows of `as_matrix` that hold each kind of thing which training did not."""
    counts, is_empty = Counter[str](), np.ones(len(matrix), bool)
    for column, values, is_blank in zip(schema, matrix.T, blanks(schema, matrix).T, strict=True):
        is_empty &= is_unknown(column, values)
        if column.vocabulary is None:
            counts[_BLANK.format(column.name)] = int(is_blank.sum())
        elif column.vocabulary:
            counts[_UNSEEN.format(column.name)] = int(np.sum(~(values > 0)))
    return counts + Counter({"no feature has a known value": int(is_empty.sum())})


def warn_of_unknowns(counts: Counter[str], rows: int, source: str) -> None:
    """One warning, however many columns it concerns."""
    said = [
        f"In {n:,} of the {rows:,} rows of {source}, {what}." for what, n in counts.most_common(3)
    ]
    if len(counts) > len(said):
        said.append(f"So it is in {len(counts) - len(said):,} more columns.")
    if said:
        warn(" ".join(said))


def served_names(names: Sequence[str]) -> Iterator[str]:
    """A signature's names are those of arguments, and differ in more than their letter case."""
    taken = {"network"}
    for index, name in enumerate(names):
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        while not name[:1].isalpha() or name.lower() in taken or _is_reserved(name):
            name = f"column_{index}_{name}"
        taken.add(name.lower())
        yield name


def _is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or name == "self"
