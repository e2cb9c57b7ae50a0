"""Taking the penalty out of a model, and exporting what is left."""

from pathlib import Path
from typing import Any

import keras
from keras import tree

from kmmd import files, graphs
from kmmd.layers import MMDRegularization, Tie


def strip(model: keras.Model) -> keras.Model:
    """A plain `keras.Model` that shares the weights, without the penalties and their inputs."""
    return _strip(_graph(model), None)[0]


def feature_model(model: keras.Model, layer: str | None = None) -> keras.Model:
    """A plain model from the input to the penalised features, or to the layer of that name."""
    model = _graph(model)
    if layer is None and (layer := _penalised(model)) is None:
        raise ValueError("`model` has no penalty, so `layer` must name the layer to read.")
    both = _strip(model, graphs.find(model, layer))[0]
    return keras.Model(both.input, both.output[1], name=f"{model.name}_features")


def export(model: keras.Model, path: files.PathLike, *, features: str | None = None) -> None:
    """Write a SavedModel that takes no groups and loads without kmmd.

    Its endpoints are `serve`, and `features` for the penalised layer or the one named `features`.
    An earlier SavedModel at `path` is replaced once the new one is complete.
    """
    path = Path(path)
    occupied = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if occupied and not (path / "saved_model.pb").exists():
        raise FileExistsError(f"{path} exists and is not a SavedModel. Export to another path.")
    features = features or getattr(model, "feature_layer", None)
    model = _graph(model)
    endpoints = {"serve": strip(model)}
    if features or _penalised(model):
        endpoints["features"] = feature_model(model, features)
    archive = keras.export.ExportArchive()
    archive.track(endpoints["serve"])
    for name, network in endpoints.items():
        signature = tree.map_structure(
            lambda x: keras.InputSpec(x.dtype, (None, *x.shape[1:]), name=x.name), network.input
        )
        archive.add_endpoint(name, _inference(network), input_signature=[signature])
    with files.replacing(path) as scratch:
        archive.write_out(str(scratch), verbose=False)


def _inference(network: keras.Model) -> Any:
    return lambda inputs: network(inputs, training=False)


def _graph(model: keras.Model) -> keras.Model:
    """The functional model behind one of `kmmd.models`, or else the model itself."""
    return model.serving_model() if hasattr(model, "serving_model") else model


def _penalised(model: keras.Model) -> str | None:
    """The path of the first penalty."""
    graphs.ends(model)
    for layer in model.layers:
        if isinstance(layer, MMDRegularization):
            return layer.name
        if graphs.has_graph(layer) and (inner := _penalised(layer)):
            return f"{layer.name}/{inner}"
    return None


def _holds_ours(layer: Any) -> bool:
    inside = layer._flatten_layers() if isinstance(layer, keras.Layer) else []
    ours = MMDRegularization | Tie
    return any(isinstance(part, ours) or hasattr(part, "weighs_shards") for part in inside)


def _strip(model: keras.Model, expose: tuple[str, ...] | None) -> tuple[keras.Model, list[int]]:
    """The plain model, and the places of the inputs that it kept.

    With `expose`, its output is a pair of the usual output and that of the layer at this path.
    """
    inputs, outputs = graphs.ends(model)
    exposed = []

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        wanted = expose is not None and layer.name == expose[0]
        deeper = expose[1:] if expose and wanted else None
        if isinstance(layer, MMDRegularization | Tie):
            result = args[0] if args else kwargs["features"]
        elif deeper or (_holds_ours(layer) and graphs.has_graph(layer)):
            inner, kept = _strip(layer, deeper or None)
            given = [tree.flatten(args[0])[i] for i in kept]
            result = inner(tree.pack_sequence_as(inner.input, given), *args[1:], **kwargs)
        elif _holds_ours(layer):
            raise ValueError(
                f"The penalty inside the subclassed layer '{layer.name}' cannot be taken out. "
                "Call it outside that layer, or export the parts of the model around it."
            )
        else:
            result = layer(*args, **kwargs)
        if wanted:
            exposed.append(result[1] if deeper else result)
        return result[0] if deeper else result

    new_inputs = tree.map_structure(graphs.fresh, inputs)
    outputs = graphs.replay(inputs, outputs, new_inputs, call)
    if expose:
        outputs = [outputs, exposed[0]]
    used = {id(node.outputs[0]) for node in graphs.nodes_behind(outputs) if node.is_input}
    flat = tree.flatten(new_inputs)
    kept = [i for i, x in enumerate(flat) if id(x) in used]
    if len(kept) < len(flat) and isinstance(new_inputs, dict):
        new_inputs = {key: x for key, x in new_inputs.items() if id(x) in used}
    elif len(kept) < len(flat):
        new_inputs = [flat[i] for i in kept] if len(kept) > 1 else flat[kept[0]]
    return keras.Model(new_inputs, outputs, name=model.name), kept
