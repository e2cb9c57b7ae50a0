"""The Multi-Domain Sentiment Dataset (Blitzer, Dredze and Pereira 2007), and its splits."""

import io
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer

from kmmd.experiments.datasets import sources
from kmmd.experiments.datasets.builder import Builder

DOMAINS = ("books", "dvd", "electronics", "kitchen")
LABELS = ("negative", "positive")
FILE = re.compile(rf"(?:^|/)({'|'.join(DOMAINS)})/({'|'.join(LABELS)})\.review$", re.IGNORECASE)
LEAST_REVIEWS = 40


class Reviews(NamedTuple):
    counts: sparse.csr_matrix
    vocabulary: list[str]
    domains: np.ndarray  # indices into DOMAINS
    labels: np.ndarray  # indices into LABELS
    fingerprint: str


class Split(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def parse(line: str) -> tuple[Counter[str], str]:
    """The counts and the label of a line `token:count ... #label#:positive`."""
    *entries, last = re.split(r"[ \t]+", line.strip(" \t\n"))
    marker, _, label = last.lower().rpartition(":")
    if marker != "#label#" or label not in LABELS:
        raise ValueError(f"it must end in #label#:positive or #label#:negative, not {last[:40]!r}")
    counts: Counter[str] = Counter()
    for entry in entries:
        token, _, count = entry.rpartition(":")
        if not (token and count.isdecimal() and len(count) < 8):
            raise ValueError(f"{entry[:40]!r} is not token:count")
        counts[token] += int(count)
    return counts, label


class KmmdAmazonReviews(Builder):
    """The labelled reviews of `processed_acl`. Its unlabelled files are not used."""

    PATTERN = FILE
    URLS = ("https://www.cs.jhu.edu/~mdredze/datasets/sentiment/processed_acl.tar.gz",)

    def features(self) -> dict[str, Any]:
        return {
            "domain": tfds.features.ClassLabel(names=DOMAINS),
            "label": tfds.features.ClassLabel(names=LABELS),
            "line": tfds.features.Text(),
        }

    def examples(self, source: Path) -> list[dict[str, Any]]:
        reviews: dict[tuple[str, ...], list[str]] = {}
        for path, content in sources.read(source, FILE, 2**28):
            domain, label = path.lower().removesuffix(".review").split("/")[-2:]
            lines = []
            for number, line in enumerate(
                io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace"), 1
            ):
                try:
                    if line.strip() and (stated := parse(line)[1]) != label:
                        raise ValueError(f"it is labelled {stated} in a file of {label} reviews")
                except ValueError as error:
                    raise ValueError(f"{path}, line {number}: {error}.") from None
                lines += [line.rstrip("\n")] if line.strip() else []
            if len(lines) < LEAST_REVIEWS:
                raise ValueError(f"{path} has {len(lines)} reviews, and needs {LEAST_REVIEWS}.")
            if reviews.setdefault((domain, label), lines) != lines:
                raise ValueError(f"{source} holds two different {domain}/{label}.review files.")
        missing = [f"{d}/{s}.review" for d in DOMAINS for s in LABELS if (d, s) not in reviews]
        if missing:
            raise ValueError(f"{source} lacks {', '.join(missing)}.")
        return [
            {"domain": domain, "label": label, "line": line}
            for (domain, label), lines in sorted(reviews.items())
            for line in lines
        ]


def load(source: str | Path | None, min_count: int) -> Reviews:
    """Counts of the tokens that occur at least `min_count` times in all reviews together."""
    builder = KmmdAmazonReviews(source)
    rows = builder.rows()
    bags = [parse(bytes(row["line"]).decode())[0] for row in rows]
    vectorizer = DictVectorizer(dtype=np.float32)
    counts = vectorizer.fit_transform(bags)
    frequent = np.flatnonzero(np.asarray(counts.sum(axis=0)).ravel() >= min_count)
    if not len(frequent):
        raise ValueError(f"No token occurs {min_count} times. Lower `min_count` with --config.")
    vocabulary = [vectorizer.feature_names_[i] for i in frequent]
    domains, labels = (np.array([row[key] for row in rows]) for key in ("domain", "label"))
    return Reviews(counts[:, frequent].tocsr(), vocabulary, domains, labels, builder.fingerprint)


def split(reviews: Reviews, domain: str, seed: int, *, development: bool = False) -> Split:
    """75%, 5% and 20% of a domain: 1500, 100 and 400 reviews.

    A fixed fifth of each domain, the development reviews, is in no split's test part. With
    `development`, it is the test part. Settings chosen on it have seen no row that is reported.
    """
    fixed = np.random.default_rng(0)
    orders = [fixed.permutation(np.flatnonzero(reviews.domains == i)) for i in range(len(DOMAINS))]
    rows = orders[DOMAINS.index(domain)]
    fifth, twentieth = len(rows) // 5, len(rows) // 20
    random = np.random.default_rng([seed, DOMAINS.index(domain)])
    test = rows[:fifth] if development else random.permutation(rows[fifth:])[:fifth]
    rest = random.permutation(np.setdiff1d(rows, test))
    return Split(rest[twentieth:], rest[:twentieth], np.sort(test))
