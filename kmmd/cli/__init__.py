"""The `kmmd` command."""

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from kmmd.cli import arguments as flags
from kmmd.cli.commands import COMMANDS
from kmmd.support.version import __version__
from kmmd.support.warning import MMDWarning

_OUT_OF_MEMORY = "out of memory. Give fewer rows or columns, or use a machine with more."


def parser() -> argparse.ArgumentParser:
    return flags.parser(__version__)


def _show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    """The libraries' warnings are for those who call them, and say nothing to a command's user."""
    if issubclass(category, MMDWarning):
        tqdm.write(f"kmmd: warning: {message}", sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, 1 for a missed target, 3 for an undecided one, 2 for an error, or 130."""
    options = vars(parser().parse_args(arguments))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show
            return COMMANDS[options.pop("command")](**options)
    except (ValueError, OSError, FloatingPointError, MemoryError, ImportError) as error:
        print(
            f"kmmd: error: {_OUT_OF_MEMORY if isinstance(error, MemoryError) else error}",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        print("\nkmmd: interrupted. Earlier results are unchanged.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
