"""Writing files and folders, so that a failure or a kill leaves what was there whole."""

import contextlib
import contextvars
import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

PathLike = str | os.PathLike[str]
_SCRATCH = ".kmmd-partial-"
_inputs = contextvars.ContextVar[Sequence[Path]]("inputs", default=())


def local_path(path: PathLike) -> Path:
    """The path, unless it is a URL, which `Path` would take for a folder named like `gs:`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise ValueError(f"{path} is a URL, and kmmd uses local files only. Name a local path.")
    return Path(path)


@contextlib.contextmanager
def reading(paths: Sequence[Path]) -> Iterator[None]:
    """Within the block, these files and folders are inputs, which nothing may replace."""
    token = _inputs.set(paths)
    try:
        yield
    finally:
        _inputs.reset(token)


def require_unread(path: Path, *, is_result: bool = True) -> None:
    """Refuse to replace an input, whichever link or spelling leads to it.

    Args:
        is_result: It is the command's own earlier result, which may lie in a folder that is read.
    """
    for read in _inputs.get():
        if _is_within(read, path) or (not is_result and _is_within(path, read)):
            raise FileExistsError(
                f"Writing {path} would change {read}, which this command reads. Write elsewhere."
            )


def _is_within(inner: Path, outer: Path) -> bool:
    if not (inner.exists() and outer.exists()):
        return False
    return outer.samefile(inner) or any(map(outer.samefile, inner.resolve().parents))


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder in which to write what `swap` then moves into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    recover(folder)
    scratch = folder / f"{_SCRATCH}{secrets.token_hex(4)}"  # Windows limits a path's length
    with _owning(scratch):
        (scratch / "new").mkdir(parents=True)
        scratch.chmod(0o700)  # given to mkdir, the mode would make the results private on Windows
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


def swap(staged: Path, outdated: Collection[Path] = ()) -> None:
    """Move everything in a folder of `staging` over its namesakes: all of it, or none.

    What an old folder holds and its replacement does not may be a user's, and is carried over.

    Args:
        staged: What `staging` gave.
        outdated: The files of the old result, which go even where nothing takes their place.
    """
    scratch, folder, new = staged.parent, staged.parent.parent, sorted(staged.iterdir())
    for path in new:
        _flush(path)
        _carry_over(folder / path.name, path, outdated)
    (scratch / "old").mkdir()
    journal = scratch / "journal.json"
    inodes: dict[str, int | None] = {path.name: None for path in outdated if path.parent == folder}
    inodes |= {path.name: path.lstat().st_ino for path in new}
    journal.write_text(json.dumps(inodes))
    _flush(journal)
    for name in sorted(inodes):
        if os.path.lexists(folder / name):
            (folder / name).rename(scratch / "old" / name)
        if inodes[name] is not None:
            (staged / name).rename(folder / name)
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


def _carry_over(old: Path, new: Path, outdated: Collection[Path]) -> None:
    if not os.path.lexists(old):
        return
    if os.path.lexists(new):
        if old.is_symlink() or old.is_dir() != new.is_dir():
            raise FileExistsError(f"{old} is in the way, and kmmd did not write it. Move it.")
        for inside in old.iterdir() if old.is_dir() else ():
            _carry_over(inside, new / inside.name, outdated)
        shutil.copymode(old, new)  # a result that was made private stays private
    elif old.is_dir() and not old.is_symlink():
        new.mkdir()
        _carry_over(old, new, outdated)
    elif old not in outdated:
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
    require_unread(path)
    if any(part.startswith(_SCRATCH) for part in path.parts) and not path.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path  # it is staged already, and staging it again would only lengthen its path
        return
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
