"""The time to read a numeric CSV file beside Arrow's own reader, and the memory of the pieces."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from kmmd.frames import writing
from kmmd.frames.reading import TableFile


def write(path: Path, rows: int, columns: int) -> None:
    """Normal float32 numbers with all their digits, and a column of groups."""
    random = np.random.default_rng(0)
    with writing.writer(path) as add:
        for start in range(0, rows, 10_000):
            x = random.standard_normal((columns, min(10_000, rows - start)), "float32")
            table = {f"x{index}": values for index, values in enumerate(x)}
            add(pa.table({**table, "site": random.choice(["north", "south"], x.shape[1])}))


def by_kmmd(path: Path) -> pd.DataFrame:
    source = TableFile(path, ["site"])
    return source.read(source.others([]), ["site"])


def times(path: Path, repeats: int) -> None:
    readers = {
        "Arrow: `pyarrow.csv.read_csv`": pa.csv.read_csv,
        "The same, then `to_pandas`": lambda path: pa.csv.read_csv(path).to_pandas(),
        "kmmd, to a frame": by_kmmd,
    }
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(repeats):
        for name, read in readers.items():
            start = time.perf_counter()
            read(path)
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    arrow = next(iter(medians.values()))
    rows = [[name, f"{median:.2f}", f"{median / arrow:.2f}"] for name, median in medians.items()]
    harness.table(["Reader", "Seconds", "Times Arrow's"], rows)


def memory(path: Path) -> list[str]:
    """The most that Arrow holds while the file is read in pieces."""
    source, most = TableFile(path, ["site"]), 0
    for _ in source.pieces(source.header):
        most = max(most, pa.total_allocated_bytes())
    return [f"{path.stat().st_size / 2**20:.0f}", f"{most / 2**20:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, held = Path(folder, "table.csv"), []
        for rows in (given.rows // 2, given.rows):
            write(path, rows, given.columns)
            held.append([f"{rows:,}", *memory(path)])
        times(path, given.repeats)
    harness.table(["Rows", "File, MiB", "Held in pieces, MiB"], held)


if __name__ == "__main__":
    main()
