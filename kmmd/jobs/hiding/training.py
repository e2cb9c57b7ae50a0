"""Training the scorers: small networks that learn a table's label and its groups."""

import dataclasses
import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from scipy import optimize, special

from kmmd.backend import Tensor
from kmmd.evidence import verdict
from kmmd.evidence.rows import Rows
from kmmd.jobs.hiding import borders, network, tasks
from kmmd.jobs.hiding.network import TOWERS, Shape
from kmmd.jobs.hiding.tasks import Task
from kmmd.jobs.workflow.layers import TableEncoding
from kmmd.support import checks
from kmmd.support.progress import progress
from kmmd.training.batcher import shuffled_batches

LEARNING_RATE = 8e-3
#: Training makes this many passes over the rows, within the limits on its updates.
PASSES, LEAST_UPDATES, MOST_UPDATES = 20, 400, 4000
#: The scorers are validated this many times.
ROUNDS = 20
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

    def aim(self, error: float | None = None) -> float:
        """The leak to solve for, in a group with that standard error among the training rows.

        New rows are taken to be as many as the validation rows. The default is the worst group.
        """
        error = error or max(stratum.errors.max() for stratum in self.training.strata)
        error *= (len(self.training) / len(self.validation)) ** 0.5
        # Where they are too few to pass, so are the training rows, which need the margin more.
        return verdict.aim(self.max_leak, min(error, self.max_leak / 3))


class Trained(NamedTuple):
    scoring: keras.Model  # from the matrix to each tower's scores
    folds: np.ndarray  # for each training row, the tower that did not see it
    history: dict[str, list[float]]


def train(problem: Problem, label: str | None) -> Trained:
    """`label` is that of the progress bar, or None for no bar."""
    rows, count = problem.training, len(problem.training)
    units = (
        np.arange(count) if rows.units is None else np.unique(rows.units, return_inverse=True)[1]
    )
    folds = np.random.default_rng(problem.seed).permutation(units.max() + 1)[units] % TOWERS
    joint, possible = 0 * folds, np.zeros((1, 0), "float32")
    if problem.hides:
        joint, possible = borders.possible_combinations(rows)
    scorers = network.scorers(problem.shape, possible.shape[1], count, problem.seed)
    scoring = network.chain(rows.features.shape[1], [problem.encoding, scorers], "scoring")
    known = np.c_[rows.target, joint, folds].astype("float32")
    history = _fit(problem, scoring, known, _loss(problem.task, possible), label)
    if problem.task.outputs > 1:
        unseen = scores_of(scoring, rows.features)[np.arange(count), folds, : problem.task.outputs]
        scorers.rescale(*_calibration(unseen, problem.task.truth(rows.target), rows))
    return Trained(scoring, folds, history)


def scores_of(scoring: keras.Model, matrix: np.ndarray) -> np.ndarray:
    return network.apply(scoring, ["encoding", "scorers"], matrix)


def _fit(
    problem: Problem, scoring: keras.Model, known: np.ndarray, loss: Any, label: str | None
) -> dict[str, list[float]]:
    seen, held = problem.training.features, problem.validation.features
    # Encoding each batch anew takes a third of the time, so it is done once if that fits.
    width = problem.encoding.compute_output_shape(seen.shape)[1]
    is_small = (len(seen) + len(held)) * width <= _MOST_ENCODED
    if is_small:
        seen, held = (network.apply(scoring, ["encoding"], x) for x in (seen, held))
    table = keras.Input(seen.shape[1:], dtype="float32")
    encoded = table if is_small else problem.encoding(table)
    model = keras.Model(table, scoring.get_layer("scorers")(encoded, is_served=False))

    batch_size = min(len(seen), 512 if len(seen) < 100_000 else 1024)
    least = LEAST_UPDATES * min(problem.shape.units, 3) / (1 if problem.hides else 2)
    steps = 10 * round(np.clip(PASSES * len(seen) / 512, least, MOST_UPDATES) / ROUNDS / 10)
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, ROUNDS * steps, alpha=0.02)
    model.compile(keras.optimizers.Adam(rate), loss, steps_per_execution=10, auto_scale_loss=False)
    # TensorFlow traces a step twice if its first trace makes variables.
    model.optimizer.build(model.trainable_variables)
    model.compute_loss(y=ops.convert_to_tensor(known[:1]), y_pred=model(seen[:1]))

    weights = problem.training.sample_weight
    with progress(ROUNDS, label or "", "round", shown=label is not None) as bar:
        return model.fit(
            shuffled_batches((seen, known), batch_size, problem.seed, weights),
            epochs=ROUNDS,
            steps_per_epoch=steps,
            callbacks=[_KeepBest(problem, held, bar)],
            shuffle=False,
            verbose=0,
        ).history


def _calibration(chances: np.ndarray, truth: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
    """The factor on the logits, and each class's offset, under which the labels are likeliest.

    The decay leaves the scorers of a small table too unsure, so they would miss a rare class. They
    stay as they are unless the change mends more decisions than chance explains.
    """
    logits, weights = np.log(chances.astype(float) + 1e-12), rows.sample_weight[:, None]

    def cost(change: np.ndarray) -> tuple[float, np.ndarray]:
        """With a normal prior on each change, which keeps it finite where the classes lie apart."""
        logs = special.log_softmax((1 + change[0]) * logits + change[1:], axis=1)
        errors = weights * (np.exp(logs) - truth)
        gradient = np.r_[np.sum(errors * logits), errors.sum(axis=0)]
        return change @ change / 2 - np.sum(weights * truth * logs), gradient + change

    change = optimize.minimize(cost, np.zeros(1 + logits.shape[1]), jac=True, method="L-BFGS-B").x
    before, after = (
        each.argmax(axis=1) == rows.target
        for each in (logits, (1 + change[0]) * logits + change[1:])
    )
    if after.sum() - before.sum() <= 2 * np.sum(after != before) ** 0.5:
        change[:] = 0
    return 1 + change[0], change[1:]


def _loss(task: Task, possible: np.ndarray) -> Any:
    """`possible` is the table that `borders.possible_combinations` gave."""
    width = task.outputs + possible.shape[1]

    def of_scorers(known: Tensor, scores: Tensor) -> Tensor:
        """`known` holds the target, the row's place in that table, and the fold."""
        scores = ops.reshape(scores, (-1, TOWERS, width))  # Keras drops a last axis of length 1
        loss = task.loss(known[:, 0], scores[..., : task.outputs])
        if width > task.outputs:
            is_possible = ops.take(possible, ops.cast(known[:, 1], "int32"), axis=0)
            loss += tasks.cross_entropy(is_possible, scores[..., task.outputs :])
        is_seen = ops.not_equal(known[:, 2:], np.arange(TOWERS, dtype="float32"))
        return ops.sum(ops.where(is_seen, loss, 0), axis=1) * (TOWERS / (TOWERS - 1))

    return of_scorers


class _KeepBest(keras.callbacks.Callback):
    """Logs how the scorers do on the validation rows, and ends with the best."""

    def __init__(self, problem: Problem, inputs: np.ndarray, bar: Any) -> None:
        super().__init__()
        self.problem, self.inputs, self.bar = problem, inputs, bar
        self.least_error = math.inf

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        task, rows = self.problem.task, self.problem.validation
        outputs = ops.convert_to_numpy(self.model(self.inputs)).mean(axis=1)[:, : task.outputs]
        checks.has_not_diverged(outputs)
        logs["val_task_loss"] = error = task.error(outputs, rows)
        logs["val_score"] = task.score(outputs, rows, None)
        # Early scorers have not yet learnt the groups, however good they are at the task.
        if error < self.least_error and (4 * (epoch + 1) >= ROUNDS or not self.problem.hides):
            self.least_error, self.best = error, self.model.get_weights()
        self.bar.update()

    def on_train_end(self, logs: Any = None) -> None:
        self.model.set_weights(self.best)
