"""Writing files and folders, so that a failure or a kill leaves what was there whole."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

PathLike = str | os.PathLike[str]
_SCRATCH = ".kmmd-partial-"


def local_path(path: PathLike) -> Path:
    """The path, unless it is a URL, which `Path` would take for a folder named like `gs:`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise ValueError(f"{path} is a URL, and kmmd uses local files only. Name a local path.")
    return Path(path)


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder in which to write what `swap` then moves into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    recover(folder)
    scratch = folder / f"{_SCRATCH}{uuid.uuid4().hex}"
    with _owning(scratch):
        scratch.mkdir(mode=0o700)
        (scratch / "new").mkdir()
        yield scratch / "new"


def recover(folder: Path) -> None:
    """Undo and clear away what killed runs left in a folder. A live run holds its lock."""
    for leftover in filter(Path.is_dir, folder.glob(f"{_SCRATCH}*")):
        with contextlib.suppress(filelock.Timeout, PermissionError), _owning(leftover):
            pass


@contextlib.contextmanager
def _owning(scratch: Path) -> Iterator[None]:
    """Lock a scratch folder. At the end, undo any swap that it began, and delete it."""
    lock = scratch.with_name(f"{scratch.name}.lock")
    with filelock.FileLock(lock, timeout=0):
        try:
            yield
        finally:
            _undo(scratch)  # if this fails, the old files must outlive the error
            shutil.rmtree(scratch, ignore_errors=True)
            with contextlib.suppress(OSError):  # Windows deletes it only once it is released
                lock.unlink()


def swap(staged: Path, outdated: Collection[str] = ()) -> None:
    """Move everything in a folder of `staging` over its namesakes: all of it, or none.

    What an old folder holds and its replacement does not may be a user's, and is carried over.

    Args:
        staged: What `staging` gave.
        outdated: Names of files that only kmmd writes there, and that are not carried over.
    """
    scratch, folder, new = staged.parent, staged.parent.parent, sorted(staged.iterdir())
    for path in new:
        _flush(path)
        _carry_over(folder / path.name, path, outdated)
    (scratch / "old").mkdir()
    journal = scratch / "journal.json"
    journal.write_text(json.dumps({path.name: path.lstat().st_ino for path in new}))
    _flush(journal)
    for path in new:
        if os.path.lexists(folder / path.name):
            (folder / path.name).rename(scratch / "old" / path.name)
        path.rename(folder / path.name)
    _flush(folder, inside=False)
    journal.unlink()


def _undo(scratch: Path) -> None:
    """Take back a swap that did not finish. Its journal tells our files from any later ones."""
    journal = scratch / "journal.json"
    if not (journal.exists() and journal.stat().st_size):
        return
    for name, inode in read_json(journal).items():
        place, old = scratch.parent / name, scratch / "old" / name
        if os.path.lexists(place) and place.lstat().st_ino == inode:
            place.rename(scratch / "new" / name)
        if os.path.lexists(old) and not os.path.lexists(place):
            old.rename(place)


def _carry_over(old: Path, new: Path, outdated: Collection[str]) -> None:
    if not os.path.lexists(old):
        return
    if os.path.lexists(new):
        if old.is_symlink() or old.is_dir() != new.is_dir():
            raise FileExistsError(f"{old} is in the way, and kmmd did not write it. Move it.")
        for inside in old.iterdir() if old.is_dir() else ():
            _carry_over(inside, new / inside.name, outdated)
        shutil.copymode(old, new)  # a result that was made private stays private
    elif old.is_dir() and not old.is_symlink():
        shutil.copytree(old, new, symlinks=True)
    elif old.name not in outdated:
        shutil.copy2(old, new, follow_symlinks=False)


def _flush(path: Path, *, inside: bool = True) -> None:
    """Put it on the disk, so that a power cut after a rename cannot leave an empty file."""
    for each in [path, *(path.rglob("*") if inside else ())]:
        if each.is_file() or os.name == "posix":  # Windows cannot open a folder
            descriptor = os.open(each, os.O_RDWR if each.is_file() else os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path, which takes the place of `path` if the block succeeds."""
    path = local_path(path).resolve()
    with staging(path.parent) as staged:
        yield (new := staged / path.name)
        if new.is_dir():
            swap(staged)
        else:  # one rename, so that a reader never finds the file absent
            _flush(new)
            _carry_over(path, new, ())
            new.replace(path)


@contextlib.contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder."""
    require_room([folder / ".lock"])
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise OSError(f"Another run is writing to {folder}. Wait, or use another folder.") from None
    try:
        yield
    finally:
        lock.release()


def require_room(paths: Sequence[Path]) -> None:
    """Refuse paths that cannot be written, before the work that leads to them."""
    for path in paths:
        nearest = next(each for each in local_path(path).absolute().parents if each.exists())
        if not nearest.is_dir():
            raise NotADirectoryError(f"The output {nearest} is a file, not a folder.")
        if not os.access(nearest, os.W_OK):
            raise PermissionError(f"The folder {nearest} cannot be written to.")


def write_json(path: PathLike, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", "utf-8")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
