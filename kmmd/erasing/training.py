"""Training an encoder of any width, with one compilation for all widths."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kmmd import estimators, kernels
from kmmd.backend import Tensor
from kmmd.engine.scaling import Scaling
from kmmd.erasing import coding
from kmmd.erasing.coding import Encoder
from kmmd.erasing.design import Design
from kmmd.support import checks

WIDEST = 64
BATCH, LEARNING_RATE, WARM_UP, STEPS_AT_ONCE = 384, 0.015, 30, 50
#: A batch compares this many groups at most, so that each has enough rows in it.
MOST_GROUPS = 16
#: Each unit of a wider code restores less, so the weight falls in proportion to the width.
NARROW = 8
#: Once the means and covariances match, what is left of a leak lies at short range.
KERNEL = kernels.Gaussian(scale=[2 ** (-step / 2) for step in range(1, 5)])

#: For each group of one nuisance, the numbers of its rows.
Members = Sequence[np.ndarray]


class Trainer:
    """Trains encoders on one set of rows. A narrower code is the widest with some units masked.

    Args:
        inputs: The training rows' first principal components.
        wanted: What the code must reconstruct, from `targets.of`.
        compared: The groups of each nuisance. Batches take the nuisances in turn.
        design: The network's size and decay.
        weight: That of the penalty.
        seed: For the first weights and the batches.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        wanted: np.ndarray,
        compared: Sequence[Members],
        design: Design,
        weight: float,
        seed: int,
    ) -> None:
        random = np.random.default_rng(seed)
        columns, self.steps = inputs.shape[1], STEPS_AT_ONCE * np.clip(len(inputs) // 200, 10, 80)
        self.batches = _batches(inputs, wanted, *_draws(compared, self.steps, random))
        # Training starts from the linear map that comes nearest to the best code with no penalty.
        axes = coding.rescaled_axes(coding.covariance(wanted, np.zeros(wanted.shape[1])), power=1)
        best = wanted @ axes[:, : min(WIDEST, columns)].astype("float32")
        linear = np.linalg.lstsq(inputs, best, rcond=1e-4)[0]
        self.widest = linear.shape[1]
        self.start = [
            random.normal(size=(columns, design.hidden_units)) / columns**0.5,
            np.zeros(design.hidden_units),
            np.vstack([linear, np.zeros((design.hidden_units, self.widest))]),
        ]
        self.model = _network(columns, design.hidden_units, self.widest)
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, int(self.steps) - WARM_UP, warmup_target=LEARNING_RATE, warmup_steps=WARM_UP
        )
        self.model.compile(
            keras.optimizers.Adam(rate, beta_2=0.99, weight_decay=design.decay),
            functools.partial(loss, weight=weight),
            jit_compile=True,
            steps_per_execution=STEPS_AT_ONCE,
            auto_scale_loss=False,
        )

    def trained(self, components: Encoder, width: int) -> Encoder:
        """An encoder behind the `components` that gave the inputs. No width depends on another."""
        self.model.set_weights([*self.start, np.diag(np.arange(self.widest) < width)])
        for variable in self.model.optimizer.variables:
            variable.assign(ops.zeros_like(variable))
        self.model.fit(self.batches, shuffle=False, verbose=0)
        hidden, bias, code, _ = (array.astype(float) for array in self.model.get_weights())
        checks.has_not_diverged(code)
        return Encoder(
            components.centre, components.projection, hidden, bias, code[:, :width], np.zeros(width)
        )


def loss(truth: Tensor, code: Tensor, weight: float) -> Tensor:
    """The squared error of the batch's best linear decoder, plus the weighted equation 3.

    Args:
        truth: Each row's target, and then its group, numbered from 0.
        code: It is whitened, so that the encoder cannot hide a leak in a unit of small variance.
        weight: That of the mean squared MMD between one group and the others, for a code of up to
            `NARROW` units.
    """
    wanted, ids = truth[:, :-1], truth[:, -1]
    rows = code.shape[0]
    white = Scaling.WHITEN.apply(code - ops.mean(code, axis=0), ops.full((rows,), 1 / rows))
    decoder = ops.matmul(ops.transpose(white), wanted) / rows
    error = 1 - ops.sum(ops.square(decoder))  # the targets' variances add up to 1
    penalty = estimators.group_mmd(
        white, ops.cast(ids, "int32"), kernel=KERNEL, estimator="unbiased"
    )
    groups = ops.max(ids) + 1
    width = ops.stop_gradient(ops.sum(ops.square(white))) / rows
    return (
        error + weight * NARROW / ops.maximum(width, NARROW) * penalty * groups / (groups - 1) ** 2
    )


def _network(columns: int, hidden_units: int, width: int) -> keras.Model:
    dense = functools.partial(layers.Dense, kernel_initializer="zeros", dtype="float32")
    x = keras.Input((columns,), BATCH, "float32")
    both = ops.concatenate([x, dense(hidden_units, "relu")(x)], axis=1)
    mask = dense(width, use_bias=False, trainable=False)
    return keras.Model(x, mask(dense(width, use_bias=False)(both)))


def _draws(
    compared: Sequence[Members], steps: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each batch its rows, equally many from each of its groups, and their groups."""
    rows, ids = np.empty((2, steps, BATCH), "int32")
    for step in range(steps):
        members = compared[step % len(compared)]
        chosen = random.permutation(len(members))[:MOST_GROUPS]
        for place, group in enumerate(chosen):
            slots = np.arange(place, BATCH, len(chosen))
            rows[step, slots], ids[step, slots] = random.choice(members[group], len(slots)), place
    return rows, ids


def _batches(inputs: np.ndarray, wanted: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> Any:
    import tensorflow as tf  # on the JAX backend, only the batches need it

    with tf.device("CPU"):
        x, y = (tf.constant(array, "float32") for array in (inputs, wanted))

    def batch(rows: Any, ids: Any) -> Any:
        return tf.gather(x, rows), tf.concat([tf.gather(y, rows), ids[:, None]], axis=1)

    options = tf.data.Options()
    options.autotune.enabled = False  # closing the iterator would wait for the tuner to wake up
    numbers = tf.data.Dataset.from_tensor_slices((rows, ids.astype("float32")))
    return numbers.map(batch).prefetch(10).with_options(options)
