"""Reading the arrays for an audit from an `.npz` file."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

MOST_BYTES = 8 * 2**30


def holds_arrays(path: Path) -> bool:
    """Whether a zip file is an `.npz` file, whatever its name."""
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def read(path: Path, keys: Mapping[str, str | None]) -> dict[str, Any]:
    """The array for each role, under the key given for it or else under the role's own name."""
    example = "np.savez(path, features=..., groups=...)"
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an .npz file, or is cut short. Write it with {example}.")
    found = {}
    with np.load(path, allow_pickle=False) as arrays:
        if sum(entry.file_size for entry in arrays.zip.infolist()) > MOST_BYTES:
            raise ValueError(f"{path} unpacks to over 8 GiB, the limit. Save a subsample.")
        for role, given in keys.items():
            key = given or role
            alike = [
                name for name in arrays.files if name.lower().rstrip("s") == key.lower().rstrip("s")
            ]
            if key not in arrays.files and len(alike) != 1:
                if role == "labels" and not given and not alike:
                    continue
                raise ValueError(
                    f"{path} has no array {key!r}. It has: {', '.join(arrays.files)}. "
                    f"Name the right one with --{role}."
                )
            key = key if key in arrays.files else alike[0]
            try:
                found[role] = np.asarray(arrays[key])
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                cause = str(error)
                if "pickle" in cause:
                    cause = "it holds Python objects. Save names with .astype(str)."
                raise ValueError(f"The array {key!r} in {path} cannot be read: {cause}") from None
    return found
