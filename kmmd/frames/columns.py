"""Frames of any library as pandas, and a column of any type as numbers or as text."""

import datetime
import decimal
import numbers
import unicodedata
from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from kmmd.frames import annotated

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAY = 86_400
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_PLAIN_NUMBERS = ("boolean", "integer", "floating", "mixed-integer-float", "empty")
_QUANTITIES = (
    *(numbers.Real, np.bool_, decimal.Decimal, np.datetime64, pd.Period),
    *(datetime.date, datetime.time, datetime.timedelta),
)


def is_frame(x: Any) -> bool:
    """Whether `x` is AnnData, or a table of pandas, Polars or any library that Narwhals knows."""
    return (
        annotated.is_anndata(x)
        or isinstance(x, pd.DataFrame)
        or isinstance(_wrapped(x), nw.DataFrame)
    )


def to_pandas(x: Any, wanted: Collection[str] = ()) -> Any:
    """A frame or a series of any library, or a masked matrix, as that of pandas.

    All else is returned as it is. Names with several levels are joined, as in `height_mean`.
    AnnData gives the `wanted` features beside its default ones.
    """
    if annotated.is_anndata(x):
        return annotated.to_frame(x, wanted)
    if isinstance(x, pd.DataFrame) and isinstance(x.columns, pd.MultiIndex):
        return x.set_axis(["_".join(filter(None, map(str, name))) for name in x.columns], axis=1)
    if isinstance(x, pd.DataFrame | pd.Series):
        return x
    if np.ma.isMaskedArray(x) and x.ndim == 2 and np.ma.is_masked(x):
        return pd.DataFrame(x.data).mask(x.mask)
    if isinstance(x, pa.Table):  # Narwhals would refuse a repeated name in words of its own
        return _from_arrow(x)
    wrapped = _wrapped(x)
    if isinstance(wrapped, nw.Series):
        return to_series(wrapped.to_arrow(), None, wrapped.name or None)
    return _from_arrow(wrapped.to_arrow()) if isinstance(wrapped, nw.DataFrame) else x


def to_series(array: Any, index: pd.Index | None, name: Any) -> pd.Series:
    """An Arrow array as a column of pandas."""
    values = _from_arrow(pa.table({"": array}))[""].rename(name)
    return values if index is None else values.set_axis(index)


def numbers_or_text(values: pd.Series) -> np.ndarray:
    """A column as float64 with NaN for a missing value, or else as text with None for one.

    Booleans are 0 and 1. Dates and periods are seconds since 1970 in UTC, times are seconds since
    midnight, and durations are seconds. Text is in Unicode's composed form, NFC. A categorical
    column of whole numbers is text, since its numbers are only names.

    Raises:
        TypeError: If the column holds lists or structs. `vectors.spread` makes columns of vectors.
    """
    dtype = values.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _of_arrow(values)
    if isinstance(dtype, pd.CategoricalDtype):
        if dtype.categories.dtype.kind in "iu" or isinstance(dtype.categories, pd.IntervalIndex):
            return as_text(values)
        levels = numbers_or_text(pd.Series(dtype.categories, name=values.name))
        missing = None if levels.dtype == object else np.nan
        return np.append(levels, np.array([missing]))[values.cat.codes.to_numpy()]
    if isinstance(dtype, pd.IntervalDtype):
        return numbers_or_text(pd.Series(values.array.mid))
    if isinstance(dtype, pd.PeriodDtype):
        starts = values.array.asfreq("s", "start")
        return np.where(values.isna(), np.nan, starts.asi8)
    if dtype.kind in "mM":
        return _seconds(pa.array(values))
    if isinstance(dtype, pd.StringDtype):
        return as_text(values)
    if dtype.kind in "biuf" or pd.api.types.infer_dtype(values) in _PLAIN_NUMBERS:
        return values.to_numpy("float64", na_value=np.nan)
    codes, distinct = _factorized(values)
    if all(isinstance(value, _QUANTITIES) for value in distinct):
        return np.array([*map(_number, distinct), np.nan])[codes]
    return as_text(values)


def as_text(values: pd.Series) -> np.ndarray:
    """A column of any type as names, with None for a missing one."""
    codes, distinct = _factorized(values)
    return np.array([*map(_name, distinct), None], object)[codes]


def _wrapped(x: Any) -> Any:
    return nw.from_native(x, pass_through=True, allow_series=True)


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    """With no value rounded: neither a large integer beside a null, nor a time's nanoseconds."""

    def kept_in_arrow(kind: pa.DataType) -> pd.ArrowDtype | None:
        is_exact = pa.types.is_time(kind) or pa.types.is_decimal(kind)
        return pd.ArrowDtype(kind) if is_exact or pa.types.is_nested(kind) else None

    # What pandas once noted of the columns' types and its index may be out of date.
    table = table.drop_columns([x for x in table.column_names if x.startswith("__index_level_")])
    table = table.replace_schema_metadata()
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):  # Arrow 16 cannot convert Polars's unsigned indices
            signed = pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            table = table.set_column(place, field.name, table.column(place).cast(signed))
    return table.to_pandas(
        date_as_object=False, integer_object_nulls=True, types_mapper=kept_in_arrow
    )


def _of_arrow(values: pd.Series) -> np.ndarray:
    array = pa.array(values)
    kind = array.type
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return _seconds(array)
    if pa.types.is_decimal(kind):  # by way of text, which gives the nearest float
        return array.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
    if pa.types.is_nested(kind):
        return as_text(values)
    return numbers_or_text(to_series(array, None, values.name))


def _seconds(array: pa.Array) -> np.ndarray:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks = array.cast(pa.int32() if array.type.bit_width == 32 else pa.int64())
    ticks = ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return ticks / _PER_SECOND[array.type.unit]


def _factorized(values: pd.Series) -> tuple[np.ndarray, list[Any]]:
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise TypeError(
            f"The column {values.name!r} holds lists or structs, but each argument must be a "
            "string or a number, or a vector of numbers. Give each entry a column of its own."
        ) from None
    return codes, distinct.tolist()


def _name(value: Any) -> str:
    """1.0 is "1", since a missing value beside it turns 1 into 1.0."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value))


def _number(value: Any) -> float:
    match value:
        case datetime.datetime():
            zoned = value if value.tzinfo else value.replace(tzinfo=datetime.UTC)
            return zoned.timestamp()
        case datetime.date():
            return (value - _EPOCH.date()).days * _DAY
        case datetime.time():
            return _number(datetime.datetime.combine(_EPOCH, value))
        case datetime.timedelta():
            return value.total_seconds()
        case np.datetime64():
            return _number(value - np.datetime64(0, "s"))
        case np.timedelta64():
            return value / np.timedelta64(1, "s")
        case pd.Period():
            return value.asfreq("s", "start").ordinal
    return float(value)
