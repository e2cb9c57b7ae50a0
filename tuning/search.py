"""Search an experiment's weight and bandwidth: the same as `kmmd tune`."""

import sys

import kmmd_launcher

if __name__ == "__main__":
    sys.exit(kmmd_launcher.main(["tune", *sys.argv[1:]]))
