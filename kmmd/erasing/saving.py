"""A fitted eraser as a folder that holds no pickle."""

import zipfile
from pathlib import Path

import numpy as np

from kmmd.erasing.coding import Autoencoder, Encoder
from kmmd.erasing.erasure import Erasure
from kmmd.frames import schema
from kmmd.support import files
from kmmd.support.version import SCHEMA_FORMAT

KIND = "eraser"
FILES = ("weights.npz", "saved_model", "columns.json", "metrics.json", "report.html")


def results(folder: Path) -> files.Results:
    """What `kmmd erase` writes into a folder."""
    return files.Results("erase", [folder / name for name in FILES])


def write(folder: Path, erasure: Erasure) -> None:
    encoder, decoder = erasure.autoencoder
    np.savez(folder / "weights.npz", decoder=decoder, **encoder._asdict())
    erasure.export(folder / "saved_model")
    about = {
        "format": SCHEMA_FORMAT,
        "kind": KIND,
        "columns": schema.to_json(erasure.columns),
        "given": list(erasure.given),
        "by_name": erasure.by_name,
    }
    files.write_json(folder / "columns.json", about)


def holds_eraser(folder: Path) -> bool:
    about = files.read_json(folder / "columns.json") if (folder / "columns.json").is_file() else {}
    return isinstance(about, dict) and about.get("kind") == KIND


def read(folder: files.PathLike) -> Erasure:
    """The eraser in a folder of `kmmd erase`.

    Raises:
        ValueError: If the folder holds none, or a damaged one, or one of a later format.
    """
    folder = Path(folder)
    if not holds_eraser(folder):
        raise ValueError(f"{folder} is not a folder that `kmmd erase` wrote.")
    about = files.read_json(folder / "columns.json")
    if about.get("format") != SCHEMA_FORMAT:
        raise ValueError(f"{folder} has format {about.get('format')!r}. Upgrade kmmd to read it.")
    try:
        with (folder / "weights.npz").open("rb") as stream:
            arrays = np.load(stream, allow_pickle=False)
            encoder = Encoder(*(arrays[name] for name in Encoder._fields))
            autoencoder = Autoencoder(encoder, arrays["decoder"])
        columns = schema.from_json(about["columns"])
        if len(columns) != len(encoder.centre):
            raise ValueError("columns.json and weights.npz differ in their number of columns")
        return Erasure(autoencoder, columns, about["given"], about["by_name"])
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"The eraser in {folder} is damaged: {error}") from None
