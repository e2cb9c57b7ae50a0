"""The level of kmmd's two-sample test, and its speed and power beside hyppo's permutation test."""

import argparse
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
from samples import two_samples

import kmmd
from kmmd.evidence.two_sample import evidence_kernel

#: The kernel that hyppo uses: exp(-d² / 2 median²).
ONE_BANDWIDTH = kmmd.kernels.Gaussian("median", scale=2**0.5)


def level() -> None:
    random, rows = np.random.default_rng(0), []
    nulls: dict[str, Callable[[], Any]] = {
        "normal, 50 + 50 × 5": lambda: np.split(random.normal(size=(100, 5)), [50]),
        "counts with ties, 20 + 90 × 2": lambda: np.split(random.poisson(2, (110, 2)), [20]),
    }
    for name, draw in nulls.items():
        pairs = [draw() for _ in range(1000)]
        found = [
            kmmd.two_sample_test(x, y, permutations=199, seed=i).pvalue
            for i, (x, y) in enumerate(pairs)
        ]
        rows.append([name, f"{np.mean(np.array(found) <= 0.05):.1%}"])
    harness.table(["1000 null trials, default kernel", "Rejected at 5%"], rows)


def speed(peer: harness.Worker, permutations: int) -> None:
    x, y, _ = two_samples(4000, 64, 0.02)
    first = harness.first_call(lambda: kmmd.two_sample_test(x, y, kernel=ONE_BANDWIDTH))[1]
    peer.ask("prepare", "hyppo", 40, 64, 0.02, 2, 1)  # Numba compiles
    theirs = peer.ask("prepare", "hyppo", 4000, 64, 0.02, permutations, 1)["first"]
    ours = harness.seconds(lambda: kmmd.two_sample_test(x, y, kernel=ONE_BANDWIDTH), 2)
    header = [
        "kmmd, 1000 permutations",
        "Its first call",
        f"hyppo, {permutations} permutations",
        "Ratio",
    ]
    harness.table(
        header, [[f"{ours:.2f} s", f"{first:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.0f}×"]]
    )


def power(peer: harness.Worker, trials: int) -> None:
    """On the same small samples: hyppo would take days over large ones."""
    theirs = peer.ask("prepare", "hyppo", 100, 64, 0.11, 99, trials)["result"][0]
    pairs = [two_samples(100, 64, 0.11, seed)[:2] for seed in range(trials)]
    ours = [
        [
            kmmd.two_sample_test(*pair, kernel=kernel, permutations=99, seed=i).pvalue
            for i, pair in enumerate(pairs)
        ]
        for kernel in (ONE_BANDWIDTH, evidence_kernel("gaussian"))
    ]
    rejected = (np.array([*ours, theirs]) <= 0.05).astype(float)
    gap = rejected[0] - rejected[2]
    shares = [f"{share:.1%}" for share in rejected.mean(axis=1)]
    shares.append(f"{100 * gap.mean():+.1f} ± {100 * gap.std() / trials**0.5:.1f}")
    header = [f"Power at 5%, {trials} trials", "kmmd, one bandwidth", "kmmd, default", "hyppo"]
    header.append("One bandwidth less hyppo")
    harness.table(header, [["50 + 50 × 64, shift 0.11, 99 permutations", *shares]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="the Python that has peers.txt installed")
    parser.add_argument("--peer-permutations", type=int, default=1000, metavar="N")
    parser.add_argument("--trials", type=int, default=1000, help="for the power")
    given = parser.parse_args()
    print(harness.hardware())
    if given.peers:
        peer = harness.Worker("peer_worker.py", given.peers)
        print(peer.about)
        speed(peer, given.peer_permutations)
        power(peer, given.trials)
    level()


if __name__ == "__main__":
    main()
