"""Pairs of domains from public data sets, for `adapting.py` and `adapting_peers.py`."""

import functools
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
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.feature_extraction import DictVectorizer

#: A domain has this many rows at most, except for the reviews.
ROWS = 1000


class Domain(NamedTuple):
    x: Any
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Domain":
        x = self.x.iloc[rows] if isinstance(self.x, pd.DataFrame) else self.x[rows]
        return Domain(x, self.y[rows])

    def sample(self, random: np.random.Generator, rows: int = ROWS) -> "Domain":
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


@functools.cache
def mnist_and_usps(data: Path) -> list[Domain]:
    """At 16 by 16 pixels. MNIST loses its blank border, as USPS has none."""

    def numbers(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((data / "mnist" / name).read_bytes())
        return np.frombuffer(content, "uint8", offset=header)

    images = numbers("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[:, 4:24, 4:24]
    mnist = Domain(resized(images, 16, 16) / 255, numbers("t10k-labels-idx1-ubyte.gz", 8))
    rows = np.loadtxt(data / "usps" / "zip.train.gz", "float32")
    return [mnist, Domain((rows[:, 1:] + 1) / 2, rows[:, 0].astype("uint8"))]


@functools.cache
def amazon(data: Path) -> list[Domain]:
    """Counts of the words and pairs of words that occur 50 times or more."""
    reviews = []
    with tarfile.open(data / "processed_acl.tar.gz") as archive:
        for member in archive:
            name = re.search(r"(\w+)/(positive|negative)\.review$", member.name)
            if name and (file := archive.extractfile(member)):
                for line in io.TextIOWrapper(file, "utf-8", "replace"):
                    counts = (entry.rpartition(":") for entry in line.split()[:-1])
                    reviews.append(({word: float(x) for word, _, x in counts}, name[2], name[1]))
    bags, labels, products = zip(*reviews, strict=True)
    matrix = DictVectorizer(dtype=np.float32).fit_transform(bags)
    return by_domain(matrix[:, matrix.sum(axis=0).A1 >= 50], labels, products)


def by_domain(x: Any, labels: Any, domains: Any) -> list[Domain]:
    """In the order of the domains' names."""
    whole, domains = Domain(x, np.unique_inverse(labels)[1]), np.asarray(domains)
    return [whole.take(np.flatnonzero(domains == name)) for name in np.unique(domains)]


def arrays(path: Path, label: str, domain: str) -> list[Domain]:
    with np.load(path) as named:
        return by_domain(named["x"].astype("float32"), named[label], named[domain])


def table(path: Path, label: str, domain: str, least: float | None = None) -> list[Domain]:
    """With `least`, the classes are whether the label reaches it."""
    frame = pd.read_csv(path)
    labels = frame[label] if least is None else frame[label] >= least
    return by_domain(frame.drop(columns=[label, domain]), labels, frame[domain])


def from_the_first(domains: list[Domain], random: np.random.Generator) -> Iterator[Task]:
    return ((domains[0].sample(random), target.sample(random)) for target in domains[1:])


def in_a_ring(domains: list[Domain], random: np.random.Generator) -> Iterator[Task]:
    """From each domain to the next, and from the last to the first."""
    pairs = itertools.pairwise([*domains, domains[0]])
    return ((source.sample(random), target.sample(random)) for source, target in pairs)


def xsid(data: Path, random: np.random.Generator) -> Iterator[Task]:
    """From English to three languages that are drawn. No sentence is on both sides."""
    frame = pd.read_csv(data / "xsid" / "sentences.csv")
    whole = Domain(np.load(data / "xsid" / "minilm.npy").astype("f"), pd.factorize(frame.intent)[0])
    for language in random.choice(sorted(set(frame.language) - {"en"}), 3, replace=False):
        sentences = random.permutation(frame.sentence.unique())
        is_source = frame.sentence.isin(sentences[: len(sentences) // 2])
        yield (
            whole.take(np.flatnonzero(is_source & (frame.language == "en"))),
            whole.take(np.flatnonzero(~is_source & (frame.language == language))),
        )


def cut_digits(data: Path, random: np.random.Generator) -> Iterator[Task]:
    """The target's digits 0 to 6 keep 15% of their rows."""
    for source, target in in_a_ring(mnist_and_usps(data), random):
        yield source, target.take(np.flatnonzero((target.y > 6) | (random.random(ROWS) < 0.15)))


def other_shares(data: Path, random: np.random.Generator) -> Iterator[Task]:
    """Each class is the same in both domains, and only their shares differ."""
    cancer = Domain(*load_breast_cancer(return_X_y=True))
    malignant, benign = (random.permutation(np.flatnonzero(cancer.y == y)) for y in (0, 1))
    source = cancer.take(np.r_[malignant[:150], benign[:150]])
    yield source, cancer.take(np.r_[malignant[150:154], benign[150:]])

    def normal(centres: np.ndarray, shares: list[float]) -> Domain:
        y = random.choice(len(shares), ROWS, p=shares)
        return Domain(centres[y] + random.normal(size=(ROWS, centres.shape[1])), y)

    centres = np.outer([0, 0.25], np.ones(120))
    for share in (0.05, 0.1):
        yield normal(centres, [0.5, 0.5]), normal(centres, [1 - share, share])
    source, target = Domain(*load_digits(return_X_y=True)).split(0.5, random)
    yield source, target.take(np.flatnonzero(target.y == random.integers(10)))
    centres = 1.2 * random.normal(size=(4, 6))
    yield normal(centres, [0.25] * 4), normal(centres, [0.5, 0.5, 0, 0])


def optical_digits(data: Path, random: np.random.Generator) -> Iterator[Task]:
    """The digits that come with scikit-learn against USPS, at 8 by 8 pixels."""
    usps, (images, labels) = mnist_and_usps(data)[1], load_digits(return_X_y=True)
    small = Domain(resized(usps.x.reshape(-1, 16, 16), 8, 8), usps.y)
    return in_a_ring([Domain(images / 16, labels), small], random)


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


FAMILIES: dict[str, Tasks] = {
    "gas": lambda data, random: from_the_first(
        arrays(data / "domains/gas_drift.npz", "y", "domain"), random
    ),
    "mushrooms": lambda data, random: in_a_ring(
        table(data / "domains/mushrooms.csv.gz", "poisonous", "stalk_shape"), random
    ),
    "heart": lambda data, random: from_the_first(
        table(data / "domains/heart.csv", "disease", "site", 1), random
    ),
    "wine": lambda data, random: in_a_ring(
        table(data / "domains/wine.csv", "quality", "colour", 6), random
    ),
    "kang": lambda data, random: in_a_ring(
        arrays(data / "domains/kang.npz", "type", "cond"), random
    ),
    "pacs": lambda data, random: in_a_ring(
        arrays(data / "domains/pacs_resnet18.npz", "y", "domain"), random
    ),
    "digits": lambda data, random: in_a_ring(mnist_and_usps(data), random),
    "cut": cut_digits,
    "office": lambda data, random: in_a_ring(office_caltech(data), random),
    "xsid": xsid,
    "shares": other_shares,
}
#: These are not in the mean.
OTHERS: dict[str, Tasks] = {
    "amazon": lambda data, _: itertools.permutations(amazon(data), 2),
    "optical": optical_digits,
    "faces": faces,
}
