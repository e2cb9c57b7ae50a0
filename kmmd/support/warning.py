"""The package's one warning. No filter of Python's is touched, so fits may run in threads."""

import contextlib
import contextvars
import inspect
import warnings
from collections.abc import Callable, Iterator


class MMDWarning(UserWarning):
    """A penalty has no effect, or not the one intended."""


def _show(message: str) -> None:
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("kmmd."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, MMDWarning, stacklevel=depth)


_receiver = contextvars.ContextVar[Callable[[str], None]]("receiver", default=_show)


def warn(message: str) -> None:
    """Give an `MMDWarning` that points at the first caller outside kmmd."""
    _receiver.get()(message)


@contextlib.contextmanager
def collected(*, shown: bool = True) -> Iterator[list[str]]:
    """A list that receives each distinct warning that this thread gives within the block.

    Args:
        shown: Whether they are also passed on, as they would be outside the block.
    """
    messages: list[str] = []
    outside = _receiver.get()

    def receive(message: str) -> None:
        if message not in messages:
            messages.append(message)
            if shown:
                outside(message)

    token = _receiver.set(receive)
    try:
        yield messages
    finally:
        _receiver.reset(token)
