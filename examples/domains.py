"""Pairs of domains from public data sets, for `adapting.py` and `adapting_peers.py`."""

import gzip
import io
import itertools
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.feature_extraction import DictVectorizer

from kmmd.experiments.datasets import reviews

DIGIT_ROWS, DRAWS = 1200, 2


class Domain(NamedTuple):
    x: Any
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Domain":
        return Domain(self.x[rows], self.y[rows])

    def sample(self, rows: int, random: np.random.Generator) -> "Domain":
        return self.take(random.permutation(len(self.y))[:rows])

    def split(self, share: float, random: np.random.Generator) -> tuple["Domain", "Domain"]:
        first, second = np.split(random.permutation(len(self.y)), [int(share * len(self.y))])
        return self.take(first), self.take(second)


Task = tuple[Domain, Domain]
Tasks = Callable[[Path, np.random.Generator], Iterator[Task]]


def resized(images: np.ndarray, width: int, height: int) -> np.ndarray:
    size, smooth = (width, height), Image.Resampling.BILINEAR
    small = [Image.fromarray(x).resize(size, smooth) for x in images.astype("float32")]
    return np.stack([np.asarray(x).ravel() for x in small])


def office_caltech(data: Path) -> list[Domain]:
    with np.load(data / "office_caltech.npz") as arrays:
        return [
            Domain(arrays[name] / arrays[name].sum(axis=1, keepdims=True), arrays[f"{name}_labels"])
            for name in ("amazon", "caltech", "dslr", "webcam")
        ]


def mnist_and_usps(data: Path) -> list[Domain]:
    """At 16 by 16 pixels. MNIST loses its blank border, as USPS has none."""

    def numbers(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((data / "mnist" / name).read_bytes())
        return np.frombuffer(content, "uint8", offset=header)

    images = numbers("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[:, 4:24, 4:24]
    mnist = Domain(resized(images, 16, 16) / 255, numbers("t10k-labels-idx1-ubyte.gz", 8))
    rows = np.loadtxt(data / "usps" / "zip.train.gz", "float32")
    return [mnist, Domain((rows[:, 1:] + 1) / 2, rows[:, 0].astype("uint8"))]


def amazon(data: Path) -> list[Domain]:
    """Counts of the words and pairs of words that occur 50 times or more."""
    found = []
    with tarfile.open(data / "processed_acl.tar.gz") as archive:
        for member in archive:
            if (name := reviews.FILE.search(member.name)) and (file := archive.extractfile(member)):
                lines = io.TextIOWrapper(file, "utf-8", "replace")
                found += [(*reviews.parse(line), name[1]) for line in lines]
    bags, labels, domains = zip(*found, strict=True)
    counts = DictVectorizer(dtype=np.float32).fit_transform(bags)
    whole = Domain(counts[:, counts.sum(axis=0).A1 >= 50], np.unique_inverse(labels)[1])
    return [whole.take(np.array(domains) == name) for name in reviews.DOMAINS]


def xsid(data: Path, random: np.random.Generator, *, english: bool = False) -> Iterator[Task]:
    """English against each language. No sentence is on both sides, in any language."""
    table = pd.read_csv(data / "xsid" / "sentences.csv")
    whole = Domain(np.load(data / "xsid" / "minilm.npy").astype("f"), pd.factorize(table.intent)[0])
    for language in ["en"] * 4 if english else sorted(set(table.language) - {"en"}):
        sentences = random.permutation(table.sentence.unique())
        is_source = table.sentence.isin(sentences[: len(sentences) // 2])
        yield (
            whole.take((is_source & (table.language == "en")).to_numpy()),
            whole.take((~is_source & (table.language == language)).to_numpy()),
        )


def both_ways(domains: list[Domain], random: np.random.Generator) -> Iterator[Task]:
    for source, target in [domains, domains[::-1]] * DRAWS:
        yield source.sample(DIGIT_ROWS, random), target.sample(DIGIT_ROWS, random)


def cut_digits(data: Path, random: np.random.Generator, *, at_random: bool) -> Iterator[Task]:
    """Seven classes of the target keep 15% of their rows: 3 to 9, or any seven."""
    for source, target in both_ways(mnist_and_usps(data), random):
        whole = random.permutation(10)[:3] if at_random else [0, 1, 2]
        yield source, target.take(np.isin(target.y, whole) | (random.random(DIGIT_ROWS) < 0.15))


def optical_digits(data: Path, random: np.random.Generator) -> Iterator[Task]:
    """The digits that come with scikit-learn against USPS, at 8 by 8 pixels."""
    usps, (images, labels) = mnist_and_usps(data)[1], load_digits(return_X_y=True)
    small = Domain(resized(usps.x.reshape(-1, 16, 16), 8, 8), usps.y)
    return both_ways([Domain(images / 16, labels), small], random)


def faces(data: Path, random: np.random.Generator) -> Iterator[Task]:
    """38 people lit from the front, against the same people lit from the left or the right."""
    images, people, azimuths = [], [], []
    with zipfile.ZipFile(data / "CroppedYale.zip") as archive:
        for name in sorted(archive.namelist()):
            if found := re.search(r"yaleB(\d+)_P00A([+-]\d+)E[+-]\d+\.pgm$", name):
                images.append(np.asarray(Image.open(io.BytesIO(archive.read(name)))))
                people.append(int(found[1]))
                azimuths.append(int(found[2]))
    whole = Domain(resized(np.stack(images), 21, 24) / 255, np.unique_inverse(people)[1])
    for angles in (np.array(azimuths), -np.array(azimuths)):
        yield whole.take(np.abs(angles) <= 25), whole.take((angles > 25) & (angles <= 70))


def halves(domains: list[Domain], random: np.random.Generator) -> Iterator[Task]:
    return (each.sample(2 * DIGIT_ROWS, random).split(0.5, random) for each in domains)


SHIFTED: dict[str, Tasks] = {
    "office": lambda data, _: itertools.permutations(office_caltech(data), 2),
    "digits": lambda data, random: both_ways(mnist_and_usps(data), random),
    "xsid": xsid,
    "amazon": lambda data, _: itertools.permutations(amazon(data), 2),
    "cut": lambda data, random: cut_digits(data, random, at_random=False),
    "cut-at-random": lambda data, random: cut_digits(data, random, at_random=True),
    "optical": optical_digits,
    "faces": faces,
}
UNSHIFTED: dict[str, Tasks] = {
    "same-office": lambda data, random: halves(office_caltech(data), random),
    "same-digits": lambda data, random: halves(mnist_and_usps(data), random),
    "same-xsid": lambda data, random: xsid(data, random, english=True),
    "same-amazon": lambda data, random: halves(amazon(data), random),
}
