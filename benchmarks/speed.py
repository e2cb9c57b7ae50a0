"""Times value and gradient in float32: kmmd, plain three-matrix code under XLA, and GeomLoss."""

import argparse
from pathlib import Path

import harness
import numpy as np
from harness import Contenders, Worker
from race import BACKENDS, keras_workers, race

SIZES = [(300, 100), (2200, 700), (5000, 120), (15_000, 60)]
#: KeOps takes seconds for a call, so it runs up to this many rows only.
KEOPS_ROWS = 5000
SIZE_HEADING = f"N × d, {' / '.join(BACKENDS)}"


def compare(
    workers: dict[str, Contenders], sizes: list[tuple[int, int]], rounds: int, keops: bool
) -> None:
    times, ratios, costs = [], [], []
    for n, d in sizes:
        contenders = [(name, case) for case in ("kmmd", "plain") for name in BACKENDS]
        if "peer" in workers:
            contenders += [("peer", "dense")] + [("peer", "keops")] * (keops and n <= KEOPS_ROWS)
        matmuls = [(name, "matmul", 2048, 0) for name in BACKENDS]
        found = race(workers, [(*c, n, d) for c in contenders] + matmuls, rounds)
        ms = {c: 1e3 * found[(*c, n, d)]["time"] for c in contenders}
        floor = 3e3 * n * n * d * min(found[entry]["time"] for entry in matmuls) / (2 * 2048**3)
        ours, size = [ms[name, "kmmd"] for name in BACKENDS], f"{n} × {d}"
        plain = [ms[name, "plain"] for name in BACKENDS]
        peers = [ms.get(("peer", case), np.inf) for case in ("dense", "keops")]
        times.append([size, *(_number(x) for x in (*ours, *plain, *peers, floor))])
        ratios.append(
            [
                size,
                " / ".join(f"{_number(min(peers) / x, 2)}×" for x in ours),
                " / ".join(f"{theirs / x:.2f}×" for x, theirs in zip(ours, plain, strict=True)),
                " / ".join(f"{x / floor:.2f}×" for x in ours),
            ]
        )
        first = [found[(*c, n, d)] for c in contenders[: 2 * len(BACKENDS) + 1]]
        costs.append([size, *(_cost(f["first"] - f["time"], f["peak"]) for f in first)])
    names = [f"{case}, {name}" for case in ("kmmd", "Plain") for name in BACKENDS]
    names += ["GeomLoss dense", "KeOps", "Floor"]
    harness.table(["N × d, ms", *names], times)
    harness.table(
        [SIZE_HEADING, "Faster than GeomLoss", "Faster than plain XLA", "Over the floor"],
        ratios,
    )
    harness.table(["Compile time, peak", *names[: len(costs[0]) - 1]], costs)


def _cost(seconds: float, mib: float) -> str:
    return f"{max(seconds, 0):.1f} s, {max(mib, 0):.0f} MiB"


def _number(x: float, decimals: int | None = None) -> str:
    return (
        f"{x:.{(2 if x < 10 else 0) if decimals is None else decimals}f}" if np.isfinite(x) else "–"
    )


def options(workers: dict[str, Contenders], sizes: list[tuple[int, int]], rounds: int) -> None:
    pairs = [
        ("5 bandwidths", "kmmd"),
        ("100 groups", "2 groups"),
        ("value only", "kmmd"),
        ("linear", "kmmd"),
    ]
    cases, rows = sorted({case for pair in pairs for case in pair}), []
    for n, d in sizes:
        found = race(workers, [(name, case, n, d) for name in BACKENDS for case in cases], rounds)
        time = {entry[:2]: result["time"] for entry, result in found.items()}
        cells = [
            " / ".join(f"{time[b, top] / time[b, base]:.2f}×" for b in BACKENDS)
            for top, base in pairs
        ]
        rows.append([f"{n} × {d}", *cells])
    header = [
        "5 bandwidths over 1",
        "100 groups over 2",
        "Value alone over both",
        "Linear over Gaussian",
    ]
    harness.table([SIZE_HEADING, *header], rows)


def fit(workers: dict[str, Contenders], rounds: int) -> None:
    cases = ("fit", "fit with penalty")
    found = race(workers, [(name, case, 256, 0) for name in BACKENDS for case in cases], rounds)
    rows = []
    for name in BACKENDS:
        bare, penalised = (10 * found[name, case, 256, 0]["time"] for case in cases)
        rows.append([name, f"{bare:.2f}", f"{penalised:.2f}", f"{penalised / bare:.2f}×"])
    harness.table(["`fit` step, ms", "Without", "With `MMDRegularization()`", "Ratio"], rows)


def against(
    workers: dict[str, Contenders], checkout: Path, sizes: list[tuple[int, int]], rounds: int
) -> None:
    """This kmmd's time over that of another checkout, timed in turn."""
    for name in BACKENDS:
        workers[f"other {name}"] = Worker(
            "keras_worker.py", KERAS_BACKEND=name, PYTHONPATH=str(checkout.resolve())
        )
    cases = [("kmmd", n, d) for n, d in sizes]
    cases += [("layer", 64, 16), ("fit on a code", 512, 2)]
    rows = []
    for case in cases:
        found = race(workers, [(w, *case) for b in BACKENDS for w in (b, f"other {b}")], rounds)
        # The ratio within each round cancels most of what other work on the machine does.
        times = {entry[0]: result["times"] for entry, result in found.items()}
        pairs = [zip(times[b], times[f"other {b}"], strict=False) for b in BACKENDS]
        ratios = [np.median([ours / theirs for ours, theirs in each]) for each in pairs]
        first = {entry[0]: result["first"] for entry, result in found.items()}
        starts = [first[b] / first[f"other {b}"] for b in BACKENDS]
        cells = [" / ".join(f"{ratio:.2f}×" for ratio in each) for each in (starts, ratios)]
        rows.append(["{}, {} × {}".format(*case), *cells])
    heading = f"Time over that of {checkout.name}, {' / '.join(BACKENDS)}"
    harness.table([heading, "First call", "Later calls"], rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="the Python that has peers.txt installed")
    parser.add_argument("--no-keops", action="store_true", help="KeOps needs a C++ compiler")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--sizes", nargs="+", metavar="NxD", help="compare these sizes only")
    text = "only compare with another checkout of kmmd"
    parser.add_argument("--against", type=Path, metavar="DIR", help=text)
    given = parser.parse_args(arguments)
    workers = keras_workers()
    if given.peers:
        workers["peer"] = Worker("peer_worker.py", given.peers)
        print(workers["peer"].about)
    sizes = [(int(n), int(d)) for n, d in (size.split("x") for size in given.sizes or [])]
    if given.against:
        against(workers, given.against, sizes or SIZES, given.rounds)
        return
    compare(workers, sizes or SIZES, given.rounds, not given.no_keops)
    if not sizes:
        options(workers, SIZES[::2], given.rounds)
        fit(workers, given.rounds)


if __name__ == "__main__":
    main()
