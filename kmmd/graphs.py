"""Walking and replaying the graph of a functional or Sequential model."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import tree
from keras.src.models.functional import Functional


def producer(tensor: keras.KerasTensor) -> Any:
    """The node, that is the call of a layer or an operation, that made a symbolic tensor."""
    operation, index, _ = tensor._keras_history
    return operation._inbound_nodes[index]


def nodes_behind(tensors: Any) -> Iterator[Any]:
    """Each node that the tensors depend on, once."""
    pending, seen = [producer(x) for x in tree.flatten(tensors)], set()
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            pending += [producer(x) for x in node.input_tensors]


def has_graph(layer: Any) -> bool:
    if isinstance(layer, keras.Sequential):
        return layer._functional is not None
    return isinstance(layer, Functional)


def ends(model: keras.Model) -> tuple[Any, Any]:
    """A model's symbolic inputs and outputs, each in its structure."""
    if not has_graph(model):
        raise ValueError(
            "`model` must be a functional model, or a Sequential that starts with keras.Input. "
            f"Received: {model!r}. In a subclassed model, call the penalty layer in `call`."
        )
    graph = model._functional if isinstance(model, keras.Sequential) else model
    return graph.input, graph.output


def fresh(tensor: keras.KerasTensor) -> keras.KerasTensor:
    return keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype, name=tensor.name)


def replay(inputs: Any, outputs: Any, new_inputs: Any, call: Callable[..., Any]) -> Any:
    """The outputs for `new_inputs`, with `call(layer, *args, **kwargs)` in place of each call."""
    clone = keras.models.clone_model(
        keras.Model(inputs, outputs),
        new_inputs,
        clone_function=lambda layer: layer,
        call_function=call,
    )
    return clone.output


def layer_paths(model: keras.Model) -> list[tuple[str, ...]]:
    """The path of every layer, through nested models."""
    paths: list[tuple[str, ...]] = []
    for layer in model.layers:
        if not isinstance(layer, keras.layers.InputLayer):
            paths.append((layer.name,))
            if has_graph(layer):
                paths += [(layer.name, *path) for path in layer_paths(layer)]
    return paths


def find(model: keras.Model, name: str) -> tuple[str, ...]:
    """The path of the layer called `name`, or `outer/name`."""
    ends(model)
    paths = layer_paths(model)
    wanted = tuple(str(name).split("/"))
    found = [wanted] if wanted in paths else [p for p in paths if p[-len(wanted) :] == wanted]
    if len(found) != 1:
        problem = "names several layers. Use one of" if found else "is not a layer. The layers are"
        raise ValueError(f"{name!r} {problem}: {', '.join('/'.join(p) for p in found or paths)}")
    return found[0]
