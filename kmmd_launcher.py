"""Starts the `kmmd` command.

`import kmmd` loads Keras, which takes seconds. This module stands outside the package, so that it
can answer `--help` and refuse a mistyped flag before that.
"""

import gc
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path


def main(arguments: Sequence[str] | None = None) -> int:
    package = Path(__file__).with_name("kmmd")
    version = runpy.run_path(str(package / "support" / "version.py"))["__version__"]
    runpy.run_path(str(package / "cli" / "arguments.py"))["parser"](version).parse_args(arguments)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Keras makes a million objects that last. Searching them for garbage, again and again as it
    # loads and once more at the exit, would take seconds.
    gc.disable()
    try:
        from kmmd import cli
    except ImportError as error:
        print(f"kmmd: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        gc.freeze()
        gc.enable()
    return cli.main(arguments)
