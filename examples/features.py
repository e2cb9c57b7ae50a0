"""Hide a nuisance in a network's continuous features, beside an adversary and beside no penalty.

The network has 128 ReLU units, then the features, then a softmax. Each run is scored on rows that
took no part in it, by the full audit. docs/results.md has the figures.
"""

import argparse
import itertools
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import adult
import digits
import keras
import numpy as np
import pandas as pd
import two_sites
from keras import layers, ops
from two_sites import Part

import kmmd
from kmmd.experiments.datasets import yale

LOSS = "sparse_categorical_crossentropy"


class Settings(NamedTuple):
    units: int
    activation: str
    rate: float
    epochs: int
    batch_size: int


def read_digits(data: Path, seed: int) -> list[Part]:
    """The digit, without whether it comes from MNIST or USPS."""
    sites = [digits.read_mnist(data / "mnist", "train"), digits.read_usps(data / "usps", "train")]
    return two_sites.draw(sites, seed)


def read_adult(data: Path, seed: int) -> list[Part]:
    """The income, without the sex. A fifth of `adult.data` validates, and `adult.test` scores."""
    training, test = adult.read(data / "adult")
    table = pd.concat([training, test])
    y, sex = table.pop("income") == ">50K", table.pop("sex") == "Male"
    table[["capital-gain", "capital-loss"]] = np.log1p(table[["capital-gain", "capital-loss"]])
    numbers = training.select_dtypes("number").columns
    known = table[numbers][: len(training)]
    table[numbers] = (table[numbers] - known.mean()) / known.std()
    held, kept = np.split(np.random.default_rng(seed).permutation(len(training)), [6512])
    parts = [kept, held, np.arange(len(training), len(table))]
    return split(pd.get_dummies(table), y, sex, parts)


def read_xsid(data: Path, seed: int) -> list[Part]:
    """A request's intent, without its language. Translations stay in one part."""
    table = pd.read_csv(data / "xsid" / "sentences.csv")
    sentence, y, language = (pd.factorize(table[n])[0] for n in ("sentence", "intent", "language"))
    place = np.digitize(np.random.default_rng(seed).random(len(table))[sentence], [0.5, 0.75])
    return split(np.load(data / "xsid" / "minilm.npy"), y, language, [place == i for i in range(3)])


def read_yale(data: Path, seed: int) -> list[Part]:
    """A face's person, without the side that the light comes from."""
    faces = yale.load(data / "CroppedYale.zip")
    x = faces.images[:, ::8, ::8].reshape(len(faces.images), -1).astype("float32")
    x = (x - x.mean(axis=1, keepdims=True)) / (x.std(axis=1, keepdims=True) + 1)
    is_left = ["A-" in name for name in faces.names]
    parts = np.split(np.random.default_rng(seed).permutation(len(x)), [1200, 1800])
    return split(x, pd.factorize(faces.people)[0], is_left, parts)


def split(x: Any, y: Any, groups: Any, parts: list[np.ndarray]) -> list[Part]:
    x, y, groups = np.asarray(x, "float32"), np.asarray(y, "int32"), np.asarray(groups, "int32")
    return [Part(x[rows], y[rows], groups[rows]) for rows in parts]


READERS = {"digits": read_digits, "adult": read_adult, "xsid": read_xsid, "yale": read_yale}


def network(train: Part, settings: Settings) -> keras.Model:
    inputs = keras.Input(train.x.shape[1:])
    features = layers.Dense(settings.units, settings.activation, name="features")
    head = layers.Dense(int(train.y.max()) + 1, "softmax")
    return keras.Model(inputs, head(features(layers.Dense(128, "relu")(inputs))))


def with_target(
    base: keras.Model, train: Part, held: Part, settings: Settings, max_leak: float
) -> dict[str, Any]:
    """kmmd as it comes."""
    model = kmmd.attach(base, "features")
    model.compile(keras.optimizers.Adam(settings.rate), LOSS)
    target = kmmd.callbacks.LeakTarget(held.x, held.groups, max_leak)
    inputs, options = [train.x, train.groups], {"verbose": 0, "callbacks": [target]}
    model.fit(inputs, train.y, settings.batch_size, settings.epochs, **options)
    return {"verdict": target.verdict, "validation leak": target.leak, "weight": target.weight}


def averaging_adam(settings: Settings) -> keras.Optimizer:
    """`LeakTarget` averages the parameters, so the other methods do too."""
    return keras.optimizers.Adam(settings.rate, use_ema=True, ema_momentum=0.99)


def with_weight(
    base: keras.Model, train: Part, settings: Settings, penalty: kmmd.MMDRegularization
) -> None:
    model = kmmd.attach(base, "features", penalty)
    model.compile(averaging_adam(settings), LOSS)
    model.fit([train.x, train.groups], train.y, settings.batch_size, settings.epochs, verbose=0)


class Reversal(layers.Layer):
    """Passes features on, and their gradient back times `-strength`, which rises from 0."""

    def __init__(self) -> None:
        super().__init__()
        self.strength = self.add_weight((), "zeros", trainable=False)

    def call(self, features: Any) -> Any:
        held = ops.stop_gradient(features)
        return held - self.strength * (features - held)


def with_adversary(
    base: keras.Model, train: Part, settings: Settings, strength: float, units: int
) -> None:
    """Ganin and Lempitsky (2015). Normalising keeps the features from outgrowing the adversary."""
    reversal = Reversal()
    x = layers.BatchNormalization()(reversal(base.get_layer("features").output))
    x = layers.Dense(units, "relu")(layers.Dense(units, "relu")(x))
    guess = layers.Dense(int(train.groups.max()) + 1, "softmax")(x)
    model = keras.Model(base.input, [base.output, guess])
    model.compile(averaging_adam(settings), [LOSS, LOSS])

    def rise(epoch: int, logs: Any) -> None:
        reversal.strength.assign(strength * np.tanh(5 * epoch / settings.epochs))

    options = {"verbose": 0, "callbacks": [keras.callbacks.LambdaCallback(on_epoch_begin=rise)]}
    model.fit(train.x, [train.y, train.groups], settings.batch_size, settings.epochs, **options)


def run(method: str, parts: list[Part], settings: Settings, seed: int) -> dict[str, Any]:
    keras.utils.set_random_seed(seed)
    (train, held, test), (name, *values) = parts, method.split(":")
    base, numbers, found = network(train, settings), [*map(float, values)], {}
    start = time.perf_counter()
    if name == "target":
        found = with_target(base, train, held, settings, *numbers)
    elif name == "adversary":
        with_adversary(base, train, settings, numbers[0], int(numbers[1]))
    else:
        penalty = kmmd.MMDRegularization(numbers[0], sparsity=numbers[1] if numbers[1:] else None)
        with_weight(base, train, settings, penalty)
    seconds = time.perf_counter() - start
    features = np.asarray(kmmd.feature_model(base, "features")(test.x))
    return {
        "accuracy": 100 * np.mean(np.asarray(base(test.x)).argmax(axis=1) == test.y),
        "leak": kmmd.audit(features, test.groups, progress=False).leak,
        "live units": np.count_nonzero(np.ptp(features, axis=0)),
        "seconds": seconds,
        **found,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("name", choices=READERS)
    add("--data", type=Path, required=True, help="holds mnist, usps, adult, xsid, CroppedYale.zip")
    text = "target:MAX_LEAK, weight:WEIGHT[:SPARSITY] or adversary:STRENGTH:UNITS"
    add("--methods", nargs="+", default=["weight:0", "target:0.2"], help=text)
    add("--seeds", type=int, nargs="+", default=range(3))
    add("--units", type=int, nargs="+", default=[32])
    add("--activations", nargs="+", default=["relu"])
    add("--rate", type=float, default=0.01)
    add("--epochs", type=int, default=55)
    add("--batch-size", type=int, default=256)
    given, runs = parser.parse_args(), []
    warnings.simplefilter("ignore", kmmd.MMDWarning)  # the verdicts say as much
    for seed in given.seeds:
        parts = READERS[given.name](given.data, seed)
        for units, activation, method in itertools.product(
            given.units, given.activations, given.methods
        ):
            settings = Settings(units, activation, given.rate, given.epochs, given.batch_size)
            case = {"features": f"{units} {activation}", "method": method, "seed": seed}
            runs.append(case | run(method, parts, settings, seed))
            print(pd.DataFrame(runs[-1:]).round(3).to_string(header=len(runs) == 1), flush=True)
    means = pd.DataFrame(runs).groupby(["features", "method"]).mean(numeric_only=True)
    print(means.drop(columns="seed").round(3).to_string())


if __name__ == "__main__":
    main()
