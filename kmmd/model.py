"""A functional model with `add_loss`, and putting a penalty on a model that exists."""

import warnings
from typing import Any

import keras
from keras import ops, tree
from keras.src.models.functional import Functional

from kmmd import graphs, kernels, replicas
from kmmd.backend import Tensor
from kmmd.engine.health import MMDWarning
from kmmd.layers import MMDRegularization, Tie, penalties


class CompiledOnLoad:
    """Keras leaves a loaded model uncompiled where its class has a `compile` of its own."""

    def compile_from_config(self: Any, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)


class GlobalBatch:
    """Makes a model's update on several replicas equal to its update on one device.

    `kmmd.Model` has it. A subclassed model takes it as `class Net(kmmd.GlobalBatch, keras.Model)`.
    """

    weighs_shards = True

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        compute = super().compute_loss  # type: ignore[misc]
        if replicas.count() == 1:
            return compute(x, y, y_pred, sample_weight, training)
        for part in tree.flatten(getattr(self, "loss", None)):
            if getattr(part, "reduction", None) in ("sum", "mean_with_sample_weight"):
                message = f"reduction={part.reduction!r} is exact on even, unweighted shards only."
                warnings.warn(message, MMDWarning, stacklevel=2)
        with replicas.computing_loss(self):
            loss = compute(x, y, y_pred, sample_weight, training)
            factor = replicas.shard_weight(ops.shape(tree.flatten(x)[0])[0])
        # Keras takes the mean of the shards' means. Weighing each by its rows makes that the mean
        # of the batch; terms that all replicas share are unchanged, as the factors average 1.
        # Only the gradient is weighed, since the logs already count rows.
        loss = ops.where(factor > 0, loss, 0)
        held = ops.stop_gradient(loss)
        return held + ops.cast(factor, ops.dtype(loss)) * (loss - held)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # To learn the shapes, Keras averages the first batch's shards, which fails if they differ.
        strategy = getattr(self, "distribute_strategy", None)
        if iterator is not None and strategy and strategy.num_replicas_in_sync > 1:
            shards = next(next(iter(iterator))[-1])
            iterator, data_batch = None, strategy.experimental_local_results(shards)[0]
        super()._maybe_symbolic_build(iterator, data_batch)  # type: ignore[misc]


@kernels.register
class Model(GlobalBatch, CompiledOnLoad, Functional):
    """A functional `keras.Model` that has `add_loss` and is exact on several devices."""

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, name=name, **kwargs)
        self.output_names = [_untied(output)._keras_history[0].name for output in self.outputs]

    def add_loss(self, loss: Any) -> None:
        """Add what an `MMDRegularization` returned, or any symbolic scalar. Then `compile`."""
        if not isinstance(loss, keras.KerasTensor):
            keras.Layer.add_loss(self, loss)
            return
        penalty = isinstance(loss._keras_history[0], MMDRegularization)
        if not penalty and loss.shape != ():
            raise ValueError(
                "`loss` must be a scalar, or what an MMDRegularization returned, unchanged (scale "
                f"it with its `weight`). Received: a tensor of shape {loss.shape}"
            )
        nodes = list(graphs.nodes_behind(loss))
        inputs = {id(x) for x in self.inputs}
        for node in nodes:
            if node.is_input and id(node.outputs[0]) not in inputs:
                raise ValueError(
                    f"`loss` depends on the input '{node.operation.name}', which the model lacks. "
                    "Build it as kmmd.Model([x, groups], outputs)."
                )
        first, *others = self.outputs
        tied = Tie(add_loss=not penalty)(first, loss)
        outputs = tree.pack_sequence_as(self.output, [tied, *others])
        frozen = [layer for layer in self._flatten_layers() if not layer.trainable]
        Model.__init__(self, self.input, outputs, name=self.name)
        for layer in frozen:
            layer._trainable = False

    def compile(self, *args: Any, **kwargs: Any) -> None:
        self._refuse_lost_penalties()
        super().compile(*args, **kwargs)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_lost_penalties()
        return super().fit(*args, **kwargs)

    def _refuse_lost_penalties(self) -> None:
        """Keras prunes a layer whose result is unused, and would train without the penalty."""
        nodes = list(graphs.nodes_behind(self.outputs))
        mine = {id(node) for node in nodes}
        tensors = {id(x) for node in nodes for x in node.outputs} | {id(x) for x in self.inputs}
        for call in (call for node in nodes for call in node.operation._outbound_nodes):
            layer = call.operation
            if not isinstance(layer, MMDRegularization) or id(call) in mine:
                continue
            known = [id(x) in tensors for x in call.input_tensors]
            # A penalty whose result goes on may belong to another model made of the same tensors.
            if (all(known) and not penalties(self)) or (known[0] and not layer._outbound_nodes):
                raise ValueError(
                    f"The penalty '{layer.name}' was called, but its result is not part of the "
                    "model, so it would have no effect. Pass the result to model.add_loss, or on "
                    "to the next layer."
                )


def _untied(tensor: keras.KerasTensor) -> keras.KerasTensor:
    while isinstance(tensor._keras_history[0], Tie):
        tensor = graphs.producer(tensor).input_tensors[0]
    return tensor


def attach(
    base: keras.Model,
    layer: str,
    penalty: MMDRegularization | None = None,
    *,
    groups: keras.KerasTensor | None = None,
    labels: keras.KerasTensor | None = None,
) -> Model:
    """A model of `[x, groups]` that shares the weights of `base` and penalises one of its layers.

    Args:
        base: A functional or Sequential model, which is left as it is. Inputs in a list get the
            groups at its end, and inputs in a dict get the key `"groups"`.
        layer: The layer's name, or `outer/name` if nested models share it.
        penalty: By default `MMDRegularization()`.
        groups: A `keras.Input` for the groups, if they are not int32 ids or `base` has them.
        labels: A `keras.Input` for class labels, which makes the penalty class-conditional.
    """
    penalty = MMDRegularization() if penalty is None else penalty
    if not isinstance(penalty, MMDRegularization):
        raise ValueError(f"`penalty` must be an MMDRegularization. Received: {penalty!r}")
    path = graphs.find(base, layer)
    if groups is None:
        taken = {other.name for other in base._flatten_layers()}
        names = ("groups", *(f"groups_{i}" for i in range(1, len(taken) + 1)))
        groups = keras.Input((), dtype="int32", name=next(n for n in names if n not in taken))
    return _insert(base, path, penalty, [groups] if labels is None else [groups, labels])


def _widen(inputs: Any, extra: dict[str, Any]) -> Any:
    if isinstance(inputs, dict):
        return {**inputs, **extra}
    return [*(inputs if isinstance(inputs, list | tuple) else [inputs]), *extra.values()]


def _insert(
    base: keras.Model, path: tuple[str, ...], penalty: MMDRegularization, extras: list[Any]
) -> Model:
    inputs, outputs = graphs.ends(base)
    target = base.get_layer(path[0])
    calls = [node for node in graphs.nodes_behind(outputs) if node.operation is target]
    if len(calls) != 1 or (len(path) == 1 and len(calls[0].outputs) != 1):
        raise ValueError(
            f"The layer '{target.name}' must be called once and give one tensor. Put a "
            "keras.layers.Identity after the result that you mean, and name that."
        )
    is_output = any(graphs.producer(x) is calls[0] for x in tree.flatten(outputs))
    present = {id(x) for x in tree.flatten(inputs)}
    wide = _widen(inputs, {x.name: x for x in extras if id(x) not in present})
    copies = {id(x): graphs.fresh(x) for x in tree.flatten(wide)}
    given = [copies[id(x)] for x in extras]

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if layer is not target:
            return layer(*args, **kwargs)
        if len(path) > 1:
            inner = _insert(layer, path[1:], penalty, [graphs.fresh(x) for x in given])
            return inner(_widen(args[0], {x.name: x for x in given}), *args[1:], **kwargs)
        features = layer(*args, **kwargs)
        penalised = penalty(features, *given)
        return Tie()(features, penalised) if is_output else penalised  # keeps the output's name

    new_inputs = tree.map_structure(lambda x: copies[id(x)], wide)
    return Model(new_inputs, graphs.replay(wide, outputs, new_inputs, call), name=base.name)
