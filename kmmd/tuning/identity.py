"""What tells one search from another, so that a folder resumes only the search that it holds."""

import hashlib
import json
from typing import Any

import keras
import numpy as np
from keras import tree

from kmmd.backend import keras_private
from kmmd.training import datasets


def digest(*parts: Any) -> str:
    """Of arrays, their content. A data set may be endless or random, so of it only the form."""
    checksum = hashlib.sha256()
    for leaf in tree.flatten(list(parts)):
        if datasets.is_dataset(leaf):
            checksum.update(f"{leaf.element_spec}{int(leaf.cardinality())}".encode())
            continue
        array = np.ascontiguousarray(leaf)
        if array.dtype.kind in "OT":  # their bytes are pointers
            array = np.array([repr(value) for value in array.ravel().tolist()]).reshape(array.shape)
        checksum.update(f"{array.shape}{array.dtype}".encode() + array.tobytes())
    return checksum.hexdigest()


def of_score(score: Any) -> str | None:
    """A function's name, with the names and numbers in its body: all lambdas have one name."""
    if not hasattr(score, "__code__"):
        return getattr(score, "__qualname__", None)
    numbers = [each for each in score.__code__.co_consts if isinstance(each, int | float)]
    return f"{score.__qualname__} {sorted(score.__code__.co_names)} {sorted(numbers)}"


def describe(model: keras.Model) -> str:
    """A digest of a model's layers and training set-up, without the names that Keras makes up."""

    def plain(config: Any) -> Any:
        if not isinstance(config, dict):
            return [plain(entry) for entry in config] if isinstance(config, list) else config
        return {k: plain(v) for k, v in config.items() if k not in ("name", "shared_object_id")}

    leaves = [
        layer for layer in keras_private.all_layers(model) if not isinstance(layer, keras.Model)
    ]
    parts = [[type(layer).__name__, layer.get_config()] for layer in leaves]
    text = json.dumps(
        plain([parts, model.get_compile_config()]), default=lambda v: type(v).__name__
    )
    return hashlib.sha256(text.encode()).hexdigest()
