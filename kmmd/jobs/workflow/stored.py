"""What a pickle or a folder holds: plain data and arrays, and none of kmmd's inner classes."""

import dataclasses
import json
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.leak import Leak
from kmmd.frames.schema import Column


def _network_to_plain(network: keras.Model) -> list[Any]:
    return [json.dumps(keras.saving.serialize_keras_object(network)), network.get_weights()]


def _network_from_plain(parts: list[Any]) -> keras.Model:
    network = keras.saving.deserialize_keras_object(json.loads(parts[0]), safe_mode=True)
    network.set_weights(parts[1])
    return network


#: An object of one of these types is stored as a dict with one key. The keys never change.
_TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "<column>": (Column, dataclasses.asdict, lambda fields: Column(**fields)),
    "<frame>": (pd.DataFrame, lambda frame: frame.to_dict("list"), pd.DataFrame),
    "<network>": (keras.Model, _network_to_plain, _network_from_plain),
    "<leak>": (Leak, Leak.to_plain, Leak.from_plain),
    "<certificate>": (Certificate, Certificate.to_plain, Certificate.from_plain),
    "<tuple>": (tuple, list, tuple),
}


def to_plain(value: Any) -> Any:
    for tag, (kind, convert, _) in _TAGS.items():
        if isinstance(value, kind):
            return {tag: to_plain(convert(value))}
    if isinstance(value, dict):
        return {key: to_plain(each) for key, each in value.items()}
    return list(map(to_plain, value)) if isinstance(value, list) else value


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(from_plain, value))
    if not isinstance(value, dict):
        return value
    value = {key: from_plain(each) for key, each in value.items()}
    tags = value.keys() & _TAGS.keys()
    return _TAGS[tag := tags.pop()][2](value[tag]) if tags else value


def write(path: Path, plain: Any) -> None:
    """Write what `to_plain` gave as an .npz file, with its arrays beside one JSON text."""
    arrays: dict[str, Any] = {}

    def for_json(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype == object:
            return {"<objects>": value.tolist()}
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return {"<array>": name}
        return (
            np.asarray(value).item() if isinstance(value, numbers.Real | np.bool_) else str(value)
        )

    text = json.dumps(plain, default=for_json).encode()
    np.savez(path, json=np.frombuffer(text, "uint8"), **arrays)


def read(path: Path) -> Any:
    with path.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:

        def from_json(value: dict[str, Any]) -> Any:
            if "<objects>" in value:
                return np.array(value["<objects>"], object)
            return arrays[value["<array>"]] if "<array>" in value else value

        return json.loads(arrays["json"].tobytes(), object_hook=from_json)
