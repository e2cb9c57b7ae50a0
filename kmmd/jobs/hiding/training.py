"""Training a table's networks: one whose code the penalty shapes, and the scorers beside it."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from kmmd.backend import Tensor
from kmmd.callbacks import LeakTarget
from kmmd.evidence import gauge, verdict
from kmmd.evidence.rows import Rows
from kmmd.jobs.hiding import borders, tasks
from kmmd.jobs.hiding import network as table_network
from kmmd.jobs.hiding.network import TOWERS, Shape
from kmmd.jobs.hiding.tasks import Task
from kmmd.jobs.workflow.layers import TableEncoding
from kmmd.layers import MMDRegularization
from kmmd.support import checks
from kmmd.support.progress import progress
from kmmd.support.warning import collected
from kmmd.training.batcher import shuffled_batches

#: The penalty pools the groups that have fewer rows than this in a batch, on average.
LEAST_IN_BATCH = 2
LEARNING_RATE = 8e-3
_MOST_ENCODED = 10**8


@dataclasses.dataclass(frozen=True)
class Problem:
    """All that one fit is about. The features of its rows are a schema's matrix."""

    training: Rows
    validation: Rows
    encoding: TableEncoding
    task: Task
    shape: Shape
    max_leak: float
    seed: int

    @property
    def hides(self) -> bool:
        return bool(self.training.named) and self.max_leak < 1

    @functools.cached_property
    def is_penalised(self) -> bool:
        """Whether a network learns under the penalty.

        It could not flag a stated share, and could not be steered by too few validation rows.
        """
        is_possible = self.hides and not self.task.rate
        return is_possible and not gauge.resolution_warning(self.validation, self.max_leak)

    def aim(self, error: float | None = None) -> float:
        """The leak to train for, in a group with that standard error among the training rows.

        New rows are taken to be as many as the validation rows. The default is the worst group.
        """
        error = error or max(stratum.errors.max() for stratum in self.training.strata)
        error *= (len(self.training) / len(self.validation)) ** 0.5
        # Where they are too few to pass, so are the training rows, which need the margin more.
        return verdict.aim(self.max_leak, min(error, self.max_leak / 3))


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
    def of(cls, problem: Problem) -> "Schedule":
        """About 20 passes over a table of middling size, and more for many classes."""
        rows, least = len(problem.training.target), 400 if problem.hides else 200
        updates = np.clip(rows / 26, least * min(problem.shape.units, 3), 4000)
        rounds = 20 if problem.hides else 10
        return cls(
            rounds, 10 * round(updates / rounds / 10), min(rows, 512 if rows < 100_000 else 1024)
        )


def train(problem: Problem, label: str | None) -> Trained:
    """`label` is that of the progress bar, or None for no bar."""
    rows, schedule = problem.training, Schedule.of(problem)
    count, columns = rows.features.shape
    units = (
        np.arange(count) if rows.units is None else np.unique(rows.units, return_inverse=True)[1]
    )
    folds = np.random.default_rng(problem.seed).permutation(units.max() + 1)[units] % TOWERS
    joint, possible = 0 * folds, np.zeros((1, 0), "float32")
    if problem.hides:
        joint, possible = borders.possible_combinations(rows)
    scorers = table_network.scorers(problem.shape, possible.shape[1], count, problem.seed)
    scoring = table_network.chain(columns, [problem.encoding, scorers], "scoring")
    penalised = None
    if problem.is_penalised:
        penalised = table_network.build(
            problem.encoding, columns, problem.shape, count, problem.seed
        )
    known = np.c_[rows.target, joint, folds].astype("float32")
    with collected(shown=False):  # these warnings concern one candidate only
        setup = _Setup.of(problem, scoring, penalised, known, schedule)
        history, weight = _fit(
            problem, setup, _scorers_loss(problem.task, possible), schedule, label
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
        problem: Problem,
        scoring: keras.Model,
        penalised: keras.Model | None,
        known: np.ndarray,
        schedule: Schedule,
    ) -> "_Setup":
        seen, held = problem.training.features, problem.validation.features
        # Encoding each batch anew takes a third of the time, so it is done once if that fits.
        is_small = (len(seen) + len(held)) * problem.encoding.compute_output_shape(seen.shape)[
            1
        ] <= _MOST_ENCODED
        if is_small:
            seen, held = (table_network.apply(scoring, ["encoding"], x) for x in (seen, held))
        table = keras.Input(seen.shape[1:], dtype="float32")
        encoded = table if is_small else problem.encoding(table)
        scores = scoring.get_layer("scorers")(encoded, is_served=False)
        if not penalised:
            model = keras.Model(table, scores)
            return cls(model, model, [seen], [known], held)
        hidden, bottleneck, head, output = penalised.layers[2:]
        code = bottleneck(hidden(encoded))
        plain = keras.Model(table, [output(head(code)), scores])
        groups, labels = _for_the_penalty(problem.training, schedule.batch_size)
        given = [keras.Input((), dtype="int32") for _ in groups + labels]
        penalty = _UncheckedPenalty(2.0, "gaussian", "unbiased", name="mmd")
        for each in given[: len(groups)]:
            code = penalty(code, each, *given[len(groups) :])
        model = keras.Model([table, *given], [output(head(code)), scores])
        return cls(model, plain, [seen, *groups, *labels], [problem.training.target, known], held)


def _fit(
    problem: Problem, setup: _Setup, scorers_loss: Any, schedule: Schedule, label: str | None
) -> tuple[dict[str, list[float]], float]:
    """The logs, and the penalty's weight at the end."""
    model, task, target = setup.model, problem.task, None
    losses = [(scorers_loss, 1.0)]
    if problem.is_penalised:
        losses.insert(0, (task.loss(), task.loss_weight))
        target = LeakTarget(
            setup.validation, problem.validation, problem.aim(), monitor="val_task_loss"
        )
    updates = schedule.rounds * schedule.steps
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, updates, alpha=0.02)
    options = {"steps_per_execution": 10, "auto_scale_loss": False}
    model.compile(keras.optimizers.Adam(rate), *map(list, zip(*losses, strict=True)), **options)
    _build_for_training(model, [each[:1] for each in setup.targets])
    arrays = tuple(x[0] if len(x) == 1 else tuple(x) for x in (setup.inputs, setup.targets))
    with progress(schedule.rounds, label or "", "round", shown=label is not None) as bar:
        validate = _Validate(problem, setup, bar)
        history = model.fit(
            shuffled_batches(
                arrays, schedule.batch_size, problem.seed, problem.training.sample_weight
            ),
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


def _scorers_loss(task: Task, possible: np.ndarray) -> Any:
    """`possible` is the table that `borders.possible_combinations` gave."""
    width = task.outputs + possible.shape[1]

    def of_scorers(known: Tensor, scores: Tensor) -> Tensor:
        """`known` holds the target, the row's place in that table, and the fold."""
        scores = ops.reshape(scores, (-1, TOWERS, width))  # Keras drops a last axis of length 1
        loss = task.scorers_loss(known[:, 0], scores[..., : task.outputs])
        if width > task.outputs:
            is_possible = ops.take(possible, ops.cast(known[:, 1], "int32"), axis=0)
            loss += tasks.cross_entropy(is_possible, scores[..., task.outputs :])
        is_seen = ops.not_equal(known[:, 2:], np.arange(TOWERS, dtype="float32"))
        return ops.sum(ops.where(is_seen, loss, 0), axis=1) * (TOWERS / (TOWERS - 1))

    return of_scorers


class _Validate(keras.callbacks.Callback):
    """Logs how the networks do on the validation rows, and keeps the best scorers."""

    def __init__(self, problem: Problem, setup: _Setup, bar: Any) -> None:
        super().__init__()
        self.task, self.rows, self.setup, self.bar = problem.task, problem.validation, setup, bar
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
        logs["val_score"] = task.score(outputs, rows, None)
        self.bar.update()

    def restore_best_scorers(self) -> None:
        self.scorers.set_weights(self.best_scorers)


def scores_of(scoring: keras.Model, matrix: np.ndarray) -> np.ndarray:
    return table_network.apply(scoring, ["encoding", "scorers"], matrix)


def _for_the_penalty(judged: Rows, batch_size: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The ids of each nuisance and of their intersection; and the classes, if they are judged."""
    groups, classes = [], [judged.classes.ids] if judged.classes else []
    for ids, _ in judged.nuisances.values():
        is_common = np.bincount(ids + 1)[ids + 1] * batch_size >= LEAST_IN_BATCH * len(ids)
        is_compared = np.min([ids, *classes], axis=0) >= 0
        groups.append(np.where(is_compared, (ids + 1) * is_common, -1).astype("int32"))
    return groups, [np.maximum(ids, 0) for ids in classes]
