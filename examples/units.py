"""Hides a group from a regression whose target is multiplied by 0.01, 1 and 1000.

The network gives its output in those units, or else is left to learn them. docs/results.md has the
figures.
"""

import argparse
import itertools
import warnings
from typing import Any

import keras
import numpy as np
import pandas as pd

import kmmd

FACTORS, MAX_LEAK = (0.01, 1.0, 1000.0), 0.2
TRAIN, HELD, TEST = np.split(np.arange(12_000), [6000, 9000])


def run(factor: float, seed: int, *, is_rescaled: bool, is_control: bool) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    groups, x = random.integers(2, size=12_000), random.normal(size=(12_000, 8))
    y = x[:, 0] * (1 + x[:, 2] / 2) + np.sin(2 * x[:, 1]) + 0.3 * x[:, 3]
    y = factor * (y + 0.4 * random.normal(size=len(y)))
    x[:, 3:7] += 1.5 * groups[:, None]
    keras.utils.set_random_seed(seed)
    stack = [keras.layers.Dense(64, "relu"), keras.layers.Dense(16, "relu", name="features")]
    stack += [keras.layers.Dense(1), keras.layers.Rescaling(factor if is_rescaled else 1.0)]
    base = keras.Sequential([keras.Input((8,)), *stack])
    model = kmmd.attach(base, "features", kmmd.MMDRegularization(0.0))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    target = kmmd.callbacks.LeakTarget(x[HELD], groups[HELD], MAX_LEAK, y=y[HELD])
    callbacks = [] if is_control else [target]
    model.fit([x[TRAIN], groups[TRAIN]], y[TRAIN], 256, 40, verbose=0, callbacks=callbacks)
    score = 1 - np.mean(np.square(np.ravel(base(x[TEST])) - y[TEST])) / y[TEST].var()
    audit = kmmd.audit(kmmd.feature_model(model)(x[TEST]), groups[TEST], progress=False)
    return {"factor": factor, "R²": score, "leak": audit.leak, "met": target.target_met}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--unscaled", action="store_true", help="the network must learn the units")
    parser.add_argument("--control", action="store_true", help="keep a weight of 0")
    given = parser.parse_args()
    warnings.simplefilter("ignore", kmmd.MMDWarning)
    options = {"is_rescaled": not given.unscaled, "is_control": given.control}
    cases = itertools.product(FACTORS, given.seeds)
    runs = pd.DataFrame([run(factor, seed, **options) for factor, seed in cases])
    print(runs.round(3).to_string(), runs.groupby("factor").mean().round(3), sep="\n")


if __name__ == "__main__":
    main()
