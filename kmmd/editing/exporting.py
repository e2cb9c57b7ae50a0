"""Writing a model for serving."""

from pathlib import Path
from typing import Any

import keras
from keras import tree

from kmmd.backend import backend
from kmmd.backend.keras_private import all_layers
from kmmd.editing import graphs, inspection, stripping, tasks
from kmmd.editing.feature_models import features_of
from kmmd.support import files

#: The formats of Keras's own export that are one file, by their suffix.
_SINGLE_FILES = {".onnx": "onnx", ".tflite": "litert"}


def export(model: keras.Model, path: files.PathLike, *, features: str | None = None) -> None:
    """Write a SavedModel that takes no groups and loads without kmmd.

    Its endpoints are `serve`, and `features` for the penalised layer or the one named `features`.
    Both take all inputs of the stripped model. An earlier SavedModel at `path` is replaced once the
    new one is complete.

    The endpoints of a KerasHub task take what its preprocessor takes: images, or texts. Those that
    take its result are `serve_preprocessed` and `features_preprocessed`.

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
            optional input; if `path` is a URL or names a Keras file; for TFLite on the JAX
            backend; or for ONNX or TFLite if the model has a preprocessor.
        FileExistsError: If `path` holds anything but an earlier export.
        ImportError: For ONNX without `tf2onnx`, or on the JAX backend without `jax2onnx`.
    """
    path = files.local_path(path)
    if path.suffix.lower() in _SINGLE_FILES:
        _export_file(model, path, features)
        return
    if path.suffix.lower() in (".keras", ".h5"):
        raise ValueError(f"{path} names a Keras file. Write it with kmmd.strip(model).save(path).")
    features = features or getattr(model, "feature_layer", None)
    model = stripping.functional(model)
    endpoints = {"serve": _endpoint(model)}
    if features or inspection.penalty_paths(model):
        endpoints["features"] = features_of(model, features)
    archive = keras.export.ExportArchive()
    archive.track(endpoints["serve"][0])
    preprocessor = tasks.preprocessor_of(model)
    for name, (network, inputs) in endpoints.items():
        if preprocessor is None:
            signature = tree.map_structure(_signature, inputs)
            archive.add_endpoint(name, _inference(network), [signature])
        else:
            _add_task_endpoints(archive, name, preprocessor, network, inputs)
    write_saved_model(archive, path)


def write_saved_model(archive: keras.export.ExportArchive, path: files.PathLike) -> None:
    """Write the archive to a new or empty folder, or in the place of an earlier SavedModel."""
    path = files.local_path(path)
    is_occupied = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if is_occupied and not (path / "saved_model.pb").exists():
        raise FileExistsError(f"{path} exists and is not a SavedModel. Export to another path.")
    with files.replacing(path) as scratch:
        archive.write_out(str(scratch), verbose=False)


def _export_file(model: keras.Model, path: Path, features: str | None) -> None:
    kind = _SINGLE_FILES[path.suffix.lower()]
    if path.is_dir() or (path.exists() and path.stat().st_size and not _is_of_kind(path, kind)):
        raise FileExistsError(
            f"{path} exists and is no {path.suffix} model. Export to another path."
        )
    if tasks.preprocessor_of(model) is not None:
        raise ValueError(
            f"A {path.suffix} file cannot hold the model's preprocessor. Export a SavedModel, or "
            "set model.preprocessor = None to export the graph that takes its result."
        )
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


def _is_of_kind(path: Path, kind: str) -> bool:
    if kind == "litert":
        with path.open("rb") as stream:
            return stream.read(8)[4:] == b"TFL3"
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return bool(onnx.load_model(path, "protobuf", load_external_data=False).graph.node)
    except DecodeError:
        return False


def _add_task_endpoints(
    archive: Any, name: str, preprocessor: Any, network: keras.Model, inputs: Any
) -> None:
    """Add an endpoint for preprocessed rows, and one that preprocesses raw rows and calls it."""
    import tensorflow as tf

    @tf.function
    def preprocess(raw: Any) -> Any:
        flat = tree.flatten(tasks.arranged(inputs, tasks.preprocessed(preprocessor, raw)[0], {}))
        pairs = zip(flat, tree.flatten(inputs), strict=True)
        cast = [tf.ensure_shape(tf.cast(x, spec.dtype), spec.shape) for x, spec in pairs]
        return tree.pack_sequence_as(inputs, cast)

    forms = [tf.TensorSpec(*form, "inputs") for form in _raw_forms(preprocessor, inputs)]
    # The preprocessor fixes a text's length, which the graph leaves open and JAX needs to know.
    signature = tree.map_structure(
        lambda x, spec: keras.InputSpec(spec.dtype, tuple(x.shape), name=spec.name),
        preprocess.get_concrete_function(forms[0]).structured_outputs,
        tree.map_structure(_signature, inputs),
    )
    graph = archive.add_endpoint(f"{name}_preprocessed", _inference(network), [signature])
    serve = tf.function(lambda raw: graph(preprocess(raw)), autograph=False)
    for form in forms:
        serve.get_concrete_function(form)
    archive.add_endpoint(name, serve)
    if name == "serve":
        archive.add_endpoint("serving_default", serve)
    # A tokenizer's tables. On JAX, Keras does not look for them inside layers.
    for layer in all_layers(preprocessor):
        for value in vars(layer).values():
            if isinstance(value, tf.__internal__.tracking.Trackable) and not isinstance(
                value, keras.Layer | list | tuple | dict
            ):
                archive.track(value)


def _raw_forms(preprocessor: Any, inputs: Any) -> list[tuple[tuple[int | None, ...], str]]:
    """The shapes and dtypes that a preprocessor is exported for. Signatures take the first."""
    converters = [getattr(preprocessor, f"{kind}_converter", None) for kind in ("image", "audio")]
    if getattr(preprocessor, "tokenizer", None) is not None and not any(converters):
        return [((None,), "string")]
    if isinstance(inputs, keras.KerasTensor) and len(inputs.shape) == 4:
        first = keras.config.image_data_format() == "channels_first"
        shape = (None, inputs.shape[1], None, None) if first else (*[None] * 3, inputs.shape[3])
        return [(shape, "float32"), (shape, "uint8")]
    raise ValueError(
        f"Only a preprocessor of images or of texts can be exported, and this is a "
        f"{type(preprocessor).__name__}. Set model.preprocessor = None to export the graph alone."
    )


def _endpoint(model: keras.Model) -> tuple[keras.Model, Any]:
    """The stripped graph and its inputs."""
    network = stripping.without_penalties(stripping.functional(model)).model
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
