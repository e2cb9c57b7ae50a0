"""Whole commands and calls, timed in turn for this checkout and for another one.

git worktree add ../release COMMIT
python benchmarks/commands.py --data adult --against ../release
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "examples"))
#: What the installed command runs.
KMMD = "-c", "import sys, kmmd_launcher; sys.exit(kmmd_launcher.main())"
HIDE = "--label income --hide sex --max-leak 0.03 --output"


def run(checkout: Path, folder: Path, *arguments: str) -> tuple[float, float, str]:
    """The seconds, the peak memory in MiB, and the last line of the output."""
    environment = {**os.environ, "PYTHONPATH": str(checkout), "TF_CPP_MIN_LOG_LEVEL": "3"}
    start = time.monotonic()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        assert process.stdout
        lines = process.stdout.read().decode().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1, 3) or not lines:
        raise SystemExit(f"{arguments} failed:\n{(folder / 'log').read_text()}")
    return time.monotonic() - start, usage.ru_maxrss / 1024, lines[-1]


def against(other: Path, folder: Path, rounds: int) -> None:
    times: dict[tuple[str, Path], list[float]] = {}
    for turn in range(rounds):
        for index, checkout in enumerate((other, ROOT)):
            hide = f"hide train.csv --test test.csv {HIDE} out{turn}{index}"
            times.setdefault(("`kmmd hide` on Adult", checkout), []).append(
                run(checkout, folder, *KMMD, *hide.split())[0]
            )
            for entry in run(checkout, folder, str(ROOT / "benchmarks/calls.py"))[2].split(";"):
                name, seconds = entry.split("=")
                times.setdefault((name, checkout), []).append(float(seconds))
    rows = []
    for name in dict.fromkeys(name for name, _ in times):
        theirs, ours = (statistics.median(times[name, each]) for each in (other, ROOT))
        rows.append([name, f"{theirs:.2f} s", f"{ours:.2f} s", f"{theirs / ours:.1f}×"])
    harness.table(["Work", "The other checkout", "This one", "Faster"], rows)


def growth(folder: Path) -> None:
    """The larger tables draw each number near that of a real row, so that rows are no copies."""
    random, rows = np.random.default_rng(0), []
    for name in ("train", "test"):
        table = pd.concat([pd.read_csv(folder / f"{name}.csv")] * 10)
        for column in ("age", "hours-per-week"):
            table[column] += random.integers(-3, 4, len(table))
        table.to_csv(folder / f"large_{name}.csv", index=False)
    for name, command in (
        ("hide", f"hide {{0}}train.csv --test {{0}}test.csv {HIDE} {{0}}model"),
        ("audit", "audit {0}test.csv --groups sex"),
        ("predict", "predict model {0}train.csv --output {0}scored.csv"),
    ):
        small, large = (
            run(ROOT, folder, *KMMD, *command.format(size).split()) for size in ("", "large_")
        )
        rows.append(
            [
                f"`{name}`",
                f"{small[0]:.0f} s",
                f"{large[0]:.0f} s",
                f"{large[0] / small[0]:.1f}×",
                f"{large[1]:.0f} MiB",
            ]
        )
    harness.table(["Command", "Adult", "Ten times the rows", "Ratio", "Its peak"], rows)


def main() -> None:
    import adult

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=adult.folder, required=True, metavar="DIR")
    parser.add_argument(
        "--against", type=Path, metavar="DIR", help="without it, time ten times the rows"
    )
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    print(harness.hardware())
    with tempfile.TemporaryDirectory() as scratch:
        for name, table in zip(("train", "test"), adult.read(given.data), strict=True):
            table.to_csv(Path(scratch, f"{name}.csv"), index=False)
        if given.against:
            against(given.against.resolve(), Path(scratch), given.rounds)
        else:
            growth(Path(scratch))


if __name__ == "__main__":
    main()
