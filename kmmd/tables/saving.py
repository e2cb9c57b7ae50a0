"""A fitted classifier as a folder that holds no pickle."""

import dataclasses
import zipfile
from pathlib import Path
from typing import NamedTuple

import keras

from kmmd.support import files
from kmmd.support.version import FORMAT
from kmmd.tables import network
from kmmd.tables.columns import Column
from kmmd.tables.network import Predictor

FILES = ("model.keras", "saved_model", "columns.json")


class Saved(NamedTuple):
    predictor: Predictor
    classes: list[str]


def write(folder: Path, saved: Saved) -> None:
    saved.predictor.model.save(folder / "model.keras")
    saved.predictor.export(folder / "saved_model")
    columns = [dataclasses.asdict(column) for column in saved.predictor.columns]
    files.write_json(
        folder / "columns.json", {"format": FORMAT, "classes": saved.classes, "columns": columns}
    )


def read(folder: Path) -> Saved:
    if not all((folder / name).is_file() for name in ("model.keras", "columns.json")):
        raise ValueError(
            f"{folder} is not a folder that `kmmd hide` wrote: it lacks model.keras or "
            "columns.json."
        )
    about = files.read_json(folder / "columns.json")
    if isinstance(about, dict) and about.get("format", FORMAT) != FORMAT:
        raise ValueError(f"{folder} has format {about['format']!r}. Upgrade kmmd to read it.")
    try:
        columns = [Column(**column) for column in about["columns"]]
        with network.keys_unlike_names():
            model = keras.saving.load_model(folder / "model.keras", compile=False)
        return Saved(Predictor(model, columns), about["classes"])
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"The model in {folder} is damaged: {error}") from None
