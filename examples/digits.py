"""Adapts a digit classifier from MNIST to USPS and back, with two streams and one penalty.

The target's labels are read once, to score the finished network. docs/results.md has the figures.
"""

import argparse
import gzip
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import kmmd

SIDE = 16
BATCH = 128  # half of it from each domain


class Digits(NamedTuple):
    images: np.ndarray  # (rows, SIDE, SIDE, 1), from 0 to 1
    labels: np.ndarray


class Domain(NamedTuple):
    name: str
    train: Digits
    test: Digits


class Training(NamedTuple):
    steps: int
    augment: bool


def read_mnist(folder: Path, part: str) -> Digits:
    def numbers(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), "uint8", offset=header)

    images = numbers(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    small = tf.image.resize(images, (SIDE, SIDE), antialias=True).numpy() / 255
    return Digits(small, numbers(f"{part}-labels-idx1-ubyte.gz", 8).astype("int32"))


def read_usps(folder: Path, part: str) -> Digits:
    rows = np.loadtxt(folder / f"zip.{part}.gz", "float32")
    return Digits(
        (rows[:, 1:].reshape(len(rows), SIDE, SIDE, 1) + 1) / 2, rows[:, 0].astype("int32")
    )


def network() -> keras.Model:
    x = images = keras.Input((SIDE, SIDE, 1))
    for filters, size, stride in ((32, 5, 2), (48, 3, 2), (48, 3, 1)):
        x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    x = layers.Dense(128, use_bias=False)(layers.Flatten(name="maps")(x))
    x = layers.ReLU(name="features")(layers.BatchNormalization(momentum=0.9)(x))
    return keras.Model(images, layers.Dense(10, "softmax", name="classes")(layers.Dropout(0.3)(x)))


def equation_3() -> kmmd.MMDRegularization:
    return kmmd.MMDRegularization(kernel="gaussian")


def best(base: keras.Model, weight: float) -> keras.Model:
    """DSAN on the predictions that the network is sure of, less the bias of small classes."""
    penalty = kmmd.MMDRegularization(weight, "gaussian", "unbiased")
    return kmmd.attach(base, "features", penalty, labels="predicted", confidence=0.6)


#: Each method but `source` puts a penalty on the network, and trains on both domains.
PENALISED: dict[str, Callable[[keras.Model], keras.Model]] = {
    "control": lambda base: best(base, 0.0),
    "dan": lambda base: kmmd.attach(base, ["maps", "features"], equation_3()),
    "jan": lambda base: kmmd.attach(base, ["features", "classes"], equation_3(), joint=True),
    "dsan": lambda base: kmmd.attach(base, "features", equation_3(), labels="predicted"),
    "best": lambda base: best(base, 5.0),
}
METHODS = ["source", *PENALISED]


def distorted(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Each image of a batch zoomed, stretched, turned, slanted and shifted at random."""
    draws = tf.random.stateless_uniform((6, tf.shape(images)[0]), seed, -1, 1)
    zoom, stretch, turn, slant, right, down = tf.unstack(draws)
    across, along = tf.exp(0.4 * zoom + 0.15 * stretch), tf.exp(0.4 * zoom)
    a, b, c, d = across, across * (0.15 * turn + 0.2 * slant), -along * 0.15 * turn, along
    middle = (SIDE - 1) / 2
    x_shift, y_shift = middle * (1 - a - b) + 1.5 * right, middle * (1 - c - d) + 1.5 * down
    maps = tf.stack([a, b, x_shift, c, d, y_shift, 0 * a, 0 * a], axis=1)
    return keras.ops.image.affine_transform(images, maps)


def stream(digits: Digits, training: Training, seed: int) -> tf.data.Dataset:
    """Endless single rows of `(image, label)`. Distorting many at a time is much faster."""
    rows = tf.data.Dataset.from_tensor_slices(tuple(digits)).shuffle(len(digits.labels), seed)
    if not training.augment:
        return rows.repeat()
    batches = rows.repeat().batch(512).enumerate()
    return batches.map(lambda i, batch: (distorted(batch[0], [seed, i]), batch[1])).unbatch()


def adapt(
    method: str, source: Digits, target_images: np.ndarray, training: Training, seed: int
) -> keras.Model:
    """A classifier for the target domain."""
    keras.utils.set_random_seed(seed)
    base, labelled = network(), stream(source, training, 2 * seed)
    if method == "source":
        model, callbacks = base, []
        batches = labelled.batch(BATCH // 2).take(training.steps).prefetch(2)
    else:
        model = PENALISED[method](base)
        callbacks = [kmmd.callbacks.WarmUp(training.steps, shape="sigmoid")]
        target = Digits(target_images, np.zeros(len(target_images), "int32"))
        unlabelled = stream(target, training, 2 * seed + 1).map(lambda image, _: image)
        batches = kmmd.domain_batches(
            labelled, unlabelled, batch_size=BATCH, steps=training.steps, seed=seed
        )
    rate = keras.optimizers.schedules.CosineDecay(4e-3, training.steps)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05)
    model.compile(optimizer, "sparse_categorical_crossentropy", steps_per_execution=10)
    model.fit(batches, callbacks=callbacks, shuffle=False, verbose=0)
    return base


def score(method: str, domains: list[Domain], training: Training, seeds: range) -> dict[str, Any]:
    """The accuracy on the target's test digits, for each direction and as the mean of both."""
    directions: dict[str, list[float]] = {}
    for source, target in (domains, domains[::-1]):
        name = f"{source.name} to {target.name}"
        for seed in seeds:
            model = adapt(method, source.train, target.train.images, training, seed)
            guesses = np.argmax(model(target.test.images), axis=1)
            directions.setdefault(name, []).append(float(np.mean(guesses == target.test.labels)))
            print(f"{method}, {name}, seed {seed}: {directions[name][-1]:.1%}", flush=True)
    by_seed = np.mean(list(directions.values()), axis=0)
    spread = by_seed.std(ddof=len(seeds) > 1)
    return {"accuracy": by_seed.mean(), "accuracy_sd": spread, "directions": directions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mnist", type=Path, required=True, metavar="DIR", help="the four gzipped IDX files")
    add("--usps", type=Path, required=True, metavar="DIR", help="zip.train.gz and zip.test.gz")
    add("--output", type=Path, required=True, metavar="DIR", help="gets metrics.json")
    add("--seed", type=int, default=0, metavar="N", help="the first seed")
    add("--seeds", type=int, default=1, metavar="N", help="the number of seeds")
    add("--methods", default=",".join(METHODS), metavar="A,B", help="default: %(default)s")
    add("--steps", type=int, default=1200, metavar="N", help="updates (default: %(default)s)")
    add("--no-augmentation", action="store_true")
    given = parser.parse_args()
    methods = [name.strip() for name in given.methods.lower().strip(", ").split(",")]
    if unknown := [name for name in methods if name not in METHODS]:
        parser.error(f"--methods takes {', '.join(METHODS)}, and not {unknown[0]!r}")
    if given.seed < 0 or min(given.seeds, given.steps) < 1:
        parser.error("--seed must be 0 or more, and --seeds and --steps 1 or more")
    try:
        domains = [
            Domain("MNIST", read_mnist(given.mnist, "train"), read_mnist(given.mnist, "t10k")),
            Domain("USPS", read_usps(given.usps, "train"), read_usps(given.usps, "test")),
        ]
        given.output.mkdir(parents=True, exist_ok=True)
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"check --mnist, --usps and --output: {error}")

    training = Training(given.steps, augment=not given.no_augmentation)
    seeds = range(given.seed, given.seed + given.seeds)
    found = {method: score(method, domains, training, seeds) for method in methods}
    for method, result in found.items():
        print(f"{method}: {result['accuracy']:.1%}")
    draft = given.output / "metrics.json.part"  # an interrupted run leaves the last result whole
    draft.write_text(json.dumps({**training._asdict(), "seeds": [*seeds], "methods": found}))
    draft.replace(given.output / "metrics.json")


if __name__ == "__main__":
    main()
