"""The package's one warning."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from typing import Any


class MMDWarning(UserWarning):
    """A penalty has no effect, or not the one intended."""


def warn(message: str) -> None:
    """Give an `MMDWarning` that points at the first caller outside kmmd."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("kmmd."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, MMDWarning, stacklevel=depth)


@contextlib.contextmanager
def recorded() -> Iterator[list[str]]:
    """Within the block, each `MMDWarning` is given once as usual, and also kept in a list."""
    told: list[str] = []
    show, filters = warnings.showwarning, list(warnings.filters)

    def record(message: Any, category: type[Warning], *place: Any, **named: Any) -> None:
        if category is not MMDWarning:
            show(message, category, *place, **named)
        elif str(message) not in told:
            told.append(str(message))
            with warnings.catch_warnings():  # the caller's filters decide whether it is shown
                warnings.filters, warnings.showwarning = filters, show
                warnings.warn_explicit(message, category, *place[:2])

    with warnings.catch_warnings():
        warnings.simplefilter("always", MMDWarning)
        warnings.showwarning = record
        yield told
