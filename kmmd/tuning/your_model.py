"""The search for a user's own model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from kmmd import estimators
from kmmd.editing import stripping
from kmmd.editing.feature_models import feature_model
from kmmd.evidence import arrays
from kmmd.evidence.audit import probes
from kmmd.evidence.audit.attack import Options
from kmmd.evidence.audit.attackers import Setup
from kmmd.evidence.predictions import as_probabilities
from kmmd.layers import MMDRegularization
from kmmd.support import checks, files, migrations
from kmmd.tuning import identity
from kmmd.tuning.data import SearchRows
from kmmd.tuning.problem import Best, Score, SearchProblem
from kmmd.tuning.trainer import Trainer
from kmmd.tuning.trials import optimise, read_record

#: The control is trained with at least this many seeds, to see how much the seed matters.
CONTROL_SEEDS = 3
#: The default layer hides little under the first weight, and wrecks a task over the second.
WEIGHTS = 0.3, 300.0
_RESAMPLES = 200


def search(
    build: Callable[[MMDRegularization], keras.Model],
    train: Any,
    validation: Any,
    *,
    output: files.PathLike,
    trials: int = 20,
    epochs: int = 10,
    batch_size: int = 128,
    weight: tuple[float, float] | None = None,
    bandwidth: tuple[float, float] = (0.25, 4.0),
    algorithm: str = "bayesian",
    score: Callable[[np.ndarray, np.ndarray], float] | None = None,
    bias_cost: float = 0.5,
    seed: int = 0,
    seeds: int = 1,
    labels: bool = False,
    estimator: estimators.Estimator | str | None = None,
    objective: str = "validation",
    return_model: bool = False,
) -> Best:
    """Tune the default layer for the best validation `score - bias_cost * (probe - chance)`.

    The probe is the best of the audit's four probes on the penalised features. After the trials, a
    control is trained at a weight of 0, with three seeds or more. The search prints how far the
    best trial is ahead of it, beside the noise of the scores. A second call with the same `output`
    resumes.

    >>> def build(penalty):
    ...     layers = [keras.Input((2,)), keras.layers.Dense(2, "softmax", name="out")]
    ...     model = kmmd.attach(keras.Sequential(layers), "out", penalty)
    ...     model.compile("adam", "sparse_categorical_crossentropy")
    ...     return model
    >>> x = np.random.default_rng(0).normal(size=(120, 2))
    >>> train, held = ((part, part[:, 0] > 0, part[:, 1] > 0) for part in np.split(x, 2))
    >>> best = kmmd.tuning.search(build, train, held, output="search", trials=1, epochs=1)
    Trial 1/1: weight ...
    >>> sorted(best.values)
    ['bandwidth', 'weight']

    Args:
        build: Takes the penalty layer, and returns a new compiled model of `[x, groups]`.
        train: `(x, y, groups)` or `(x, y, groups, labels)`, where `x` may be a list and a `y` of
            -1 marks an unlabelled row; or a finite `tf.data` set of batches, as
            `kmmd.domain_batches` makes.
        validation: The same. Of a data set, up to 100,000 rows are read once.
        output: The folder for `search.json`, `best.json` and `trade_off.png`.
        trials: How many the folder should hold in the end.
        epochs: Those of one trial.
        batch_size: For arrays. A data set keeps its own batches.
        weight: The range of the penalty's weight, searched on a log scale. By default 0.3 to 300.
        bandwidth: The same for a factor on the layer's automatic bandwidth.
        algorithm: `"bayesian"`, `"hyperband"` or `"random"`.
        score: `score(y, predictions)`, higher for better. By default the accuracy.
        bias_cost: What a point of the probe above chance costs, in points of the score.
        seed: That of the search, and of each trial's first run.
        seeds: Each trial is the mean of this many runs, from `seed` on.
        labels: Whether the model has a labels input after the groups. Arrays give it `y`.
        estimator: As for `kmmd.mmd`. By default the unbiased one.
        objective: `"reverse"` uses no label of an unlabelled domain. It labels that domain with the
            model, trains a second model back from those labels, and takes its score on the
            labelled validation rows.
        return_model: Train the winner once more, and return it as the result's `model`.

    Returns:
        The best trial, with the `control` and the `noise`.

    Raises:
        ValueError: If an argument is invalid, or `output` holds another search.
        OSError: If another run is using `output`.
        FloatingPointError: If every trial diverges or collapses.
    """
    if not isinstance(labels, bool):
        raise ValueError(
            "`labels` must be True or False. Give other labels than `y` as (x, y, groups, labels)."
        )
    record = files.local_path(output) / "search.json"
    is_gaussian = record.exists() and migrations.searched_gaussian(read_record(record)["identity"])
    defaults = migrations.GAUSSIAN_SEARCH if is_gaussian else (WEIGHTS, "unbiased")
    weight, estimator = weight or defaults[0], estimator or defaults[1]
    kinds = {"with_labels": labels, "is_gaussian": is_gaussian}
    trainer = Trainer(build, train, epochs, batch_size, estimators.get(estimator), **kinds)
    scorer = _Scorer(
        trainer,
        SearchRows.of("validation", validation, with_labels=labels),
        score or _accuracy,
        checks.number("bias_cost", bias_cost, zero=True),
        range(checks.count("seed", seed, 0), seed + checks.count("seeds", seeds, most=1000)),
        reverse=checks.choice("objective", objective, ("validation", "reverse")) == "reverse",
    )
    options = {
        "data": identity.digest(train, validation),
        "model": identity.describe(trainer.model({"weight": 1, "bandwidth": 1}, seed)),
        "epochs": epochs,
        "batch_size": batch_size,
        "score": getattr(score, "__qualname__", None) if is_gaussian else identity.of_score(score),
        "bias_cost": bias_cost,
        "seeds": seeds,
        "labels": labels,
        "estimator": estimators.serialize(estimator),
        "objective": objective,
        "penalty": "gaussian" if is_gaussian else "default",
    }
    settings = migrations.without_added_options(options)
    space = {"weight": weight, "bandwidth": bandwidth}
    problem = SearchProblem(
        space, scorer.trial, settings, scorer.name, "the best probe", scorer.control
    )
    best = optimise(problem, files.local_path(output), trials, algorithm, seed)
    best.estimator, best.is_gaussian = trainer.estimator, is_gaussian
    best.model = trainer.fit(best.values, 1.0, seed) if return_model else None
    return best


@dataclasses.dataclass(frozen=True)
class _Scorer:
    """Trains a trial's models, and rates them on the validation rows."""

    trainer: Trainer
    held: SearchRows
    score: Callable[[np.ndarray, np.ndarray], float]
    bias_cost: float
    seeds: range
    reverse: bool

    def __post_init__(self) -> None:
        if not self.held.labelled.any():
            raise ValueError("`validation` must hold labelled rows to score on. Received: none")
        training = self.trainer.rows
        if self.reverse and (training.labelled.all() or training.labels is not None):
            raise ValueError(
                'objective="reverse" needs unlabelled rows in `train`, marked by a `y` of -1 or a '
                'sample weight of 0, and no labels input. Use attach(..., labels="predicted").'
            )

    @property
    def name(self) -> str:
        return "reverse validation score" if self.reverse else "validation score"

    def trial(self, values: dict[str, float], share: float) -> Score:
        return _mean([self._run(values, share, seed).score for seed in self.seeds])

    def control(self) -> Score:
        """The mean score at a weight of 0, with the standard error of a trial's objective."""
        seeds = range(self.seeds.start, max(self.seeds.stop, self.seeds.start + CONTROL_SEEDS))
        runs = [self._run({"weight": 0.0, "bandwidth": 1.0}, 1.0, seed) for seed in seeds]
        of_seeds = np.var([run.score.objective for run in runs], ddof=1) / len(self.seeds)
        of_rows = resampled_variance(self.score, *runs[0].answers) + runs[0].probe_variance
        return _mean([run.score for run in runs], noise=math.sqrt(of_seeds + of_rows))

    def _run(self, values: dict[str, float], share: float, seed: int) -> "_Run":
        model = self.trainer.fit(values, share, seed)
        features, ids = self._features(model)
        attack = probes.quick(features, ids[ids >= 0], Options(Setup(seed)))[0]
        if self.reverse:
            model = self.trainer.fit(values, share, seed, teacher=stripping.strip(model))
        answers, cost = self._answers(model), 0 if self.reverse else self.bias_cost
        task, best = float(self.score(*answers)), attack.best

        def scored(bias: float) -> Score:
            bias = math.nan if arrays.collapsed(features) else bias
            return Score(task - cost * (bias - attack.chance), task, bias)

        by_two_probes = scored(max(attack.linear, attack.rbf).score)
        probe_error = cost * (best.high - best.low) / (2 * 1.96)  # from its 95% interval
        return _Run(
            scored(best.score)._replace(by_two_probes=by_two_probes), answers, probe_error**2
        )

    def _features(self, model: keras.Model) -> tuple[np.ndarray, np.ndarray]:
        """The penalised features of the rows that have a group, and the ids of all rows."""
        # Reverse validation needs no second domain among the validation rows.
        rows = self.trainer.rows if self.reverse and self.held.ids.max() < 1 else self.held
        ids = rows.ids
        features = rows.predicted_by(feature_model(model), self.trainer.batch_size)
        features = features.reshape(len(ids), -1)[ids >= 0]
        checks.has_not_diverged(features)
        return features, ids

    def _answers(self, model: keras.Model) -> tuple[Any, Any]:
        """The targets of the labelled validation rows, and the model's predictions for them."""
        held = self.held
        predictions = held.predicted_by(stripping.strip(model), self.trainer.batch_size)
        y = held.y if isinstance(held.y, dict | tuple) else np.asarray(held.y)
        return _rows_of((y, predictions), held.labelled)


class _Run(NamedTuple):
    """One trained model of a trial."""

    score: Score
    answers: tuple[Any, Any]  # the validation targets and the predictions
    probe_variance: float  # what the probe's sampling error adds to the objective's variance


def resampled_variance(score: Callable[[Any, Any], float], y: Any, predictions: Any) -> float:
    """The variance that the choice of validation rows gives a score, by the bootstrap."""
    count, random = len(tree.flatten(y)[0]), np.random.default_rng(0)
    resamples = (random.integers(0, count, count) for _ in range(_RESAMPLES))
    return float(np.nanvar([score(*_rows_of((y, predictions), rows)) for rows in resamples]))


def _rows_of(arrays: Any, rows: np.ndarray) -> Any:
    return tree.map_structure(lambda part: np.asarray(part)[rows], arrays)


def _mean(scores: list[Score], **extra: float) -> Score:
    older = [score.by_two_probes for score in scores if score.by_two_probes]
    objective, task, bias = np.mean([score[:3] for score in scores], axis=0)
    return Score(objective, task, bias, extra, _mean(older, **extra) if older else None)


def _accuracy(y: np.ndarray, predictions: np.ndarray) -> float:
    if tree.is_nested(y) or not np.array_equal(y, np.round(y)):
        raise ValueError("The targets are not classes, so `score` must say how to rate a model.")
    if predictions.shape[-1] == 1:  # a probability or a logit
        predictions, y = as_probabilities(predictions.reshape(-1, 1)), y.ravel()
    truth = y.argmax(axis=-1) if y.shape == predictions.shape else y.ravel()
    return float(np.mean(predictions.argmax(axis=-1) == truth))
