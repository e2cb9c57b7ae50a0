"""The global batch under a `tf.distribute` strategy. On JAX, arrays are global already."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import keras
from keras.src.backend.common import global_state

from kmmd import backend

if backend.NAME == "tensorflow":
    import tensorflow as tf

_local = threading.local()


def count() -> int:
    """How many replicas share the batch of the step that is running."""
    context = tf.distribute.get_replica_context() if backend.NAME == "tensorflow" else None
    return context.num_replicas_in_sync if context else 1


def index() -> Any:
    return tf.distribute.get_replica_context().replica_id_in_sync_group if count() > 1 else 0


def running_model() -> keras.Layer | None:
    """The outermost layer being called, or the model inside `computing_loss`."""
    call = global_state.get_global_attribute("current_call_ctx")
    return getattr(_local, "model", None) or (call and call.entry_layer)


@contextlib.contextmanager
def computing_loss(model: keras.Layer) -> Iterator[None]:
    _local.model = model
    try:
        yield
    finally:
        _local.model = None


def gather(tensors: Any) -> Any:
    """Nested tensors with the rows of all replicas. Gradients flow back to each."""
    if count() == 1:
        return tensors
    # Replicas are threads that take turns at each gather, and they share each layer's list of
    # added losses. Unless a replica gets its own list back, it trains on another one's losses.
    model = running_model()
    lists = [(layer, list(layer._losses)) for layer in model._flatten_layers()] if model else []
    context = tf.distribute.get_replica_context()
    flat = [
        tf.ensure_shape(context.all_gather(tf.identity(x), axis=0), [None, *x.shape[1:]])
        for x in tf.nest.flatten(tensors)
    ]
    for layer, losses in lists:
        layer._losses[:] = losses
    return tf.nest.pack_sequence_as(tensors, flat)


def shard_weight(rows: Any) -> Any:
    """This replica's rows over the mean of all replicas' rows: 1 where the shards are even."""
    mine = keras.ops.cast(rows, "float32")
    return mine / keras.ops.maximum(keras.ops.mean(gather(mine[None])), 1e-9)
