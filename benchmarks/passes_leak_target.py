"""How often `LeakTarget` says "met" where the true leak is past the allowance, and where it is 0.

The features are normal, and those of one group are shifted, so the true leak has a closed form.
Nothing is learnt. Between epochs the features' noise turns a little, as it would in training, and
the callback is free to end with its luckiest epoch.
"""

import argparse
import warnings

import keras
import numpy as np
from scipy import stats

import kmmd
from kmmd.evidence import verdict

MAX_LEAK, WIDTH, TURN = 0.2, 8, 0.3
#: The rows and the groups.
CASES = [(300, 2), (1200, 2), (3000, 2), (300, 5), (3000, 5), (1100, 20), (6000, 20), (3000, 10)]


class Signs(keras.layers.Layer):
    def call(self, features: keras.KerasTensor) -> keras.KerasTensor:
        return keras.ops.sign(features[:, :2])


def build(kind: str) -> keras.Model:
    """The inputs are the shift and two sets of noise. A code is the signs of two features."""
    inputs = keras.Input((1 + 2 * WIDTH,))
    features = keras.layers.Dense(WIDTH, use_bias=False, name="mix")(inputs)
    features = (Signs if kind == "code" else keras.layers.Identity)(name="features")(features)
    head = keras.layers.Dense(1, kernel_initializer="ones")
    model = kmmd.attach(keras.Model(inputs, head(features)), "features")
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model


def is_met(model: keras.Model, kind: str, rows: int, groups: int, leak: float, seed: int) -> bool:
    """Averaged parameters have less noise, so the true leak is never under `leak`."""
    random = np.random.default_rng([seed, rows, groups])
    ids = random.permutation(np.arange(rows) % groups)
    half = stats.norm.ppf((1 + leak) / 2)
    shifts = np.where(ids == 0, half, -half)
    x = np.c_[shifts, random.normal(size=(rows, 2 * WIDTH))].astype("float32")

    def turn(epoch: int, logs: object) -> None:
        noise = [f(TURN * epoch) * np.eye(WIDTH) for f in (np.cos, np.sin)]
        turning.model.get_layer("mix").set_weights([np.vstack([np.eye(1, WIDTH), *noise])])

    turning = keras.callbacks.LambdaCallback(on_epoch_begin=turn)
    target = kmmd.callbacks.LeakTarget(x, ids, MAX_LEAK)
    options = {"epochs": 8, "batch_size": 64, "verbose": 0, "callbacks": [turning, target]}
    model.fit([x[:64], ids[:64]], x[:64, 1], **options)
    return target.target_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["code", "continuous"])
    parser.add_argument("--draws", type=int, default=60)
    parser.add_argument("--clean-draws", type=int, default=10, help="those with no leak")
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    given = parser.parse_args()
    warnings.simplefilter("ignore", kmmd.MMDWarning)
    model, past = build(given.kind), verdict.ceiling(MAX_LEAK) + 0.001
    for rows, groups in (CASES[case] for case in given.cases):
        for leak, draws in ((past, given.draws), (0.0, given.clean_draws)):
            met = sum(is_met(model, given.kind, rows, groups, leak, seed) for seed in range(draws))
            print(f"{rows} rows, {groups} groups, leak {leak:g}: {met} of {draws} met", flush=True)


if __name__ == "__main__":
    main()
