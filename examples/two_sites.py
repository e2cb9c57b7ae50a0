"""Hide the site from a classifier of ten digits, half from MNIST and half from USPS.

This is the recipe of docs/your-model.md for many classes. docs/results.md has the figures.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import digits
import keras
import numpy as np
import pandas as pd
from keras import layers

import kmmd

EPOCHS, BATCH = 60, 500


class Part(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray


def draw(sites: list[digits.Digits], seed: int) -> list[Part]:
    """7000 rows to train on, 3000 to validate on and 4000 to test on."""
    random = np.random.default_rng(seed)
    rows = [random.permutation(len(site.labels))[:7000] for site in sites]
    x = np.concatenate([site.images[own] for site, own in zip(sites, rows, strict=True)])
    y = np.concatenate([site.labels[own] for site, own in zip(sites, rows, strict=True)])
    x, site = x.reshape(len(x), -1), np.repeat([0, 1], 7000)
    parts = np.split(random.permutation(len(y)), [7000, 10_000])
    return [Part(x[part], y[part], site[part]) for part in parts]


def run(train: Part, held: Part, test: Part, max_leak: float | None) -> dict[str, Any]:
    """With no `max_leak`, the control: the same recipe at a weight of 0."""
    decay = keras.regularizers.L2(2 / len(train.y))
    network = keras.Sequential(
        [
            keras.Input(train.x.shape[1:]),
            layers.Dense(128, "relu", kernel_regularizer=decay),
            layers.Dense(64, "relu", kernel_regularizer=decay),
            kmmd.Bottleneck.for_classes(10, kernel_regularizer=decay, name="code"),
            layers.Dense(64, "relu"),  # so that any cell can name any class
            layers.Dense(10, "softmax"),
        ]
    )
    penalty = kmmd.MMDRegularization(1.0 if max_leak else 0.0, "gaussian", "unbiased")
    model = kmmd.attach(network, "code", penalty)
    rate = keras.optimizers.schedules.CosineDecay(0.01, EPOCHS * len(train.y) // BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    target = kmmd.callbacks.LeakTarget(held.x, held.groups, max_leak or 1, y=held.y)
    model.fit([train.x, train.groups], train.y, BATCH, EPOCHS, verbose=0, callbacks=[target])
    predicted = np.asarray(network(test.x)).argmax(axis=1)
    certificate = kmmd.certify(kmmd.feature_model(model)(test.x), test.groups)
    return {
        "accuracy": np.mean(predicted == test.y),
        "classes": len(set(predicted)),
        "leak": certificate.worst.true_distance,
        "certified": certificate.leak,
        "verdict": target.verdict,
        "weight": target.weight,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, help="a folder of the IDX files")
    parser.add_argument("--usps", type=Path, required=True, help="a folder with zip.train.gz")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    given = parser.parse_args()
    sites = [digits.read_mnist(given.mnist, "train"), digits.read_usps(given.usps, "train")]
    for max_leak in (0.05, None):
        runs = {}
        for seed in given.seeds:
            keras.utils.set_random_seed(seed)
            train, held, test = draw(sites, seed)
            runs[seed] = run(train, held, test, max_leak)
        print(f"max_leak={max_leak}\n{pd.DataFrame.from_dict(runs, orient='index').round(3)}")


if __name__ == "__main__":
    main()
