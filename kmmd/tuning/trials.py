"""Running a search's trials, in a folder from which it can resume."""

import functools
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np

from kmmd.evidence.report import plots
from kmmd.support import checks, files, migrations
from kmmd.support.resume import Checkpoint
from kmmd.support.version import FORMAT
from kmmd.support.warning import warn
from kmmd.tuning.problem import Best, Score, SearchProblem, Trial

ALGORITHMS = ("bayesian", "hyperband", "random")
#: A value this near an end of its range, on the log scale, lies on the edge.
EDGE = 0.03
#: A trial as `search.json` holds it.
Entry = dict[str, Any]
#: All that `search.json` holds: the search's identity, its trials and any control.
Record = dict[str, Any]


def optimise(
    problem: SearchProblem,
    output: Path,
    trials: int,
    algorithm: str = "bayesian",
    seed: int = 0,
    header: Mapping[str, Any] | None = None,
) -> Best:
    """Run trials until `output` holds that many; write `best.json` and `trade_off.png`.

    The folder's one record is `search.json`, replaced whole after each trial. To resume, a new
    oracle is told the recorded scores, so a kill cannot damage keras-tuner's own files.

    Args:
        problem: The ranges to search, and the function that runs a trial.
        output: The folder.
        trials: How many it should hold in the end.
        algorithm: One of `ALGORITHMS`.
        seed: That of the algorithm.
        header: Further entries of `best.json`.

    Returns:
        The best trial.

    Raises:
        ValueError: If an argument is invalid, or `output` holds another search.
        OSError: If another run is using `output`.
        FloatingPointError: If every trial diverges or collapses.
    """
    checks.count("trials", trials, most=10_000)
    algorithm = checks.choice("algorithm", algorithm, ALGORITHMS)
    identity = {**problem.identity, "space": problem.space, "algorithm": algorithm, "seed": seed}
    identity = json.loads(json.dumps(identity))

    def start() -> Record:
        if (output / "best.json").exists():
            raise ValueError(f"{output} holds a best.json without its search. Use another folder.")
        return {"format": FORMAT, "identity": identity, "trials": []}

    def advance(record: Record) -> Iterator[Record]:
        for _ in _run(problem, oracle, trials, seed, record["trials"]):
            yield record
        if problem.control and "control" not in record:
            control = {"values": {"weight": 0.0}, **_scored(problem.control, record["trials"])}
            yield {**record, "control": control}

    with files.reserved(output), tempfile.TemporaryDirectory() as scratch:
        oracle = _oracle(problem.space, algorithm, seed, scratch)
        read = functools.partial(_recorded, identity)
        record = Checkpoint(output / "search.json", read, files.write_json).resume(start, advance)
        return _conclude(problem, record, output, header or {})


def _run(
    problem: SearchProblem, oracle: Any, trials: int, seed: int, done: list[Entry]
) -> Iterator[None]:
    """Adds trials to `done`, and yields after each. The oracle is first told the recorded ones."""
    failed = []
    for number in range(trials if len(done) < trials else 0):
        trial = oracle.create_trial("kmmd")
        if trial.status != "RUNNING":
            return
        proposed = trial.hyperparameters.values
        if number == len(done):
            share = proposed.get("tuner/epochs", 9) / 9
            values = _untried(problem, proposed, share, done, np.random.default_rng([seed, number]))
            evaluate = functools.partial(problem.evaluate, dict(values), share)
            done.append({"values": values, "share": share, **_scored(evaluate, done)})
            yield
            print(f"Trial {len(done)}/{trials}: {_line(problem, done[-1])}", flush=True)
        entry = done[number]
        proposed.update(entry["values"])
        oracle.update_trial(trial.trial_id, {"objective": entry.get("objective", 0.0)})
        trial.status = "COMPLETED"
        oracle.end_trial(trial)
        # Failed trials count as the worst so far, which steers the search away from them.
        if "objective" not in entry:
            failed.append(oracle.get_trial(trial.trial_id))
        worst = min((e["objective"] for e in done[: number + 1] if "objective" in e), default=0.0)
        for earlier in failed:
            earlier.score = worst


def _untried(
    problem: SearchProblem,
    proposed: Mapping[str, float],
    share: float,
    done: list[Entry],
    random: np.random.Generator,
) -> dict[str, float]:
    """The proposed values or, if the oracle repeats itself at an edge, random ones."""
    tried = [entry["values"] for entry in done if entry["share"] == share]
    for _ in range(100):
        values = {name: float(f"{proposed[name]:.3g}") for name in problem.space}
        if values not in tried:
            break
        proposed = {
            name: np.exp(random.uniform(*np.log(span))) for name, span in problem.space.items()
        }
    return values


def _edges(problem: SearchProblem, values: Mapping[str, float]) -> list[str]:
    notes = []
    for name, (low, high) in problem.space.items():
        place = np.log(values[name] / low) / np.log(high / low)
        if not EDGE < place < 1 - EDGE:
            notes.append(
                f"The best {name}, {values[name]:g}, lies on the "
                f"{'upper' if place > 0.5 else 'lower'} edge of its range, {low:g} to {high:g}. "
                "Widen the range: a better value may lie outside."
            )
    return notes


def _oracle(
    space: Mapping[str, tuple[float, float]], algorithm: str, seed: int, folder: str
) -> Any:
    ranges = keras_tuner.HyperParameters()
    for name, (low, high) in space.items():
        if checks.number(name, low) >= checks.number(name, high):
            raise ValueError(f"`{name}` must be a range (low, high). Received: {(low, high)}")
        ranges.Float(name, float(low), float(high), sampling="log")
    # keras-tuner takes 0 for no seed, and counts up from its seed, so near ones would share points.
    options = {"hyperparameters": ranges, "seed": 1 + seed * 1_000_003 % 2**30}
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


def read_record(path: Path) -> Record:
    """What a `search.json` holds."""
    record = files.read_json(path)
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{path} is not a search that this version of kmmd can read.")
    return record


def _recorded(identity: dict[str, Any], path: Path) -> Record:
    record = read_record(path)
    recorded = record["identity"]
    if differences := sorted(
        k for k in {*identity, *recorded} if identity.get(k) != recorded.get(k)
    ):
        raise ValueError(
            f"{path.parent} holds a search that differs in: {', '.join(differences)}. "
            "Use another output folder."
        )
    return record


def _scored(evaluate: Callable[[], Score], earlier: list[Entry]) -> Entry:
    """The figures of a trial, or the reason why it failed."""
    entry: Entry = {}
    try:
        score = evaluate()
    except FloatingPointError:
        return {"failure": "training diverged"}
    if score.by_two_probes and migrations.knew_two_probes(earlier):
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


def _line(problem: SearchProblem, entry: Entry) -> str:
    values = ", ".join(f"{name} {value:g}" for name, value in entry["values"].items())
    if "failure" in entry:
        return f"{values}: {entry['failure']}"
    task, bias = entry["task"], entry["bias"]
    return f"{values}: {problem.task_name} {task:.4g}, {problem.bias_name} {bias:.3g}"


def _comparison(best: Entry, control: Entry) -> str:
    """How the best trial stands against the control, given the noise of their scores."""
    gain, noise = best["objective"] - control["objective"], control["noise"]
    text = f"Against weight 0 the objective changes by {gain:+.3g}, with a noise of {noise:.2g}."
    if gain <= 2 * noise:
        text += " So this search does not show that the penalty helps."
    return text


def _conclude(
    problem: SearchProblem, record: Record, output: Path, header: Mapping[str, Any]
) -> Best:
    """Write and print the result."""
    done, control = record["trials"], record.get("control", {})
    scored = [entry for entry in done if "objective" in entry]
    if not scored:
        raise FloatingPointError(f"Every trial failed: {done[-1]['failure']}. Try smaller weights.")
    # Hyperband's short trials are not comparable with its longer ones.
    best = max(scored, key=lambda entry: (entry["share"], entry["objective"]))
    notes = _edges(problem, best["values"])
    config = {**header.get("config", {}), **best["values"]}
    summary = {"format": FORMAT, **header, "config": config, "trial": best, "notes": notes}
    files.write_json(output / "best.json", summary | ({"control": control} if control else {}))
    bias, task = ([entry[key] for entry in scored] for key in ("bias", "task"))
    figure = plots.trade_off(bias, task, scored.index(best), problem.bias_name, problem.task_name)
    result = Best(best["values"], best["task"], best["bias"])
    print(f"Best: {_line(problem, best)}")
    if control:
        print(f"Control: {_line(problem, control)}")
    if "objective" in control:
        print(_comparison(best, control))
        result.control = Trial(control["values"], control["task"], control["bias"])
        result.noise = control["noise"]
        figure.axes[0].scatter(
            control["bias"], control["task"], c="k", marker="x", label="weight 0"
        )
        figure.axes[0].legend(markerscale=0.7)
    with files.replacing(output / "trade_off.png") as scratch:
        scratch.write_bytes(plots.png(figure))
    for note in notes:
        print(note)
        warn(note)
    return result
