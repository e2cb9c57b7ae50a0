"""The package's one warning."""

import inspect
import warnings


class MMDWarning(UserWarning):
    """A penalty has no effect, or not the one intended."""


def warn(message: str) -> None:
    """Give an `MMDWarning` that points at the first caller outside kmmd."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("kmmd."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, MMDWarning, stacklevel=depth)
