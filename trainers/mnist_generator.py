"""A generator trained on MMD: the same as `kmmd train generator`."""

import sys

import kmmd_launcher

if __name__ == "__main__":
    sys.exit(kmmd_launcher.main(["train", "generator", *sys.argv[1:]]))
