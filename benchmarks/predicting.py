"""The peak memory of `kmmd predict`, where the output is wide.

python benchmarks/predicting.py --against ../other-checkout
"""

import argparse
import tempfile
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from commands import KMMD, ROOT, run

PREDICTIONS = {
    "1,000,000 rows of 6 columns, to 100 classes": "classifier many.parquet",
    "`--restore` of 1,000,000 rows of 100 columns": "eraser wide.parquet --restore",
}


def prepare(checkout: Path, folder: Path) -> None:
    """Write the new rows and both models. An older checkout may not read a newer one's."""
    random = np.random.default_rng(0)

    def table(rows: int, width: int) -> pd.DataFrame:
        return pd.DataFrame(random.standard_normal((rows, width), "float32")).add_prefix("x")

    labels = np.arange(3000) % 100
    source = table(3000, 6) + random.normal(size=(100, 6))[labels]
    source.assign(y=labels).to_parquet(folder / "source.parquet")
    table(600, 100).assign(site=labels[:600] % 2).to_parquet(folder / "sites.parquet")
    table(1_000_000, 6).to_parquet(folder / "many.parquet")
    table(1_000_000, 100).to_parquet(folder / "wide.parquet")
    for command in (
        "adapt source.parquet source.parquet --label y --output classifier",
        "erase sites.parquet --hide site --max-leak 1 --width 10 --output eraser",
    ):
        run(checkout, folder, *KMMD, *command.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="DIR", help="an older checkout")
    other = parser.parse_args().against
    checkouts = {"The other checkout": other.resolve()} if other else {}
    checkouts["This one"] = ROOT
    print(harness.hardware())
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), []
        prepare(next(iter(checkouts.values())), folder)
        for name, arguments in PREDICTIONS.items():
            command = f"predict {arguments} --output out.csv".split()
            peaks = [run(each, folder, *KMMD, *command)[1] for each in checkouts.values()]
            rows.append([name, *(f"{peak / 1024:.2f} GiB" for peak in peaks)])
    harness.table(["Written as CSV", *checkouts], rows)


if __name__ == "__main__":
    main()
