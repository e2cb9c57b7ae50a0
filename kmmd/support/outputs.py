"""The files that a command writes. It replaces only those that it wrote and nobody has changed."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from kmmd.support import files

#: What `hide`, `erase` and `adapt` save. Only all of it together may be replaced.
MODEL_FILES = (
    *("report.html", "metrics.json", "columns.json"),
    *("estimator.npz", "population.npz", "saved_model", "model.keras"),
)


@dataclasses.dataclass(frozen=True)
class OutputFiles:
    """Beside each path lies a hidden record, `.NAME.kmmd`, with the command and the files' digests.

    Args:
        command: Such as "predict". One command does not replace another's results.
        paths: The files and folders that it may write.
        overwrite: Replace whatever is at those paths, except an input or a part of a model.
        former: Where an earlier release wrote other parts of such a result.
        unrecorded: Files of the old result that were written with no record.
    """

    command: str
    paths: Sequence[Path]
    overwrite: bool = False
    former: Sequence[Path] = ()
    unrecorded: Sequence[Path] = ()

    def check(self) -> None:
        """Call it before long work too, so that a refusal comes at once.

        Raises:
            OSError: If writing would fail, or would lose something that this command did not write.
        """
        files.require_room(self.paths)
        for folder in {path.parent for path in self.paths}:
            files.recover(folder)
        for path in self.former:
            if _record_of(path).exists():
                files.require_unread(path)
        others = [path for path in self.paths if os.path.lexists(path) and not self._is_ours(path)]
        for path in self.paths:
            files.require_unread(path, is_result=path not in others)
        for path in others:
            self._require_whole_model(path)
            is_empty = path.is_file() and not path.stat().st_size
            if not (self.overwrite or is_empty):
                raise FileExistsError(
                    f"{path} exists, and `kmmd {self.command}` did not write it, or it has been "
                    "changed since. Name another output, or replace it with --overwrite."
                )

    @contextlib.contextmanager
    def writing(self, folder: Path, outdated: Collection[str] = ()) -> Iterator[Path]:
        """A stand-in for `folder`, which holds the paths. It takes effect if the block succeeds.

        The old result then goes whole, also those parts that the new one does not have.

        Args:
            outdated: Names of files that only kmmd writes in the folders that are replaced.
        """
        self.check()
        with files.staging(folder) as staged:
            yield staged
            for path in filter(Path.exists, (staged / p.relative_to(folder) for p in self.paths)):
                record = {"command": self.command, "sha256": _digests(path)}
                _record_of(path).write_text(json.dumps(record), "utf-8")
            self.check()
            inner = [folder / path.relative_to(staged) for path in staged.rglob("*/")]
            files.swap(staged, self._old_result() | {x / name for x in inner for name in outdated})

    def _is_ours(self, path: Path) -> bool:
        # What a user has added to a folder is carried over, so only kmmd's files count.
        command, is_same = _recorded(path)
        return command == self.command and bool(is_same) and all(is_same.values())

    def _old_result(self) -> set[Path]:
        """The files here that any of kmmd's commands wrote and nobody changed, with the records."""
        old = set(self.unrecorded)
        for path in (*self.paths, *self.former):
            command, is_same = _recorded(path)
            if command:
                old |= {_record_of(path), *filter(is_same.get, is_same)}
        return old

    def _require_whole_model(self, path: Path) -> None:
        about = path.with_name("columns.json")
        if path.name in MODEL_FILES and about.exists() and about not in self.paths:
            raise FileExistsError(f"{path} is part of a saved model. Name another output.")


def _recorded(path: Path) -> tuple[str | None, dict[Path, bool]]:
    """The command that wrote a path, and whether each of its files is still as it was written."""
    try:
        record = files.read_json(_record_of(path))
        then, now = record["sha256"], _digests(path)
        return record["command"], {path.parent / x: now[x] == then[x] for x in now if x in then}
    except (OSError, ValueError, TypeError, KeyError):
        return None, {}


def _record_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.kmmd")


def _digests(path: Path) -> dict[str, str]:
    digests = {}
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        digests[file.relative_to(path.parent).as_posix()] = digest
    return digests
