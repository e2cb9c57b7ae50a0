"""Batches from one `tf.data` stream for each domain."""

import functools
from typing import Any

from keras import tree

from kmmd.support import checks
from kmmd.training import unlabelled as unlabelled_rows
from kmmd.training.datasets import Layout, is_dataset, parse


def domain_batches(
    labelled: Any,
    unlabelled: Any = (),
    *,
    batch_size: int = 128,
    steps: int | None = None,
    seed: int | None = None,
    shuffle_buffer: int = 4096,
) -> Any:
    """A dataset of `((x, groups), y, sample_weight)` with equally many rows of each domain.

    The domains are numbered in order, the labelled ones first. Each is shuffled, and starts again
    when it ends. An epoch goes on where the last one stopped, so a stream may be longer than an
    epoch, and larger than memory. Unlabelled rows get zeros for `y` and a sample weight of 0.

    >>> source = tf.data.Dataset.from_tensor_slices(([1.0, 2.0, 3.0], [0, 1, 0]))
    >>> target = tf.data.Dataset.from_tensor_slices([7.0, 8.0])
    >>> batches = kmmd.domain_batches(source, target, batch_size=4, steps=10)
    >>> (x, groups), y, sample_weight = next(batches.as_numpy_iterator())
    >>> groups.tolist(), sample_weight.tolist()
    ([0, 1, 0, 1], [2.0, 0.0, 2.0, 0.0])

    Args:
        labelled: A `tf.data` set of single rows `(x, y)`, or a list of them. Both may be nested.
            Axes of unknown length are padded with zeros within a batch.
        unlabelled: The same for sets of `x` alone.
        batch_size: Rounded down to a multiple of the number of domains.
        steps: Batches in an epoch. If all lengths are known, it defaults to one pass through the
            longest domain.
        seed: That of the order of the rows.
        shuffle_buffer: The rows of each domain that are held in memory to shuffle.

    Returns:
        A `tf.data` set of `steps` batches.

    Raises:
        ValueError: If there are fewer than two domains, one is empty, their rows differ in form,
            or a length is unknown and `steps` is not given.
    """
    import tensorflow as tf  # on the JAX backend, only the batches need it

    sources, targets = _datasets("labelled", labelled), _datasets("unlabelled", unlabelled)
    x_spec, y_spec = _specs(sources, targets)
    domains = [*sources, *targets]
    if len(domains) < 2 or checks.count("batch_size", batch_size) < len(domains):
        raise ValueError(
            "There must be two domains or more, and `batch_size` at least their number. "
            f"Received: {len(domains)} domain(s) and batch_size={batch_size}"
        )
    each = batch_size // len(domains)
    if steps is None:
        lengths = [int(domain.cardinality()) for domain in domains]
        if min(lengths) < 0:
            raise ValueError(
                "`steps` must say how long an epoch is, as a domain's length is unknown."
            )
        steps = -(-max(lengths) // each)

    def row(index: int, *element: Any) -> Any:
        if index < len(sources):
            return (element[0], index), element[1], 1.0
        blank = tree.map_structure(lambda s: tf.zeros([n or 1 for n in s.shape], s.dtype), y_spec)
        return (element if isinstance(x_spec, tuple) else element[0], index), blank, 0.0

    buffer, streams = checks.count("shuffle_buffer", shuffle_buffer), []
    for index, domain in enumerate(domains):
        own_seed = (
            None if seed is None else checks.count("seed", seed, 0) * len(domains) + index + 1
        )
        streams.append(domain.shuffle(buffer, own_seed).repeat().map(functools.partial(row, index)))
    # Domains alternate within a batch, so that every replica's shard holds them all.
    rows = tf.data.Dataset.choose_from_datasets(
        streams, tf.data.Dataset.range(len(domains)).repeat()
    )
    fixed = all(spec.shape.is_fully_defined() for spec in tree.flatten(rows.element_spec))
    batches = (rows.batch if fixed else rows.padded_batch)(each * len(domains), drop_remainder=True)
    batches = batches.map(unlabelled_rows.weighted)

    # One iterator serves all epochs. It has threads of its own, as the epoch's wait for it.
    options = tf.data.Options()
    options.threading.private_threadpool_size = 0
    with tf.device("CPU"):
        endless = iter(batches.prefetch(2).with_options(options))
    epoch = tf.data.Dataset.range(checks.count("steps", steps)).map(lambda _: endless.get_next())
    return unlabelled_rows.marked(epoch) if targets else epoch


def _datasets(name: str, given: Any) -> list[Any]:
    datasets = list(given) if isinstance(given, list | tuple) else [given]
    for index, dataset in enumerate(datasets):
        if not is_dataset(dataset):
            raise ValueError(
                f"`{name}` must be a tf.data set, or a list of them. Received: "
                f"{type(dataset).__name__}. For arrays, use kmmd.balanced_batches."
            )
        known = int(dataset.cardinality())
        if known == 0 or (known < 0 and not list(dataset.take(1))):
            raise ValueError(f"`{name}` must hold rows. Received: none in set {index}")
    return datasets


def _specs(sources: list[Any], targets: list[Any]) -> tuple[Any, Any]:
    """Those of `x` and `y`, which all domains must share."""
    if not sources:
        raise ValueError("`labelled` must hold a data set of rows (x, y). Received: none")
    first = parse("labelled", sources[0].element_spec, Layout.WITH_TARGETS)
    for name, form, spec, datasets in (
        ("labelled", "(x, y)", (first.x, first.y), sources),
        ("unlabelled", "x alone", first.x, targets),
    ):
        for dataset in datasets:
            if dataset.element_spec != spec:
                raise ValueError(
                    f"`{name}` must yield single rows of {form} like those of the first "
                    f"labelled set, {spec}. Received: {dataset.element_spec}"
                )
    return first.x, first.y
