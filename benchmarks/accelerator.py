"""Runs the numerical tests and the benchmarks on an accelerator, through JAX alone.

It needs the packages in accelerator.txt and a JAX for the accelerator, and no TensorFlow. All runs
in one process, since a TPU serves only one.
"""

import argparse
import functools
import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TESTS = ("estimators", "hsic_and_joint", "padding", "cases", "layers")
TILES = (2048, 4096, 8192)

os.environ["KERAS_BACKEND"] = "jax"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # for --test-processes
os.environ.setdefault("XLA_FLAGS", "")  # or the tests would turn XLA's optimiser off
sys.path.append(str(ROOT))

import harness  # noqa: E402
import jax  # noqa: E402
import pytest  # noqa: E402
import speed  # noqa: E402
import training  # noqa: E402
from keras_worker import compiled  # noqa: E402
from samples import two_groups  # noqa: E402

import kmmd  # noqa: E402
from kmmd.engine import estimate, hardware  # noqa: E402


def tests(processes: int) -> None:
    files = [str(ROOT / f"tests/core/test_{name}.py") for name in TESTS]
    if pytest.main(["-q", "--tb=short", "-n", str(processes if processes > 1 else 0), *files]):
        raise RuntimeError("Some tests failed.")


def tile_sizes(sizes: list[int]) -> None:
    shipped, rows = hardware.ACCELERATOR_TILE, []
    for tile in TILES:
        hardware.ACCELERATOR_TILE = tile
        estimate.compiled.cache_clear()
        # JAX knows a compiled function by its identity, so each size of tile gets a new one.
        runs = [compiled(functools.partial(kmmd.group_mmd), [*two_groups(n, 64)], 1) for n in sizes]
        for run in runs:
            run()
        rows.append([tile, *(f"{1e3 * harness.seconds(run, 0.3):.1f} ms" for run in runs)])
    hardware.ACCELERATOR_TILE = shipped
    estimate.compiled.cache_clear()
    harness.table(["Rows in a tile", *(f"{n:,} × 64" for n in sizes)], rows)


def large_sample(rows: int) -> None:
    run = compiled(kmmd.group_mmd, [*two_groups(rows, 64)], 1)
    (value, _), first, _ = harness.first_call(run)
    row = [f"{rows:,} × 64", f"{value:.6f}", f"{first:.1f} s", f"{harness.seconds(run):.1f} s"]
    harness.table(["Exact value and gradient", "Value", "First call", "Second call"], [row])


def passes(part: Callable[[], None]) -> bool:
    """Time on an accelerator is dear, so one part that fails does not stop the others."""
    try:
        part()
    except Exception:
        traceback.print_exc()
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="time only one sample, of this many rows")
    parser.add_argument("--cpu", action="store_true", help="rehearse, small, with no accelerator")
    text = "share a GPU among this many processes for the tests, which mostly wait for the compiler"
    parser.add_argument("--test-processes", type=int, default=1, metavar="N", help=text)
    given = parser.parse_args()
    if given.rows:
        large_sample(given.rows)
        return 0
    print(jax.devices()[0].device_kind)
    if jax.default_backend() == "cpu" and not given.cpu:
        parser.error("JAX sees no accelerator. Install it for yours, or pass --cpu.")
    start = time.monotonic()
    rows = ["300"] if given.cpu else ["128", "512", "2048"]
    sizes = ["300x100"] if given.cpu else ["2200x700", "5000x120", "15000x60"]
    parts: list[Callable[[], None]] = [
        lambda: tests(given.test_processes),
        lambda: training.main(["--rounds", "3", "--widths", "100", "--rows", *rows]),
        lambda: speed.main(["--rounds", "3", "--sizes", *sizes]),
        lambda: tile_sizes([3000] if given.cpu else [15_000, 100_000]),
        lambda: large_sample(10_000 if given.cpu else 1_000_000),
    ]
    passed = [passes(part) for part in parts]
    print(f"\n{sum(passed)} of {len(passed)} parts passed, in {time.monotonic() - start:.0f} s.")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
