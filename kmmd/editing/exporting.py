"""Writing a model for serving."""

from pathlib import Path
from typing import Any

import keras
from keras import tree

from kmmd.backend import backend
from kmmd.editing import graphs, inspection, stripping
from kmmd.editing.feature_models import features_of
from kmmd.support import files

#: The formats of Keras's own export that are one file, by their suffix.
_SINGLE_FILES = {".onnx": "onnx", ".tflite": "litert"}


def export(model: keras.Model, path: files.PathLike, *, features: str | None = None) -> None:
    """Write a SavedModel that takes no groups and loads without kmmd.

    Its endpoints are `serve`, and `features` for the penalised layer or the one named `features`.
    Both take all inputs of the stripped model. An earlier SavedModel at `path` is replaced once the
    new one is complete.

    A path that ends in `.onnx` or `.tflite` gets that format. Such a file has one endpoint: the
    layer named `features`, or else the model's output.

    >>> base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, name="hidden")])
    >>> kmmd.export(kmmd.attach(base, "hidden"), "exported")
    >>> served = tf.saved_model.load("exported")
    >>> served.serve(np.zeros((2, 3), "float32")).shape
    TensorShape([2, 4])

    Args:
        model: A functional or Sequential model, or one of `kmmd.models`.
        path: The folder or file to write.
        features: The name of the layer to serve as features, or `outer/name`.

    Raises:
        ValueError: If the model is subclassed, lacks the layer, or has a sparse, ragged or
            optional input; if `path` names a Keras file; or for TFLite on the JAX backend.
        FileExistsError: If `path` holds anything but an earlier export.
        ImportError: For ONNX without `tf2onnx`, or on the JAX backend without `jax2onnx`.
    """
    path = Path(path)
    if path.suffix.lower() in _SINGLE_FILES:
        _export_file(model, path, features)
        return
    if path.suffix.lower() in (".keras", ".h5"):
        raise ValueError(f"{path} names a Keras file. Write it with kmmd.strip(model).save(path).")
    occupied = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if occupied and not (path / "saved_model.pb").exists():
        raise FileExistsError(f"{path} exists and is not a SavedModel. Export to another path.")
    features = features or getattr(model, "feature_layer", None)
    model = stripping.functional(model)
    endpoints = {"serve": _endpoint(model)}
    if features or inspection.penalty_paths(model):
        endpoints["features"] = features_of(model, features)
    archive = keras.export.ExportArchive()
    archive.track(endpoints["serve"][0])
    for name, (network, inputs) in endpoints.items():
        signature = tree.map_structure(_signature, inputs)
        archive.add_endpoint(name, _inference(network), input_signature=[signature])
    with files.replacing(path) as scratch:
        archive.write_out(str(scratch), verbose=False)


def _export_file(model: keras.Model, path: Path, features: str | None) -> None:
    if path.is_dir():
        raise FileExistsError(f"{path} is a folder. Export to another path.")
    kind = _SINGLE_FILES[path.suffix.lower()]
    if kind == "litert":
        backend.require_tensorflow(
            ValueError(
                "Keras writes no TFLite file on JAX. Save the model as a .keras file, and export "
                "that in a process with KERAS_BACKEND=tensorflow."
            )
        )
    network, inputs = features_of(model, features) if features else _endpoint(model)
    with files.replacing(path) as scratch:
        network.export(str(scratch), kind, False, [tree.map_structure(_signature, inputs)])


def _endpoint(model: keras.Model) -> tuple[keras.Model, Any]:
    """The stripped model and its inputs."""
    network = stripping.strip(model)
    return network, network.input


def _signature(tensor: keras.KerasTensor) -> keras.InputSpec:
    flags = {
        "sparse": tensor.sparse,
        "ragged": tensor.ragged,
        "optional": graphs.is_optional(tensor),
    }
    if kinds := [kind for kind, holds in flags.items() if holds]:
        raise ValueError(
            f"The input '{tensor.name}' is {kinds[0]}, which the SavedModel would not be. Export "
            "kmmd.strip(model) with keras.export.ExportArchive and a signature of your own."
        )
    return keras.InputSpec(tensor.dtype, (None, *tensor.shape[1:]), name=tensor.name)


def _inference(network: keras.Model) -> Any:
    return lambda inputs: network(inputs, training=False)
