"""The search for a user's own model."""

import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import tree

from kmmd import estimators
from kmmd.backend import keras_private
from kmmd.editing import stripping
from kmmd.evidence import arrays, probes
from kmmd.evidence.attack import Options
from kmmd.evidence.attackers import Setup
from kmmd.layers import MMDRegularization
from kmmd.support import checks, files
from kmmd.tuning import data
from kmmd.tuning.data import Rows
from kmmd.tuning.problem import Best, Problem, Score
from kmmd.tuning.trainer import Trainer
from kmmd.tuning.trials import optimise


def search(
    build: Callable[[MMDRegularization], keras.Model],
    train: Any,
    validation: Any,
    *,
    output: files.PathLike,
    trials: int = 20,
    epochs: int = 10,
    batch_size: int = 128,
    weight: tuple[float, float] = (0.1, 30.0),
    bandwidth: tuple[float, float] = (0.25, 4.0),
    algorithm: str = "bayesian",
    score: Callable[[np.ndarray, np.ndarray], float] | None = None,
    bias_cost: float = 0.5,
    seed: int = 0,
    seeds: int = 1,
    labels: bool = False,
    estimator: estimators.Estimator | str = "biased",
    objective: str = "validation",
    return_model: bool = False,
) -> Best:
    """Find the penalty with the best validation `score - bias_cost * (probe - chance)`.

    The probe is the best of the audit's four probes on the penalised features. A second
    call with the same `output` resumes.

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
        train, validation: Each `(x, y, groups)` or `(x, y, groups, labels)`, where `x` may be a
            list and a `y` of -1 marks an unlabelled row; or a finite `tf.data` set of batches,
            as `kmmd.domain_batches` makes. Of a validation set, up to 100,000 rows are read once.
        weight, bandwidth: The ranges, searched on log scales. `bandwidth` is a factor on the
            default, automatic bandwidths.
        score: `score(y, predictions)`, higher for better. By default the accuracy.
        seeds: Each trial is the mean of this many runs, from `seed` on.
        labels: Whether the model has a labels input after the groups. Arrays give it `y`.
        objective: `"reverse"` uses no label of an unlabelled domain. It labels that domain with the
            model, trains a second model back from those labels, and takes its score on the
            labelled validation rows.
        return_model: Train the winner once more, and return it as the result's `model`.
    """
    if not isinstance(labels, bool):
        raise ValueError(
            "`labels` must be True or False. Give other labels than `y` as (x, y, groups, labels)."
        )
    reverse = checks.choice("objective", objective, ("validation", "reverse")) == "reverse"
    checks.count("epochs", epochs)
    checks.number("bias_cost", bias_cost, zero=True)
    runs = range(checks.count("seed", seed, 0), seed + checks.count("seeds", seeds, most=1000))
    trainer = Trainer(
        build, train, epochs, batch_size, estimators.get(estimator), with_labels=labels
    )
    held = Rows.of("validation", validation, with_labels=labels)
    if not held.labelled.any():
        raise ValueError("`validation` must hold labelled rows to score on. Received: none")
    if reverse and (trainer.rows.labelled.all() or trainer.rows.labels is not None):
        raise ValueError(
            'objective="reverse" needs unlabelled rows in `train`, marked by a `y` of -1 or a '
            'sample weight of 0, and no labels input. Use attach(..., labels="predicted").'
        )
    # Reverse validation needs no second domain among the validation rows.
    probed = trainer.rows if reverse and held.ids.max() < 1 else held
    ids = probed.ids

    def once(values: dict[str, float], share: float, seed: int) -> Score:
        model = trainer.fit(values, share, seed)
        features = stripping.feature_model(model).predict(probed.x, batch_size, verbose=0)
        features = features.reshape(len(ids), -1)[ids >= 0]
        checks.has_not_diverged(features)
        found = probes.quick(features, ids[ids >= 0], Options(Setup(seed)))[0]
        if reverse:
            model = trainer.fit(values, share, seed, teacher=stripping.strip(model))
        predictions = stripping.strip(model).predict(held.x, batch_size, verbose=0)
        y = held.y if isinstance(held.y, dict | tuple) else np.asarray(held.y)
        known = tree.map_structure(lambda part: np.asarray(part)[held.labelled], (y, predictions))
        task = float((score or _accuracy)(*known))

        def scored(bias: float) -> Score:
            bias = math.nan if arrays.collapsed(features) else bias
            return Score(task - (not reverse) * bias_cost * (bias - found.chance), task, bias)

        return scored(found.best.score)._replace(
            by_two_probes=scored(max(found.linear, found.rbf).score)
        )

    def evaluate(values: dict[str, float], share: float) -> Score:
        return _mean([once(values, share, run) for run in runs])

    more = {
        "seeds": seeds,
        "labels": labels,
        "estimator": estimators.serialize(estimator),
        "objective": objective,
    }
    defaults = (1, False, "biased", "validation")
    identity = {
        "data": data.digest(train, validation),
        "model": _describe(trainer.model({"weight": 1, "bandwidth": 1}, seed)),
        "epochs": epochs,
        "batch_size": batch_size,
        "score": getattr(score, "__qualname__", None),
        "bias_cost": bias_cost,
        # A default adds no key, so that a folder from before the option still resumes.
        **{
            key: value
            for (key, value), usual in zip(more.items(), defaults, strict=True)
            if value != usual
        },
    }
    name = "reverse validation score" if reverse else "validation score"
    problem = Problem(
        {"weight": weight, "bandwidth": bandwidth}, evaluate, identity, name, "the best probe"
    )
    best = optimise(problem, Path(output), trials, algorithm, seed)
    best.estimator = trainer.estimator
    best.model = trainer.fit(best.values, 1.0, seed) if return_model else None
    return best


def _mean(scores: list[Score]) -> Score:
    older = [score.by_two_probes for score in scores if score.by_two_probes]
    objective, task, bias = np.mean([score[:3] for score in scores], axis=0)
    return Score(objective, task, bias, by_two_probes=_mean(older) if older else None)


def _accuracy(y: np.ndarray, predictions: np.ndarray) -> float:
    if tree.is_nested(y) or not np.array_equal(y, np.round(y)):
        raise ValueError("The targets are not classes, so `score` must say how to rate a model.")
    if predictions.shape[-1] == 1:
        return float(np.mean((predictions.ravel() > 0.5) == y.ravel()))
    truth = y.argmax(axis=-1) if y.shape == predictions.shape else y.ravel()
    return float(np.mean(predictions.argmax(axis=-1) == truth))


def _describe(model: keras.Model) -> str:
    """A digest of a model's layers and training set-up, without the names that Keras makes up."""

    def plain(config: Any) -> Any:
        if not isinstance(config, dict):
            return [plain(entry) for entry in config] if isinstance(config, list) else config
        return {k: plain(v) for k, v in config.items() if k not in ("name", "shared_object_id")}

    leaves = [
        layer for layer in keras_private.all_layers(model) if not isinstance(layer, keras.Model)
    ]
    parts = [[type(layer).__name__, layer.get_config()] for layer in leaves]
    text = json.dumps(
        plain([parts, model.get_compile_config()]), default=lambda v: type(v).__name__
    )
    return hashlib.sha256(text.encode()).hexdigest()
