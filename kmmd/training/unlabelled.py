"""Keeping unlabelled rows out of the task's loss and its metrics."""

import contextlib
from typing import Any

import keras
from keras import tree

from kmmd.backend import keras_private
from kmmd.training.datasets import is_dataset

#: A data set's name survives `map`, `prefetch` and the like, so it can carry this fact to `fit`.
_MARK = "kmmd_has_unlabelled_rows"


def weighted(x: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The batch with its weights scaled to a mean of 1, so that the loss is their weighted mean."""
    import tensorflow as tf  # on the JAX backend, only the batches need it

    rows = tf.cast(tf.size(weights), "float32")
    weights = tf.math.divide_no_nan(weights * rows, tf.reduce_sum(weights))
    if all(len(part.shape) <= 2 for part in tree.flatten(y)):
        return x, y, weights

    def shaped_for(target: Any) -> Any:  # Keras adds one axis at most, and an image has more
        return tf.reshape(weights, [-1] + [1] * max(len(target.shape) - 2, 0))

    return x, y, tree.map_structure(shaped_for, y)


def marked(dataset: Any) -> Any:
    """The data set, with a mark that it holds unlabelled rows."""
    import tensorflow as tf

    options = tf.data.Options()
    options.dataset_name = _MARK
    return dataset.with_options(options)


def leave_out_of_metrics(model: keras.Model, *datasets: Any) -> None:
    """If a data set holds unlabelled rows, make the model's `metrics` its `weighted_metrics`.

    Otherwise they would count those rows, with a made-up target of 0.
    """
    if not model.compiled or not any(map(_is_marked, datasets)):
        return
    arguments = keras_private.compile_arguments(model)
    if not arguments["metrics"]:
        return
    if arguments["weighted_metrics"]:
        raise ValueError(
            "The batches hold unlabelled rows, which `metrics` would count with a made-up target "
            "of 0. Pass all metrics to compile as `weighted_metrics`, which leave those rows out."
        )
    strategy = getattr(model, "distribute_strategy", None)
    with strategy.scope() if strategy else contextlib.nullcontext():
        model.compile(**{**arguments, "metrics": None, "weighted_metrics": arguments["metrics"]})


def _is_marked(data: Any) -> bool:
    return is_dataset(data) and hasattr(data, "options") and data.options().dataset_name == _MARK
