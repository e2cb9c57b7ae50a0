"""The report's tables."""

from typing import Any

import numpy as np

from kmmd.evidence.report.pages import Section, Table, percent
from kmmd.experiments import results
from kmmd.experiments.amazon.tasks import TASKS, Task
from kmmd.experiments.job import Job, Outcome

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


def outcome(job: Job, tasks: list[Task], about: dict[str, Any], methods: dict[str, Any]) -> Outcome:
    table = results.table(
        methods,
        {m: f"{100 * np.mean([PAPER[m][task][0] for task in tasks]):.1f}" for m in methods},
        {"accuracy": "Accuracy", **results.PROBES},
        f"Percent, over {len(tasks)} task(s) and {len(job.seeds)} split(s). One setting serves "
        "all tasks; the paper chose each task's by test accuracy. "
        "Probes read the domain on the first split; chance is 50.",
    )
    rows = []
    for task in tasks:
        ours = (result["tasks"][":".join(task)] for result in methods.values())
        rows.append([" → ".join(task), *(percent(r["accuracy"], r["accuracy_sd"]) for r in ours)])
        rows.append(["paper", *(percent(*PAPER[method][task]) for method in methods)])
    return Outcome(
        "Domain adaptation: Amazon reviews",
        f"{about['reviews']:,} reviews, as counts of {about['tokens']:,} words and bigrams.",
        about,
        methods,
        table,
        [Section("Table 3", "Mean and standard deviation.", [Table(["Task", *methods], rows)])],
        results.warnings_of(methods),
    )
