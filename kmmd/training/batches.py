"""`tf.data` batches that hold every group."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from kmmd.inputs import categories
from kmmd.support import checks


def balanced_batches(
    x: Any,
    y: Any,
    groups: Any,
    batch_size: int = 128,
    *,
    labelled: Any = None,
    steps: int | None = None,
    seed: int | None = None,
) -> Any:
    """A dataset of `((x, groups), y, sample_weight)` with the same number of rows of each group.

    Each group goes through its rows in a new random order, and a small group repeats. Unlabelled
    rows count for the penalty alone: their `y` is replaced by 0, and the sample weights make the
    task loss the mean over the labelled rows. Pass metrics as `weighted_metrics` to match.

    >>> batches = kmmd.balanced_batches(np.zeros((9, 2)), np.zeros(9), [0] * 7 + [1] * 2, 4)
    >>> (x, groups), y, sample_weight = next(batches.as_numpy_iterator())
    >>> groups.tolist()
    [0, 1, 0, 1]

    Args:
        x: An array or a SciPy sparse matrix, or a list of them for a model of several inputs.
        y: The targets.
        groups: An id or a name for each row, or one-hot rows. Names become ids in sorted order.
        batch_size: Rounded down to a multiple of the number of groups.
        labelled: Which rows have a label. By default all but those where `y` is NaN, or is -1 in
            a vector of class ids.
        steps: Batches in an epoch. By default, enough to go once through the largest group.
    """
    import tensorflow as tf  # on the JAX backend, nothing else needs it

    several = isinstance(x, list | tuple) and all(hasattr(part, "shape") for part in x)
    parts = [
        part.tocsr() if sparse.issparse(part) else np.asarray(part)
        for part in (x if several else [x])
    ]
    y, groups = checks.numeric("y", y), categories.column("groups", groups)
    checks.has_rows("x", parts[0].shape)
    if labelled is None:
        labelled = ~np.isnan(y).reshape(len(y), -1).any(axis=1)
        if y.dtype.kind == "i" and y.size == len(y):
            labelled &= y.ravel() != -1
    labelled = np.asarray(labelled, bool)
    named = [("y", y), ("groups", groups), ("labelled", labelled), *(("x", p) for p in parts)]
    for name, values in named:
        checks.same_rows(name, values.shape[0] if values.shape else 0, parts[0].shape[0])
    y = y.copy()
    y[~labelled] = 0

    strata = categories.checked("groups", groups).ids
    # Ids stay as they are, unless they are names or would not fit the model's int32.
    if groups.dtype.kind not in "biuf" or groups.max() >= 2**31:
        groups = strata
    order = np.argsort(strata, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    if checks.count("batch_size", batch_size) < len(members):
        raise ValueError(
            f"`batch_size` must be at least the number of groups, {len(members)}. "
            f"Received: {batch_size}"
        )
    each = batch_size // len(members)
    steps = -(-max(map(len, members)) // each) if steps is None else checks.count("steps", steps)
    random = np.random.default_rng(seed)

    def epoch() -> Iterator[np.ndarray]:
        needed = steps * each
        streams = [
            np.concatenate([random.permutation(m) for _ in range(-(-needed // len(m)))])[:needed]
            for m in members
        ]
        # Groups alternate within a batch, so that every replica's shard holds them all.
        yield np.stack(streams, axis=1).reshape(steps, -1)

    size = each * len(members)
    readers = [_reader(values) for values in (*parts, groups, y, labelled.astype("float32"))]

    def batch(rows: Any) -> tuple[Any, ...]:
        *given, targets, known = (read(rows) for read in readers)
        return tuple(given), targets, known * size / tf.maximum(tf.reduce_sum(known), 1)

    signature = tf.TensorSpec((steps, size), "int64")
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=signature).unbatch()
    return dataset.map(batch).apply(tf.data.experimental.assert_cardinality(steps))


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
