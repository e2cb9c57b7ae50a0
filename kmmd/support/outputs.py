"""The files that a command writes. It replaces only those that it wrote and nobody has changed."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from kmmd.support import files


@dataclasses.dataclass(frozen=True)
class OutputFiles:
    """Beside each path lies a hidden record, `.NAME.kmmd`, with the command and the files' digests.

    Args:
        command: Such as "predict". One command does not replace another's results.
        paths: The files and folders that it may write.
        overwrite: Replace whatever is at those paths.
    """

    command: str
    paths: Sequence[Path]
    overwrite: bool = False

    def check(self) -> None:
        """Call it before long work too, so that a refusal comes at once.

        Raises:
            OSError: If writing would fail, or would lose something that this command did not write.
        """
        files.require_room(self.paths)
        for folder in {path.parent for path in self.paths}:
            files.recover(folder)
        for path in () if self.overwrite else self.paths:
            is_empty = path.is_file() and not path.stat().st_size
            if os.path.lexists(path) and not is_empty and not self._is_ours(path):
                raise FileExistsError(
                    f"{path} exists, and `kmmd {self.command}` did not write it, or it has been "
                    "changed since. Name another output, or replace it with --overwrite."
                )

    @contextlib.contextmanager
    def writing(self, folder: Path, outdated: Collection[str] = ()) -> Iterator[Path]:
        """A stand-in for `folder`, which holds the paths. It takes effect if the block succeeds.

        Args:
            outdated: As for `files.swap`.
        """
        self.check()
        with files.staging(folder) as staged:
            yield staged
            for path in filter(Path.exists, (staged / p.relative_to(folder) for p in self.paths)):
                record = {"command": self.command, "sha256": _digests(path)}
                _record_of(path).write_text(json.dumps(record), "utf-8")
            self.check()
            files.swap(staged, outdated)

    def _is_ours(self, path: Path) -> bool:
        try:
            record, now = files.read_json(_record_of(path)), _digests(path)
            # What a user has added to a folder is carried over, so only kmmd's files count.
            shared = now.keys() & record["sha256"].keys()
            is_same = all(now[name] == record["sha256"][name] for name in shared)
            return record["command"] == self.command and is_same and bool(shared)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return False


def _record_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.kmmd")


def _digests(path: Path) -> dict[str, str]:
    digests = {}
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        digests[file.relative_to(path.parent).as_posix()] = digest
    return digests
