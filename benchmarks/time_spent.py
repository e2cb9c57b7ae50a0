"""Where a compiled step spends its time on a CPU, from JAX's profiler."""

import argparse
import collections
import gzip
import json
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import harness
import jax
from keras_worker import prepare

CASES = [
    ("kmmd", "plain", 2200, 700),
    ("kmmd", "plain", 5000, 120),
    ("kmmd", "plain", 15_000, 60),
]
#: By XLA's names for its steps. The first pattern that matches counts.
KINDS = {"Products and sums": "dot|ynn", "Moving data": "slice|copy|pad|concat", "The rest": ""}


def steps(function: Callable[[], Any], calls: int) -> list[dict[str, Any]]:
    """The steps that those calls ran, without the loops and branches around them."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            for _ in range(calls):
                function()
        trace = json.loads(gzip.decompress(next(Path(folder).rglob("*.json.gz")).read_bytes()))
    ran = [event for event in trace["traceEvents"] if "hlo_op" in event.get("args", {})]
    return [event for event in ran if not re.match("while|cond|call", event["name"])]


def row(case: str, n: int, d: int) -> list[str]:
    function = prepare(case, n, d)
    function()
    taken = harness.seconds(function, 0.3)
    calls = max(2, int(0.1 / taken))
    found, spent = steps(function, calls), collections.defaultdict[str, float](float)
    for step in found:
        spent[next(k for k in KINDS if re.search(KINDS[k], step["name"]))] += step["dur"]
    shares = [f"{spent[kind] / sum(spent.values()):.0%}" for kind in KINDS]
    return [f"{case}, {n} × {d}", f"{len(found) / calls:.0f}", *shares]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(harness.hardware())
    rows = [row(case, n, d) for *cases, n, d in CASES for case in cases]
    harness.table(["On JAX", "Steps", *KINDS], rows)


if __name__ == "__main__":
    main()
