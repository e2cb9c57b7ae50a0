"""Every column type of pandas, Polars and Arrow means what it says."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression

from kmmd.frames import schema
from kmmd.frames.columns import is_frame, numbers_or_text, to_pandas
from kmmd.jobs.workflow.encoding import encoding

DAY, LAST_DAY = 86_400, 253_402_214_400
ARROW = [
    (pa.bool_(), True, 1),
    (pa.uint8(), 7, 7),
    (pa.int64(), -7, -7),
    (pa.float32(), 0.5, 0.5),
    (pa.decimal128(9, 2), Decimal("1.10"), 1.1),
    (pa.date32(), dt.date(9999, 12, 31), LAST_DAY),
    (pa.date64(), dt.date(1600, 1, 1), -11_676_096_000),
    (pa.timestamp("us"), dt.datetime(9999, 12, 31), LAST_DAY),
    (pa.timestamp("ns", "Asia/Tokyo"), dt.datetime(1970, 1, 2, tzinfo=dt.UTC), DAY),
    (pa.time32("s"), dt.time(1, 2), 3720),
    (pa.time64("ns"), dt.time(0, 0, 1, 500_000), 1.5),
    (pa.duration("ms"), dt.timedelta(days=-2), -2 * DAY),
    (pa.string(), "e\u0301", "é"),
    (pa.large_binary(), "é".encode(), "é"),
    (pa.dictionary(pa.int8(), pa.string()), "a", "a"),
]


def check(values, expected):
    found = numbers_or_text(values)
    if isinstance(expected, str):
        assert found.tolist() == [expected, None]
    else:
        np.testing.assert_array_equal(found, np.array([expected, np.nan]), strict=True)


@pytest.mark.parametrize(("kind", "value", "expected"), ARROW, ids=lambda x: str(x)[:20])
def test_every_arrow_type_in_every_library(kind, value, expected):
    table = pa.table({"x": pa.array([value, None], kind)})
    for frame in (table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert is_frame(frame) and not is_frame(frame["x"])
        check(to_pandas(frame)["x"], expected)
        check(to_pandas(frame["x"]), expected)
    check(pd.Series([value, None], dtype=object), expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([3, None], dtype="Int8"), 3),
        (pd.Series([True, None], dtype="boolean"), 1),
        (pd.Series([True, pd.NA], dtype=object), 1),
        (pd.Series(["9999-12-31", None], dtype="period[D]"), LAST_DAY),
        (pd.Series([pd.Period("1970-02"), None], dtype=object), 31 * DAY),
        (pd.Series([np.datetime64("1970-01-02"), None], dtype=object), DAY),
        (pd.Series([dt.date(1970, 1, 2), None], dtype="category"), DAY),
        (pd.Series([pd.Interval(1.0, 2.0), None]), 1.5),
        (pd.Series(pd.Categorical([5, None])), "5"),
        (pd.Series(["5", None], dtype="string"), "5"),
    ],
)
def test_the_types_of_pandas_alone(values, expected):
    check(values, expected)


@pytest.mark.parametrize("value", [[1, 2], {"a": 1}])
def test_lists_and_structs_are_refused(value):
    table = pa.table({"x": [value]})
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        with pytest.raises(TypeError, match="'x' holds lists or structs"):
            numbers_or_text(to_pandas(frame)["x"])


def test_nothing_is_rounded_and_all_else_is_unchanged():
    assert to_pandas(pl.Series("id", [2**53 + 1, None]))[0] == 2**53 + 1
    for other in (np.zeros((2, 2)), {"a": [1]}, [1], None, pd.Series([1])):
        assert to_pandas(other) is other and not is_frame(other)


def test_a_long_tail_is_encoded_finely_enough_in_a_small_table():
    z = np.random.default_rng(0).normal(size=400)
    frame = pd.DataFrame({"even": z, "tail": np.exp(3 * z), "low tail": -np.exp(3 * z)})

    def ramps_of(name):
        matrix = frame[[name]].to_numpy("float32")
        return np.asarray(encoding(schema.infer(frame[[name]]), matrix)(matrix))

    assert ramps_of("even").shape[1] == 1
    for name in ("tail", "low tail"):
        assert LinearRegression().fit(ramps_of(name), z).score(ramps_of(name), z) > 0.95
