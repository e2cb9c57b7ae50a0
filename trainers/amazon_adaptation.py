"""Domain adaptation on Amazon reviews: the same as `kmmd train amazon`."""

import sys

import kmmd_launcher

if __name__ == "__main__":
    sys.exit(kmmd_launcher.main(["train", "amazon", *sys.argv[1:]]))
