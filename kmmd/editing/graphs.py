"""Walking and replaying the graph of a functional or Sequential model."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
from keras import tree

from kmmd.backend.keras_private import Node, graph_of, producer

#: The names of the nested models that lead to a layer, and then the layer's.
LayerPath = tuple[str, ...]


class Graph(NamedTuple):
    """Symbolic inputs and outputs, each in its structure."""

    inputs: Any
    outputs: Any

    @classmethod
    def of(cls, model: keras.Model) -> "Graph":
        graph = graph_of(model)
        if graph is None:
            raise ValueError(
                "`model` must be a functional model, or a Sequential that starts with keras.Input. "
                f"Received: {model!r}. In a subclassed model, call the penalty layer in `call`."
            )
        return cls(graph.input, graph.output)

    def replay(self, call: Callable[..., Any], inputs: Any = None) -> "Graph":
        """On new inputs, with `call(layer, *args, **kwargs)` in place of each call of a layer."""
        inputs = tree.map_structure(fresh, self.inputs) if inputs is None else inputs
        clone = keras.models.clone_model(
            keras.Model(*self), inputs, clone_function=lambda layer: layer, call_function=call
        )
        return Graph(inputs, clone.output)


def upstream_nodes(tensors: Any) -> Iterator[Node]:
    """Each node that the tensors depend on, once."""
    pending, seen = [producer(x) for x in tree.flatten(tensors)], set()
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            pending += [producer(x) for x in node.input_tensors]


def fresh(tensor: keras.KerasTensor) -> keras.KerasTensor:
    """A new input like this one."""
    return keras.Input(
        batch_shape=tensor.shape,
        dtype=tensor.dtype,
        name=tensor.name,
        sparse=tensor.sparse,
        ragged=tensor.ragged,
        optional=is_optional(tensor),
    )


def only(inputs: Any, places: Sequence[int]) -> Any:
    """The inputs at these places of the flattened ones. A dict keeps its keys."""
    flat = tree.flatten(inputs)
    if len(places) == len(flat):
        return inputs
    if isinstance(inputs, dict):
        kept = {id(flat[place]) for place in places}
        own = {
            key: [i for i, x in enumerate(tree.flatten(part)) if id(x) in kept]
            for key, part in inputs.items()
        }
        return {key: only(inputs[key], inside) for key, inside in own.items() if inside}
    return [flat[place] for place in places] if len(places) > 1 else flat[places[0]]


def is_optional(tensor: keras.KerasTensor) -> bool:
    return bool(getattr(producer(tensor).operation, "optional", False))


def layer_paths(model: keras.Model) -> list[LayerPath]:
    """The path of every layer, through nested models."""
    Graph.of(model)
    paths: list[LayerPath] = []
    for layer in model.layers:
        if not isinstance(layer, keras.layers.InputLayer):
            paths.append((layer.name,))
            if graph_of(layer):
                paths += [(layer.name, *path) for path in layer_paths(layer)]
    return paths


def layer_at(model: keras.Model, path: LayerPath) -> Any:
    return functools.reduce(keras.Model.get_layer, path, model)


def find(model: keras.Model, name: str) -> LayerPath:
    """The path of the layer called `name`, or `outer/name`."""
    paths = layer_paths(model)
    wanted = tuple(str(name).split("/"))
    matches = [wanted] if wanted in paths else [p for p in paths if p[-len(wanted) :] == wanted]
    if len(matches) != 1:
        problem = (
            "names several layers. Use one of" if matches else "is not a layer. The layers are"
        )
        raise ValueError(f"{name!r} {problem}: {', '.join('/'.join(p) for p in matches or paths)}")
    return matches[0]


def only_call(model: keras.Model, path: LayerPath) -> Node:
    """The one call in the model of the first layer on the path."""
    layer = model.get_layer(path[0])
    calls = [node for node in upstream_nodes(Graph.of(model).outputs) if node.operation is layer]
    if len(calls) != 1 or (len(path) == 1 and len(calls[0].outputs) != 1):
        raise ValueError(
            f"The layer '{layer.name}' must be called once and give one tensor. Put a "
            "keras.layers.Identity after the result that you mean, and name that."
        )
    return calls[0]


def tap(model: keras.Model, paths: Sequence[LayerPath]) -> tuple[Graph, list[Any]]:
    """A copy of the model's graph, and in it the first result of the layer at each path."""
    results: dict[LayerPath, Any] = {}

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        deeper = [path for path in paths if len(path) > 1 and path[0] == layer.name]
        if deeper:
            inner, inside = tap(layer, [path[1:] for path in deeper])
            opened = keras.Model(inner.inputs, [inner.outputs, *inside], name=layer.name)
            result, *inside = opened(*args, **kwargs)
            results.update({**dict(zip(deeper, inside, strict=True)), **results})
        else:
            result = layer(*args, **kwargs)
        results.setdefault((layer.name,), result)
        return result

    return Graph.of(model).replay(call), [results[path] for path in paths]
