"""`tf.data` batches that hold every group."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import tree
from scipy import sparse

from kmmd.engine.inputs import categories
from kmmd.support import checks
from kmmd.support.warning import warn
from kmmd.training import batcher, unlabelled
from kmmd.training.batcher import map_arrays
from kmmd.training.datasets import TrainingIds

#: Where most rows have no known group, a batch still gets this many of each group to compare.
FEWEST_ROWS = 8


def balanced_batches(
    x: Any,
    y: Any,
    groups: Any,
    batch_size: int = 128,
    *,
    labelled: Any = None,
    labels: Any = None,
    within_class: bool = False,
    steps: int | None = None,
    seed: int | None = None,
) -> Any:
    """A dataset of `((x, groups), y, sample_weight)` with the same number of rows of each group.

    Each group goes through its rows in a new random order, and a small group repeats. Unlabelled
    rows count for the penalty alone: their `y` is replaced by 0, and the sample weights make the
    task loss the mean over the labelled rows. A `kmmd.Model` leaves them out of its metrics too.

    Rows whose group is unknown, marked by a negative id, count for the task alone. They keep the
    share of the task loss that they have of the data, and the known groups divide the rest.

    >>> batches = kmmd.balanced_batches(np.zeros((9, 2)), np.zeros(9), [0] * 7 + [1] * 2, 4)
    >>> (x, groups), y, sample_weight = next(batches.as_numpy_iterator())
    >>> groups.tolist()
    [0, 1, 0, 1]

    Args:
        x: An array, a frame or a SciPy sparse matrix; or a list or a dict of them.
        y: The targets, or a list or a dict of them.
        groups: An id or a name for each row, or one-hot rows. Names become ids in sorted order.
        batch_size: Where every row's group is known, it is rounded down to a multiple of the
            number of groups, or of pairs with `within_class`.
        labelled: Which rows have a label. By default all but those where `y` is NaN, or is -1 in
            a vector of class ids.
        labels: Classes or their probabilities, for a model to which `attach` gave a labels input.
            The batches then hold `(x, groups, labels)`. A class of -1 or NaN is unknown.
        within_class: True for equally many rows of each pair of a class and a group, so that the
            group tells nothing of the class. The classes are those of `labels`, or else of `y`.
        steps: Batches in an epoch. By default, enough to see every row.
        seed: That of the order of the rows.

    Returns:
        A `tf.data` set of `steps` batches, with a new order in each epoch.

    Raises:
        ValueError: If the arguments differ in their rows, a row's group is missing,
            `batch_size` is under the number of groups, or a `y` of -1 could be either a target
            or the mark of an unlabelled row.
    """
    import tensorflow as tf  # on the JAX backend, nothing else needs it

    # A list with an entry for each row is one array of targets, and not one for each output.
    by_row = isinstance(y, list | tuple) and len(y) == len(groups)
    x = _arrays(x)
    targets = map_arrays(functools.partial(checks.numeric, "y"), np.asarray(y) if by_row else y)
    groups, shape = categories.column("groups", groups), tree.flatten(x)[0].shape
    checks.has_rows("x", shape)
    per_row = [("x", part) for part in tree.flatten(x)] + [
        ("y", part) for part in tree.flatten(targets)
    ]
    for name, part in [*per_row, ("groups", groups), ("labelled", labelled), ("labels", labels)]:
        if part is not None:
            checks.same_rows(name, np.shape(part)[0] if np.shape(part) else 0, shape[0])
    labelled = labelled_rows(targets, groups) if labelled is None else np.asarray(labelled, bool)
    targets = tree.map_structure(lambda part: _zeroed(part, ~labelled), targets)
    classes = [] if labels is None else [_classes(labels, ~labelled & (labels is y))]

    strata, names = categories.checked("groups", groups)
    # Ids stay as they are, unless they are names or would not fit the model's int32.
    if groups.dtype.kind not in "biuf" or groups.max() >= 2**31:
        groups = strata
    if not isinstance(within_class, bool | np.bool_):
        raise ValueError(f"`within_class` must be True or False. Received: {within_class!r}")
    if within_class:
        strata = _pairs(strata, classes[0] if classes else _classes_of_targets(targets, labelled))
    order = np.argsort(strata, kind="stable")
    unknown, *members = np.split(order, np.searchsorted(strata[order], range(strata.max() + 1)))
    if not members:
        raise ValueError("`groups` must name the group of some rows. Received: all are unknown")
    sizes, weights = _batch_shares(members, unknown, batch_size)
    pools = list(zip([*members, unknown], sizes, strict=False))
    if steps is None:
        steps = max(-(-len(rows) // size) for rows, size in pools)
    checks.count("steps", steps)
    # Groups alternate within a batch, so that every replica's shard holds them all.
    places = np.argsort(np.concatenate([np.arange(size) / size for size in sizes]), kind="stable")
    random = np.random.default_rng(seed)

    def draw(rows: np.ndarray, size: int) -> np.ndarray:
        passes = [random.permutation(rows) for _ in range(-(-steps * size // len(rows)))]
        return np.concatenate(passes)[: steps * size].reshape(steps, size)

    def epoch() -> Iterator[np.ndarray]:
        yield np.hstack([draw(rows, size) for rows, size in pools])[:, places]

    inputs = (*x, groups, *classes) if isinstance(x, list) else (x, groups, *classes)
    arrays = (inputs, tree.lists_to_tuples(targets), labelled * weights)
    dataset = batcher.batches_of(arrays, epoch, sum(sizes))
    dataset = dataset.map(unlabelled.weighted).apply(tf.data.experimental.assert_cardinality(steps))
    dataset = dataset if labelled.all() else unlabelled.marked(dataset)
    dataset.training_ids = TrainingIds(names)
    return dataset


def _pairs(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A number from 0 for each pair of a group and a class, or -1 where either is unknown."""
    if classes.ndim == 2:
        classes = np.where(classes.any(axis=1), classes.argmax(axis=1), -1)
    is_known, pairs = (groups >= 0) & (classes >= 0), np.full(len(groups), -1)
    present, pairs[is_known] = np.unique(
        np.c_[classes, groups][is_known], axis=0, return_inverse=True
    )
    if len(present) and len(present) == len(np.unique(present[:, 0])):
        raise ValueError(
            "`within_class` needs a class that has rows of two groups. Received: the class always "
            "tells the group, so nothing can tell a shortcut from the task."
        )
    every = np.prod([len(np.unique(ids)) for ids in present.T])
    if lacking := every - np.sum(np.bincount(pairs[is_known]) >= FEWEST_ROWS):
        warn(
            f"{lacking:,} pair(s) of a class and a group have under {FEWEST_ROWS} rows. A model "
            "will memorise so few, and where a pair has none, the group still tells the class."
        )
    return pairs


def _classes_of_targets(targets: Any, labelled: np.ndarray) -> np.ndarray:
    """Those of the first output, where -1 may be a class like any other."""
    values = tree.flatten(targets)[0].reshape(len(labelled), -1)
    if values.shape[1] == 1:
        values = values - min(values.min(), 0)
        checks.every_row("y", values % 1 == 0, "classes, for `within_class`", values)
    return _classes(values, ~labelled)


def _batch_shares(
    members: list[np.ndarray], unknown: np.ndarray, batch_size: int
) -> tuple[list[int], np.ndarray]:
    """The rows in a batch of each group and then of no known group, and a weight for every row.

    The weights give the rows of unknown group the share of the task's loss that they have of the
    data, whatever share of the batch they get.
    """
    groups, known = len(members), sum(map(len, members))
    least = groups + bool(len(unknown))
    if checks.count("batch_size", batch_size) < least:
        reason = ", and one more for the rows whose group is unknown" if len(unknown) else ""
        raise ValueError(
            f"`batch_size` must be at least the number of groups, {groups}{reason}. With "
            f"`within_class`, each pair of a class and a group counts. Received: {batch_size}"
        )
    weights = np.ones(known + len(unknown), "float32")
    if not len(unknown):
        return [batch_size // groups] * groups, weights
    by_share = batch_size * known // (len(weights) * groups)
    each = max(by_share, min(FEWEST_ROWS, batch_size // (2 * groups)), 1)
    rest = batch_size - each * groups
    weights[unknown] = (len(unknown) / rest) / (known / (each * groups))
    return [*[each] * groups, rest], weights


def labelled_rows(y: Any, groups: Any = None) -> np.ndarray:
    """Which rows have a label: those with no NaN among their targets, and no class id of -1."""
    parts = tree.flatten(map_arrays(np.asarray, y))
    return np.all([_has_label(part, np.asarray(groups)) for part in parts], axis=0)


def _has_label(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    known = np.ones(len(targets), bool)
    if targets.dtype.kind == "f":
        known = ~np.isnan(targets).reshape(len(targets), -1).any(axis=1)
    if targets.size != len(targets) or targets.dtype.kind not in "if":
        return known
    values = np.unique(targets.ravel()[known])
    if not len(values) or values[0] != -1 or np.any(values % 1):
        return known  # they are not class ids with a -1 among them
    counts_from_zero = 0 in values or len(values) == 1
    is_marked = targets.ravel() == -1
    # As for a new domain, the mark may fill some groups and stand in no other.
    fills_groups = groups.shape == is_marked.shape and set(groups[is_marked]).isdisjoint(
        groups[~is_marked]
    )
    if targets.dtype.kind == "i" and (counts_from_zero or fills_groups):
        return ~is_marked
    if targets.dtype.kind == "f" and 0 not in values:
        return known
    raise ValueError(
        "It is not clear whether a `y` of -1 is a target or marks an unlabelled row. It is a mark "
        "among integer classes from 0, and NaN is one among floats. Use one of those, or pass "
        f"`labelled`. Received: {targets.dtype} values such as {values[:4].tolist()}"
    )


def _arrays(x: Any) -> Any:
    def array(values: Any) -> Any:
        if sparse.issparse(values):
            return values.tocsr()
        rows = np.asarray(values)
        if rows.dtype.kind in "OT" and all(isinstance(value, str) for value in rows.flat):
            return rows.astype(object)
        return checks.numeric("x", values) if rows.dtype.kind not in "US" else rows

    return map_arrays(array, x)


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
