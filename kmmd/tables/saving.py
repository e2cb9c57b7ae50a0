"""A fitted estimator as a folder that holds no pickle."""

import dataclasses
import os
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from kmmd.frames import schema
from kmmd.frames.columns import is_frame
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


@dataclasses.dataclass(frozen=True, eq=False)
class Saved:
    """The model in a folder that `kmmd hide` wrote.

    Attributes:
        predictor: Its Keras model and its columns.
        classes_: Its classes, or None if it predicts a number.
    """

    predictor: Predictor
    classes_: np.ndarray | None

    def transform(self, X: Any) -> np.ndarray:
        """Give the code of each row.

        Args:
            X: A frame with the feature columns, by name.

        Returns:
            An array with a column for each unit of the code.

        Raises:
            ValueError: If a column is lacking, or holds text in place of numbers.
        """
        if not is_frame(X):
            raise ValueError(f"X must be a frame with named columns. Received: {type(X)}")
        return self.predictor.codes(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the chance of each class.

        Args:
            X: As for `transform`.

        Returns:
            An array with a column for each of `classes_`.

        Raises:
            ValueError: If the model predicts a number, or as `transform` does.
        """
        if self.classes_ is None:
            raise ValueError("This model predicts a number, and has no probabilities.")
        return self.predictor.outputs(self.transform(X))

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's class or number.

        Args:
            X: As for `transform`.

        Returns:
            An array with an entry for each row.

        Raises:
            ValueError: As `transform` does.
        """
        outputs = self.predictor.outputs(self.transform(X))
        return outputs[:, 0] if self.classes_ is None else self.classes_[outputs.argmax(axis=1)]


def write(folder: Path, saved: Saved) -> None:
    saved.predictor.model.save(folder / "model.keras")
    saved.predictor.export(folder / "saved_model")
    classes = None if saved.classes_ is None else [*map(_for_json, saved.classes_.tolist())]
    about = {"classes": classes, "columns": schema.to_json(saved.predictor.columns)}
    files.write_json(folder / "columns.json", {"format": SCHEMA_FORMAT, **about})


def _for_json(name: Any) -> Any:
    return name if isinstance(name, str | int | float) else str(name)


def require_room(folder: Path) -> None:
    """Refuse a folder that cannot take a result, before the work that leads to one."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"The output {nearest} is a file, not a folder.")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"The folder {nearest} cannot be written to.")
    results(folder).check()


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
        classes = about["classes"] and pd.Series(about["classes"]).to_numpy()
        return Saved(Predictor(model, columns), classes)
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"The model in {folder} is damaged: {error}") from None
