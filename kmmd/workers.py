"""Training under `MultiWorkerMirroredStrategy`, where Keras's own `fit` fails."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.backend import backend
from kmmd.editing import tasks
from kmmd.support import checks, files
from kmmd.support.resume import Checkpoint
from kmmd.training import unlabelled
from kmmd.training.global_batch import GlobalBatch


def fit(
    model: keras.Model,
    dataset: Any | Callable[[int], Any],
    *,
    epochs: int,
    checkpoint: files.PathLike,
    verbose: bool = True,
) -> list[dict[str, float]]:
    """Train on all workers, from the last checkpoint if there is one.

    >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="out")])
    >>> model = kmmd.attach(base, "out")
    >>> model.compile("sgd", "mse")
    >>> batches = kmmd.balanced_batches(np.eye(2, dtype="float32"), [0.0, 1.0], [0, 1], 2)
    >>> len(kmmd.workers.fit(model, batches, epochs=2, checkpoint="saved", verbose=False))
    2

    Args:
        model: A `kmmd.Model`, built and compiled inside the strategy's scope.
        dataset: Global batches, the same and in the same order on every worker. It may be a
            function from the epoch's number to a dataset: a restart then sees the same batches.
        epochs: How many in all, with those that the checkpoint holds.
        checkpoint: A folder that every worker can read. The chief writes to it after each epoch.
        verbose: Whether the chief prints a line for each epoch.

    Returns:
        The logs of each epoch that this call ran.

    Raises:
        ValueError: On the JAX backend; if the model is no compiled `kmmd.Model`; or if the
            checkpoint belongs to another model, or differs between the workers.
    """
    backend.require_tensorflow(
        ValueError("kmmd.workers.fit needs TensorFlow. On JAX, use keras.distribution.")
    )
    import tensorflow as tf

    checks.count("epochs", epochs)
    if not (model.compiled and issubclass(type(model), GlobalBatch)):
        raise ValueError(f"`model` must be a compiled kmmd.Model. Received: {model!r}")
    strategy = model.distribute_strategy
    if not model.optimizer.built:
        with strategy.scope():
            model.optimizer.build(model.trainable_variables)
    variables = [*model.variables, *model.optimizer.variables]
    variables = [v for v in variables if v.synchronization != "on_read"]
    is_chief = strategy.extended.should_checkpoint
    step = tf.function(lambda batch: strategy.run(model.train_step, args=(batch,)))
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    history = []

    def train(start: int) -> Iterator[int]:
        """Yields the number of finished epochs after each."""
        starts = strategy.gather(strategy.run(tf.function(lambda: tf.constant([start]))), axis=0)
        if len(set(starts.numpy())) > 1:
            raise ValueError(
                f"The workers found different checkpoints in {checkpoint}, at epochs "
                f"{starts.numpy().tolist()}. It must be a folder that they all share."
            )
        for epoch in range(start, epochs):
            batches = dataset(epoch) if callable(dataset) else dataset
            unlabelled.leave_out_of_metrics(model, batches)
            batches = tasks.graph_batches(model, batches)
            model.reset_metrics()
            for batch in strategy.experimental_distribute_dataset(batches.with_options(options)):
                step(batch)
            history.append({name: float(x) for name, x in model.get_metrics_result().items()})
            yield epoch + 1
            if is_chief and verbose:
                logs = ", ".join(f"{name} {value:.4g}" for name, value in history[-1].items())
                print(f"Epoch {epoch + 1}/{epochs}: {logs}", flush=True)

    read, write = functools.partial(_restore, variables), functools.partial(_save, variables)
    path = files.local_path(checkpoint) / "checkpoint.npz"
    Checkpoint(path, read, write if is_chief else None).resume(lambda: 0, train)
    return history


def _save(variables: list[keras.Variable], path: Path, epochs: int) -> None:
    np.savez(path, *(variable.numpy() for variable in variables), epoch=epochs)


def _restore(variables: list[keras.Variable], path: Path) -> int:
    """Load the checkpoint, and return the number of finished epochs."""
    with np.load(path) as saved:
        values = [saved[f"arr_{i}"] for i in range(len(saved.files) - 1)]
        if [value.shape for value in values] != [tuple(v.shape) for v in variables]:
            raise ValueError(f"{path} belongs to another model or optimizer. Use another folder.")
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return int(saved["epoch"])
