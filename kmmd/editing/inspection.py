"""Where a model's penalties sit, and whether they can work there."""

from collections.abc import Iterator
from typing import Any

import keras
from keras import tree

from kmmd.backend.keras_private import Node, consumers, graph_of, producer
from kmmd.editing import connectors, graphs
from kmmd.editing.graphs import LayerPath
from kmmd.support.warning import warn
from kmmd.training.penalty import Penalty, penalties


def refuse_lost_penalties(model: keras.Model) -> None:
    """Keras prunes a layer whose result is unused, and would train without the penalty."""
    nodes = list(graphs.upstream_nodes(model.outputs))
    in_model = {id(node) for node in nodes}
    tensors = {id(x) for node in nodes for x in node.outputs} | {id(x) for x in model.inputs}
    for call in (call for node in nodes for call in consumers(node.operation)):
        layer = call.operation
        if not isinstance(layer, Penalty) or id(call) in in_model:
            continue
        known = [id(x) in tensors for x in call.input_tensors]
        # A penalty whose result goes on may belong to another model made of the same tensors.
        if (all(known) and not penalties(model)) or (known[0] and not consumers(layer)):
            raise ValueError(
                f"The penalty '{layer.name}' was called, but its result is not part of the "
                "model, so it would have no effect. Pass the result to model.add_loss, or on "
                "to the next layer."
            )


def warn_of_frozen_penalties(model: keras.Model) -> None:
    for name in dict.fromkeys(_frozen_penalties(model)):
        warn(
            f"{name}: no trainable weight comes before the features that it penalises, so it can "
            "change nothing. Put it on a later layer, or unfreeze an earlier one."
        )


def _frozen_penalties(model: keras.Model) -> Iterator[str]:
    """For a model whose inputs depend on no trainable weight."""

    def is_frozen(tensors: Any) -> bool:
        nodes = graphs.upstream_nodes(tensors)
        return not any(getattr(node.operation, "trainable_weights", None) for node in nodes)

    for node in graphs.upstream_nodes(graphs.Graph.of(model).outputs):
        if isinstance(node.operation, Penalty) and is_frozen(_features(node)):
            yield node.operation.name
        elif graph_of(node.operation) and is_frozen(node.input_tensors):
            yield from _frozen_penalties(node.operation)


def _features(call: Node) -> Any:
    return call.arguments.args[0] if call.arguments.args else call.arguments.kwargs["features"]


def penalty_paths(model: keras.Model) -> list[LayerPath]:
    """The path of each penalty, from the inputs on."""
    return [p for p in graphs.layer_paths(model) if isinstance(graphs.layer_at(model, p), Penalty)]


def penalised_layers(model: keras.Model, path: LayerPath) -> list[str]:
    """The names of the layers whose results the penalty at `path` takes as features."""
    model = graphs.layer_at(model, path[:-1])
    penalty, names = model.get_layer(path[-1]), []
    for node in graphs.upstream_nodes(graphs.Graph.of(model).outputs):
        if node.operation is penalty:
            names.append([_source(x) for x in tree.flatten(_features(node))])
    order = [layer.name for layer in model.layers]
    names.sort(key=lambda call: order.index(call[0]) if call[0] in order else 0)
    return [name for call in names for name in call]


def _source(tensor: keras.KerasTensor) -> str:
    node = producer(connectors.untied(tensor))
    return (
        _source(node.input_tensors[0])
        if isinstance(node.operation, Penalty)
        else node.operation.name
    )
