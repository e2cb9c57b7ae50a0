"""Erases the site from digits and the language from sentence embeddings, beside simpler methods.

Labels only score the finished codes, on test rows. docs/erasing.md has the figures.
"""

import argparse
import functools
import gzip
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import linalg
from sklearn.linear_model import LogisticRegression

import kmmd


class Part(NamedTuple):
    x: np.ndarray
    groups: np.ndarray  # numbered from 0
    labels: np.ndarray
    units: np.ndarray | None = None

    def once(self) -> "Part":
        """With the first row of each unit in each group. Units of one size audit much faster."""
        if self.units is None:
            return self
        rows = np.unique(np.c_[self.units, self.groups], axis=0, return_index=True)[1]
        return Part(self.x[rows], self.groups[rows], self.labels[rows], self.units[rows])


class Study(NamedTuple):
    read: Callable[[Path, int], tuple[Part, Part]]  # the training and the test rows, for a seed
    max_leaks: tuple[float, ...]
    widths: tuple[int, ...]


#: From training rows to a function that gives the features of any rows.
Method = Callable[[Part], Callable[[Part], np.ndarray]]


def digits(folder: Path, seed: int) -> tuple[Part, Part]:
    """5000 training digits from each site, and as many test digits from each as USPS has."""
    random = np.random.default_rng(seed)

    def numbers(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / "mnist" / name).read_bytes())
        return np.frombuffer(content, "uint8", offset=header)

    def part(mnist: str, usps: str, count: int) -> Part:
        images = numbers(f"{mnist}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
        chosen = random.permutation(len(images))[:count]
        # USPS digits fill their frame, so MNIST's margin of 4 pixels goes.
        small = tf.image.resize(images[chosen, 4:24, 4:24], (16, 16), antialias=True).numpy() / 255
        rows = random.permutation(np.loadtxt(folder / "usps" / f"zip.{usps}.gz", "float32"))[:count]
        return Part(
            np.vstack([small.reshape(count, -1), (rows[:, 1:] + 1) / 2]),
            np.repeat([0, 1], count),
            np.r_[numbers(f"{mnist}-labels-idx1-ubyte.gz", 8)[chosen], rows[:, 0]].astype(int),
        )

    return part("train", "train", 5000), part("t10k", "test", 2007)


def xsid(folder: Path, seed: int) -> tuple[Part, Part]:
    """60% of the sentences train, in all their languages. The split is the same for every seed."""
    table = pd.read_csv(folder / "xsid" / "sentences.csv")
    x = np.load(folder / "xsid" / "minilm.npy").astype("float32")
    ids = [pd.factorize(table[name], sort=True)[0] for name in ("language", "intent", "sentence")]
    count = ids[2].max() + 1
    trains = np.random.default_rng(0).permutation(count)[ids[2]] < int(0.6 * count)
    training, test = (Part(*(array[rows] for array in (x, *ids))) for rows in (trains, ~trains))
    return training, test


STUDIES = {
    "digits": Study(digits, (0.3, 0.15), (8, 16)),
    "xsid": Study(xsid, (0.35,), (16, 32)),
}


def leace(training: Part) -> Callable[[Part], np.ndarray]:
    """The least change of the rows that leaves no linear leak (Belrose and others, 2023)."""
    mean = training.x.mean(axis=0, dtype=float)
    centred, one_hot = training.x - mean, np.eye(training.groups.max() + 1)[training.groups]
    variances, axes = np.linalg.eigh(np.cov(centred.T))
    spanned = variances > 1e-9 * variances.max()
    axes, spreads = axes[:, spanned], np.sqrt(variances[spanned])
    leaking = linalg.orth((centred @ axes / spreads).T @ one_hot, rcond=1e-6)
    removal = (axes / spreads) @ leaking @ leaking.T @ (axes * spreads).T
    return lambda part: part.x - (part.x - mean) @ removal


def without_group_means(training: Part) -> Callable[[Part], np.ndarray]:
    """Unlike the others, it needs the group of each new row."""
    means = pd.DataFrame(training.x).groupby(training.groups).mean().to_numpy()
    return lambda part: part.x - means[part.groups]


def eraser(training: Part, **options: Any) -> Callable[[Part], np.ndarray]:
    with warnings.catch_warnings():
        if "units" in options:  # a fixed width has no target to miss
            warnings.filterwarnings("ignore", "max_leak=.* was not met")
        fitted = kmmd.Eraser(**options)
        fitted.fit(training.x, nuisance=training.groups, units=training.units)
    return lambda part: fitted.transform(part.x)


def methods(study: Study, table: str, seed: int) -> Iterator[tuple[str, Method]]:
    seeded = functools.partial(eraser, random_state=seed)
    if table == "targets":
        for max_leak in study.max_leaks:
            yield f"max_leak={max_leak}", functools.partial(seeded, max_leak=max_leak)
    elif table == "baselines":
        yield "no erasure", lambda training: lambda part: part.x
        yield "LEACE", leace
        yield "group means subtracted", without_group_means
    else:
        control = {"weight": 0} if table == "control" else {}
        for width in study.widths:
            yield f"units={width}", functools.partial(seeded, units=width, **control)


def score(method: Method, training: Part, test: Part, seed: int, brief: bool) -> dict[str, float]:
    """The full audit's leak, and a linear model's accuracy in percent.

    For transfer, the model is fitted on one group and scored on the others, each group in turn.
    With `brief`, the method and the audit take a repeated sentence once.
    """
    features = method(training.once() if brief else training)
    audited = test.once() if brief else test
    seen, unseen = features(training), features(test)

    def accuracy(sources: np.ndarray, targets: np.ndarray) -> float:
        model = LogisticRegression(max_iter=1000).fit(seen[sources], training.labels[sources])
        return 100 * model.score(unseen[targets], test.labels[targets])

    transfers = [accuracy(training.groups == g, test.groups != g) for g in np.unique(test.groups)]
    return {
        "columns": seen.shape[1],
        "leak": kmmd.audit(features(audited), audited.groups, units=audited.units, seed=seed).leak,
        "task": accuracy(training.groups >= 0, test.groups >= 0),
        "transfer": float(np.mean(transfers)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("study", choices=STUDIES)
    add("tables", nargs="+", choices=["targets", "baselines", "curve", "control"])
    add("--data", type=Path, required=True, metavar="DIR", help="holds mnist/ and usps/, or xsid/")
    add("--seeds", type=int, nargs="+", default=[0], metavar="N", help="default: 0")
    add("--max-leaks", type=float, nargs="+", metavar="LEAK", help="in place of the study's")
    given = parser.parse_args()
    study, rows = STUDIES[given.study], []
    study = study._replace(max_leaks=tuple(given.max_leaks or study.max_leaks))
    for seed in given.seeds:
        try:
            training, test = study.read(given.data, seed)
        except (OSError, EOFError, ValueError) as error:
            parser.error(f"check --data and --seeds: {error}")
        for table in given.tables:
            for name, method in methods(study, table, seed):
                figures = score(method, training, test, seed, brief=table != "targets")
                rows.append({"table": table, "method": name, **figures})
                told = ", ".join(f"{key} {value:.3g}" for key, value in figures.items())
                print(f"{table}, {name}, seed {seed}: {told}", flush=True)
    print(pd.DataFrame(rows).groupby(["table", "method"], sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
