"""`tf.data` batches that hold every group."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import tree
from scipy import sparse

from kmmd.inputs import categories
from kmmd.support import checks
from kmmd.support.warning import warn
from kmmd.training import batcher, unlabelled


def balanced_batches(
    x: Any,
    y: Any,
    groups: Any,
    batch_size: int = 128,
    *,
    labelled: Any = None,
    labels: Any = None,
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
        x: An array, a frame or a SciPy sparse matrix; or a list or a dict of them.
        y: The targets, or a list or a dict of them.
        groups: An id or a name for each row, or one-hot rows. Names become ids in sorted order.
        batch_size: Rounded down to a multiple of the number of groups.
        labelled: Which rows have a label. By default all but those where `y` is NaN, or is -1 in
            a vector of class ids.
        labels: Classes or their probabilities, for a model to which `attach` gave a labels input.
            The batches then hold `(x, groups, labels)`. A class of -1 or NaN is unknown.
        steps: Batches in an epoch. By default, enough to go once through the largest group.
        seed: That of the order of the rows.

    Returns:
        A `tf.data` set of `steps` batches, with a new order in each epoch.

    Raises:
        ValueError: If the arguments differ in their rows, a row's group is missing, or
            `batch_size` is under the number of groups.
    """
    import tensorflow as tf  # on the JAX backend, nothing else needs it

    # A list with an entry for each row is one array of targets, and not one for each output.
    by_row = isinstance(y, list | tuple) and len(y) == len(groups)
    x, targets = (
        _arrays(x),
        _nested(functools.partial(checks.numeric, "y"), np.asarray(y) if by_row else y),
    )
    groups, shape = categories.column("groups", groups), tree.flatten(x)[0].shape
    checks.has_rows("x", shape)
    per_row = [("x", part) for part in tree.flatten(x)] + [
        ("y", part) for part in tree.flatten(targets)
    ]
    for name, part in [*per_row, ("groups", groups), ("labelled", labelled), ("labels", labels)]:
        if part is not None:
            checks.same_rows(name, np.shape(part)[0] if np.shape(part) else 0, shape[0])
    labelled = labelled_rows(targets) if labelled is None else np.asarray(labelled, bool)
    targets = tree.map_structure(lambda part: _zeroed(part, ~labelled), targets)
    classes = [] if labels is None else [_classes(labels, ~labelled & (labels is y))]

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

    inputs = (*x, groups, *classes) if isinstance(x, list) else (x, groups, *classes)
    arrays = (inputs, tree.lists_to_tuples(targets), labelled.astype("float32"))
    dataset = batcher.batches_of(arrays, epoch, each * len(members))
    dataset = dataset.map(unlabelled.weighted).apply(tf.data.experimental.assert_cardinality(steps))
    return dataset if labelled.all() else unlabelled.marked(dataset)


def labelled_rows(y: Any) -> np.ndarray:
    """All but those where a target is NaN, or is -1 in a vector of class ids."""
    found = []
    for part in tree.flatten(_nested(np.asarray, y)):
        known = (
            ~np.isnan(part).reshape(len(part), -1).any(axis=1)
            if part.dtype.kind == "f"
            else np.ones(len(part), bool)
        )
        values = (
            part.ravel()[known]
            if part.size == len(part) and part.dtype.kind in "if"
            else np.zeros(0)
        )
        if np.any(values == -1) and part.dtype.kind == "i":
            known = values != -1
            if not np.any(values == 0):
                warn(
                    f"{np.sum(~known):,} rows with a `y` of -1 count as unlabelled, and no row has "
                    "a `y` of 0. If -1 is a class, number the classes from 0, or pass `labelled`."
                )
        elif np.any(values == -1) and values.min() == -1 and np.array_equal(values, values.round()):
            warn(
                f"{np.sum(values == -1):,} rows have a `y` of -1.0, which as a float is a target. "
                "To mark them as unlabelled, use NaN or integers, or pass `labelled`."
            )
        found.append(known)
    return np.all(found, axis=0)


def _nested(function: Callable[[Any], Any], values: Any) -> Any:
    """Apply a function to an array, or to each in a dict or list. Lists of numbers are arrays."""
    if isinstance(values, dict):
        return {key: _nested(function, part) for key, part in values.items()}
    if (
        isinstance(values, list | tuple)
        and values
        and all(getattr(part, "shape", None) for part in values)
    ):
        return [function(part) for part in values]
    return function(values)


def _arrays(x: Any) -> Any:
    def array(values: Any) -> Any:
        if sparse.issparse(values):
            return values.tocsr()
        found = np.asarray(values)
        if found.dtype.kind in "OT" and all(isinstance(value, str) for value in found.flat):
            return found.astype(object)
        return checks.numeric("x", values) if found.dtype.kind not in "US" else found

    return _nested(array, x)


def _zeroed(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    values = values.copy()
    values[rows] = 0
    return values


def _classes(labels: Any, withheld: np.ndarray) -> np.ndarray:
    """As the penalty takes them: with -1, or a row of zeros, where the class is unknown."""
    values = np.asarray(labels)
    if values.ndim == 2 and values.shape[1] > 1:
        return _zeroed(np.nan_to_num(values).astype("float32"), withheld)
    values = np.nan_to_num(values, nan=-1) if values.dtype.kind == "f" else values
    return np.where(withheld, -1, categories.categories("labels", values).ids).astype("int32")
