"""Reading, splitting and storing, which all jobs share."""

import concurrent.futures
import pickle
import pickletools
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from people import people

import kmmd
from kmmd.frames import schema
from kmmd.jobs.workflow import reading, splitting, stored
from kmmd.jobs.workflow.encoding import encoding
from kmmd.jobs.workflow.roles import Roles
from kmmd.support.warning import collected, warn


def labelled(rows):
    frame, pay = people(rows)
    return frame.assign(y=pay > 0)


def test_copies_stay_on_one_side_and_count_once():
    again = np.random.default_rng(0).permutation(10_000) % 500
    roles = Roles(labelled(500).iloc[again], label="y", hide="sex")
    with pytest.warns(kmmd.MMDWarning, match="9,500 rows repeat"):
        training, test = roles.training_and_test(reading.classes, None, 0)
    assert not set(training.features.index) & set(test.features.index) and len(test) == 2000
    (stratum,) = test.strata
    assert stratum.independent.sum() == pytest.approx(100)


def test_training_rows_leave_the_test_rows_unless_rows_repeat_by_nature():
    def test_rows(frame):
        roles = Roles(frame[:1000], label="y", hide="sex")
        return roles.training_and_test(reading.classes, frame[100:], 0)[1]

    with pytest.warns(kmmd.MMDWarning, match="900 of the 1,000 test rows are copies"):
        assert test_rows(labelled(1100)).features.index.min() == 1000
    assert len(test_rows(labelled(1100)[["sex", "job", "town", "y"]])) == 1000


@given(st.integers(0, 2**31))
def test_the_order_of_the_rows_changes_no_split(seed):
    frame = labelled(120).assign(home=np.arange(120) // 2)
    tests = [
        splitting.set_aside(Roles(each, label="y", hide="sex", units="home").rows(None)[0], 0)[1]
        for each in (frame, frame.sample(frac=1, random_state=seed))
    ]
    assert tests[0].features.index.equals(tests[1].features.index)
    assert set(np.bincount(tests[0].units)) == {0, 2}


def test_every_nuisance_and_option_is_obeyed():
    frame = people(300)[0].assign(age=np.arange(300) % 52 + 18)
    one_hot = np.eye(3)[np.arange(300) % 3]
    rows, _ = reading.read(frame[["job"]], nuisance={"sex": frame.sex, "race": one_hot})
    assert {name: len(each.names) for name, each in rows.named.items()} == {"sex": 2, "race": 3}
    assert len(reading.read(frame, hide=["age"], continuous=True)[0].named["age"].names) == 4
    assert reading.read(frame, hide=frame.columns.isin(["job", "age"]))[1].hidden == ["job", "age"]
    assert "sex" not in reading.read(frame, nuisance=frame.sex)[0].features
    with pytest.raises(ValueError, match="differ in their pandas index"):
        reading.read(frame.drop(columns="sex"), nuisance=frame.sex[::-1])


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("rownames", np.arange(1, 301), False),
        ("n", np.arange(300), False),
        ("PatientID", np.random.default_rng(0).permutation(3000)[:300], False),
        ("paid", np.random.default_rng(0).permutation(3000)[:300], True),
        ("site_id", np.arange(300) % 7, True),
    ],
)
def test_a_column_that_only_numbers_the_rows_is_left_out(name, values, is_kept):
    with collected(shown=False) as told:
        rows, _ = reading.read(people(300)[0].assign(**{name: values}), hide="sex")
    assert (name in rows.features, not told) == (is_kept, is_kept)


@given(st.integers(0, 2**31), st.integers(1, 10), st.floats(0.1, 3))
def test_no_number_in_an_encoding_is_one_units(seed, repeats, skew):
    salary = np.exp(skew * np.random.default_rng(seed).normal(size=300)).astype("float32")
    frame = pd.DataFrame({"salary": salary, "name": [f"P{i}" for i in range(300)]})
    frame, units = (
        frame.iloc[np.repeat(np.arange(300), repeats)],
        np.repeat(np.arange(300), repeats),
    )
    columns = schema.infer(frame, units)
    matrix = schema.to_learn_from(columns, schema.as_matrix(columns, frame), units)
    layer = encoding(columns, matrix, units)
    assert columns[1].vocabulary == [] and not len(layer.indicators)
    assert len(layer.ramps) and not np.isin(layer.ramps[:, 1:3], salary).any()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """People with ten rows each, whose label needs the last digits of a large number."""
    random, person = np.random.default_rng(0), np.repeat(np.arange(150), 10)
    frame = pd.DataFrame({"person": person, "name": [f"Name{i}x" for i in person]})
    frame["sex"], frame["serial"] = person % 2, 100_000_001 + random.integers(0, 6, 1500)
    frame["y"] = frame.serial % 2
    with collected(shown=False):
        result = kmmd.hide(frame, "y", "sex", 1, units="person")
    result.save(folder := tmp_path_factory.mktemp("saved"))
    return result, folder, frame


def test_large_numbers_keep_their_last_digits_in_the_saved_model_too(saved):
    result, folder, frame = saved
    assert result.metrics["accuracy"] == 1 == kmmd.load(folder).score(frame, frame.y)
    served = tf.saved_model.load(folder / "saved_model")
    raw = {"name": tf.constant(frame.name.tolist()), "serial": tf.constant(frame.serial * 1.0)}
    np.testing.assert_array_equal(np.argmax(served.serve(raw), axis=1), frame.y)


def test_neither_a_folder_nor_a_pickle_holds_a_name_a_row_or_an_inner_class(saved):
    result, folder, _ = saved
    contents = [pickled := pickle.dumps(result)]
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        contents.append(path.read_bytes())
        if zipfile.is_zipfile(path):
            contents += map(zipfile.ZipFile(path).read, zipfile.ZipFile(path).namelist())
    assert not any(b"Name1" in each for each in contents)
    texts = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
    assert {text for text in texts if text.startswith(("kmmd", "pandas", "keras"))} == {"kmmd"}
    assert result.__getstate__()["state"]["_counts"]["sizes"].sum() == 300
    assert len(result.__getstate__()["state"]["_counts"]["sizes"]) <= 8


def test_a_url_is_no_path(saved):
    for write in (saved[0].save, saved[0].model.export):
        with pytest.raises(ValueError, match="is a URL"):
            write("ram://model")


def test_a_damaged_folder_is_named(saved, tmp_path):
    saved[0].save(tmp_path)
    (tmp_path / "estimator.npz").write_bytes(b"PK")
    with pytest.raises(ValueError, match="is damaged"):
        kmmd.load(tmp_path)


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(
    st.recursive(
        scalars,
        lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text("abc"), x),
        max_leaves=8,
    )
)
def test_plain_data_comes_back_from_a_file_as_it_was(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("stored") / "value.npz"
    stored.write(path, stored.to_plain([value, np.arange(3), np.array(["a", None])]))
    back, numbers, objects = stored.from_plain(stored.read(path))
    assert (back, numbers.tolist(), objects.tolist()) == (value, [0, 1, 2], ["a", None])


def test_threads_collect_only_their_own_warnings_and_touch_no_filter():
    def work(name):
        with collected(shown=False) as told:
            warn(name)
            kmmd.InvariantRegressor([0], 1, hidden_units=2).fit(x, x[:, 1])
        return told[0]

    x, before = np.random.default_rng(0).normal(size=(40, 2)), list(warnings.filters)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, "ab")) == ["a", "b"]
    assert not [f for f in warnings.filters if f not in before and f[2] is kmmd.MMDWarning]
    with pytest.warns(kmmd.MMDWarning):
        warn("still shown")
