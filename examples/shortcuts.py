"""Trains past a shortcut: plainly, on balanced batches, by GroupDRO, and under the penalty.

There are two classes and two groups, and the group agrees with the class in 95% of the training
rows. The score is the accuracy of the worst pair, on test rows. docs/shortcuts.md has the figures.
"""

import argparse
import itertools
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import domains
import keras
import numpy as np
import pandas as pd
from keras import layers, ops
from scipy import sparse
from sklearn.decomposition import TruncatedSVD

import kmmd

EPOCHS, STEPS, BATCH, RATE = 20, 30, 128, 0.003
#: Each method tries each weight decay, for images or for fixed features, with each of its settings.
IMAGE_DECAYS, DECAYS = (0.01, 0.03), (0.3, 1.0)
#: A factor on the decay, which plain training wants lower; GroupDRO's rate; the penalty's weight.
SETTINGS = {"plain": [0.1], "balanced": [1.0], "GroupDRO": [0.01, 0.1], "penalty": [1.0, 3.0]}
PAIRS = list(itertools.product((0, 1), (0, 1)))


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    def members(self) -> list[np.ndarray]:
        return [np.flatnonzero((self.y == y) & (self.groups == group)) for y, group in PAIRS]


def coloured(data: Path) -> Rows:
    """Whether a digit is 5 or more. Its ink is red or green."""
    mnist = domains.mnist_and_usps(data)[0]
    colour = np.arange(len(mnist.y)) % 2
    return Rows(mnist.x.reshape(-1, 16, 16, 1) * np.eye(3)[colour, None, None], mnist.y > 4, colour)


def sites(data: Path) -> Rows:
    """The same, from MNIST or from USPS."""
    x, y, site = joined(domains.mnist_and_usps(data))
    return Rows(x.reshape(-1, 16, 16, 1), y > 4, site)


def pacs(data: Path) -> Rows:
    """Whether a picture is of the first three classes, which are animals. It may be a sketch."""
    x, y, style = joined(domains.arrays(data / "domains" / "pacs_resnet18.npz", "y", "domain"))
    return Rows(x / x.std(), y < 3, style == 3)


def amazon(data: Path) -> Rows:
    """Whether a review is positive. It is of books or films, or else of appliances."""
    parts = domains.amazon(data)
    counts = sparse.vstack([part.x for part in parts]).log1p()
    x = TruncatedSVD(300, random_state=0).fit_transform(counts)
    _, y, product = joined([part._replace(x=part.y) for part in parts])
    return Rows((x - x.mean(axis=0)) / x.std(), y, product > 1)


def joined(parts: list[domains.Domain]) -> Rows:
    x, y = (np.concatenate(each) for each in zip(*parts, strict=True))
    return Rows(x, y, np.repeat(range(len(parts)), [len(part.y) for part in parts]))


STUDIES = {"coloured": coloured, "sites": sites, "pacs": pacs, "amazon": amazon}


def split(rows: Rows, seed: int) -> list[Rows]:
    """Training rows with the shortcut, then validation and test rows with equal pairs."""
    random, parts = np.random.default_rng(seed), list[list[np.ndarray]]()
    size = min(2000, *map(len, rows.members()))
    for (label, group), members in zip(PAIRS, rows.members(), strict=True):
        order, count = (
            random.permutation(members),
            int(size / 2 * (0.95 if label == group else 0.05)),
        )
        parts.append([order[size // 2 :][:count], order[: size // 8], order[size // 8 : size // 2]])
    x, y, groups = rows.x.astype("float32"), rows.y.astype("int32"), rows.groups.astype("int32")
    return [Rows(x[i], y[i], groups[i]) for i in map(np.concatenate, zip(*parts, strict=True))]


class Shift(layers.Layer):
    """In training, it moves each image by up to a pixel each way."""

    def __init__(self) -> None:
        super().__init__()
        self.draws = keras.random.SeedGenerator()

    def call(self, x: Any, training: bool = False) -> Any:
        for axis in (1, 2) if training else ():
            step = keras.random.randint((ops.shape(x)[0], 1, 1, 1), -1, 2, seed=self.draws)
            x = sum(ops.where(step == each, ops.roll(x, each, axis), 0) for each in (-1, 0, 1))
        return x


def network(shape: tuple[int, ...], decay: float, augment: bool) -> keras.Model:
    options = {"activation": "relu", "kernel_regularizer": keras.regularizers.L2(decay)}
    x = inputs = keras.Input(shape)
    if len(shape) > 1:
        x = layers.Conv2D(8, 3, 2, "same", **options)(Shift()(x) if augment else x)
        x = layers.Flatten()(layers.Conv2D(32, 3, 2, "same", **options)(x))
    x = layers.Dense(64, **options)(x)
    return keras.Model(inputs, layers.Dense(2)(x))


class GroupDRO(keras.Model):
    """Sagawa and others (2020): a pair weighs more, the larger its losses have been."""

    def __init__(self, base: keras.Model, rate: float) -> None:
        super().__init__()
        self.base, self.rate, self.built = base, rate, True
        self.scores = self.add_weight((len(PAIRS),), "zeros", trainable=False)

    def call(self, inputs: Any, training: bool = False) -> Any:
        return self.base(keras.tree.flatten(inputs)[0], training=training)

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
        member = ops.one_hot(2 * y + x[1], len(PAIRS))
        by_row = keras.losses.sparse_categorical_crossentropy(y, y_pred, from_logits=True)
        by_pair = ops.sum(member * by_row[:, None], axis=0) / ops.sum(member, axis=0)
        scores = self.scores + self.rate * ops.stop_gradient(by_pair)
        self.scores.assign(scores)
        return ops.sum(ops.softmax(scores) * by_pair) + sum(self.losses)


class Run(NamedTuple):
    validation: float
    test: float
    decay: float
    setting: float


def run(method: str, parts: list[Rows], decay: float, setting: float, given: Any, seed: int) -> Run:
    keras.utils.set_random_seed(seed)
    train, held, test = parts
    decay *= setting if method == "plain" else 1
    model = base = network(train.x.shape[1:], decay, given.augment)
    options: dict[str, Any] = {"labels": train.y, "within_class": True, "seed": seed}
    batches = kmmd.balanced_batches(*train, BATCH, steps=STEPS, **options)
    if method == "plain":
        batches = kmmd.balanced_batches(
            train.x, train.y, 0 * train.y, BATCH, steps=STEPS, seed=seed
        )
    if method == "penalty":
        names = [layer.name for layer in base.layers if layer.trainable_weights]
        model = kmmd.attach(base, names, kmmd.MMDRegularization(setting), within_class=True)
    elif method == "GroupDRO":
        model = GroupDRO(base, setting)
    else:
        batches = batches.map(lambda inputs, y, _: (inputs[0], y))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(RATE), loss)
    watch = kmmd.callbacks.WorstGroup(*held)
    model.fit(batches, epochs=EPOCHS, callbacks=[watch], shuffle=False, verbose=0)
    is_right = np.asarray(base(test.x)).argmax(axis=1) == test.y
    return Run(watch.best, min(is_right[rows].mean() for rows in test.members()), decay, setting)


def compare(parts: list[Rows], given: Any, seed: int) -> dict[str, Run]:
    """Each method's best run, by the validation rows."""

    decays = IMAGE_DECAYS if parts[0].x.ndim > 2 else DECAYS

    def best(method: str) -> Run:
        tried = itertools.product(decays, SETTINGS[method])
        runs = (run(method, parts, decay, setting, given, seed) for decay, setting in tried)
        return max(runs, key=lambda each: each.validation)

    return {method: best(method) for method in SETTINGS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--data", type=Path, required=True, help="holds the studies' files")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--augment", action="store_true", help="shift the images, in all methods")
    given = parser.parse_args()
    warnings.simplefilter("ignore", kmmd.MMDWarning)
    for name in given.studies:
        rows, scores = STUDIES[name](given.data), []
        for seed in given.seeds:
            chosen = compare(split(rows, seed), given, seed)
            scores.append({method: 100 * each.test for method, each in chosen.items()})
            print(name, seed, {m: np.round(x, 3).tolist() for m, x in chosen.items()}, flush=True)
        print(pd.DataFrame(scores).agg(["mean", "sem", "min"]).round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()
