"""Training a table's networks: one whose code the penalty shapes, and the scorers beside it."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor
from kmmd.callbacks import LeakTarget
from kmmd.evidence.rows import Rows
from kmmd.layers import MMDRegularization
from kmmd.models.table_encoding import TableEncoding
from kmmd.support import checks
from kmmd.support.progress import progress
from kmmd.support.warning import MMDWarning
from kmmd.tables import borders, tasks
from kmmd.tables import network as table_network
from kmmd.tables.examples import Examples
from kmmd.tables.network import TOWERS, Shape
from kmmd.tables.tasks import Task
from kmmd.training.batcher import shuffled_batches

#: The penalty pools the groups that have fewer rows than this in a batch, on average.
LEAST_IN_BATCH = 2
LEARNING_RATE = 8e-3
#: Training aims at this share of `max_leak`, so that new rows mostly stay within it too.
AIM = 0.85
_MOST_ENCODED = 10**8


class Goal(NamedTuple):
    max_leak: float
    training: Rows
    validation: Rows


class Lesson(NamedTuple):
    """All that one fit is about."""

    training: Examples
    validation: Examples
    encoding: TableEncoding
    task: Task
    shape: Shape
    goal: Goal | None  # None if nothing is hidden
    seed: int

    @property
    def is_penalised(self) -> bool:
        return self.goal is not None and self.goal.max_leak < 1


class Trained(NamedTuple):
    scoring: keras.Model  # from the matrix to each tower's scores
    folds: np.ndarray  # for each training row, the tower that did not see it
    penalised: keras.Model | None
    weight: float
    history: dict[str, list[float]]


@dataclasses.dataclass(frozen=True)
class Schedule:
    rounds: int  # the networks are checked after each
    steps: int  # in a round
    batch_size: int

    @classmethod
    def of(cls, lesson: Lesson) -> "Schedule":
        """About 20 passes over a table of middling size, and more for many classes."""
        rows, least = len(lesson.training.target), 400 if lesson.is_penalised else 200
        updates = np.clip(rows / 26, least * min(lesson.shape.units, 3), 4000)
        rounds = 20 if lesson.is_penalised else 10
        return cls(
            rounds, 10 * round(updates / rounds / 10), min(rows, 512 if rows < 100_000 else 1024)
        )


def train(lesson: Lesson, label: str | None) -> Trained:
    """`label` is that of the progress bar, or None for no bar."""
    rows, goal, schedule = lesson.training, lesson.goal, Schedule.of(lesson)
    count, columns = rows.matrix.shape
    units = (
        np.arange(count) if rows.units is None else np.unique(rows.units, return_inverse=True)[1]
    )
    folds = np.random.default_rng(lesson.seed).permutation(units.max() + 1)[units] % TOWERS
    joint = borders.combinations(goal.training) if goal and lesson.is_penalised else 0 * folds
    kinds = int(joint.max()) + 1 if joint.any() else 0
    scorers = table_network.scorers(lesson.shape, kinds, count, lesson.seed)
    scoring = table_network.chain(columns, [lesson.encoding, scorers], "scoring")
    penalised = None
    if lesson.is_penalised:
        penalised = table_network.build(lesson.encoding, columns, lesson.shape, count, lesson.seed)
    known = np.c_[rows.target, joint, folds].astype("float32")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MMDWarning)  # they concern one candidate only
        history, weight = _fit(
            lesson, _Setup.of(lesson, scoring, penalised, known, schedule), schedule, label
        )
    return Trained(scoring, folds, penalised, weight, history)


class _UncheckedPenalty(MMDRegularization):
    """Every candidate is judged after training, so the layer's own checks would only cost time."""

    _checks_health = False


class _Setup(NamedTuple):
    """The networks as one model, with its inputs and targets."""

    model: keras.Model
    plain: keras.Model  # the same outputs, with no penalty and no groups
    inputs: list[np.ndarray]
    targets: list[np.ndarray]
    validation: np.ndarray

    @classmethod
    def of(
        cls,
        lesson: Lesson,
        scoring: keras.Model,
        penalised: keras.Model | None,
        known: np.ndarray,
        schedule: Schedule,
    ) -> "_Setup":
        seen, held = lesson.training.matrix, lesson.validation.matrix
        # Encoding each batch anew takes a third of the time, so it is done once if that fits.
        is_small = (len(seen) + len(held)) * lesson.encoding.compute_output_shape(seen.shape)[
            1
        ] <= _MOST_ENCODED
        if is_small:
            seen, held = (table_network.apply(scoring, ["encoding"], x) for x in (seen, held))
        table = keras.Input(seen.shape[1:], dtype="float32")
        encoded = table if is_small else lesson.encoding(table)
        scores = scoring.get_layer("scorers")(encoded)
        if not (penalised and lesson.goal):
            model = keras.Model(table, scores)
            return cls(model, model, [seen], [known], held)
        hidden, bottleneck, head, output = penalised.layers[2:]
        code = bottleneck(hidden(encoded))
        plain = keras.Model(table, [output(head(code)), scores])
        groups, labels = _for_the_penalty(lesson.goal.training, schedule.batch_size)
        given = [keras.Input((), dtype="int32") for _ in groups + labels]
        penalty = _UncheckedPenalty(2.0, estimator="unbiased", name="mmd")
        for each in given[: len(groups)]:
            code = penalty(code, each, *given[len(groups) :])
        model = keras.Model([table, *given], [output(head(code)), scores])
        return cls(model, plain, [seen, *groups, *labels], [lesson.training.target, known], held)


def _fit(
    lesson: Lesson, setup: _Setup, schedule: Schedule, label: str | None
) -> tuple[dict[str, list[float]], float]:
    """The logs, and the penalty's weight at the end."""
    model, task, goal, target = setup.model, lesson.task, lesson.goal, None
    losses = [(_scorers_loss(task, model.outputs[-1].shape[-1]), 1.0)]
    if goal and lesson.is_penalised:
        losses.insert(0, (task.loss(), task.loss_weight))
        target = LeakTarget(
            setup.validation, goal.validation, AIM * goal.max_leak, monitor="val_task_loss"
        )
    updates = schedule.rounds * schedule.steps
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, updates, alpha=0.02)
    options = {"steps_per_execution": 10, "auto_scale_loss": False}
    model.compile(keras.optimizers.Adam(rate), *map(list, zip(*losses, strict=True)), **options)
    _build_for_training(model, [each[:1] for each in setup.targets])
    arrays = tuple(x[0] if len(x) == 1 else tuple(x) for x in (setup.inputs, setup.targets))
    with progress(schedule.rounds, label or "", "round", shown=label is not None) as bar:
        validate = _Validate(lesson, setup, bar)
        history = model.fit(
            shuffled_batches(arrays, schedule.batch_size, lesson.seed, lesson.training.mass),
            epochs=schedule.rounds,
            steps_per_epoch=schedule.steps,
            callbacks=[validate, *([target] if target else [])],
            shuffle=False,
            verbose=0,
        ).history
    weight = target.weight if target else 0.0
    validate.restore_best_scorers()
    return history, weight


def _build_for_training(model: keras.Model, targets: list[np.ndarray]) -> None:
    """TensorFlow traces a step twice if its first trace makes variables."""
    model.optimizer.build(model.trainable_variables)
    outputs = [ops.ones((1, *output.shape[1:])) for output in model.outputs]
    y, y_pred = (
        x[0] if len(x) == 1 else x for x in ([*map(ops.convert_to_tensor, targets)], outputs)
    )
    model.compute_loss(y=y, y_pred=y_pred)


def _scorers_loss(task: Task, width: int) -> Any:
    def of_scorers(known: Tensor, scores: Tensor) -> Tensor:
        """`known` holds the target, the combination of groups, and the fold."""
        scores = ops.reshape(scores, (-1, TOWERS, width))  # Keras drops a last axis of length 1
        loss = task.scorers_loss(known[:, 0], scores[..., : task.outputs])
        if width > task.outputs:
            loss += tasks.cross_entropy(known[:, 1], scores[..., task.outputs :])
        is_seen = ops.not_equal(known[:, 2:], np.arange(TOWERS, dtype="float32"))
        return ops.sum(ops.where(is_seen, loss, 0), axis=1) * (TOWERS / (TOWERS - 1))

    return of_scorers


class _Validate(keras.callbacks.Callback):
    """Logs how the networks do on the validation rows, and keeps the best scorers."""

    def __init__(self, lesson: Lesson, setup: _Setup, bar: Any) -> None:
        super().__init__()
        self.task, self.rows, self.setup, self.bar = lesson.task, lesson.validation, setup, bar
        self.scorers = setup.model.get_layer("scorers")
        self.least_error, self.best_scorers = math.inf, self.scorers.get_weights()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        assert self.model  # reading it fetches the weights from JAX
        task, rows = self.task, self.rows
        *penalised, scores = map(
            ops.convert_to_numpy, keras.tree.flatten(self.setup.plain(self.setup.validation))
        )
        outputs = scores.mean(axis=1)[:, : task.outputs]
        checks.has_not_diverged(outputs)
        # Early scorers have not yet learnt the groups, however good they are at the task.
        is_late = not self.scorers.groups or 4 * (epoch + 1) >= self.params["epochs"]
        if is_late and (error := task.error(outputs, rows)) < self.least_error:
            self.least_error, self.best_scorers = error, self.scorers.get_weights()
        outputs = np.nan_to_num(penalised[0]) if penalised else outputs
        logs["val_task_loss"] = task.error(outputs, rows, task.exponent)
        logs["val_score"] = task.score(outputs, rows)
        self.bar.update()

    def restore_best_scorers(self) -> None:
        self.scorers.set_weights(self.best_scorers)


def scores_of(scoring: keras.Model, matrix: np.ndarray) -> np.ndarray:
    return table_network.apply(scoring, ["encoding", "scorers"], matrix)


def _for_the_penalty(judged: Rows, batch_size: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The ids of each nuisance and of their intersection; and the classes, if they are judged."""
    groups = []
    for found in judged.nuisances.values():
        is_common = np.bincount(found.ids) * batch_size >= LEAST_IN_BATCH * len(found.ids)
        groups.append(np.where(is_common[found.ids], found.ids + 1, 0).astype("int32"))
    return groups, [judged.classes.ids] if judged.classes else []
