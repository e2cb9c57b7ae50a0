"""Fine-tune a pretrained ResNet on digits from MNIST and USPS, and hide each digit's source.

It needs `kmmd[hub]`, and downloads the ResNet's weights. docs/pretrained.md has the figures.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import digits
import keras
import keras_hub
import numpy as np
import tensorflow as tf
import two_sites

import kmmd

PRESET = "hf://timm/resnet18.a1_in1k"
EPOCHS, BATCH, RATE, MAX_LEAK = 24, 125, 0.002, 0.2
METHODS = ("target", "control")


class Images(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    site: np.ndarray


def classifier() -> keras.Model:
    """A task on the first two of the ResNet's four stages, which suit such small images."""
    converter = keras_hub.layers.ImageConverter.from_preset(PRESET)
    converter.image_size = (digits.SIDE, digits.SIDE)
    resnet = keras_hub.models.Backbone.from_preset(PRESET)
    backbone = keras.Model(resnet.input, resnet.pyramid_outputs["P3"])
    for layer in backbone.layers:
        layer.trainable = layer.name.startswith("stack1")  # the second stage
    preprocessor = keras_hub.models.ImageClassifierPreprocessor(converter)
    return keras_hub.models.ImageClassifier(backbone, 10, preprocessor)


def images(x: np.ndarray, y: np.ndarray, site: np.ndarray) -> Images:
    """With three channels of 0 to 255, as the preprocessor takes them."""
    grey = 255 * x.reshape(-1, digits.SIDE, digits.SIDE, 1)
    return Images(np.repeat(grey, 3, axis=3), y, site)


def run(parts: list[Images], seed: int, *, hides: bool) -> dict[str, Any]:
    """If it `hides` nothing, the control: the same training at a penalty weight of 0."""
    train, held, test = parts
    keras.utils.set_random_seed(seed)
    task = classifier()
    model = kmmd.attach(task, "pooler", None if hides else kmmd.MMDRegularization(0.0))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # `LeakTarget` averages the parameters, so the control does too.
    model.compile(keras.optimizers.Adam(RATE, use_ema=not hides), loss)
    target = kmmd.callbacks.LeakTarget(held.x, held.site, MAX_LEAK, y=held.y)
    callbacks = [target] if hides else []
    model.fit([train.x, train.site], train.y, BATCH, EPOCHS, verbose=2, callbacks=callbacks)

    logits = task.predict(test.x, BATCH, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        kmmd.export(model, Path(folder) / "served")
        served = tf.saved_model.load(Path(folder) / "served")
    return {
        "accuracy": float(np.mean(logits.argmax(axis=1) == test.y)),
        "leak": kmmd.audit(served.features(test.x).numpy(), test.site).leak,
        "verdict": target.verdict if hides else None,
        "largest difference of the export": float(np.abs(served.serve(test.x) - logits).max()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, help="a folder of the IDX files")
    parser.add_argument("--usps", type=Path, required=True, help="a folder with zip.train.gz")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    given = parser.parse_args()
    sites = [digits.read_mnist(given.mnist, "train"), digits.read_usps(given.usps, "train")]
    parts = [images(*part) for part in two_sites.draw(sites, given.seed)]
    for method in given.methods:
        print(f"{method}: {run(parts, given.seed, hides=method == 'target')}", flush=True)


if __name__ == "__main__":
    main()
