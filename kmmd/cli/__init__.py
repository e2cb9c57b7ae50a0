"""The `kmmd` command."""

import argparse
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from kmmd.cli import arguments as flags
from kmmd.cli.commands import COMMANDS
from kmmd.support import files
from kmmd.support.version import __version__
from kmmd.support.warning import MMDWarning

_OUT_OF_MEMORY = "out of memory. Give fewer rows or columns, or use a machine with more."


def parser() -> argparse.ArgumentParser:
    return flags.parser(__version__)


def _show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    """The libraries' warnings are for those who call them, and say nothing to a command's user."""
    if issubclass(category, MMDWarning):
        tqdm.write(f"kmmd: warning: {message}", sys.stderr)


def _inputs(options: dict[str, Any]) -> list[Path]:
    paths = []
    for flag, value in options.items():
        if flag not in flags.OUTPUTS:
            paths += value if isinstance(value, list) else [value]
    return [Path("/dev/stdin") if str(x) == "-" else x for x in paths if isinstance(x, Path)]


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return _OUT_OF_MEMORY
    if isinstance(error, ValueError | OSError | FloatingPointError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, 1 for a missed target, 3 for an undecided one, 2 for an error, or 130."""
    options = vars(parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings(), files.reading(_inputs(options)):
            warnings.showwarning = _show
            return COMMANDS[options.pop("command")](**options)
    except Exception as error:  # Python's own status for one is 1, which would read as "missed"
        print(f"kmmd: error: {_message(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nkmmd: interrupted. Earlier results are unchanged.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
