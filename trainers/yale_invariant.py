"""Lighting-invariant faces: the same as `kmmd train yale`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[:1] = ["kmmd", "train", "yale"]
    runpy.run_module("kmmd", run_name="__main__")
