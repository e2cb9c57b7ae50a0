"""Training under `MultiWorkerMirroredStrategy`, where Keras's own `fit` fails."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd import backend, checks, files


def fit(
    model: keras.Model,
    dataset: Any | Callable[[int], Any],
    *,
    epochs: int,
    checkpoint: files.PathLike,
    verbose: bool = True,
) -> list[dict[str, float]]:
    """Train on all workers, from the last checkpoint if there is one. Returns each epoch's logs.

    Args:
        model: A `kmmd.Model`, built and compiled inside the strategy's scope.
        dataset: Global batches, the same and in the same order on every worker. It may be a
            function from the epoch's number to a dataset: a restart then sees the same batches.
        checkpoint: A folder that every worker can read. The chief writes to it after each epoch.
    """
    if backend.NAME != "tensorflow":
        raise ValueError("kmmd.workers.fit needs TensorFlow. On JAX, use keras.distribution.")
    import tensorflow as tf

    checks.count("epochs", epochs)
    if not (model.compiled and getattr(model, "weighs_shards", False)):
        raise ValueError(f"`model` must be a compiled kmmd.Model. Received: {model!r}")
    strategy = model.distribute_strategy
    if not model.optimizer.built:
        with strategy.scope():
            model.optimizer.build(model.trainable_variables)
    state = [v for v in (*model.variables, *model.optimizer.variables)]
    state = [v for v in state if v.synchronization != "on_read"]
    path = Path(checkpoint) / "checkpoint.npz"
    start = _restore(path, state)
    starts = strategy.gather(strategy.run(tf.function(lambda: tf.constant([start]))), axis=0)
    if len(set(starts.numpy())) > 1:
        raise ValueError(
            f"The workers found different checkpoints in {checkpoint}, at epochs "
            f"{starts.numpy().tolist()}. It must be a folder that they all share."
        )

    step = tf.function(lambda batch: strategy.run(model.train_step, args=(batch,)))
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    history = []
    for epoch in range(start, epochs):
        batches = dataset(epoch) if callable(dataset) else dataset
        model.reset_metrics()
        for batch in strategy.experimental_distribute_dataset(batches.with_options(options)):
            step(batch)
        history.append({name: float(x) for name, x in model.get_metrics_result().items()})
        if strategy.extended.should_checkpoint:
            with files.replacing(path) as scratch:
                np.savez(scratch, *(v.numpy() for v in state), epoch=epoch + 1)
            if verbose:
                logs = ", ".join(f"{name} {value:.4g}" for name, value in history[-1].items())
                print(f"Epoch {epoch + 1}/{epochs}: {logs}", flush=True)
    return history


def _restore(path: Path, state: list[keras.Variable]) -> int:
    """Load the checkpoint, if any, and return the number of finished epochs."""
    if not path.exists():
        return 0
    with np.load(path) as saved:
        values = [saved[f"arr_{i}"] for i in range(len(saved.files) - 1)]
        if [value.shape for value in values] != [tuple(v.shape) for v in state]:
            raise ValueError(f"{path} belongs to another model or optimizer. Use another folder.")
        for variable, value in zip(state, values, strict=True):
            variable.assign(value)
        return int(saved["epoch"])
