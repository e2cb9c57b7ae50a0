"""The folder that a job's result is saved as. It holds no pickle and no row."""

import contextlib
import dataclasses
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kmmd.jobs.workflow import stored
from kmmd.jobs.workflow.estimator import Estimator
from kmmd.support import files, migrations
from kmmd.support.outputs import MODEL_FILES, OutputFiles
from kmmd.support.version import ESTIMATOR_FORMAT


def output_files(command: str, folder: files.PathLike, overwrite: bool) -> OutputFiles:
    folder, unrecorded = files.local_path(folder), []
    with contextlib.suppress(ValueError, OSError):
        unrecorded = migrations.unrecorded_files(folder, read_about(folder))
    paths = [folder / name for name in (*MODEL_FILES, "to_label.csv")]
    former = [folder / name for name in migrations.FORMER_FILES]
    return OutputFiles(command, paths, overwrite, former, unrecorded)


def name_for_json(name: Any) -> Any:
    """A class's name as a folder's JSON files hold it."""
    return name if isinstance(name, str | int | float) else str(name)


def write_model(folder: Path, model: Estimator) -> None:
    stored.write(folder / "estimator.npz", model.__getstate__())
    model.export(folder / "saved_model")
    if hasattr(model, "model_"):
        model.model_.save(folder / "model.keras")
    classes = model.classes_.tolist() if hasattr(model, "classes_") else None
    about = {
        "format": ESTIMATOR_FORMAT,
        "estimator": type(model).__name__,
        "classes": classes and list(map(name_for_json, classes)),
        "columns": list(map(dataclasses.asdict, model.columns_)),
    }
    files.write_json(folder / "columns.json", about)


def read_about(folder: Path) -> dict[str, Any]:
    """What `columns.json` holds, in a folder of this release or an earlier one."""
    if folder.is_dir():
        with contextlib.suppress(OSError):  # such as on a disk that can only be read
            files.recover(folder)
    if not (folder / "columns.json").is_file():
        raise ValueError(
            f"{folder} is not a folder that `kmmd hide`, `erase` or `adapt` wrote: it lacks "
            "columns.json."
        )
    about = files.read_json(folder / "columns.json")
    with reported_as_damaged(folder):
        about = {"format": 1, **about}
    if about["format"] not in range(1, ESTIMATOR_FORMAT + 1):
        raise ValueError(f"{folder} has format {about['format']!r}. Upgrade kmmd to read it.")
    return about


@contextlib.contextmanager
def reported_as_damaged(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"The model in {folder} is damaged: {error}") from None
