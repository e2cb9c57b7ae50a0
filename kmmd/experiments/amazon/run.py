"""The trainer: every method on every task and split, each kept once it has finished."""

import functools
import itertools
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from kmmd.experiments import results
from kmmd.experiments.amazon import page
from kmmd.experiments.amazon.methods import Methods
from kmmd.experiments.amazon.tasks import Task, accuracy, evidence_for, parse_tasks
from kmmd.experiments.datasets import reviews
from kmmd.experiments.datasets.reviews import LABELS, Reviews
from kmmd.experiments.job import Job, Outcome
from kmmd.support import files, resume
from kmmd.support.progress import progress

#: The domain is probed on every tenth split, since that takes half as long as training.
PROBED_EVERY = 10


def run(job: Job, folder: Path) -> Outcome:
    tasks, config = parse_tasks(job.tasks), job.config
    data = reviews.load(job.data, config.min_count)
    store, fitter = job.store("runs", data.fingerprint), Methods(config, len(data.vocabulary))
    plan = list(itertools.product(job.methods, tasks, job.seeds))
    runs_of: dict[str, list[dict[str, Any]]] = {method: [] for method in job.methods}
    with progress(len(plan), "amazon", "run") as bar:
        for method, task, seed in plan:
            # The first run of a network is shown in the report, with its model and its audit.
            shown = method.startswith("nn") and (task, seed) == (tasks[0], job.seeds[0])
            place = store / f"{method}-{'-'.join(task)}-{seed}{'-shown' if shown else ''}"
            resume.once(
                place, functools.partial(_once, fitter, data, method, task, seed, shown=shown)
            )
            runs_of[method].append(files.read_json(place / "run.json"))
            if shown:
                shutil.copytree(place / "shown", folder / method)
            bar.update()

    methods = {method: _summary(runs, job) for method, runs in runs_of.items()}
    about = {
        "name": "Multi-Domain Sentiment Dataset",
        "fingerprint": data.fingerprint,
        "reviews": len(data.labels),
        "tokens": len(data.vocabulary),
        "exported_task": ":".join(tasks[0]),
    }
    return page.outcome(job, tasks, about, methods)


def _once(
    fitter: Methods, data: Reviews, method: str, task: Task, seed: int, place: Path, *, shown: bool
) -> None:
    """Store one run in `place`; if it is `shown`, with its model and its audit."""
    seen, source_rows, target_rows = evidence_for(data, task, seed)
    fitted = fitter.fit(method, seen, seed)
    record = {"task": ":".join(task), "seed": seed, "accuracy": accuracy(fitted, data, target_rows)}
    record["problems"] = fitted.problems or {}
    if fitted.features and fitted.model and (shown or seed % PROBED_EVERY == 0):
        rows = np.r_[source_rows, target_rows]
        features = fitted.features(data.counts[rows])
        ids = np.repeat([0, 1], [len(source_rows), len(target_rows)])
        audit = place / "shown" / "audit.html" if shown else None
        labels = np.array(LABELS)[data.labels[rows]]
        record |= results.leak(features, ids, page=audit, names=task, labels=labels)
        if shown:
            results.save(fitted.model(), place / "shown", "hidden")
            files.write_json(place / "shown" / "vocabulary.json", data.vocabulary)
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
