"""MNIST, or any set in its IDX format."""

import gzip
import io
import math
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from kmmd.experiments.datasets import sources
from kmmd.experiments.datasets.builder import Builder

FILE = re.compile(r"(train|t10k|test)[-_](images|labels)[-_.]idx[13][-_.]ubyte(\.gz)?$", re.I)
FILES = {
    ("train", "images"): "train-images-idx3-ubyte",
    ("train", "labels"): "train-labels-idx1-ubyte",
    ("t10k", "images"): "t10k-images-idx3-ubyte",
    ("t10k", "labels"): "t10k-labels-idx1-ubyte",
}
MOST_BYTES = 2**30
LEAST_IMAGES = 100
#: Images to an example. TFDS takes a minute to write MNIST one image at a time.
_BLOCK = 1000


class Digits(NamedTuple):
    train: np.ndarray  # (n, rows, columns) uint8
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray
    fingerprint: str


def parse(name: str, content: bytes, rank: int) -> np.ndarray:
    if content[:2] == b"\x1f\x8b":  # browsers unzip a download and keep its name
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{name} is damaged or cut short: {error}") from None
    if len(content) > MOST_BYTES:
        raise ValueError(f"{name} unpacks to over {MOST_BYTES:,} bytes, the limit.")
    start = 4 + 4 * rank
    if content[:4] != bytes([0, 0, 8, rank]) or len(content) < start:
        raise ValueError(f"{name} is not an IDX file of unsigned bytes in {rank} dimension(s).")
    shape = np.frombuffer(content, ">u4", rank, 4).tolist()
    if len(content) - start != math.prod(shape) or 0 in shape:
        raise ValueError(
            f"{name} declares the shape {shape}, but holds {len(content) - start:,} bytes."
        )
    return np.frombuffer(content, "uint8", offset=start).reshape(shape)


class KmmdMnist(Builder):
    """The four IDX files, gzipped or not, in the order of their rows."""

    PATTERN = FILE
    URLS = tuple(
        f"https://storage.googleapis.com/cvdf-datasets/mnist/{n}.gz" for n in FILES.values()
    )

    def features(self) -> dict[str, Any]:
        def block(*shape: None) -> Any:
            return tfds.features.Tensor(shape=shape, dtype=np.uint8, encoding="bytes")

        return {"test": np.bool_, "images": block(None, None, None), "labels": block(None)}

    def examples(self, source: Path) -> list[dict[str, Any]]:
        arrays: dict[tuple[str, str], np.ndarray] = {}
        for name, content in sources.read(source, FILE, MOST_BYTES):
            part, kind, _ = FILE.findall(name.lower())[0]
            array = parse(name, content, 3 if kind == "images" else 1)
            key = ("train" if part == "train" else "t10k", kind)
            if not np.array_equal(arrays.setdefault(key, array), array):
                raise ValueError(f"{source} holds two different files for {FILES[key]}.")
        if missing := [name for key, name in FILES.items() if key not in arrays]:
            raise ValueError(f"{source} lacks {', '.join(missing)} (gzipped or not).")
        if len({arrays[part, "images"].shape[1:] for part in ("train", "t10k")}) > 1:
            raise ValueError(f"The training and test images in {source} differ in size.")
        blocks = []
        for part in ("train", "t10k"):
            images, labels = arrays[part, "images"], arrays[part, "labels"]
            if len(images) != len(labels) or len(images) < LEAST_IMAGES:
                raise ValueError(
                    f"{FILES[part, 'images']} needs at least {LEAST_IMAGES} images, and a label "
                    f"for each. It has {len(images)} images and {len(labels)} labels."
                )
            for i in range(0, len(images), _BLOCK):
                rows = slice(i, i + _BLOCK)
                blocks.append(
                    {"test": part != "train", "images": images[rows], "labels": labels[rows]}
                )
        return blocks


def load(source: str | Path | None) -> Digits:
    builder = KmmdMnist(source)
    blocks = builder.rows()
    train, train_labels, test, test_labels = (
        np.concatenate([block[kind] for block in blocks if block["test"] == part])
        for part in (False, True)
        for kind in ("images", "labels")
    )
    return Digits(train, train_labels, test, test_labels, builder.fingerprint)
