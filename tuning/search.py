"""Search an experiment's weight and bandwidth: the same as `kmmd tune`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[:1] = ["kmmd", "tune"]
    runpy.run_module("kmmd", run_name="__main__")
