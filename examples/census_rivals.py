"""Other ways to hide a group, for `census.py`.

Each gets what `InvariantClassifier` gives its own network: the encoding, a hidden layer of 64, the
regularisers, the loss, the optimizer, the number of updates, and the best of 40 checks on a fifth
of the rows. Where a method has a weight, it is run at six of them and all are shown.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import kmmd

STEPS, ROUNDS, BATCH = 2800, 40, 512
WIDTH = 8  # of the features


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray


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
        self.reader = keras.Sequential(
            [layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(1)]
        )

    def build(self, features_shape: Any) -> None:
        self.reader.build(features_shape)

    def call(self, features: Any, groups: Any, training: bool = False) -> Any:
        held = ops.stop_gradient(features)
        logits = self.reader(held - self.strength * (features - held))[:, 0]
        member = ops.cast(groups, "float32")
        balance = member / self.share + (1 - member) / (1 - self.share)
        loss = ops.mean(balance / 2 * (ops.softplus(logits) - member * logits))
        self.add_loss(
            loss if training else -self.strength * loss
        )  # validation takes the features' side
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


def fit(train: Rows, test: np.ndarray, hider: Any, activation: str | None = None) -> Any:
    """The features and the predictions of the test rows. `hider` takes features and groups."""
    decay = keras.regularizers.L2(12 / (0.8 * len(train.y)))
    x, groups = keras.Input(train.x.shape[1:]), keras.Input((), dtype="int32")
    hidden = layers.Dense(64, "relu", kernel_regularizer=decay)(x)
    features = Shrink()(layers.Dense(WIDTH, kernel_regularizer=decay)(hidden))
    features = layers.Activation(activation or "linear")(features)
    head = keras.Sequential([layers.Dense(32, "tanh"), layers.Dense(2, "softmax")])
    model = keras.Model([x, groups], head(hider(features, groups)))
    rate = keras.optimizers.schedules.CosineDecay(4e-3, STEPS, alpha=0.05)
    model.compile(
        keras.optimizers.Adam(rate, global_clipnorm=1.0),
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
    ramp = [kmmd.callbacks.WarmUp(epochs=ROUNDS // 5)] if kmmd.layers.penalties(model) else []
    best = keras.callbacks.EarlyStopping(
        patience=ROUNDS, restore_best_weights=True, start_from_epoch=ROUNDS // 5
    )
    validation = ((train.x[held], train.groups[held]), train.y[held])
    model.fit(
        batches,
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
    yield Fitted("dropped column", "no penalty", *fit(train, test, kmmd.MMDRegularization(0)))
    erase, mean = leace(train.x, train.groups), train.x.mean(axis=0)
    x, erased = (((rows - mean) @ erase).astype("float32") for rows in (train.x, test))
    yield Fitted(
        "LEACE", "on the encoding", *fit(train._replace(x=x), erased, kmmd.MMDRegularization(0))
    )
    for strength in (1, 3, 6, 12, 25, 50):
        adversary = Adversary(strength, float(train.groups.mean()))
        yield Fitted(
            "gradient reversal", f"strength {strength}", *fit(train, test, adversary, "tanh")
        )
    for method, whiten in (("continuous features", False), ("continuous, whitened", True)):
        for weight in (10, 30, 100, 300, 1000, 3000):
            penalty = kmmd.MMDRegularization(weight, estimator="unbiased", whiten=whiten)
            yield Fitted(method, f"weight {weight}", *fit(train, test, penalty))
