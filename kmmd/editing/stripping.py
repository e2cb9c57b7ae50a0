"""Taking the penalties out of a model."""

from typing import Any, NamedTuple

import keras
from keras import tree

from kmmd.backend.keras_private import all_layers, graph_of
from kmmd.editing import graphs, inspection
from kmmd.editing.connectors import Tie
from kmmd.editing.graphs import Graph
from kmmd.support.warning import warn
from kmmd.training.global_batch import GlobalBatch
from kmmd.training.penalty import Penalty


def strip(model: keras.Model) -> keras.Model:
    """A plain `keras.Model` that shares the weights, without the penalties and their inputs.

    >>> base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, name="hidden")])
    >>> kmmd.strip(kmmd.attach(base, "hidden")).input_shape
    (None, 3)
    """
    return _without_penalties(functional(model)).model


def feature_model(model: keras.Model, layer: str | None = None) -> keras.Model:
    """A plain model from the input to the penalised features, or to the layer of that name.

    Where several layers are penalised it takes the first, and a warning says which that is.

    >>> base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, name="hidden")])
    >>> kmmd.feature_model(kmmd.attach(base, "hidden")).output_shape
    (None, 4)
    """
    model = functional(model)
    path = _first_penalty(model) if layer is None else graphs.find(model, layer)
    graph, (features,) = graphs.tap(model, [path])
    if layer is None:
        features = tree.flatten(features)[0]
    # The usual outputs keep every input that `strip` keeps.
    both = _without_penalties(keras.Model(graph.inputs, [graph.outputs, features])).model
    return keras.Model(both.input, both.output[1], name=f"{model.name}_features")


def own_inputs(model: keras.Model) -> list[int]:
    """The places, among a model's flattened inputs, of those that `strip` keeps."""
    return _without_penalties(model).kept_inputs


def functional(model: keras.Model) -> keras.Model:
    """The functional model behind one of `kmmd.models`, or else the model itself."""
    return model.serving_model() if hasattr(model, "serving_model") else model


def _first_penalty(model: keras.Model) -> graphs.LayerPath:
    paths = inspection.penalty_paths(model)
    if not paths:
        raise ValueError("`model` has no penalty, so `layer` must name the layer to read.")
    names = [name for path in paths for name in inspection.penalised_layers(model, path)]
    first, *others = dict.fromkeys(names)
    if others:
        warn(
            f"Several layers are penalised. The features are those of '{first}', not of "
            f"{', '.join(map(repr, others))}. Name the layer to choose one."
        )
    return paths[0]


def _holds_ours(layer: Any) -> bool:
    inside = all_layers(layer) if isinstance(layer, keras.Layer) else []
    return any(isinstance(part, Penalty | Tie | GlobalBatch) for part in inside)


class _Stripped(NamedTuple):
    model: keras.Model
    kept_inputs: list[int]  # their places among the flattened inputs of the original


def _without_penalties(model: keras.Model) -> _Stripped:
    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, Penalty | Tie):
            return args[0] if args else kwargs["features"]
        if not _holds_ours(layer):
            return layer(*args, **kwargs)
        if not graph_of(layer):
            raise ValueError(
                f"The penalty inside the subclassed layer '{layer.name}' cannot be taken out. "
                "Call it outside that layer, or export the parts of the model around it."
            )
        inner, kept = _without_penalties(layer)
        given = [tree.flatten(args[0])[i] for i in kept]
        return inner(tree.pack_sequence_as(inner.input, given), *args[1:], **kwargs)

    inputs, outputs = Graph.of(model).replay(call)
    used = {id(node.outputs[0]) for node in graphs.upstream_nodes(outputs) if node.is_input}
    flat = tree.flatten(inputs)
    kept = [i for i, x in enumerate(flat) if id(x) in used]
    if len(kept) < len(flat) and isinstance(inputs, dict):
        inputs = {key: x for key, x in inputs.items() if id(x) in used}
    elif len(kept) < len(flat):
        inputs = [flat[i] for i in kept] if len(kept) > 1 else flat[kept[0]]
    return _Stripped(keras.Model(inputs, outputs, name=model.name), kept)
