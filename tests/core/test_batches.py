"""Reading `tf.data` sets, and making them from arrays."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse

from kmmd.training import batcher, datasets
from kmmd.training.datasets import Layout, Parts


@pytest.mark.parametrize(
    ("element", "layout", "expected"),
    [
        (("a", "b"), Layout.INPUTS, Parts(("a", "b"))),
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
    np.testing.assert_equal(datasets.first_rows(rows.padded_batch(2)), expected)


def test_the_text_of_an_endless_set_counts_towards_its_size(monkeypatch):
    monkeypatch.setattr(datasets, "MOST_BYTES", 3000)
    assert len(datasets.first_rows(tf.data.Dataset.from_tensors(["a" * 1000]).repeat())) == 3


def test_shuffled_batches_keep_rows_whole_and_take_each_once_a_pass():
    numbers = np.arange(10)
    arrays = ({"dense": numbers, "sparse": sparse.csr_matrix(np.diag(numbers + 1.0))}, -numbers)
    x, y = datasets.first_rows(batcher.shuffled_batches(arrays, 4, seed=0).take(5))
    first, second = x["dense"].reshape(2, 10)
    assert sorted(first) == sorted(second) == list(numbers) and list(first) != list(second)
    np.testing.assert_equal((x["sparse"], y), (np.diag(numbers + 1.0)[x["dense"]], -x["dense"]))
