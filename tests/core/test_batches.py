"""Reading `tf.data` sets, and making them from arrays."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import kmmd
from kmmd.training import batcher, batches, datasets
from kmmd.training.datasets import Layout, Parts


def first_rows(dataset):
    return datasets.joined(datasets.first_batches(dataset))


@pytest.mark.parametrize(
    ("element", "layout", "expected"),
    [
        ((("x", "g"), "y"), Layout.WITH_TARGETS, Parts(("x", "g"), "y")),
        (("x", "g"), Layout.WITH_GROUPS, Parts("x", groups="g")),
        (("x", "g", "c"), Layout.WITH_GROUPS, Parts("x", groups="g", labels="c")),
        ((("x", "g"), "y", "w"), Layout.FOR_PENALTY, Parts("x", "y", "w", "g")),
        ((("a", "b", "g"), "y"), Layout.FOR_PENALTY, Parts(["a", "b"], "y", groups="g")),
        (((("a", "b"), "g"), "y"), Layout.FOR_PENALTY, Parts(["a", "b"], "y", groups="g")),
        ((("x", "g", "c"), "y"), Layout.FOR_CLASS_PENALTY, Parts("x", "y", None, "g", "c")),
        (({"x": 1, "groups": "g"}, "y"), Layout.FOR_PENALTY, Parts({"x": 1}, "y", groups="g")),
    ],
)
def test_an_element_is_taken_apart(element, layout, expected):
    assert datasets.parse("data", element, layout) == expected


@pytest.mark.parametrize("element", [np.zeros(2), ("x", "y"), (("x", "g"), "y"), ("x",) * 4])
def test_an_element_of_another_layout_is_refused(element):
    with pytest.raises(ValueError, match=r"`data` must yield \(\(x, groups, labels\), y\)"):
        datasets.parse("data", element, Layout.FOR_CLASS_PENALTY)


def test_batches_of_different_lengths_join_as_one_padded_batch_would():
    rows = tf.data.Dataset.range(1, 6).map(
        lambda n: {"tokens": tf.range(1, n + 1), "words": tf.fill([n, 6 - n], "é"), "n": n}
    )
    apart = datasets.first_batches(rows.padded_batch(2))
    assert [batch["tokens"].shape for batch in apart] == [(2, 2), (2, 4), (1, 5)]
    expected = next(rows.padded_batch(5).as_numpy_iterator())
    np.testing.assert_equal(first_rows(rows.padded_batch(2)), expected)


def test_the_text_of_an_endless_set_counts_towards_its_size(monkeypatch):
    monkeypatch.setattr(datasets, "MOST_BYTES", 3000)
    assert len(first_rows(tf.data.Dataset.from_tensors(["a" * 1000]).repeat())) == 3


def test_shuffled_batches_keep_rows_whole_and_take_each_once_a_pass():
    numbers = np.arange(10)
    arrays = ({"dense": numbers, "sparse": sparse.csr_matrix(np.diag(numbers + 1.0))}, -numbers)
    x, y = first_rows(batcher.shuffled_batches(arrays, 4, seed=0).take(5))
    first, second = x["dense"].reshape(2, 10)
    assert sorted(first) == sorted(second) == list(numbers) and list(first) != list(second)
    np.testing.assert_equal((x["sparse"], y), (np.diag(numbers + 1.0)[x["dense"]], -x["dense"]))


@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=4), st.integers(1, 900), st.integers(5, 130)
)
def test_rows_of_unknown_group_keep_their_share_of_the_task(known, unknown, size):
    groups = np.repeat([*range(len(known)), -1], [*known, unknown])
    rows = np.arange(len(groups))
    (seen, ids), _, weight = first_rows(kmmd.balanced_batches(rows, rows, groups, size, seed=0))
    assert set(seen) == set(rows) and (ids == groups[seen]).all()
    for batch, weights in zip(ids.reshape(-1, size), weight.reshape(-1, size), strict=True):
        assert weights[batch < 0].sum() / size == pytest.approx(unknown / len(rows), rel=1e-4)
        (each,) = set(np.bincount(batch[batch >= 0], minlength=len(known)))
        assert each >= max(min(8, size // (2 * len(known))), 1)


def test_batches_need_a_known_group_and_room_for_the_unknown():
    with pytest.raises(ValueError, match="all are unknown"):
        kmmd.balanced_batches(np.zeros(3), np.zeros(3), [-1] * 3)
    with pytest.raises(ValueError, match="one more for the rows whose group is unknown"):
        kmmd.balanced_batches(np.zeros(3), np.zeros(3), [0, 1, -1], 2)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([0, -1, 1], [1, 0, 1]),
        ([-1, -1], [0, 0]),
        ([-2, -1, 0, 1], [1, 1, 1, 1]),
        ([-1.0, 1.0, np.nan], [1, 1, 0]),
        ([-1.0, 0.0, 0.5], [1, 1, 1]),
    ],
)
def test_minus_one_marks_a_row_only_among_classes_from_zero(y, expected):
    assert batches.labelled_rows(y).tolist() == expected


def test_metrics_leave_out_unlabelled_rows():
    base = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, name="out")])
    base.set_weights([np.ones((1, 1))])
    model, optimizer = kmmd.attach(base, "out"), keras.optimizers.SGD(0.0)
    data = kmmd.balanced_batches(
        np.float32([[1], [2], [50], [60]]), [2, 5, np.nan, np.nan], [0, 0, 1, 1], 4
    )
    model.compile(optimizer, "mse", metrics=["mae"])
    assert model.fit(data, shuffle=False, verbose=0).history["mae"] == [2]
    assert model.optimizer is optimizer
    model.compile(optimizer, "mse", metrics=["mae"], weighted_metrics=["mse"])
    with pytest.raises(ValueError, match="all metrics to compile as `weighted_metrics`"):
        model.evaluate(data)
