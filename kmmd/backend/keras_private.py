"""The private names of Keras that kmmd needs. They are used here and nowhere else."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras
from keras.src.backend.common import global_state, masking
from keras.src.models.functional import Functional

#: A call of a layer or of an operation in a functional model's graph.
Node = Any

__all__ = ["Functional"]


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer and all layers inside it."""
    return list(layer._flatten_layers())


def producer(tensor: keras.KerasTensor) -> Node:
    """The node that made a symbolic tensor."""
    operation, index, _ = tensor._keras_history
    return operation._inbound_nodes[index]


def consumers(operation: keras.Operation) -> list[Node]:
    """The nodes that take any result of the operation, in any model or in none."""
    return list(operation._outbound_nodes)


def graph_of(layer: Any) -> keras.Model | None:
    """The functional model that a layer is or, for a built Sequential, that it wraps."""
    if isinstance(layer, keras.Sequential):
        return layer._functional
    return layer if isinstance(layer, Functional) else None


def freeze_alone(layers: Iterable[keras.Layer]) -> None:
    """Mark layers as frozen. The public `trainable` would freeze the layers inside them too."""
    for layer in layers:
        layer._trainable = False


def mask_of(tensor: Any) -> Any:
    """The mask that an earlier layer, such as an `Embedding`, has put on a tensor; or None."""
    return masking.get_keras_mask(tensor)


def holds_value(variable: keras.Variable) -> bool:
    """False while `fit` on JAX has taken the value for itself."""
    return variable._value is not None


def is_called_by_fit(arguments: dict[str, Any]) -> bool:
    """Whether `evaluate` got these keyword arguments from `fit`, which has prepared its data."""
    return bool(arguments.get("_use_cached_eval_dataset"))


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """What the model was compiled with, as the objects themselves and not their configs."""
    return {**model._compile_config.config, "optimizer": model.optimizer}


def outermost_running_layer() -> keras.Layer | None:
    call = global_state.get_global_attribute("current_call_ctx")
    return call.entry_layer if call else None


@contextlib.contextmanager
def keeping_added_losses(model: keras.Layer | None) -> Iterator[None]:
    """After the block, each layer has the added losses that it had before."""
    before = [(layer, list(layer._losses)) for layer in (all_layers(model) if model else [])]
    yield
    for layer, losses in before:
        layer._losses[:] = losses


class BuildsOnFirstShard:
    """To learn the shapes, `fit` averages the first batch's shards, which fails if they differ."""

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        strategy = getattr(self, "distribute_strategy", None)
        if iterator is not None and strategy and strategy.num_replicas_in_sync > 1:
            shards = next(next(iter(iterator))[-1])
            iterator, data_batch = None, strategy.experimental_local_results(shards)[0]
        super()._maybe_symbolic_build(iterator, data_batch)  # type: ignore[misc]


class BuildsItself:
    """For a model that is built when it is made, and whose `call` does not take `fit`'s batches.

    Before the first step, Keras would call it on a batch to build its loss.
    """

    def _symbolic_build(self: Any, iterator: Any = None, data_batch: Any = None) -> None:
        if self.optimizer is not None and not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)


class UnlistedLogs:
    """Keeps some logs out of the lists that `evaluate` and `train_on_batch` return."""

    unlisted_logs: tuple[str, ...] = ()

    def _flatten_metrics_in_order(self, logs: dict[str, Any]) -> Any:
        listed = {name: value for name, value in logs.items() if name not in self.unlisted_logs}
        return super()._flatten_metrics_in_order(listed)  # type: ignore[misc]
