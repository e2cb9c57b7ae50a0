"""The time and memory of `Eraser.fit` on synthetic embeddings, and the time of `kmmd erase`."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd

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


def command(data: Path) -> str:
    """On xSID's first 300 requests in five languages, from Python's start to the saved folder."""
    table, x = pd.read_csv(data / "xsid" / "sentences.csv"), np.load(data / "xsid" / "minilm.npy")
    table = table[table.language.isin(table.language.unique()[:5])].groupby("language").head(300)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), x[table.index])
        table.to_csv(Path(folder, "rows.csv"), index=False)
        flags = "erase x.npy --rows rows.csv --hide language --units sentence --output erased"
        start = time.perf_counter()
        status = subprocess.run(
            [sys.executable, "-m", "kmmd", *flags.split()], cwd=folder, check=False
        )
    seconds = time.perf_counter() - start
    return f"kmmd erase, {len(table):,} rows: {seconds:.0f} s, exit status {status.returncode}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds xsid/, for the command")
    given = parser.parse_args()
    print(harness.hardware())
    if given.data:
        print(command(given.data))
    header = ["Rows × columns", "Seconds", "Peak MiB", "Codes", "Units", "Leak", "Kept", "Verdict"]
    harness.table(header, (measure(*SIZES[size]) for size in given.sizes))


if __name__ == "__main__":
    main()
