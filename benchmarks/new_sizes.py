"""Calls from Python with ever new numbers of rows, on the backend that KERAS_BACKEND names."""

import argparse
import time
from collections.abc import Callable, Iterable
from typing import Any

import harness
import keras
import numpy as np
from samples import two_groups

import kmmd
from kmmd.backend import backend

Call = Callable[[np.ndarray, np.ndarray], Any]
FEWEST, MOST = 100, 1000


def calls() -> dict[str, Call]:
    layer, loss = kmmd.MMDRegularization(), kmmd.MMDLoss()

    def penalty(h: np.ndarray, groups: np.ndarray) -> Any:
        layer(h, groups)
        return layer.losses[0]

    def result(metric: keras.Metric, *arguments: np.ndarray) -> Any:
        metric.reset_state()
        metric.update_state(*arguments)
        return metric.result()

    metric, group_metric = kmmd.metrics.MMD(capacity=MOST), kmmd.metrics.GroupMMD(capacity=MOST)
    return {
        "`mmd`, with a new bandwidth too": lambda h, groups: kmmd.mmd(
            h[groups == 0], h[groups == 1], kernel=kmmd.kernels.Gaussian(4 + len(h) / MOST)
        ),
        "`group_mmd`": kmmd.group_mmd,
        "`hsic`": kmmd.hsic,
        "The layer": penalty,
        "The loss": lambda h, groups: loss(h, h + 1),
        "`metrics.MMD`": lambda h, groups: result(metric, h, h + 1),
        "`metrics.GroupMMD`": lambda h, groups: result(group_metric, groups, h),
    }


def seconds_for(call: Call, sizes: Iterable[int]) -> float:
    h, groups = two_groups(MOST, 16)
    start = time.perf_counter()
    for rows in sizes:
        float(call(h[:rows], groups[:rows]))
    return time.perf_counter() - start


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(harness.hardware(), backend.name, sep="; ")
    sizes, rows = np.random.default_rng(0).integers(FEWEST, MOST + 1, 200), []
    for name, call in calls().items():
        warm_up = seconds_for(call, [FEWEST, 2 * FEWEST, 4 * FEWEST, MOST, MOST])
        largest = seconds_for(call, [MOST] * len(sizes))
        before = harness.resident_mib()
        ratio = seconds_for(call, sizes) / largest
        growth = harness.resident_mib() - before
        rows.append([name, f"{warm_up:.1f} s", f"{ratio:.2f}×", f"{growth:+.0f} MiB"])
    header = ["Warming up", "Random sizes over the largest", "Memory"]
    harness.table([f"200 calls on {backend.name}", *header], rows)


if __name__ == "__main__":
    main()
