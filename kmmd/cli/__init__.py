"""The `kmmd` command."""

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence

from tqdm import tqdm

from kmmd.cli import arguments as flags
from kmmd.cli.commands import COMMANDS
from kmmd.support.version import __version__


def parser() -> argparse.ArgumentParser:
    return flags.parser(__version__)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, 1 for a leak over its limit, 2 for an error, or 130 if interrupted."""
    options = vars(parser().parse_args(arguments))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: tqdm.write(f"kmmd: warning: {text}", sys.stderr)
            return COMMANDS[options.pop("command")](**options)
    except (ValueError, OSError, FloatingPointError, MemoryError, ImportError) as error:
        print(f"kmmd: error: {error or 'out of memory'}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nkmmd: interrupted. Earlier results are unchanged.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
