"""Writing files and folders, so that a failure leaves what was there and no user's file is lost."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

PathLike = str | os.PathLike[str]
_PARTIAL = ".kmmd-partial-"


@contextlib.contextmanager
def staging(folder: PathLike) -> Iterator[Path]:
    """A scratch folder inside `folder`, from where a rename cannot fail half-way."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=folder) as scratch:
        yield Path(scratch)


def swap(new: Sequence[Path], folder: Path, outdated: Collection[str] = ()) -> None:
    """Move `new` into `folder` over their namesakes: all of them or none.

    What an old folder holds and its replacement does not may be a user's, and is carried over.

    Args:
        outdated: Names of files that only kmmd writes there, and that are not carried over.
    """
    for path in filter(os.path.lexists, new):
        _carry_over(folder / path.name, path, outdated)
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


def _carry_over(old: Path, new: Path, outdated: Collection[str]) -> None:
    if not os.path.lexists(old):
        return
    if os.path.lexists(new):
        if old.is_symlink() or old.is_dir() != new.is_dir():
            raise FileExistsError(f"{old} is in the way, and kmmd did not write it. Move it.")
        for inside in old.iterdir() if old.is_dir() else ():
            _carry_over(inside, new / inside.name, outdated)
    elif old.is_dir() and not old.is_symlink():
        shutil.copytree(old, new, symlinks=True)
    elif old.name not in outdated:
        shutil.copy2(old, new, follow_symlinks=False)


@dataclasses.dataclass(frozen=True)
class Results:
    """The files or folders that a command writes. It replaces only its own, unchanged ones.

    Beside each lies a hidden record, `.NAME.kmmd`, with the command and the files' digests.

    Args:
        command: Such as "predict". One command does not replace another's results.
        is_released: Whether a path with no record is what a release that kept none wrote.
    """

    command: str
    paths: Sequence[Path]
    is_released: Callable[[Path], bool] = lambda path: False

    def check(self) -> None:
        """Call it before long work too, so that a refusal comes at once.

        Raises:
            FileExistsError: If writing would lose something that this command did not write.
        """
        for path in self.paths:
            is_empty = path.is_file() and not path.stat().st_size
            if os.path.lexists(path) and not is_empty and not self._is_ours(path):
                raise FileExistsError(
                    f"{path} exists, and `kmmd {self.command}` did not write it, or it has been "
                    "changed since. Move it, or name another output."
                )

    @contextlib.contextmanager
    def writing(self) -> Iterator[list[Path]]:
        """A scratch path for each of the paths. They take their places if the block succeeds."""
        self.check()
        with contextlib.ExitStack() as stack:
            folders = {path.parent for path in self.paths}
            scratch = {folder: stack.enter_context(staging(folder)) for folder in folders}
            new = [scratch[path.parent] / path.name for path in self.paths]
            yield new
            self.record(new)
            self.check()
            for folder, staged in scratch.items():
                swap(sorted(staged.iterdir()), folder)

    def record(self, written: Iterable[Path]) -> None:
        """Put its record beside each of these that exists."""
        for path in filter(Path.exists, written):
            record = {"command": self.command, "sha256": _digests(path)}
            _record_of(path).write_text(json.dumps(record), "utf-8")

    def _is_ours(self, path: Path) -> bool:
        try:
            if not _record_of(path).exists():
                return self.is_released(path)
            record, now = read_json(_record_of(path)), _digests(path)
            # What a user has added to a folder is carried over, so only kmmd's files count.
            shared = now.keys() & record["sha256"].keys()
            is_same = all(now[name] == record["sha256"][name] for name in shared)
            return record["command"] == self.command and is_same and bool(shared)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return False


def _record_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.kmmd")


def _digests(path: Path) -> dict[str, str]:
    found = {}
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        found[file.relative_to(path.parent).as_posix()] = digest
    return found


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
        for leftover in folder.glob(f"{_PARTIAL}*"):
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
