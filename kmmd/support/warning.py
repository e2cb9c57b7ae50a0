"""The package's one warning. No filter of Python's is touched, so fits may run in threads."""

import contextlib
import contextvars
import inspect
import warnings
from collections.abc import Callable, Iterator


class MMDWarning(UserWarning):
    """A penalty has no effect, or not the one intended."""


def _show(message: str, anonymous: str) -> None:
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("kmmd."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, MMDWarning, stacklevel=depth)


_receiver = contextvars.ContextVar[Callable[[str, str], None]]("receiver", default=_show)


def warn(message: str, *, anonymous: str | None = None) -> None:
    """Give an `MMDWarning` that points at the first caller outside kmmd.

    Args:
        anonymous: What a result saves in place of a message that names a small group or class.
    """
    _receiver.get()(message, anonymous or message)


@contextlib.contextmanager
def collected(*, shown: bool = True) -> Iterator[list[str]]:
    """A list that receives each distinct warning that this thread gives within the block.

    Args:
        shown: Whether they are also passed on, as they would be outside the block.
    """
    messages: list[str] = []
    outside = _receiver.get()

    def receive(message: str, anonymous: str) -> None:
        if anonymous not in messages:
            messages.append(anonymous)
            if shown:
                outside(message, anonymous)

    token = _receiver.set(receive)
    try:
        yield messages
    finally:
        _receiver.reset(token)
