"""Running a search's trials, in a folder from which it can resume."""

import functools
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np

from kmmd.report import plots
from kmmd.support import checks, files
from kmmd.support.resume import Checkpoint
from kmmd.support.version import FORMAT
from kmmd.tuning.problem import Best, Problem

ALGORITHMS = ("bayesian", "hyperband", "random")
#: A trial as `search.json` holds it.
Entry = dict[str, Any]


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

    def start() -> list[Entry]:
        if (output / "best.json").exists():
            raise ValueError(f"{output} holds a best.json without its search. Use another folder.")
        return []

    def write(path: Path, done: list[Entry]) -> None:
        files.write_json(path, {"format": FORMAT, "identity": identity, "trials": done})

    with files.reserved(output), tempfile.TemporaryDirectory() as scratch:
        oracle = _oracle(problem.space, algorithm, seed, scratch)
        record = Checkpoint(output / "search.json", functools.partial(_recorded, identity), write)
        done = record.resume(start, functools.partial(_run, problem, oracle, trials))
        return _conclude(problem, done, output, header or {})


def _run(problem: Problem, oracle: Any, trials: int, done: list[Entry]) -> Iterator[list[Entry]]:
    """Yields all trials so far after each new one."""
    while len(done) < trials and (trial := oracle.create_trial("kmmd")).status == "RUNNING":
        chosen = trial.hyperparameters.values
        values = {name: float(f"{chosen[name]:.3g}") for name in problem.space}
        share = chosen.get("tuner/epochs", 9) / 9
        entry = next((e for e in done if (e["values"], e["share"]) == (values, share)), None)
        if entry is None:
            done.append(entry := _try(problem, values, share, done))
            yield done
            print(f"Trial {len(done)}/{trials}: {_line(problem, entry)}", flush=True)
        # A failed trial counts as the worst so far, which steers the search away from it.
        worst = min((e["objective"] for e in done if "objective" in e), default=-1e3)
        oracle.update_trial(trial.trial_id, {"objective": entry.get("objective", worst)})
        trial.status = "COMPLETED"
        oracle.end_trial(trial)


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


def _recorded(identity: dict[str, Any], path: Path) -> list[Entry]:
    record = files.read_json(path)
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{path} is not a search that this version of kmmd can read.")
    theirs = record["identity"]
    if differences := sorted(k for k in {*identity, *theirs} if identity.get(k) != theirs.get(k)):
        raise ValueError(
            f"{path.parent} holds a search that differs in: {', '.join(differences)}. "
            "Use another output folder."
        )
    return record["trials"]


def _try(
    problem: Problem, values: dict[str, float], share: float, earlier: list[Entry]
) -> dict[str, Any]:
    entry: Entry = {"values": values, "share": share}
    try:
        score = problem.evaluate(dict(values), share)
    except FloatingPointError:
        return {**entry, "failure": "training diverged"}
    if score.by_two_probes and any("objective" in e and "probes" not in e for e in earlier):
        print(
            "This folder's earlier trials saw only the linear and the RBF probe, so this one does."
        )
        score = score.by_two_probes
    elif score.by_two_probes:
        entry["probes"] = 4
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
