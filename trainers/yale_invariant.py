"""Lighting-invariant faces: the same as `kmmd train yale`."""

import sys

import kmmd_launcher

if __name__ == "__main__":
    sys.exit(kmmd_launcher.main(["train", "yale", *sys.argv[1:]]))
