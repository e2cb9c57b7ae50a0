"""Noise-insensitive autoencoders: the same as `kmmd train autoencoder`."""

import sys

import kmmd_launcher

if __name__ == "__main__":
    sys.exit(kmmd_launcher.main(["train", "autoencoder", *sys.argv[1:]]))
