"""Runs the numerical tests and the benchmarks on an accelerator, through JAX alone.

It needs the packages in accelerator.txt and a JAX for the accelerator, and no TensorFlow.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TESTS = ("estimators", "hsic_and_joint", "padding")

os.environ["KERAS_BACKEND"] = "jax"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes share the device
sys.path.append(str(ROOT))


def python(*arguments: str) -> bool:
    return subprocess.run([sys.executable, *arguments], cwd=ROOT).returncode == 0


def large_sample(rows: int) -> None:
    import harness
    from keras_worker import compiled
    from samples import two_groups

    import kmmd

    run = compiled(kmmd.group_mmd, [*two_groups(rows, 64)], 1)
    (value, _), first, _ = harness.first_call(run)
    row = [f"{rows:,} × 64", f"{value:.6f}", f"{first:.1f} s", f"{harness.seconds(run):.1f} s"]
    harness.table(["Exact value and gradient", "Value", "First call", "Second call"], [row])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="time only one sample, of this many rows")
    parser.add_argument("--cpu", action="store_true", help="rehearse, small, with no accelerator")
    given = parser.parse_args()
    if given.rows:
        large_sample(given.rows)
        return 0
    check = "import jax; print(jax.devices()); exit(jax.default_backend() == 'cpu')"
    if not python("-c", check) and not given.cpu:
        parser.error("JAX sees no accelerator. Install it for yours, or pass --cpu.")
    start, processes = time.monotonic(), min(os.cpu_count() or 1, 8)
    if not given.cpu:
        os.environ.setdefault("XLA_FLAGS", "")  # or the tests would turn XLA's optimiser off
    rows = ["300"] if given.cpu else ["128", "512", "2048"]
    sizes = ["300x100"] if given.cpu else ["2200x700", "15000x60"]
    files = [f"tests/core/test_{name}.py" for name in TESTS]
    passed = [
        python("-m", "pytest", "-q", "-n", str(processes), *files),
        python("benchmarks/training.py", "--rounds", "3", "--widths", "100", "--rows", *rows),
        python("benchmarks/speed.py", "--rounds", "3", "--sizes", *sizes),
        python(__file__, "--rows", "10000" if given.cpu else "1000000"),
    ]
    print(f"\n{sum(passed)} of {len(passed)} parts passed, in {time.monotonic() - start:.0f} s.")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
