"""Noise-insensitive autoencoders: the same as `kmmd train autoencoder`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[:1] = ["kmmd", "train", "autoencoder"]
    runpy.run_module("kmmd", run_name="__main__")
