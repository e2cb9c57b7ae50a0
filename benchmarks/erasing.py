"""The time and memory that `Eraser.fit` takes, with the defaults, on synthetic embeddings."""

import argparse

import harness
import numpy as np

import kmmd

SIZES = {"small": (1500, 384), "medium": (10_000, 384), "large": (100_000, 768)}
SITES, TOPICS, LATENT = 3, 20, 48


def embeddings(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Clusters that each site shifts and stretches in its own way, so no linear code hides it."""
    random = np.random.default_rng(0)
    site, topic = random.integers(SITES, size=rows), random.integers(TOPICS, size=rows)
    latent = random.normal(size=(TOPICS, LATENT))[topic] + random.normal(size=(rows, LATENT))
    latent *= random.lognormal(sigma=0.4, size=(SITES, LATENT))[site]
    latent += random.normal(size=(SITES, LATENT))[site]
    mixing = random.normal(size=(LATENT, columns)) / np.arange(1, LATENT + 1)[:, None] ** 0.5
    x = np.tanh(latent.astype("float32") @ mixing.astype("float32") / 4)
    x += 0.1 * random.standard_normal(x.shape, "float32")
    return x, site


def measure(rows: int, columns: int) -> list[object]:
    x, site = embeddings(rows, columns)
    eraser = kmmd.Eraser(random_state=0)
    seconds = harness.first_call(lambda: eraser.fit(x, nuisance=site))[1]
    found = [len(eraser.trials_), eraser.units_, f"{eraser.leak_:.2f}", f"{eraser.kept_:.2f}"]
    peak = harness.resident_mib("VmHWM")
    return [f"{rows:,} × {columns}", f"{seconds:.0f}", f"{peak:,.0f}", *found, eraser.verdict_]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    sizes = parser.parse_args().sizes
    print(harness.hardware())
    header = ["Rows × columns", "Seconds", "Peak MiB", "Codes", "Units", "Leak", "Kept", "Verdict"]
    harness.table(header, (measure(*SIZES[size]) for size in sizes))


if __name__ == "__main__":
    main()
