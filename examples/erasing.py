"""Erases a batch from cells, a site from digits and a language from sentences, beside peers.

Codes are scored on test rows. The peers need `pip install harmonypy neuroCombat`. docs/erasing.md
has the figures.
"""

import argparse
import functools
import gzip
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import linalg
from sklearn.linear_model import LogisticRegression

import kmmd
from kmmd.jobs.erasing.neighbours import share_kept


class Part(NamedTuple):
    x: np.ndarray
    groups: np.ndarray  # numbered from 0
    labels: np.ndarray
    units: np.ndarray | None = None


#: Within classes, the leak is the largest of those with this many test rows.
LEAST_IN_CLASS = 100
#: From the training and the test rows to the features of each.
Method = Callable[[Part, Part], tuple[np.ndarray, np.ndarray]]


def cells(path: Path, columns: tuple[str, str], count: int, seed: int) -> tuple[Part, Part]:
    """That many cells train. They are rescaled together, to a spread of 1."""
    with np.load(path) as arrays:
        x = (arrays["x"] / arrays["x"].std()).astype("float32")
        ids = [pd.factorize(arrays[name], sort=True)[0] for name in columns]
    places = np.split(np.random.default_rng(seed).permutation(len(x)), [count])
    training, test = (Part(*(array[rows] for array in (x, *ids))) for rows in places)
    return training, test


def cell_lines(folder: Path, seed: int) -> tuple[Part, Part]:
    return cells(folder / "cell_lines.npz", ("batch", "kind"), 1400, seed)


def kang(folder: Path, seed: int) -> tuple[Part, Part]:
    return cells(folder / "domains" / "kang.npz", ("cond", "type"), 1277, seed)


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


def leace(training: Part, test: Part) -> tuple[np.ndarray, np.ndarray]:
    """The least change of the rows that leaves no linear leak (Belrose and others, 2023)."""
    mean = training.x.mean(axis=0, dtype=float)
    centred, one_hot = training.x - mean, np.eye(training.groups.max() + 1)[training.groups]
    variances, axes = np.linalg.eigh(np.cov(centred.T))
    spanned = variances > 1e-9 * variances.max()
    axes, spreads = axes[:, spanned], np.sqrt(variances[spanned])
    leaking = linalg.orth((centred @ axes / spreads).T @ one_hot, rcond=1e-6)
    removal = (axes / spreads) @ leaking @ leaking.T @ (axes * spreads).T
    seen, new = (part.x - (part.x - mean) @ removal for part in (training, test))
    return seen, new


def on_all_rows(correct: Callable[[np.ndarray, pd.DataFrame], np.ndarray]) -> Method:
    """A method that is fitted on the test rows too, and is told their batches."""

    def method(training: Part, test: Part) -> tuple[np.ndarray, np.ndarray]:
        x, batch, label = (
            np.concatenate(both) for both in zip(training[:3], test[:3], strict=True)
        )
        corrected = correct(x.astype(float), pd.DataFrame({"batch": batch, "label": label}))
        return corrected[: len(training.x)], corrected[len(training.x) :]

    return method


def harmony(x: np.ndarray, about: pd.DataFrame) -> np.ndarray:
    import harmonypy

    return harmonypy.run_harmony(x, about[["batch"]].astype(str), "batch", verbose=False).Z_corr


def combat(x: np.ndarray, about: pd.DataFrame, preserved: list[str]) -> np.ndarray:
    from neuroCombat import neuroCombat

    return neuroCombat(x.T, about[["batch", *preserved]], "batch", preserved)["data"].T


def eraser(
    training: Part, test: Part, *, preserve: bool = False, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    model, labels = kmmd.Eraser(**options), training.labels if preserve else None
    with warnings.catch_warnings(action="ignore", category=kmmd.MMDWarning):
        model.fit(training.x, nuisance=training.groups, preserve=labels, units=training.units)
    print(f"{model.trials_.query('chosen').encoder.item()}, {model.verdict_}. {model.reason_}")
    return model.transform(training.x), model.transform(test.x)


#: For each data set, what reads it and the target for the leak.
STUDIES = {
    "cells": (cell_lines, 0.3),
    "kang": (kang, 0.3),
    "digits": (digits, 0.3),
    "xsid": (xsid, 0.35),
}
#: The arguments of `eraser`.
ERASERS: dict[str, dict[str, Any]] = {
    "default": {},
    "preserve": {"preserve": True},
    "clusters": {"preserve_clusters": True},
}
PEERS: dict[str, Method] = {
    "none": lambda training, test: (training.x, test.x),
    "leace": leace,
    "harmony": on_all_rows(harmony),
    "combat": on_all_rows(functools.partial(combat, preserved=[])),
    "combat-labels": on_all_rows(functools.partial(combat, preserved=["label"])),
}


def score(method: Method, training: Part, test: Part, within: bool, seed: int) -> dict[str, float]:
    """The full audit's leak, and in percent a logistic model's accuracy and what is kept.

    The variance is what a linear map restores within groups, and within classes if the leak is.
    """
    start = time.perf_counter()
    seen, new = method(training, test)
    seconds = time.perf_counter() - start

    def varying(x: np.ndarray, part: Part) -> np.ndarray:
        return x - pd.DataFrame(x).groupby([part.groups, part.labels * within]).transform("mean")

    decoder = np.linalg.lstsq(varying(seen, training), varying(training.x, training))[0]
    errors = varying(test.x - new @ decoder, test)
    model = LogisticRegression(max_iter=1000).fit(seen, training.labels)

    def leak(rows: np.ndarray) -> float:
        units = None if test.units is None else test.units[rows]
        return kmmd.audit(new[rows], test.groups[rows], units=units, seed=seed).leak

    parts = [np.flatnonzero(test.labels * within == label) for label in np.unique(test.labels)]
    leaks = [leak(rows) for rows in parts if len(rows) >= LEAST_IN_CLASS]
    return {
        "columns": seen.shape[1],
        "leak": max(leaks),
        "accuracy": 100 * model.score(new, test.labels),
        "variance": 100 * (1 - errors.var().sum() / varying(test.x, test).var().sum()),
        "neighbours": 100 * share_kept(test.x, new, test.groups),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("study", choices=STUDIES)
    add("methods", nargs="+", choices=[*ERASERS, *PEERS])
    add("--data", type=Path, required=True, help="holds the study's files")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="N", help="default: 0 1 2")
    add("--width", type=int, help="the eraser's width, in place of its search")
    add("--weight", type=float, default=kmmd.Eraser().weight, help="0 gives the control")
    given = parser.parse_args()
    (read, max_leak), rows = STUDIES[given.study], []
    for seed in given.seeds:
        try:
            training, test = read(given.data, seed)
        except (OSError, EOFError, ValueError) as error:
            parser.error(f"check --data and --seeds: {error}")
        options = {"max_leak": max_leak, "units": given.width, "weight": given.weight}
        ours = functools.partial(eraser, **options, random_state=seed)
        for name in given.methods:
            method = PEERS.get(name) or functools.partial(ours, **ERASERS[name])
            figures = score(
                method, training, test, given.study in ("cells", "kang") or name == "preserve", seed
            )
            rows.append({"method": name, **figures})
            told = ", ".join(f"{key} {value:.3g}" for key, value in figures.items())
            print(f"{name}, seed {seed}: {told}", flush=True)
    print(pd.DataFrame(rows).groupby("method", sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
