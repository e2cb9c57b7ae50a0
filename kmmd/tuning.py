"""Searching a penalty's weight and bandwidth with keras-tuner."""

import hashlib
import json
import math
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import keras_tuner
import numpy as np

from kmmd import checks, files, kernels, layers, serving
from kmmd.evidence import arrays, plots
from kmmd.experiments import results, runner
from kmmd.experiments.job import Job, Problem, Score
from kmmd.experiments.settings import FORMAT
from kmmd.layers import MMDRegularization

ALGORITHMS = ("bayesian", "hyperband", "random")


class Best(NamedTuple):
    """The chosen trial."""

    values: dict[str, float]
    task: float
    bias: float

    def penalty(self, **options: Any) -> MMDRegularization:
        """A new layer with the chosen weight and bandwidth."""
        return _penalty(self.values, **options)


def _penalty(values: Mapping[str, float], **options: Any) -> MMDRegularization:
    scale = values["bandwidth"] * np.atleast_1d(kernels.Gaussian.default_scale)
    return MMDRegularization(values["weight"], kernels.Gaussian(scale=scale), **options)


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

    The probe is the better of the linear and the RBF probe on the penalised features. A second
    call with the same `output` resumes.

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
    ids = arrays.categories("groups", held_groups, len(held_y))[0]
    chance = 1 / max(ids.max() + 1, 1)

    def model_for(values: Mapping[str, float]) -> keras.Model:
        keras.utils.set_random_seed(seed)
        penalty = _penalty(values)
        model = build(penalty)
        if not isinstance(model, keras.Model) or penalty not in layers.penalties(model):
            raise ValueError("`build` must return a model that holds the penalty it was given.")
        return model

    def evaluate(values: dict[str, float], share: float) -> Score:
        model = model_for(values)
        inputs = [*(x if isinstance(x, list) else [x]), groups]
        model.fit(inputs, y, batch_size, max(1, round(share * epochs)), verbose=0)
        predictions = serving.strip(model).predict(held_x, batch_size, verbose=0)
        features = serving.feature_model(model).predict(held_x, batch_size, verbose=0)
        leak = results.leak(features.reshape(len(ids), -1)[ids >= 0], ids[ids >= 0], seed=seed)
        bias = math.nan if leak["collapsed"] else max(leak["linear_probe"], leak["rbf_probe"])
        task = float((score or _accuracy)(np.asarray(held_y), predictions))
        return Score(task - bias_cost * (bias - chance), task, bias)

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
    problem = Problem(space, evaluate, identity, "validation score", "the better probe")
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

    leaves = [layer for layer in model._flatten_layers() if not isinstance(layer, keras.Model)]
    parts = [[type(layer).__name__, layer.get_config()] for layer in leaves]
    text = json.dumps(
        plain([parts, model.get_compile_config()]), default=lambda v: type(v).__name__
    )
    return hashlib.sha256(text.encode()).hexdigest()


def tune(job: Job, trials: int, algorithm: str) -> Best:
    """The search for one method of an experiment."""
    problem: Problem = runner.experiment(job.name).problem(job)
    header = {"experiment": job.name, "recipe": job.recipe, "config": vars(job.config)}
    settings = {"method": job.methods, "seeds": list(job.seeds), "protocol": job.protocol}
    problem = problem._replace(identity={**problem.identity, **header, **settings})
    return optimise(problem, job.output, trials, algorithm, job.seeds[0], header)


def optimise(
    problem: Problem,
    output: Path,
    trials: int,
    algorithm: str = "bayesian",
    seed: int = 0,
    header: Mapping[str, Any] | None = None,
) -> Best:
    """Run trials until `output` holds that many; write `best.json` and `trade_off.png`.

    The folder's one record is `search.json`, replaced whole after each trial. To resume, a new
    oracle is told the recorded scores, so a kill cannot damage keras-tuner's own files.
    """
    checks.count("trials", trials, most=10_000)
    algorithm = checks.choice("algorithm", algorithm, ALGORITHMS)
    identity = {**problem.identity, "space": problem.space, "algorithm": algorithm, "seed": seed}
    identity = json.loads(json.dumps(identity))
    with runner.reserved(output), tempfile.TemporaryDirectory() as scratch:
        oracle = _oracle(problem.space, algorithm, seed, scratch)
        done = _recorded(output, identity)
        while len(done) < trials and (trial := oracle.create_trial("kmmd")).status == "RUNNING":
            chosen = trial.hyperparameters.values
            values = {name: float(f"{chosen[name]:.3g}") for name in problem.space}
            share = chosen.get("tuner/epochs", 9) / 9
            entry = next((e for e in done if (e["values"], e["share"]) == (values, share)), None)
            if entry is None:
                done.append(entry := _try(problem, values, share))
                record = {"format": FORMAT, "identity": identity, "trials": done}
                files.write_json(output / "search.json", record)
                print(f"Trial {len(done)}/{trials}: {_line(problem, entry)}", flush=True)
            # A failed trial counts as the worst so far, which steers the search away from it.
            worst = min((e["objective"] for e in done if "objective" in e), default=-1e3)
            oracle.update_trial(trial.trial_id, {"objective": entry.get("objective", worst)})
            trial.status = "COMPLETED"
            oracle.end_trial(trial)
        return _conclude(problem, done, output, header or {})


def _oracle(
    space: Mapping[str, tuple[float, float]], algorithm: str, seed: int, folder: str
) -> Any:
    ranges = keras_tuner.HyperParameters()
    for name, (low, high) in space.items():
        if checks.number(name, low) >= checks.number(name, high):
            raise ValueError(f"`{name}` must be a range (low, high). Received: {(low, high)}")
        ranges.Float(name, float(low), float(high), sampling="log")
    # keras-tuner takes a seed of 0 for no seed.
    options = {"hyperparameters": ranges, "seed": seed + 1}
    objective, oracles = keras_tuner.Objective("objective", "max"), keras_tuner.oracles
    if algorithm == "hyperband":
        oracle = oracles.HyperbandOracle(objective, 9, hyperband_iterations=10**4, **options)
    elif algorithm == "random":
        oracle = oracles.RandomSearchOracle(objective, 10**5, **options)
    else:
        oracle = oracles.BayesianOptimizationOracle(objective, 10**5, 2 + len(space), **options)
    keras_tuner.Tuner(oracle, lambda hp: None, directory=folder)  # gives the oracle its folder
    oracle.verbose = 0
    return oracle


def _recorded(output: Path, identity: dict[str, Any]) -> list[dict[str, Any]]:
    path = output / "search.json"
    if not path.exists():
        if (output / "best.json").exists():
            raise ValueError(f"{output} holds a best.json without its search. Use another folder.")
        return []
    record = files.read_json(path)
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{path} is not a search that this version of kmmd can read.")
    theirs = record["identity"]
    if differences := sorted(k for k in {*identity, *theirs} if identity.get(k) != theirs.get(k)):
        raise ValueError(
            f"{output} holds a search that differs in: {', '.join(differences)}. "
            "Use another output folder."
        )
    return record["trials"]


def _try(problem: Problem, values: dict[str, float], share: float) -> dict[str, Any]:
    entry = {"values": values, "share": share}
    try:
        score = problem.evaluate(dict(values), share)
    except FloatingPointError:
        return {**entry, "failure": "training diverged"}
    numbers = {"objective": score.objective, "task": score.task, "bias": score.bias, **score.extra}
    if not np.isfinite(list(numbers.values())).all():
        return {**entry, "failure": "the features collapsed, or the score is not a number"}
    return {**entry, **{name: float(value) for name, value in numbers.items()}}


def _line(problem: Problem, entry: dict[str, Any]) -> str:
    values = ", ".join(f"{name} {value:g}" for name, value in entry["values"].items())
    if "failure" in entry:
        return f"{values}: {entry['failure']}"
    task, bias = entry["task"], entry["bias"]
    return f"{values}: {problem.task_name} {task:.4g}, {problem.bias_name} {bias:.3g}"


def _conclude(
    problem: Problem, done: list[dict[str, Any]], output: Path, header: Mapping[str, Any]
) -> Best:
    scored = [entry for entry in done if "objective" in entry]
    if not scored:
        raise FloatingPointError(f"Every trial failed: {done[-1]['failure']}. Try smaller weights.")
    # Hyperband's short trials are not comparable with its longer ones.
    best = max(scored, key=lambda entry: (entry["share"], entry["objective"]))
    config = {**header.get("config", {}), **best["values"]}
    files.write_json(
        output / "best.json", {"format": FORMAT, **header, "config": config, "trial": best}
    )
    bias, task = ([entry[key] for entry in scored] for key in ("bias", "task"))
    figure = plots.trade_off(bias, task, scored.index(best), problem.bias_name, problem.task_name)
    with files.replacing(output / "trade_off.png") as scratch:
        scratch.write_bytes(plots.png(figure))
    print(f"Best: {_line(problem, best)}")
    return Best(best["values"], best["task"], best["bias"])
