"""TensorFlow and JAX behind one interface. No other file asks which of them runs."""

import importlib
import os


def _supported(name: str, source: str) -> str:
    if name not in ("tensorflow", "jax"):
        raise ImportError(
            f"kmmd runs on the Keras backends 'tensorflow' and 'jax', and {source} names {name!r}. "
            "Set KERAS_BACKEND=tensorflow or KERAS_BACKEND=jax."
        )
    return name


# This comes before Keras, which would fail with an error of its own if that backend is missing.
_supported(os.environ.get("KERAS_BACKEND") or "tensorflow", "KERAS_BACKEND")

import keras  # noqa: E402

from kmmd.backend.interface import Backend, Differentiated, Tensor  # noqa: E402

_name = _supported(keras.backend.backend(), "Keras's configuration")
backend: Backend = importlib.import_module(f"kmmd.backend.{_name}").BACKEND

__all__ = ["Backend", "Differentiated", "Tensor", "backend"]
