"""Adapt a digit classifier from MNIST to USPS and back, with no label of the target domain.

    python examples/digits.py --mnist DIR --usps DIR --output DIR

MNIST is by LeCun, Cortes and Burges, and USPS by Le Cun and others (1990). Each network trains for
a fixed number of updates on the source's training digits and the target's unlabelled ones, and is
then scored once, on the target's test digits.
"""

import argparse
import gzip
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import kmmd

EPOCHS, STEPS, BATCH = 10, 100, 128


class Domain(NamedTuple):
    """Images are 16 by 16, from 0 to 1."""

    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray


class Method(NamedTuple):
    weight: float
    layers: list[str]
    attach: dict[str, Any]
    #: Whether the images are moved about at random, and the network has BatchNorm.
    augmented: bool = False


WITHIN_CLASSES = {"labels": "predicted"}
BEST = Method(3.0, ["second"], WITHIN_CLASSES, augmented=True)
METHODS = {
    "source": Method(0.0, ["second"], {}),  # the control of the next three
    "dan": Method(1.0, ["first", "second"], {}),
    "jan": Method(2.0, ["second", "classes"], {"joint": True}),
    "dsan": Method(3.0, ["second"], WITHIN_CLASSES),
    "control": BEST._replace(weight=0.0),
    "best": BEST,
}


def read_mnist(folder: Path) -> Domain:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes()), "uint8")[
            header:
        ]

    parts = []
    for part in ("train", "t10k"):
        images = read(f"{part}-images-idx3", 16).reshape(-1, 28, 28, 1)
        parts += [tf.image.resize(images, (16, 16), "area").numpy() / 255]
        parts += [read(f"{part}-labels-idx1", 8).astype("int32")]
    return Domain(*parts)


def read_usps(folder: Path) -> Domain:
    parts = []
    for part in ("train", "test"):
        rows = np.loadtxt(folder / f"zip.{part}.gz", "float32")
        parts += [(rows[:, 1:].reshape(-1, 16, 16, 1) + 1) / 2, rows[:, 0].astype("int32")]
    return Domain(*parts)


def network(*, augmented: bool) -> keras.Model:
    def block(layer: keras.Layer, name: str) -> list[keras.Layer]:
        normalise = [layers.BatchNormalization(momentum=0.9)] * augmented
        return [layer, *normalise, layers.ReLU(name=name)]

    moves = [
        layers.RandomZoom((-0.3, 0.3), (-0.3, 0.3), fill_mode="constant"),
        layers.RandomTranslation(0.07, 0.07, fill_mode="constant"),
        layers.RandomRotation(0.03, fill_mode="constant"),
    ]
    return keras.Sequential(
        [
            keras.Input((16, 16, 1)),
            *(moves if augmented else []),
            *block(layers.Conv2D(24, 5, strides=2, padding="same"), "edges"),
            *block(layers.Conv2D(48, 3, strides=2, padding="same"), "strokes"),
            layers.Flatten(),
            *block(layers.Dense(256), "first"),
            layers.Dropout(0.3),
            *block(layers.Dense(64), "second"),
            layers.Dense(10, "softmax", name="classes"),
        ]
    )


def adapt(method: Method, source: Domain, target: np.ndarray, seed: int) -> keras.Model:
    """A classifier for the domain of the images `target`. It is given none of their labels."""
    keras.utils.set_random_seed(seed)
    rows = tf.data.Dataset.from_tensor_slices
    labelled, unlabelled = rows((source.train, source.train_labels)), rows(target)
    batches = kmmd.domain_batches(labelled, unlabelled, batch_size=BATCH, steps=STEPS, seed=seed)

    base = network(augmented=method.augmented)
    penalty = kmmd.MMDRegularization(method.weight)
    model = kmmd.attach(base, method.layers, penalty, **method.attach)
    rate = keras.optimizers.schedules.CosineDecay(4e-3, EPOCHS * STEPS)
    model.compile(
        keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", steps_per_execution=20
    )
    ramp = kmmd.callbacks.WarmUp(EPOCHS * STEPS, shape="sigmoid")
    model.fit(batches, epochs=EPOCHS, callbacks=[ramp], shuffle=False, verbose=0)
    return base


def measure(name: str, mnist: Domain, usps: Domain, seeds: range) -> dict[str, Any]:
    start, found = time.monotonic(), {}
    for direction, (source, target) in {
        "mnist_to_usps": (mnist, usps),
        "usps_to_mnist": (usps, mnist),
    }.items():
        said = (adapt(METHODS[name], source, target.train, seed)(target.test) for seed in seeds)
        found[direction] = [
            float(np.mean(np.argmax(p, axis=1) == target.test_labels)) for p in said
        ]
    accuracy, seconds = float(np.mean([*found.values()])), (time.monotonic() - start) / len(seeds)
    each = ", ".join(f"{direction} {np.mean(runs):.1%}" for direction, runs in found.items())
    print(f"{name}: {accuracy:.1%} ({each}), {seconds:.0f} s a seed", flush=True)
    return {"accuracy": accuracy, **found, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for flag in ("--mnist", "--usps", "--output"):
        parser.add_argument(flag, type=Path, required=True, metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, metavar="N")
    parser.add_argument("--methods", default=",".join(METHODS), metavar="A,B")
    given = parser.parse_args()
    names = [name.strip().lower() for name in given.methods.split(",")]
    if not set(names) <= set(METHODS) or given.seeds < 1 or given.seed < 0:
        parser.error(
            f"--methods takes {', '.join(METHODS)}, --seeds 1 or more, and --seed 0 or more"
        )
    try:
        mnist, usps = read_mnist(given.mnist), read_usps(given.usps)
        given.output.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, EOFError) as error:
        parser.error(str(error))
    seeds = range(given.seed, given.seed + given.seeds)
    methods = {name: measure(name, mnist, usps, seeds) for name in names}
    text = json.dumps({"seeds": list(seeds), "methods": methods}, indent=2)
    (given.output / "metrics.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
