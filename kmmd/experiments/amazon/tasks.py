"""The 12 pairs of a source and a target domain, and what a method may see of one."""

import numpy as np

from kmmd.experiments.amazon.methods import Evidence, Fitted
from kmmd.experiments.datasets import reviews
from kmmd.experiments.datasets.reviews import DOMAINS, Reviews

Task = tuple[str, str]
TASKS = [(source, target) for target in DOMAINS for source in DOMAINS if source != target]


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


def evidence_for(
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
