"""Comparing objects by all that they hold. `repr` will not do: it shortens long arrays."""

import inspect
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np


def fingerprint(value: Any) -> Any:
    """Hashable. Equal for an object and its deep copy, and else only if all parts are."""
    if isinstance(value, str | bytes | numbers.Number | None):
        return value
    if inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value):
        return value
    if isinstance(value, dict):
        return tuple((key, fingerprint(entry)) for key, entry in value.items())
    if isinstance(value, list | tuple | Iterator):
        return tuple(map(fingerprint, value))
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        content = fingerprint(array.tolist()) if array.dtype.hasobject else array.tobytes()
        return array.shape, array.dtype.str, content
    if inspect.isbuiltin(value):
        return value
    return fingerprint(value.__reduce_ex__(4))  # what `copy` would rebuild it from
