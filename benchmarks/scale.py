"""Memory of the exact pass, time of the linear-time estimators, and their error against time."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import numpy as np
from keras_worker import compiled
from matplotlib.figure import Figure
from samples import two_samples

import kmmd
from kmmd.backend import backend
from kmmd.estimators import Block, Estimator, Fourier


def grouped(n: int, d: int, first: int, estimator: Estimator | str) -> Callable[[], Any]:
    """Value and gradient with the default kernel, for rows sorted by group."""
    groups = (np.arange(n) >= first).astype("int32")
    rows = np.random.default_rng(0).standard_normal((n, d), "float32") + np.float32(0.3) * groups[
        :, None
    ].astype("float32")
    return compiled(lambda h, g: kmmd.group_mmd(h, g, estimator=estimator), [rows, groups], 1)


def memory() -> None:
    (value, _), taken, peak = harness.first_call(grouped(100_000, 79, 7000, "biased"))
    row = ["7,000 + 93,000 × 79", f"{value:.6f}", f"{taken:.0f} s", f"{peak:.0f} MiB"]
    harness.table(["Exact", "Value", "Time, with compiling", "Peak over the baseline"], [row])


def linear_time() -> None:
    rows = []
    for estimator in ("block", "fourier"):
        runs = [grouped(n, 64, n // 2, estimator) for n in (100_000, 1_000_000)]
        first = [harness.first_call(run)[1] for run in runs]
        small, large = np.median(
            [[harness.seconds(run, 1) for run in runs] for _ in range(2)], axis=0
        )
        rows.append(
            [
                estimator,
                f"{small:.2f} s",
                f"{large:.1f} s",
                f"{large / small:.1f}×",
                f"{first[1]:.1f} s",
            ]
        )
    harness.table(
        ["Estimator", "100,000 × 64", "1,000,000 × 64", "Ratio", "First call at 1,000,000"], rows
    )


def error_against_time(path: Path) -> None:
    x, y, _ = two_samples(20_000, 64, shift=0.1)
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes, rows = figure.subplots(), []
    exact = {name: float(kmmd.mmd(x, y, estimator=name)) for name in ("biased", "unbiased")}

    def seconds_for(estimator: Estimator | str) -> float:
        return harness.seconds(lambda: float(kmmd.mmd(x, y, estimator=estimator)))

    for kind, target in ((Block, "unbiased"), (Fourier, "biased")):
        points = []
        for size in (32, 128, 512):
            values = [float(kmmd.mmd(x, y, estimator=kind(size, seed))) for seed in range(10)]
            error = np.sqrt(np.mean((np.array(values) / exact[target] - 1) ** 2))
            taken = seconds_for(kind(size))
            points.append((1e3 * taken, 100 * error))
            axes.annotate(f" {size}", points[-1])
            rows.append([f"`{kind.__name__}({size})`", f"{1e3 * taken:.0f} ms", f"{error:.1%}"])
        axes.plot(*zip(*points, strict=True), "o-", label=f"{kind.__name__}(size)")
    taken = seconds_for("biased")
    axes.axvline(1e3 * taken, color="grey", linestyle="--", label=f"exact: {exact['biased']:.5f}")
    axes.set(xlabel="milliseconds for the value, 20,000 × 64", xlim=(0, None))
    axes.set(ylabel="RMS error over 10 seeds, %", ylim=(0, None))
    axes.legend()
    figure.savefig(path, dpi=90)
    harness.table(
        ["20,000 × 64", "Time", "Error"], [*rows, ["exact", f"{1e3 * taken:.0f} ms", "0"]]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("docs/estimators.png"))
    plot = parser.parse_args().plot
    print(harness.hardware(), backend.name, sep="; ")
    memory()
    linear_time()
    error_against_time(plot)


if __name__ == "__main__":
    main()
