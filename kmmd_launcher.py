"""Starts the `kmmd` command.

`import kmmd` loads Keras, which takes seconds. This module stands outside the package, so that it
can answer `--help` and refuse a mistyped flag before that.
"""

import contextlib
import gc
import importlib
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path


def load_tensorflow_quietly() -> None:
    """As it loads, it writes some lines to the standard error whatever its log level is."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with open(os.devnull, "w") as nowhere, contextlib.suppress(ImportError):
        standard_error = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            importlib.import_module("tensorflow")
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)


def main(arguments: Sequence[str] | None = None) -> int:
    package = Path(__file__).with_name("kmmd")
    version = runpy.run_path(str(package / "support" / "version.py"))["__version__"]
    runpy.run_path(str(package / "cli" / "arguments.py"))["parser"](version).parse_args(arguments)
    # Keras makes a million objects that last. Searching them for garbage, again and again as it
    # loads and once more at the exit, would take seconds.
    gc.disable()
    try:
        load_tensorflow_quietly()
        from kmmd import cli
    except Exception as error:
        print(f"kmmd: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        gc.freeze()
        gc.enable()
    return cli.main(arguments)
