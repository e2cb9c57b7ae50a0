"""Writing files and folders so that a failure leaves what was there before."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def staging(folder: PathLike) -> Iterator[Path]:
    """A scratch folder inside `folder`, from where a rename cannot fail half-way."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield Path(scratch)


def swap(new: Sequence[Path], folder: Path) -> None:
    """Move `new` into `folder` over their namesakes: all of them or none."""
    # Not a TemporaryDirectory: if undoing fails too, the old files must outlive the error.
    aside = Path(tempfile.mkdtemp(prefix=".replaced-", dir=folder))
    names = [path.name for path in new]
    moves = [(folder / name, aside / name) for name in names if os.path.lexists(folder / name)]
    moves += [(path, folder / path.name) for path in new]
    done = []
    try:
        for source, target in moves:
            done.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(done):
            if os.path.lexists(target) and not os.path.lexists(source):
                target.rename(source)
        aside.rmdir()
        raise
    shutil.rmtree(aside)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path, which takes the place of `path` if the block succeeds."""
    path = Path(path).resolve()
    with staging(path.parent) as scratch:
        new = scratch / path.name
        yield new
        if new.is_dir():
            swap([new], path.parent)
        else:
            new.replace(path)


@contextlib.contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder, and clear away what a killed one left."""
    if folder.is_file():
        raise NotADirectoryError(f"The output {folder} is a file, not a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise OSError(f"Another run is writing to {folder}. Wait, or use another folder.") from None
    try:
        for leftover in folder.glob(".partial-*"):
            shutil.rmtree(leftover)
        yield
    finally:
        lock.release()


def write_json(path: PathLike, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", "utf-8")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
