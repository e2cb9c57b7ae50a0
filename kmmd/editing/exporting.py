"""Writing a model for serving."""

from pathlib import Path
from typing import Any

import keras
from keras import tree

from kmmd.editing import graphs, inspection, stripping
from kmmd.support import files

#: The formats of Keras's own export that are one file, by their suffix.
_SINGLE_FILES = {".onnx": "onnx", ".tflite": "litert"}


def export(model: keras.Model, path: files.PathLike, *, features: str | None = None) -> None:
    """Write a SavedModel that takes no groups and loads without kmmd.

    Its endpoints are `serve`, and `features` for the penalised layer or the one named `features`.
    An earlier SavedModel at `path` is replaced once the new one is complete.

    A path that ends in `.onnx` or `.tflite` gets that format. Such a file has one endpoint: the
    layer named `features`, or else the model's output.

    >>> base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, name="hidden")])
    >>> kmmd.export(kmmd.attach(base, "hidden"), "exported")
    >>> served = tf.saved_model.load("exported")
    >>> served.serve(np.zeros((2, 3), "float32")).shape
    TensorShape([2, 4])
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
    endpoints = {"serve": stripping.strip(model)}
    if features or inspection.penalty_paths(model):
        endpoints["features"] = stripping.feature_model(model, features)
    archive = keras.export.ExportArchive()
    archive.track(endpoints["serve"])
    for name, network in endpoints.items():
        signature = tree.map_structure(_signature, network.input)
        archive.add_endpoint(name, _inference(network), input_signature=[signature])
    with files.replacing(path) as scratch:
        archive.write_out(str(scratch), verbose=False)


def _export_file(model: keras.Model, path: Path, features: str | None) -> None:
    if path.is_dir():
        raise FileExistsError(f"{path} is a folder. Export to another path.")
    network = stripping.feature_model(model, features) if features else stripping.strip(model)
    signature = [tree.map_structure(_signature, network.input)]
    with files.replacing(path) as scratch:
        network.export(str(scratch), _SINGLE_FILES[path.suffix.lower()], False, signature)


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
