"""The one way in which long work is taken up again after an interruption."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

from kmmd.support import files

State = TypeVar("State")


@dataclasses.dataclass(frozen=True)
class Checkpoint(Generic[State]):
    """The latest state of some work, in a file or a folder that is only ever replaced whole.

    Args:
        path: Where the state is kept. With None it is not kept.
        write: With None the state is read and never written, as on all workers but the chief.
    """

    path: Path | None
    read: Callable[[Path], State]
    write: Callable[[Path, State], None] | None

    def resume(
        self, start: Callable[[], State], advance: Callable[[State], Iterable[State]]
    ) -> State:
        """Go on from the kept state, or else from `start()`. Each state yielded is kept."""
        state = self.load(start)
        for later in advance(state):
            state = later
            self.keep(state)
        return state

    def load(self, start: Callable[[], State]) -> State:
        return self.read(self.path) if self.path and self.path.exists() else start()

    def keep(self, state: State) -> None:
        if self.path and self.write:
            with files.replacing(self.path) as scratch:
                self.write(scratch, state)


def once(path: Path, write: Callable[[Path], None]) -> None:
    """For work of one step: have `write` make `path`, unless an earlier run has."""
    if not path.exists():
        with files.replacing(path) as scratch:
            write(scratch)
