"""A generator trained on MMD: the same as `kmmd train generator`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[:1] = ["kmmd", "train", "generator"]
    runpy.run_module("kmmd", run_name="__main__")
