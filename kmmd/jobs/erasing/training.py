"""Training an encoder: a linear start plus a correction, under the MMD between the groups."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from kmmd import kernels
from kmmd.backend import Tensor
from kmmd.estimators import group_mmd
from kmmd.evidence.rows import Rows
from kmmd.jobs.erasing import neighbours
from kmmd.jobs.erasing.autoencoder import Encoder, cell_ids, class_ids

HIDDEN_UNITS, BATCH, LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 256, 512, 0.015, 0.3, 30
#: There is a step for each few training rows, within these limits.
ROWS_FOR_A_STEP, LEAST_STEPS, MOST_STEPS = 7, 200, 1000
#: A smaller group takes no part in the penalty, since a code could only memorise it.
LEAST_IN_GROUP = 10
#: A batch compares this many groups at most.
MOST_GROUPS = 16
#: A row is jittered among this many neighbours each time that it is drawn. Otherwise the encoder
#: matches the groups on the training rows alone.
NEAREST = 20


def displacement(inputs: Tensor, code: Tensor, wanted: Tensor) -> Tensor:
    """How far the rows move."""
    return ops.mean(ops.square(code - inputs))


def decoder_error(inputs: Tensor, code: Tensor, wanted: Tensor) -> Tensor:
    """The squared error of the best linear decoder, from the code to what is wanted."""
    code, wanted = (x - ops.mean(x, axis=0) for x in (code, wanted))
    scatter = ops.transpose(code) @ code
    scatter += 1e-5 * ops.mean(ops.diag(scatter)) * ops.eye(code.shape[1])
    decoder = ops.stop_gradient(ops.solve(scatter, ops.transpose(code) @ wanted))
    return ops.mean(ops.sum(ops.square(wanted - code @ decoder), axis=1))


def penalty(code: Tensor, groups: Tensor, classes: Tensor | None, bandwidth: float) -> Tensor:
    """The MMD within classes. The code is whitened, so it cannot hide a leak in a faint unit.

    The kernel's long tail matches the means and the covariances, and its sharp peak the leak that
    is then left, which lies at short range.
    """
    kernel = kernels.RationalQuadratic(bandwidth * code.shape[1] ** 0.5, alpha=0.5)
    return group_mmd(code, groups, kernel=kernel, estimator="unbiased", labels=classes, whiten=True)


class Goal(NamedTuple):
    """What a code costs, and how finely its groups are matched."""

    error: Callable[[Tensor, Tensor, Tensor], Tensor]
    bandwidth: float  # as a share of a whitened row's length
    jitter: float  # as a share of the distances among a row's neighbours


CORRECTION, NARROW_CODE = Goal(displacement, 1.0, 0.1), Goal(decoder_error, 0.25, 0.3)


class Network(keras.Model):
    """`x @ start + f(x)`, where f begins at 0 and has a linear path and one hidden layer."""

    def __init__(self, start: np.ndarray, goal: Goal, seed: int) -> None:
        super().__init__(dtype="float32")
        self.start, self.goal, (columns, width) = start.astype("float32"), goal, start.shape
        spread = keras.initializers.LecunNormal(seed)
        self.hidden_kernel = self.add_weight((columns, HIDDEN_UNITS), spread)
        self.hidden_bias = self.add_weight((HIDDEN_UNITS,), "zeros")
        self.code_kernel = self.add_weight((columns + HIDDEN_UNITS, width), "zeros")
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        hidden = ops.relu(x @ self.hidden_kernel + self.hidden_bias)
        return x @ self.start + ops.concatenate([x, hidden], axis=1) @ self.code_kernel

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Tensor:
        hiding = penalty(y_pred, y["groups"], y.get("classes"), self.goal.bandwidth)
        return self.goal.error(x, y_pred, y["wanted"]) + y["weight"][0] * hiding

    def behind(self, components: Encoder) -> Encoder:
        """As plain arrays, after the linear `components` that gave the inputs."""
        hidden_kernel, hidden_bias, code_kernel = self.get_weights()
        code_kernel = code_kernel + np.pad(self.start, [(0, HIDDEN_UNITS), (0, 0)])
        layers = hidden_kernel, hidden_bias, code_kernel, np.zeros(code_kernel.shape[1])
        return Encoder(components.centre, components.projection, *layers)


class Trainer:
    """Trains encoders behind `components`, which give inputs with a mean variance of about 1."""

    def __init__(self, rows: Rows, components: Encoder, seed: int) -> None:
        self.rows, self.components, self.seed = rows, components, seed
        self.inputs = components(rows.features)
        self.near = neighbours.by_id(self.inputs, cell_ids(rows, finest_groups(rows)), NEAREST)
        self.steps = int(np.clip(len(rows) // ROWS_FOR_A_STEP, LEAST_STEPS, MOST_STEPS))

    def corrected(self, weight: float) -> Encoder:
        """The rows, moved as little as the penalty lets them."""
        network = Network(np.eye(self.inputs.shape[1]), CORRECTION, self.seed)
        return self._trained(network, self.inputs[:, :1], weight)

    def narrowed(self, wanted: np.ndarray, width: int, weight: float) -> Encoder:
        """A code from which a linear map restores the principal components `wanted`."""
        best = wanted[:, :width] / wanted[:, :width].std(axis=0)
        start = np.linalg.lstsq(self.inputs, best, rcond=1e-4)[0]
        network = Network(start / (self.inputs @ start).std(), NARROW_CODE, self.seed)
        return self._trained(network, wanted.astype("float32"), weight)

    def _trained(self, network: Network, wanted: np.ndarray, weight: float) -> Encoder:
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, self.steps - WARM_UP, warmup_target=LEARNING_RATE, warmup_steps=WARM_UP
        )
        network.compile(keras.optimizers.AdamW(rate, WEIGHT_DECAY, beta_2=0.99))
        for x, y in self._batches(wanted, weight, network.goal.jitter):
            network.train_on_batch(x, y)
        return network.behind(self.components)

    def _batches(
        self, wanted: np.ndarray, weight: float, jitter: float
    ) -> Iterator[tuple[Any, Any]]:
        """Jittered inputs, and what the loss needs of them. The nuisances take turns."""
        x, random, size = self.inputs, np.random.default_rng(self.seed), min(BATCH, len(wanted))
        reach = np.sqrt(np.mean((x - x[self.near[:, NEAREST // 4]]) ** 2, axis=1, keepdims=True))
        noise = random.standard_normal((10 * BATCH, x.shape[1]), "float32")
        nuisances = [_compared(self.rows, each.ids) for each in self.rows.nuisances.values()]
        for step in range(self.steps):
            groups, chances = nuisances[step % len(nuisances)]
            chosen = random.permutation(groups.max() + 1)[:MOST_GROUPS]
            chances = chances * ((groups < 0) | np.isin(groups, chosen))
            rows = random.choice(len(x), size, p=chances / chances.sum())
            first, second = x[self.near[rows, random.integers(NEAREST, size=(2, size))]]
            moves = first - second + reach[rows] * random.choice(noise, size)
            # The penalty is a sum over the groups, which this makes a mean over their pairs.
            each = np.full(size, 4 * weight / max(len(chosen) - 1, 1), "float32")
            y = {"wanted": wanted[rows], "groups": groups[rows], "weight": each}
            if self.rows.classes:
                y["classes"] = class_ids(self.rows)[rows]
            yield x[rows] + jitter * moves, y


def finest_groups(rows: Rows) -> np.ndarray:
    """Those of the one nuisance, or the combinations of several."""
    return list(rows.nuisances.values())[-1].ids


def _compared(rows: Rows, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, or -1 if that is too small in its class; and its chance to be drawn.

    A class's groups get equal shares of a batch, and rare classes get more than their own.
    """
    classes, cells = class_ids(rows), cell_ids(rows, groups)
    is_large = (rows.shown(np.where(groups < 0, -1, cells - cells.min())) >= 0) & (classes >= 0)
    is_large &= neighbours.sizes(cells) >= LEAST_IN_GROUP
    numbers = np.full(len(rows), -1, "int32")
    numbers[is_large] = np.unique(groups[is_large], return_inverse=True)[1]
    chances = 1 / neighbours.sizes(cell_ids(rows, numbers))
    lots = np.unique(np.c_[classes, is_large], axis=0, return_inverse=True)[1].ravel()
    return numbers, chances / np.bincount(lots, chances)[lots] * neighbours.sizes(lots) ** 0.5
