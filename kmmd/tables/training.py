"""Training a table's network to a leak, with the public penalty and callback."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from kmmd.callbacks import LeakTarget
from kmmd.editing.attaching import attach
from kmmd.evidence import nuisances
from kmmd.inputs.categories import Categories
from kmmd.layers import MMDRegularization
from kmmd.report.progress import progress
from kmmd.support import checks
from kmmd.tables import network as table_network
from kmmd.tables.tasks import Task

#: The penalty pools the groups that have fewer rows than this in a batch, on average.
LEAST_IN_BATCH = 2
LEARNING_RATE = 4e-3


class Examples(NamedTuple):
    matrix: np.ndarray
    target: np.ndarray  # class numbers, or standardised values
    groups: Mapping[Any, Categories]

    def take(self, rows: np.ndarray) -> "Examples":
        groups = {name: found._replace(ids=found.ids[rows]) for name, found in self.groups.items()}
        return Examples(self.matrix[rows], self.target[rows], groups)

    @property
    def named_groups(self) -> dict[Any, np.ndarray]:
        return {
            name: np.array(found.names, object)[found.ids] for name, found in self.groups.items()
        }


@dataclasses.dataclass(frozen=True)
class Schedule:
    rounds: int  # the leak is checked after each
    steps: int  # in a round
    batch_size: int

    @classmethod
    def for_rows(cls, rows: int, units: int, *, steered: bool) -> "Schedule":
        """About 50 passes over a table of middling size, and more for a code of several units."""
        updates = np.clip(rows / 10, (600 if steered else 300) * min(units, 3), 6000)
        rounds = int(min(40, updates // (20 if steered else 50)))
        return cls(
            rounds, 10 * round(updates / rounds / 10), min(rows, 512 if rows < 40_000 else 1024)
        )


class Goal(NamedTuple):
    max_leak: float
    within_class: bool
    classes: Any = None  # their names, for the warnings


class Trained(NamedTuple):
    target: LeakTarget | None
    history: dict[str, list[float]]


def train(
    network: keras.Model,
    task: Task,
    goal: Goal | None,
    rows: tuple[Examples, Examples],
    seed: int,
    label: str | None,
) -> Trained:
    """Train on the first of `rows`, and steer by the second.

    Args:
        goal: None trains with no penalty.
        label: That of the progress bar, or None for no bar.
    """
    training, held = rows
    schedule = Schedule.for_rows(
        len(training.target), network.get_layer("code").units, steered=goal is not None
    )
    model, inputs, target = network, [training.matrix], None
    if goal:
        model, inputs = _penalised(network, training, goal, schedule.batch_size)
        labels = goal.classes[held.target] if goal.within_class else None
        target = LeakTarget(
            held.matrix, held.named_groups, goal.max_leak, labels=labels, monitor="val_task_loss"
        )
    updates = schedule.rounds * schedule.steps
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, updates, alpha=0.05)
    model.compile(
        keras.optimizers.Adam(rate, global_clipnorm=1.0),
        task.loss(),
        task.loss_weight,
        jit_compile=True,
        steps_per_execution=10,
        auto_scale_loss=False,
    )

    with progress(schedule.rounds, label or "", "round", shown=label is not None) as bar:

        def validate(epoch: int, logs: dict[str, float]) -> None:
            outputs = table_network.outputs_of(
                network, table_network.codes_of(network, held.matrix)
            )
            logs["val_task_loss"], logs["val_score"] = task.rate(outputs, held.target)
            bar.update()

        callbacks = [_Validate(validate), target or _keeping_the_best(schedule.rounds)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*features have collapsed")  # LeakTarget recovers
            history = model.fit(
                _batches(inputs, training.target, schedule.batch_size, seed),
                epochs=schedule.rounds,
                steps_per_epoch=schedule.steps,
                callbacks=callbacks,
                shuffle=False,
                verbose=0,
            ).history
    for values in network.get_weights():
        checks.has_not_diverged(values)
    task.finish(network, training.matrix, training.target)
    return Trained(target, history)


class _Validate(keras.callbacks.Callback):
    def __init__(self, validate: Callable[[int, dict[str, float]], None]) -> None:
        super().__init__()
        self.validate = validate

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        assert self.model  # reading it fetches the weights from JAX
        self.validate(epoch, logs)


def _keeping_the_best(rounds: int) -> keras.callbacks.Callback:
    options = {"mode": "min", "patience": rounds, "restore_best_weights": True}
    return keras.callbacks.EarlyStopping("val_task_loss", **options)


def _penalised(
    network: keras.Model, training: Examples, goal: Goal, batch_size: int
) -> tuple[keras.Model, list[np.ndarray]]:
    """The model with a penalty on each nuisance and on their intersection, and its inputs."""
    penalty = MMDRegularization(2.0, estimator="unbiased", name="mmd")
    model, inputs = network, [training.matrix]
    for index, found in enumerate(nuisances.with_intersection(training.groups).values()):
        common = np.bincount(found.ids) * batch_size >= LEAST_IN_BATCH * len(found.ids)
        inputs.append(np.where(common[found.ids], found.ids + 1, 0).astype("int32"))
        labels = None
        if goal.within_class:
            labels = keras.Input((), dtype="int32", name=f"labels_{index}")
            inputs.append(training.target)
        model = attach(model, "code", penalty, labels=labels)
    return model, inputs


def _batches(inputs: list[np.ndarray], target: np.ndarray, size: int, seed: int) -> Any:
    """Endless batches, which pass through the rows in a new order each time."""
    import tensorflow as tf

    with tf.device("CPU"):
        arrays = tuple(map(tf.constant, inputs)), tf.constant(target)

    def orders() -> Iterator[np.ndarray]:
        random, passes = np.random.default_rng(seed), -(-50 * size // len(target))
        while True:
            order = np.concatenate([random.permutation(len(target)) for _ in range(passes)])
            yield order[: len(order) // size * size].reshape(-1, size)

    def batch(rows: Any) -> Any:
        x, y = tf.nest.map_structure(lambda values: tf.gather(values, rows), arrays)
        return x if len(x) > 1 else x[0], y

    signature = tf.TensorSpec((None, size), "int64")
    rows = tf.data.Dataset.from_generator(orders, output_signature=signature).unbatch()
    options = tf.data.Options()
    options.autotune.enabled = False  # closing the iterator would wait for the tuner to wake up
    return rows.map(batch).prefetch(10).with_options(options)
