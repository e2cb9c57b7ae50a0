"""The time and memory that `AdaptiveClassifier.fit` takes, on synthetic embeddings.

To time another checkout, put it first on PYTHONPATH.
"""

import argparse

import harness
import numpy as np
import threadpoolctl

import kmmd

#: The rows of each domain, and the columns.
SIZES = {"tiny": (600, 128), "small": (2000, 800), "medium": (25_000, 768), "large": (100_000, 768)}
CLASSES, LATENT = 10, 48


def domain(rows: int, columns: int, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping classes, which each domain shifts and stretches in its own way."""
    shared, own = np.random.default_rng(0), np.random.default_rng(number)
    centres, mixing = shared.normal(size=(CLASSES, LATENT)), shared.normal(size=(LATENT, columns))
    y = own.integers(CLASSES, size=rows)
    latent = (0.6 * centres[y] + own.normal(size=(rows, LATENT))) * own.lognormal(0, 0.3, LATENT)
    x = (latent + own.normal(size=LATENT)).astype("float32") @ (mixing / 16).astype("float32")
    np.tanh(x, out=x)
    x += own.standard_normal(x.shape, "float32") / 4
    return x, y


def measure(rows: int, columns: int) -> list[object]:
    (x, y), (target, truth) = (domain(rows, columns, number) for number in (1, 2))
    model = kmmd.AdaptiveClassifier(random_state=0).fit(x[:200], y[:200], target=target[:200])
    seconds = harness.first_call(lambda: model.fit(x, y, target=target))[1]
    peak, accuracy = harness.resident_mib("VmHWM"), model.score(target[:2000], truth[:2000])
    alone = "not run"
    if rows <= 2000:
        with threadpoolctl.threadpool_limits(1):
            alone = f"{harness.first_call(lambda: model.fit(x, y, target=target))[1]:.1f}"
    size = f"{rows:,} + {rows:,} × {columns}"
    return [size, f"{seconds:.1f}", alone, f"{peak:,.0f}", f"{accuracy:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    sizes = parser.parse_args().sizes
    print(harness.hardware())
    header = ["Rows × columns", "Seconds", "On one thread", "Peak MiB", "Accuracy"]
    harness.table(header, (measure(*SIZES[size]) for size in sizes))


if __name__ == "__main__":
    main()
