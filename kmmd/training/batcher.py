"""Rows of arrays as `tf.data` batches, in an order that NumPy draws."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import tree
from scipy import sparse


def batches_of(arrays: Any, orders: Callable[[], Iterator[np.ndarray]], size: int) -> Any:
    """A data set whose elements have the structure of `arrays`.

    Args:
        arrays: Arrays or CSR matrices with equally many rows, in tuples or dicts.
        orders: Called for each pass. It yields row numbers of shape `(batches, size)`, for many
            batches at a time, since each call into Python costs more than a small batch.
        size: The rows in a batch.
    """
    import tensorflow as tf  # on the JAX backend, only the batches need it

    readers = tree.map_structure(_reader, arrays)
    signature = tf.TensorSpec((None, size), "int64")
    rows = tf.data.Dataset.from_generator(orders, output_signature=signature).unbatch()
    return rows.map(lambda numbers: tree.map_structure(lambda read: read(numbers), readers))


def one_pass(arrays: Any, size: int, *, shuffle: bool) -> Any:
    """Batches that hold each row once, as Keras makes them of arrays. The last may be smaller."""
    import tensorflow as tf

    readers, count = tree.map_structure(_reader, arrays), len(tree.flatten(arrays)[0])
    rows = tf.data.Dataset.range(count)
    rows = (rows.shuffle(count) if shuffle else rows).batch(size)
    return rows.map(lambda numbers: tree.map_structure(lambda read: read(numbers), readers))


def shuffled_batches(arrays: Any, size: int, seed: int, weights: np.ndarray | None = None) -> Any:
    """Endless batches of `arrays`, which pass through the rows in a new order each time.

    With `weights`, each pass holds a row about as often as its weight over their mean.
    """
    import tensorflow as tf

    rows = tree.flatten(arrays)[0].shape[0]
    ends = np.arange(1, rows + 1) if weights is None else np.cumsum(weights) / np.mean(weights)

    def draw_pass(random: np.random.Generator) -> np.ndarray:
        chosen = np.searchsorted(ends, np.arange(rows) + random.random(), "right")
        return random.permutation(np.minimum(chosen, rows - 1))

    def orders() -> Iterator[np.ndarray]:
        random, passes = np.random.default_rng(seed), -(-50 * size // rows)
        while True:
            order = np.concatenate([draw_pass(random) for _ in range(passes)])
            yield order[: len(order) // size * size].reshape(-1, size)

    options = tf.data.Options()
    options.autotune.enabled = False  # closing the iterator would wait for the tuner to wake up
    return batches_of(arrays, orders, size).prefetch(10).with_options(options)


def map_arrays(function: Callable[[Any], Any], values: Any) -> Any:
    """The function of an array, or of each in a dict or a list. A list of numbers is one array."""
    if isinstance(values, dict):
        return {key: map_arrays(function, part) for key, part in values.items()}
    is_sequence = isinstance(values, list | tuple) and len(values) > 0
    if is_sequence and all(getattr(part, "shape", None) for part in values):
        return [function(part) for part in values]
    return function(values)


def _reader(values: Any) -> Callable[[Any], Any]:
    """A function from row numbers to those rows. A sparse matrix stays sparse until then."""
    import tensorflow as tf

    with tf.device("CPU"):
        if not sparse.issparse(values):
            return functools.partial(tf.gather, tf.constant(values))
        starts = values.indptr.astype("int64")
        columns = tf.RaggedTensor.from_row_splits(values.indices.astype("int64"), starts)
        entries = tf.RaggedTensor.from_row_splits(values.data, starts)

    def read(rows: Any) -> Any:
        taken = tf.gather(columns, rows)
        places = tf.stack([taken.value_rowids(), taken.values], axis=1)
        return tf.scatter_nd(
            places, tf.gather(entries, rows).values, (rows.shape[0], values.shape[1])
        )

    return read
