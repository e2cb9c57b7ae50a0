"""Timing contenders in turn, once they are known to agree."""

import importlib.util
import os
from typing import Any

import harness
import numpy as np
from harness import Contenders, Local, Worker

_INSTALLED = [name for name in ("tensorflow", "jax") if importlib.util.find_spec(name)]
BACKENDS = [os.environ["KERAS_BACKEND"]] if os.environ.get("KERAS_BACKEND") else _INSTALLED
#: Cases that work out the same numbers.
RIVALS = [
    ("kmmd", "plain", "dense", "keops"),
    ("layer", "plain layer"),
    ("layer on cells", "layer on a code"),
]
Entry = tuple[str, str, int, int]  # worker, case, rows, features


def keras_workers() -> dict[str, Contenders]:
    """A process for each backend. One that KERAS_BACKEND names runs alone, in this process."""
    workers: dict[str, Contenders]
    if os.environ.get("KERAS_BACKEND"):
        import keras_worker

        workers = {BACKENDS[0]: Local(keras_worker.prepare, keras_worker.about())}
    else:
        workers = {name: Worker("keras_worker.py", KERAS_BACKEND=name) for name in BACKENDS}
    print(harness.hardware(), *(worker.about for worker in workers.values()), sep="; ")
    return workers


def race(workers: dict[str, Contenders], entries: list[Entry], rounds: int) -> dict[Entry, Any]:
    """Prepare all entries, check that the contenders agree, then time them in turn."""
    found = {entry: workers[entry[0]].ask("prepare", *entry[1:]) for entry in entries}
    for cases in RIVALS:
        rivals = [entry for entry in entries if entry[1] in cases]
        for entry in rivals:
            pairs = zip(found[rivals[0]]["result"], found[entry]["result"], strict=True)
            for ours, theirs in pairs:
                atol = 2e-3 * np.abs(ours).max()
                np.testing.assert_allclose(theirs, ours, atol=atol, err_msg=f"{entry} disagrees")
    times: dict[Entry, list[float]] = {entry: [] for entry in entries}
    for _ in range(rounds):
        for entry in entries:
            if sum(times[entry]) < 10:  # a contender this slow is not a close one
                times[entry].append(workers[entry[0]].ask("time", *entry[1:]))
    return {
        entry: {**found[entry], "time": float(np.median(times[entry])), "times": times[entry]}
        for entry in entries
    }
