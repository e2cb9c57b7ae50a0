"""The global batch under a `tf.distribute` strategy. On JAX, arrays are global already."""

import contextlib
import threading
from typing import Any

import keras
from keras import ops, tree

from kmmd.backend import Tensor, backend, keras_private
from kmmd.engine.batch import Batch, map_tensors
from kmmd.engine.estimate import Estimate, Plan
from kmmd.support.warning import warn

#: Its `model` is the one whose `compute_loss` this replica's thread is in.
_computing_loss = threading.local()


def running_model() -> keras.Layer | None:
    """The model that is computing its loss, or else the outermost layer being called."""
    return getattr(_computing_loss, "model", None) or keras_private.outermost_running_layer()


def _taking_turns() -> contextlib.AbstractContextManager[None]:
    # Replicas are threads that take turns at each collective, and they share each layer's list of
    # added losses. Unless a replica gets its own list back, it trains on another one's losses.
    several = backend.replica_count() > 1
    return keras_private.keeping_added_losses(running_model() if several else None)


def gather(tensors: Any) -> Any:
    """Nested tensors with the rows of all replicas. Gradients flow back to each."""
    if backend.replica_count() == 1:
        return tensors
    with _taking_turns():
        return map_tensors(backend.all_gather, tensors)


def whole(batch: Batch) -> Batch:
    """The batch of all replicas."""
    if backend.replica_count() == 1:
        return batch
    # A TPU gathers by multiplying with a mask, which would spread a NaN from a left-out row.
    return gather(Batch(tuple(sample.blanked() for sample in batch.samples)))


def estimate(plan: Plan, batch: Batch, *, draw: Tensor, diagnose: bool) -> Estimate:
    """For a `whole` batch, with its tiles dealt out to the devices."""
    with _taking_turns():
        return plan.estimate(batch, draw=draw, diagnose=diagnose, shared=True)


def shard_weight(rows: Tensor) -> Tensor:
    """This replica's rows over the mean of all replicas' rows: 1 where the shards are even."""
    shard_rows = ops.cast(rows, "float32")
    return shard_rows / ops.maximum(ops.mean(gather(shard_rows[None])), 1e-9)


class GlobalBatch(keras_private.BuildsOnFirstShard):
    """Makes a model's update on several replicas equal to its update on one device.

    `kmmd.Model` has it. A subclassed model takes it as `class Net(kmmd.GlobalBatch, keras.Model)`.
    """

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """Keras's loss, with each replica's gradient weighed by its share of the rows.

        Args:
            x: The replica's inputs.
            y: Its targets.
            y_pred: The model's outputs for them.
            sample_weight: The weights of its rows.
            training: Whether this is a training step.

        Returns:
            A scalar with the value that Keras would give.
        """
        compute = super().compute_loss  # type: ignore[misc]
        if backend.replica_count() == 1:
            return compute(x, y, y_pred, sample_weight, training)
        for part in tree.flatten(getattr(self, "loss", None)):
            if getattr(part, "reduction", None) in ("sum", "mean_with_sample_weight"):
                warn(f"reduction={part.reduction!r} is exact on even, unweighted shards only.")
        _computing_loss.model = self
        try:
            loss = compute(x, y, y_pred, sample_weight, training)
            factor = shard_weight(ops.shape(tree.flatten(x)[0])[0])
        finally:
            _computing_loss.model = None
        # Keras takes the mean of the shards' means. Weighing each by its rows makes that the mean
        # of the batch; terms that all replicas share are unchanged, as the factors average 1.
        # Only the gradient is weighed, since the logs already count rows.
        loss = ops.where(factor > 0, loss, 0)
        held = ops.stop_gradient(loss)
        return held + ops.cast(factor, ops.dtype(loss)) * (loss - held)
