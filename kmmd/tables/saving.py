"""A fitted classifier as a folder that holds no pickle."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import keras

from kmmd.frames import schema
from kmmd.support import files, released
from kmmd.support.version import SCHEMA_FORMAT
from kmmd.tables import serving
from kmmd.tables.network import Predictor

FILES = ("model.keras", "saved_model", "columns.json", "metrics.json", "report.html")
_RELEASED_METRICS = (
    "format accuracy plain_accuracy majority_accuracy leak leak_interval plain_leak certified_leak "
    "target_met parity_gap odds_gap max_leak validation_leak weight hidden within_class rows seed "
    "warnings version seconds"
)


class Saved(NamedTuple):
    predictor: Predictor
    classes: list[str]


def write(folder: Path, saved: Saved) -> None:
    saved.predictor.model.save(folder / "model.keras")
    saved.predictor.export(folder / "saved_model")
    about = {"classes": saved.classes, "columns": schema.to_json(saved.predictor.columns)}
    files.write_json(folder / "columns.json", {"format": SCHEMA_FORMAT, **about})


def results(folder: Path) -> files.Results:
    """What `kmmd hide` writes into a folder."""

    def is_released(path: Path) -> bool:
        checks = {
            "report.html": lambda: released.is_page(path, "<title>Hiding "),
            "columns.json": lambda: released.is_json(path, ("format", "classes", "columns")),
        }
        is_their_folder = released.is_json(folder / "metrics.json", _RELEASED_METRICS.split())
        return is_their_folder and (path.name not in checks or checks[path.name]())

    return files.Results("hide", [folder / name for name in FILES], is_released)


def read(folder: Path) -> Saved:
    if not all((folder / name).is_file() for name in ("model.keras", "columns.json")):
        raise ValueError(
            f"{folder} is not a folder that `kmmd hide` wrote: it lacks model.keras or "
            "columns.json."
        )
    about = files.read_json(folder / "columns.json")
    if isinstance(about, dict) and about.get("format", 1) not in (1, SCHEMA_FORMAT):
        raise ValueError(f"{folder} has format {about['format']!r}. Upgrade kmmd to read it.")
    try:
        columns = schema.from_json(about["columns"])
        with serving.keys_unlike_names():
            model = keras.saving.load_model(folder / "model.keras", compile=False)
        return Saved(Predictor(model, columns), about["classes"])
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"The model in {folder} is damaged: {error}") from None
