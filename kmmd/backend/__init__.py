"""TensorFlow and JAX behind one interface. No other file asks which of them runs."""

import importlib

import keras

from kmmd.backend.interface import Backend, Differentiated, SelfDifferentiating, Tensor

_name = keras.backend.backend()
if _name not in ("tensorflow", "jax"):
    raise ImportError(f"kmmd needs the Keras backend 'tensorflow' or 'jax'. Received: {_name!r}")
backend: Backend = importlib.import_module(f"kmmd.backend.{_name}").BACKEND

__all__ = ["Backend", "Differentiated", "SelfDifferentiating", "Tensor", "backend"]
