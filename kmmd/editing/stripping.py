"""Taking the penalties out of a model."""

from typing import Any, NamedTuple

import keras
from keras import tree

from kmmd.backend.keras_private import all_layers, graph_of
from kmmd.editing import graphs, tasks
from kmmd.editing.connectors import Tie
from kmmd.editing.graphs import Graph
from kmmd.training.global_batch import GlobalBatch
from kmmd.training.penalty import Penalty


def strip(model: keras.Model) -> keras.Model:
    """A plain `keras.Model` that shares the weights, without the penalties and their inputs.

    >>> base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, name="hidden")])
    >>> kmmd.strip(kmmd.attach(base, "hidden")).input_shape
    (None, 3)

    Args:
        model: A functional or Sequential model, or one of `kmmd.models`.

    Returns:
        The model for serving, which loads without kmmd unless it holds other layers of kmmd's.
        That of a KerasHub task keeps the preprocessor, and so loads only after `import kmmd`.

    Raises:
        ValueError: If the model, or a layer that holds a penalty, is subclassed.
    """
    model = functional(model)
    return tasks.with_preprocessor_of(model, without_penalties(model).model)


def own_inputs(model: keras.Model) -> list[int]:
    """The places, among a model's flattened inputs, of those that `strip` keeps."""
    return without_penalties(model).kept_inputs


def functional(model: keras.Model) -> keras.Model:
    """The functional model behind one of `kmmd.models`, or else the model itself."""
    return model.serving_model() if hasattr(model, "serving_model") else model


def _needs_stripping(layer: Any) -> bool:
    inside = all_layers(layer) if isinstance(layer, keras.Layer) else []
    return any(isinstance(part, Penalty | Tie | GlobalBatch) for part in inside)


class Stripped(NamedTuple):
    model: keras.Model
    kept_inputs: list[int]  # their places among the flattened inputs of the original

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Call it with what the original takes."""
        given = [tree.flatten(inputs)[place] for place in self.kept_inputs]
        return self.model(tree.pack_sequence_as(self.model.input, given), *args, **kwargs)


def without_penalties(model: keras.Model) -> Stripped:
    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, Penalty | Tie):
            return args[0] if args else kwargs["features"]
        if not _needs_stripping(layer):
            return layer(*args, **kwargs)
        if not graph_of(layer):
            raise ValueError(
                f"The penalty inside the subclassed layer '{layer.name}' cannot be taken out. "
                "Call it outside that layer, or export the parts of the model around it."
            )
        return without_penalties(layer)(*args, **kwargs)

    inputs, outputs = Graph.of(model).replay(call)
    used = {id(node.outputs[0]) for node in graphs.upstream_nodes(outputs) if node.is_input}
    kept = [place for place, x in enumerate(tree.flatten(inputs)) if id(x) in used]
    return Stripped(keras.Model(graphs.only(inputs, kept), outputs, name=model.name), kept)
