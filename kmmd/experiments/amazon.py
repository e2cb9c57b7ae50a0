"""Section 3.1: sentiment learnt on one kind of product, and scored on another."""

import itertools
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from kmmd import checks, files
from kmmd.datasets import reviews
from kmmd.datasets.reviews import DOMAINS, LABELS, Reviews
from kmmd.evidence import plots, probes
from kmmd.evidence.report import Picture, Section, Table, percent
from kmmd.experiments import results, training
from kmmd.experiments.amazon_methods import Config, Evidence, Fitted, Methods
from kmmd.experiments.job import Job, Outcome, Problem, Score

RECIPES = {
    "paper": Config(),
    "best": Config(
        min_count=20,
        sublinear=True,
        first_units=32,
        second_units=32,
        learning_rate=0.01,
        weight=0.338,
        bandwidth=2.77,
        epochs=3,
        rounds=4,
    ),
}
METHODS = {
    "paper": ("linear_svm", "rbf_svm", "tca", "nn", "nn_mmd_counts", "nn_mmd"),
    "best": ("nn", "nn_mmd"),
}
#: The domain is probed on every tenth split, since that takes half as long as training.
PROBED_EVERY = 10
Task = tuple[str, str]
TASKS = [(source, target) for target in DOMAINS for source in DOMAINS if source != target]
#: Table 3 in the order of `TASKS`, as accuracy and standard deviation in turn.
_TABLE_3 = {
    "linear_svm": "78.3 1.4 71.0 2.0 72.9 2.4 79.0 1.9 72.5 2.9 73.6 1.5 "
    "72.4 3.0 74.2 1.4 82.7 1.3 75.9 1.8 77.0 1.8 84.5 1.0",
    "rbf_svm": "77.7 1.2 68.0 1.9 73.2 2.4 79.1 2.3 70.7 1.8 73.0 1.6 "
    "72.8 2.5 76.3 2.2 82.5 1.4 75.8 2.1 76.0 2.2 82.0 1.4",
    "tca": "77.5 1.3 71.8 1.4 68.8 2.4 76.9 1.4 72.5 1.9 73.3 2.4 "
    "72.1 2.6 75.9 2.7 79.8 1.4 76.8 2.1 76.4 1.7 80.2 1.4",
    "nn": "76.6 1.8 70.0 2.4 72.8 1.5 78.3 1.6 71.7 2.7 72.7 1.6 "
    "70.1 3.1 72.8 2.4 82.3 1.0 74.1 1.6 75.8 1.8 84.0 1.5",
    "nn_mmd_counts": "76.5 2.5 71.8 2.1 72.8 2.4 77.4 2.4 74.3 1.7 73.9 2.4 "
    "75.6 2.9 78.4 1.6 83.0 1.2 77.9 1.6 78.0 1.9 84.7 1.6",
    "nn_mmd": "78.5 1.5 73.7 2.0 75.7 2.3 79.2 1.7 75.3 2.1 75.0 1.0 "
    "76.8 2.0 79.1 1.6 83.9 1.0 78.3 1.4 78.6 2.6 85.2 1.1",
}
PAPER = {
    method: dict(zip(TASKS, np.array(text.split(), float).reshape(-1, 2) / 100, strict=True))
    for method, text in _TABLE_3.items()
}


def parse_tasks(text: str | None) -> list[Task]:
    if text is None:
        return TASKS
    tasks = [
        tuple(part.strip() for part in task.split(":"))
        for task in text.lower().strip(", ").split(",")
    ]
    for task in tasks:
        if task not in TASKS:
            raise ValueError(
                f"Each of --tasks must be SOURCE:TARGET, two of {', '.join(DOMAINS)}. "
                f"Received: {':'.join(task)!r}"
            )
    return [(source, target) for source, target in dict.fromkeys(tasks)]


def pose(
    data: Reviews, task: Task, seed: int, *, development: bool = False
) -> tuple[Evidence, np.ndarray, np.ndarray]:
    """What a method may see, and the test rows of the source and of the target."""
    source, target = (reviews.split(data, d, seed, development=development) for d in task)
    seen = Evidence(
        data.counts[source.train],
        data.labels[source.train],
        data.counts[source.validation],
        data.labels[source.validation],
        data.counts[target.train],
    )
    return seen, source.test, target.test


def accuracy(fitted: Fitted, data: Reviews, rows: np.ndarray) -> float:
    return float(np.mean(fitted.predict(data.counts[rows]) == data.labels[rows]))


def run(job: Job, folder: Path) -> Outcome:
    tasks, config = parse_tasks(job.tasks), job.config
    data = reviews.load(job.data, config.min_count)
    store, fitter = job.store("runs", data.fingerprint), Methods(config, len(data.vocabulary))
    plan = list(itertools.product(job.methods, tasks, job.seeds))
    found: dict[str, list[dict[str, Any]]] = {method: [] for method in job.methods}
    pictures = []
    with training.progress(len(plan), "amazon", "run") as bar:
        for method, task, seed in plan:
            place = store / f"{method}-{'-'.join(task)}-{seed}"
            shown = method.startswith("nn") and (task, seed) == (tasks[0], job.seeds[0])
            if not (place / ("shown" if shown else "run.json")).exists():
                with files.replacing(place) as scratch:
                    _once(fitter, data, method, task, seed, scratch, shown=shown)
            found[method].append(files.read_json(place / "run.json"))
            if shown:
                shutil.copytree(place / "shown", folder / method)
                pictures.append(Picture(*files.read_json(place / "picture.json")))
            bar.update()

    methods = {method: _summary(runs, job) for method, runs in found.items()}
    about = {
        "name": "Multi-Domain Sentiment Dataset",
        "fingerprint": data.fingerprint,
        "reviews": len(data.labels),
        "tokens": len(data.vocabulary),
        "exported_task": ":".join(tasks[0]),
    }
    return _outcome(job, tasks, about, methods, pictures)


def _once(
    fitter: Methods, data: Reviews, method: str, task: Task, seed: int, place: Path, *, shown: bool
) -> None:
    """Store one run in `place`; if it is `shown`, with its model, audit and picture."""
    seen, source_rows, target_rows = pose(data, task, seed)
    fitted = fitter.fit(method, seen, seed)
    record = {"task": ":".join(task), "seed": seed, "accuracy": accuracy(fitted, data, target_rows)}
    record["problems"] = fitted.problems or {}
    if fitted.features and fitted.model and (shown or seed % PROBED_EVERY == 0):
        rows = np.r_[source_rows, target_rows]
        features = fitted.features(data.counts[rows])
        ids = np.repeat([0, 1], [len(source_rows), len(target_rows)])
        page = place / "shown" / "audit.html" if shown else None
        labels = np.array(LABELS)[data.labels[rows]]
        record |= results.leak(features, ids, page=page, names=task, labels=labels)
        if shown:
            results.save(fitted.model(), place / "shown", "hidden")
            files.write_json(place / "shown" / "vocabulary.json", data.vocabulary)
            names = [f"{domain}, {label}" for domain in task for label in LABELS]
            points = plots.project(features)
            picture = plots.groups(points, 2 * ids + data.labels[rows], names, f"Method: {method}")
            files.write_json(place / "picture.json", picture)
    files.write_json(place / "run.json", record)


def _summary(runs: list[dict[str, Any]], job: Job) -> dict[str, Any]:
    def spread(subset: list[dict[str, Any]]) -> dict[str, float]:
        result = results.summary(subset)
        return {name: result[name] for name in ("accuracy", "accuracy_sd")}

    names = dict.fromkeys(r["task"] for r in runs)
    tasks = {task: spread([r for r in runs if r["task"] == task]) for task in names}
    by_split = [
        {"accuracy": float(np.mean([r["accuracy"] for r in runs if r["seed"] == seed]))}
        for seed in job.seeds
    ]
    return {**results.summary(runs), **spread(by_split), "tasks": tasks}


def _outcome(
    job: Job, tasks: list[Task], about: dict[str, Any], methods: dict[str, Any], pictures: Any
) -> Outcome:
    columns = ("accuracy", "linear_probe", "rbf_probe")
    table = Table(
        ["Method", "Paper", "Accuracy", "Linear probe", "RBF probe"],
        [
            [m, f"{100 * np.mean([PAPER[m][t][0] for t in tasks]):.1f}"]
            + [results.cell(result, column) for column in columns]
            for m, result in methods.items()
        ],
        f"Percent, over {len(tasks)} task(s) and {len(job.seeds)} split(s). One setting serves "
        "all tasks, and the recipe's was chosen on reviews that are in no test part; the paper "
        "chose by test accuracy. Probes read the domain on the first split; chance is 50.",
    )
    rows = []
    for task in tasks:
        ours = (result["tasks"][":".join(task)] for result in methods.values())
        rows.append([" → ".join(task), *(percent(r["accuracy"], r["accuracy_sd"]) for r in ours)])
        rows.append(["paper", *(percent(*PAPER[method][task]) for method in methods)])
    text = (
        f"Second layer, on test reviews of {' and '.join(tasks[0])}: without the penalty (nn), "
        "and with it."
    )
    return Outcome(
        "Domain adaptation: Amazon reviews",
        f"{about['reviews']:,} reviews, as counts of {about['tokens']:,} words and bigrams.",
        about,
        methods,
        table,
        [
            Section("Table 3", "Mean and standard deviation.", [Table(["Task", *methods], rows)]),
            *([Section("Features", text, pictures)] if pictures else []),
        ],
        results.warnings_of(methods),
    )


def reverse_validation(
    fitter: Methods, method: str, seen: Evidence, fitted: Fitted, seed: int
) -> Fitted:
    """The same method, fitted from the target under its predicted labels back to the source.

    If the predictions are good, it does well on source reviews, whose labels are known.
    """
    guesses, held = fitted.predict(seen.target), len(seen.validation_labels)
    if len(set(guesses[held:])) < 2:
        return Fitted(lambda x: np.full(x.shape[0], guesses[-1]))
    back = Evidence(
        seen.target[held:], guesses[held:], seen.target[:held], guesses[:held], seen.source
    )
    return fitter.fit(method, back, seed)


def problem(job: Job) -> Problem:
    """Mean accuracy on development reviews, or by the paper's protocol on test reviews."""
    tasks, (method,) = parse_tasks(job.tasks), job.methods
    objective = checks.choice("--objective", job.objective or "reverse", ("reverse", "target"))
    data = reviews.load(job.data, job.config.min_count)
    reach = (0.5, 3.0) if job.config.relative else (0.3, 30.0)
    space = {
        "linear_svm": {"linear_c": (0.01, 10.0)},
        "rbf_svm": {"rbf_c": (0.3, 30.0), "rbf_gamma": (0.03, 3.0)},
        "tca": {"tca_mu": (1e-3, 10.0), "tca_c": (0.1, 10.0)},
        "nn": {"dropout": (0.1, 0.8), "learning_rate": (1e-3, 3e-2)},
        "nn_mmd_counts": {"counts_weight": (0.2, 10.0), "counts_bandwidth": reach},
        "nn_mmd": {"weight": (0.2, 10.0), "bandwidth": reach},
    }[method]

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.but(**values, epochs=max(1, round(share * job.config.epochs)))
        fitter, scores = Methods(config, len(data.vocabulary)), []
        for task, seed in itertools.product(tasks, job.seeds):
            seen, source, target = pose(data, task, seed, development=job.protocol != "paper")
            fitted = fitter.fit(method, seen, seed)
            score = on_target = accuracy(fitted, data, target)
            x = data.counts[np.r_[source, target]]
            features = fitted.features(x) if fitted.features else fitted.predict(x)[:, None]
            leak = probes.probe(features, np.repeat([0, 1], [len(source), len(target)]))
            if objective == "reverse":
                score = accuracy(
                    reverse_validation(fitter, method, seen, fitted, seed), data, source
                )
            scores.append((score, leak.linear.score if leak else np.nan, on_target))
        score, bias, on_target = np.mean(scores, axis=0)
        # Target accuracy is kept beside the reverse score to measure what doing without it costs.
        return Score(score, score, bias, {"target_accuracy": on_target})

    identity = {"data": data.fingerprint, "tasks": tasks, "objective": objective}
    name = "target accuracy" if objective == "target" else "reverse validation accuracy"
    return Problem(space, evaluate, identity, name, "linear domain probe")
