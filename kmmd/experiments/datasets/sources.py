"""Reading files from a user's folder or archive. Nothing is ever unpacked to disk."""

import hashlib
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

MOST_FILES = 200_000
MOST_BYTES = 2 * 2**30


def checked(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"--data {path} does not exist.")
    return path


def _files(path: Path) -> Iterator[Path]:
    seen = 0
    for folder, folders, names in os.walk(path, followlinks=True):
        folders.sort()
        if (seen := seen + len(folders) + len(names)) > MOST_FILES:
            raise ValueError(f"{path} holds over {MOST_FILES:,} files. Name the data's own folder.")
        yield from (Path(folder, name) for name in sorted(names))


def _matches(name: str, pattern: re.Pattern[str]) -> bool:
    parts = PurePosixPath(name).parts
    shadow = not parts or "__MACOSX" in parts or parts[-1].startswith("._")
    return not shadow and bool(pattern.search(name))


def _opened(path: Path, pattern: re.Pattern[str]) -> Iterator[tuple[str, IO[bytes] | None]]:
    if path.is_dir():
        for file in _files(path):
            if _matches(name := file.relative_to(path).as_posix(), pattern) and file.is_file():
                yield name, file.open("rb")
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if _matches(name := entry.filename.replace("\\", "/"), pattern):
                    yield name, archive.open(entry)
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as bundle:
            for member in bundle:
                if member.isfile() and _matches(member.name, pattern):
                    yield member.name, bundle.extractfile(member)
    else:
        raise ValueError(f"{path} is not a folder, a zip file or a tar file, or it is cut short.")


def read(path: Path, pattern: re.Pattern[str], most_each: int) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file whose path matches."""
    total, name = 0, ""
    try:
        for name, stream in _opened(path, pattern):
            assert stream is not None
            with stream:
                content = stream.read(most_each + 1)
            if len(content) > most_each:
                raise ValueError(f"{name} in {path} is over the limit of {most_each:,} bytes.")
            if (total := total + len(content)) > MOST_BYTES:
                raise ValueError(f"{path} holds over {MOST_BYTES:,} bytes of data, the limit.")
            yield name, content
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be read at {name or 'its start'}: {error}") from None


def fingerprint(path: Path, pattern: re.Pattern[str]) -> str:
    """Changes whenever the data do, so that a cache is never stale."""
    digest = hashlib.sha256()
    for file in _files(path) if path.is_dir() else [path]:
        name = file.relative_to(path).as_posix()
        if file.is_file() and (file == path or _matches(name, pattern)):
            with file.open("rb") as stream:
                digest.update(os.fsencode(name) + hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:16]
