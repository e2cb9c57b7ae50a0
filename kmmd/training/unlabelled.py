"""Keeping unlabelled rows out of the task's loss, and saying where they would count in a metric."""

from typing import Any

import keras
from keras import tree

from kmmd.support.warning import warn
from kmmd.training.datasets import is_dataset

#: A data set's name survives `map`, `prefetch` and the like, so it can carry this fact to `fit`.
_MARK = "kmmd_has_unlabelled_rows"


def weighted(x: Any, y: Any, known: Any) -> tuple[Any, Any, Any]:
    """The batch with weights that make the task's loss the mean over the rows marked `known`."""
    import tensorflow as tf  # on the JAX backend, only the batches need it

    weights = known * tf.cast(tf.size(known), "float32") / tf.maximum(tf.reduce_sum(known), 1)
    if all(len(part.shape) <= 2 for part in tree.flatten(y)):
        return x, y, weights
    # Keras adds one axis to the weights at most, and a mask or an image has more.
    return (
        x,
        y,
        tree.map_structure(
            lambda part: tf.reshape(weights, [-1] + [1] * max(len(part.shape) - 2, 0)), y
        ),
    )


def marked(dataset: Any) -> Any:
    import tensorflow as tf

    options = tf.data.Options()
    options.dataset_name = _MARK
    return dataset.with_options(options)


def warn_of_metrics(model: keras.Model, *datasets: Any) -> None:
    is_marked = any(
        hasattr(d, "options") and is_dataset(d) and d.options().dataset_name == _MARK
        for d in datasets
    )
    if is_marked and model.compiled and (model.get_compile_config() or {}).get("metrics"):
        warn(
            "The batches hold unlabelled rows, which `metrics` would count with a made-up target "
            "of 0. Pass them to compile as `weighted_metrics`, which leave those rows out."
        )
