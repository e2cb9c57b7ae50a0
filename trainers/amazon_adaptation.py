"""Domain adaptation on Amazon reviews: the same as `kmmd train amazon`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[:1] = ["kmmd", "train", "amazon"]
    runpy.run_module("kmmd", run_name="__main__")
