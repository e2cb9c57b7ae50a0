"""The search for a user's own model."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd import layers
from kmmd.backend import keras_private
from kmmd.editing import stripping
from kmmd.evidence import arrays, probes
from kmmd.evidence.attack import Options
from kmmd.evidence.attackers import Setup
from kmmd.inputs.categories import categories
from kmmd.layers import MMDRegularization
from kmmd.support import checks, files
from kmmd.tuning.problem import Best, Problem, Score, penalty_for
from kmmd.tuning.trials import optimise


def search(
    build: Callable[[MMDRegularization], keras.Model],
    train: tuple[Any, Any, Any],
    validation: tuple[Any, Any, Any],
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
        train, validation: Each `(x, y, groups)`, with integer groups. `x` may be a list of arrays.
        weight, bandwidth: The ranges, searched on log scales. `bandwidth` is a factor on the
            default, automatic bandwidths.
        score: `score(y, predictions)`, higher for better. By default the accuracy.
    """
    for name, part in (("train", train), ("validation", validation)):
        if not isinstance(part, tuple | list) or len(part) != 3:
            raise ValueError(f"`{name}` must be (x, y, groups). Received: {type(part).__name__}")
    checks.count("epochs", epochs)
    checks.number("bias_cost", bias_cost, zero=True)
    x, y, groups = train
    held_x, held_y, held_groups = validation
    ids = categories("groups", held_groups, len(held_y))[0]
    chance = 1 / max(ids.max() + 1, 1)

    def model_for(values: Mapping[str, float]) -> keras.Model:
        keras.utils.set_random_seed(seed)
        penalty = penalty_for(values)
        model = build(penalty)
        if not isinstance(model, keras.Model) or penalty not in layers.penalties(model):
            raise ValueError("`build` must return a model that holds the penalty it was given.")
        return model

    def evaluate(values: dict[str, float], share: float) -> Score:
        model = model_for(values)
        inputs = [*(x if isinstance(x, list) else [x]), groups]
        model.fit(inputs, y, batch_size, max(1, round(share * epochs)), verbose=0)
        predictions = stripping.strip(model).predict(held_x, batch_size, verbose=0)
        features = stripping.feature_model(model).predict(held_x, batch_size, verbose=0)
        features = features.reshape(len(ids), -1)[ids >= 0]
        checks.has_not_diverged(features)
        found = probes.quick(features, ids[ids >= 0], Options(Setup(seed)))[0]
        task = float((score or _accuracy)(np.asarray(held_y), predictions))

        def scored(bias: float) -> Score:
            bias = math.nan if arrays.collapsed(features) else bias
            return Score(task - bias_cost * (bias - chance), task, bias)

        two_probes = scored(max(found.linear, found.rbf).score)
        return scored(found.best.score)._replace(by_two_probes=two_probes)

    digest = hashlib.sha256()
    for array in map(np.ascontiguousarray, keras.tree.flatten([train, validation])):
        digest.update(f"{array.shape}{array.dtype}".encode() + array.tobytes())
    identity = {
        "data": digest.hexdigest(),
        "model": _describe(model_for({"weight": 1, "bandwidth": 1})),
        "epochs": epochs,
        "batch_size": batch_size,
        "score": getattr(score, "__qualname__", None),
        "bias_cost": bias_cost,
    }
    space = {"weight": weight, "bandwidth": bandwidth}
    problem = Problem(space, evaluate, identity, "validation score", "the best probe")
    return optimise(problem, Path(output), trials, algorithm, seed)


def _accuracy(y: np.ndarray, predictions: np.ndarray) -> float:
    if not np.array_equal(y, np.round(y)):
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
