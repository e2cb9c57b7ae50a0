"""Other ways for a network to hide sex in the Adult census data.

    python examples/census_rivals.py --data DIR

Each gets the encoding of `InvariantClassifier`, the same layers, regularisers and loss, 2800
updates, and the best of 40 checks on a fifth of the rows. Where a method has a
weight, it is run at six settings and all are shown. One audit judges them all.
"""

import argparse
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import adult
import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import kmmd

STEPS, ROUNDS, BATCH = 2800, 40, 512


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray


class Setup(NamedTuple):
    width: int = 8  # of the features
    activation: str = "linear"
    learning_rate: float = 4e-3
    momentum: float = 0.9


#: With the usual setup, features and adversary chase each other and the leak stays. This one, with
#: an adversary that learns ten times as fast, did best on held-out rows of the training file.
ADVERSARIAL = Setup(2, "tanh", 1.6e-3, 0.5)


class Fitted(NamedTuple):
    method: str
    setting: str
    features: np.ndarray  # of the test rows
    predictions: np.ndarray


class Adversary(layers.Layer):
    """Learns to read the group, while the features get its gradient reversed (Ganin, 2015)."""

    def __init__(self, strength: float, share: float) -> None:
        super().__init__()
        self.strength, self.share = strength, share
        # Weights that start ten times smaller, on inputs ten times larger, learn ten times as fast.
        self.reader = keras.Sequential()
        for units, activation in ((64, "relu"), (64, "relu"), (1, None)):
            start = keras.initializers.VarianceScaling(0.01, "fan_avg", "uniform")
            self.reader.add(layers.Rescaling(10))
            self.reader.add(layers.Dense(units, activation, kernel_initializer=start))

    def build(self, features_shape: Any) -> None:
        self.reader.build(features_shape)

    def call(self, features: Any, groups: Any, training: bool = False) -> Any:
        scaled = (features - ops.mean(features, 0)) * ops.rsqrt(ops.var(features, 0) + 1e-3)
        held = ops.stop_gradient(scaled)
        logits = self.reader(held - self.strength * (scaled - held))[:, 0]
        member = ops.cast(groups, "float32")
        balance = member / self.share + (1 - member) / (1 - self.share)
        loss = ops.mean(balance / 2 * (ops.softplus(logits) - member * logits))
        # Validation takes the features' side, with no credit for an adversary below chance.
        self.add_loss(loss if training else -self.strength * ops.minimum(loss, math.log(2)))
        return features


class Shrink(layers.Layer):
    """The `saturation_cost` of a `Bottleneck`, which also keeps a network from memorising."""

    def call(self, features: Any) -> Any:
        self.add_loss(0.01 * ops.mean(ops.square(features)))
        return features


def leace(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The least change of centred rows that leaves no linear trace (Belrose, 2023)."""
    centred = x.astype(float) - x.mean(axis=0)
    covariance = centred.T @ (groups - groups.mean()) / len(x)
    direction = np.linalg.pinv(centred.T @ centred / len(x), 1e-8, hermitian=True) @ covariance
    return np.eye(x.shape[1]) - np.outer(direction, covariance) / (direction @ covariance)


def fit(train: Rows, test: np.ndarray, hider: Any, setup: Setup) -> Any:
    """The features and the predictions of the test rows. `hider` takes features and groups."""
    decay = keras.regularizers.L2(12 / (0.8 * len(train.y)))
    x, groups = keras.Input(train.x.shape[1:]), keras.Input((), dtype="int32")
    hidden = layers.Dense(64, "relu", kernel_regularizer=decay)(x)
    features = Shrink()(layers.Dense(setup.width, kernel_regularizer=decay)(hidden))
    features = layers.Activation(setup.activation)(features)
    head = keras.Sequential([layers.Dense(32, "tanh"), layers.Dense(2, "softmax")])
    model = keras.Model([x, groups], head(hider(features, groups)))
    rate = keras.optimizers.schedules.CosineDecay(setup.learning_rate, STEPS, alpha=0.05)
    model.compile(
        keras.optimizers.Adam(rate, setup.momentum, global_clipnorm=1.0),
        keras.losses.CategoricalGeneralizedCrossEntropy(0.7),
        loss_weights=2.4,
        jit_compile=True,
        steps_per_execution=10,
    )
    random = np.random.default_rng(0)
    held, kept = np.split(random.permutation(len(train.y)), [len(train.y) // 5])
    rows = random.choice(kept, (STEPS, BATCH))
    arrays = tf.nest.map_structure(tf.constant, ((train.x, train.groups), train.y))
    batches = tf.data.Dataset.from_tensor_slices(rows).map(
        lambda i: tf.nest.map_structure(lambda values: tf.gather(values, i), arrays)
    )
    options = tf.data.Options()
    options.autotune.enabled = False
    is_penalised = any(isinstance(layer, kmmd.layers.Penalty) for layer in model.layers)
    ramp = [kmmd.callbacks.WarmUp(epochs=ROUNDS // 5)] if is_penalised else []
    best = keras.callbacks.EarlyStopping(
        patience=ROUNDS, restore_best_weights=True, start_from_epoch=ROUNDS // 5
    )
    validation = ((train.x[held], train.groups[held]), train.y[held])
    model.fit(
        batches.with_options(options),
        epochs=ROUNDS,
        steps_per_epoch=STEPS // ROUNDS,
        validation_data=validation,
        validation_batch_size=len(held) // 4,
        callbacks=[*ramp, best],
        shuffle=False,
        verbose=0,
    )
    found = keras.Model(x, features)(test)
    return np.asarray(found), np.asarray(head(found)).argmax(axis=1)


def fit_all(train: Rows, test: np.ndarray) -> Iterator[Fitted]:
    keras.utils.set_random_seed(0)
    yield Fitted(
        "dropped column", "no penalty", *fit(train, test, kmmd.MMDRegularization(0), Setup())
    )
    erase, mean = leace(train.x, train.groups), train.x.mean(axis=0)
    x, erased = (((rows - mean) @ erase).astype("float32") for rows in (train.x, test))
    yield Fitted(
        "LEACE",
        "on the encoding",
        *fit(train._replace(x=x), erased, kmmd.MMDRegularization(0), Setup()),
    )
    for strength in (1, 3, 6, 12, 25, 60):
        adversary = Adversary(strength, float(train.groups.mean()))
        yield Fitted(
            "gradient reversal", f"strength {strength}", *fit(train, test, adversary, ADVERSARIAL)
        )
    for method, whiten in (("continuous features", False), ("continuous, whitened", True)):
        for width, weight in ((2, 30), (2, 100), (2, 300), (8, 100), (8, 300), (8, 1000)):
            penalty = kmmd.MMDRegularization(weight, "gaussian", "unbiased", whiten=whiten)
            setting = f"{width} features, weight {weight}"
            yield Fitted(method, setting, *fit(train, test, penalty, Setup(width)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=adult.folder, required=True, metavar="DIR")
    train, test = map(adult.labelled, adult.read(parser.parse_args().data))
    encode = kmmd.InvariantClassifier(["sex"], 1, random_state=0).fit(*train).encode
    rich, male = (
        (x == value).to_numpy("int32") for x, value in ((train.y, ">50K"), (train.x["sex"], "Male"))
    )
    for found in fit_all(Rows(encode(train.x), rich, male), encode(test.x)):
        accuracy = np.mean(found.predictions == (test.y == ">50K"))
        leak = kmmd.audit(found.features, test.x["sex"], max_rows=1000, progress=False).leak
        print(
            f"{found.method}, {found.setting}: accuracy {accuracy:.2%}, leak {leak:.3f}", flush=True
        )


if __name__ == "__main__":
    main()
