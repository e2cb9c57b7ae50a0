"""Times calls of whichever kmmd is on the path, for `commands.py`. It reads test.csv."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pandas as pd

import kmmd


def seconds(call: Callable[[], Any]) -> float:
    start = time.monotonic()
    call()
    return time.monotonic() - start


def one_check(random: np.random.Generator) -> float:
    """The median time that `LeakTarget` takes after an epoch."""
    groups = random.integers(0, 2, 3000)
    x = random.normal(size=(3000, 20)).astype("float32") + 0.1 * groups[:, None]
    layers = [keras.Input((20,)), keras.layers.Dense(32, name="features"), keras.layers.Dense(1)]
    model = kmmd.attach(keras.Sequential(layers), "features")
    model.compile("sgd", "mse")
    marks: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.monotonic()))
    callbacks = [clock, kmmd.callbacks.LeakTarget(x, groups), clock]
    model.fit([x[:200], groups[:200]], x[:200, 0], 200, epochs=3, callbacks=callbacks, verbose=0)
    return float(np.median(np.diff(marks)[::2]))


def main() -> None:
    warnings.simplefilter("ignore")
    random, table = np.random.default_rng(0), pd.read_csv("test.csv")
    sex, features = table.pop("sex"), table
    codes = random.integers(0, 4, (16_000, 1)) + 0.0
    groups = random.random(16_000) < 0.3 + 0.05 * codes[:, 0]
    kmmd.audit(random.normal(size=(60, 2)), np.arange(60) % 2)  # loads the libraries
    found = {
        "`audit` of a discrete code, 16,000 rows": seconds(lambda: kmmd.audit(codes, groups)),
        "`audit` of Adult's 13 columns": seconds(lambda: kmmd.audit(features, sex)),
        "A check of `LeakTarget`, 3000 × 32": one_check(random),
    }
    print(";".join(f"{name}={value}" for name, value in found.items()))


if __name__ == "__main__":
    main()
