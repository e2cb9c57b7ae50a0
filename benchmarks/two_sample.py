"""The power, the level and the time of kmmd's two-sample test, beside MMDAgg and MMD-FUSE."""

import argparse
import functools
from collections.abc import Callable

import harness
import numpy as np
from differences import DIFFERENCES, Random, blobs
from matplotlib.figure import Figure
from samples import two_samples
from two_sample_peers import LEVEL, mmd_agg, mmd_fuse

import kmmd
from kmmd.evidence.two_sample import evidence_kernel
from kmmd.frames.schema import Column
from kmmd.jobs.adapting import shift
from kmmd.jobs.adapting.domains import Domain
from kmmd.jobs.workflow import population

#: Samples with no difference: the rows of both, and how many go to the first.
NULLS: dict[str, tuple[Callable[[Random], np.ndarray], int]] = {
    "Normal, 50 + 50 × 5": (lambda random: random.normal(size=(100, 5)), 50),
    "Counts with ties, 20 + 90 × 2": (lambda random: random.poisson(2, (110, 2)), 20),
    "Cauchy, 30 + 70 × 3": (lambda random: random.standard_cauchy((100, 3)), 30),
    "Rare flags, 40 + 60 × 8": (lambda random: random.random((100, 8)) < 0.05, 40),
}


def ours(x: np.ndarray, y: np.ndarray, draws: int, seed: int, kernel: object = "gaussian") -> bool:
    return kmmd.two_sample_test(x, y, kernel=kernel, permutations=draws, seed=seed).pvalue <= LEVEL  # type: ignore[arg-type]


TESTS: dict[str, Callable[..., bool]] = {
    "kmmd": ours,
    "Five wide Gaussians, unscaled": functools.partial(ours, kernel=evidence_kernel("gaussian")),
    "MMDAgg": mmd_agg,
    "MMD-FUSE": mmd_fuse,
}


def of_adapt(x: np.ndarray, y: np.ndarray, draws: int, seed: int) -> bool:
    """With one class, the only mixture of the source's classes is the source."""
    return shift.mixture_test(Domain(x, np.zeros(len(x), int)), Domain(y), seed)[1] <= LEVEL


def of_check(x: np.ndarray, y: np.ndarray, draws: int, seed: int) -> bool:
    """As in `check`, whole rows and single columns have half of the level each."""
    columns = [Column(str(index)) for index in range(x.shape[1])]
    drift = population.drift(columns, population.summarise(columns, x), y)
    return min(drift.pvalue, len(columns) * drift.table.pvalue.min()) <= LEVEL / 2


def power(trials: int, tests: dict[str, Callable[..., bool]] = TESTS) -> None:
    def shares(draw: Callable[..., tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        pairs = (draw(np.random.default_rng(seed)) for seed in range(trials))
        rejected = [
            [test(*p, 499, seed) for test in tests.values()] for seed, p in enumerate(pairs)
        ]
        return 100 * np.mean(rejected, axis=0)

    rows = {name: shares(draw) for name, draw in DIFFERENCES.items()}
    rows["Mean"] = np.mean(list(rows.values()), axis=0)
    harness.table(["Power, %", *tests], [[x, *(f"{p:.0f}" for p in rows[x])] for x in rows])


def jobs(trials: int) -> None:
    power(trials, {"adapt": of_adapt, "check": of_check})
    pairs = (blobs(np.random.default_rng(seed), 3000) for seed in range(trials))
    found = [of_check(x, y, 0, 0) for x, y in pairs]
    print(f"\nWith 3000 rows, check finds the correlation within clusters in {np.mean(found):.0%}.")


def level(trials: int) -> None:
    def share(draw: Callable[[Random], np.ndarray], first: int) -> str:
        pools = (draw(np.random.default_rng([1, seed])) for seed in range(trials))
        return f"{np.mean([ours(x[:first], x[first:], 199, i) for i, x in enumerate(pools)]):.1%}"

    harness.table(["No difference", "Rejected"], ([x, share(*NULLS[x])] for x in NULLS))


def time(trials: int) -> None:
    x, y, _ = two_samples(4000, 64, 0.02)
    times = {}
    for name, test in TESTS.items():
        draws = 500 if test is mmd_agg else 1000  # it makes twice that many
        times[name] = min(
            harness.first_call(functools.partial(test, x, y, draws, 0))[1] for _ in range(trials)
        )
    rows = [[name, f"{each:.1f}", f"{each / times['kmmd']:.2f}×"] for name, each in times.items()]
    harness.table(["2000 + 2000 × 64, 1000 permutations", "Seconds", "Over kmmd"], rows)


def picture(path: str) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    names = "One of four far clusters is wider", "Correlation within nine clusters", "Heavier tails"
    for axes, name in zip(figure.subplots(1, 3), names, strict=True):
        for sample in DIFFERENCES[name](np.random.default_rng(0)):
            axes.scatter(*sample.T[:2], s=6, alpha=0.6, linewidths=0)
        axes.set_title(name)
    figure.savefig(path, dpi=90)


def main() -> None:
    parts = {"power": (power, 100), "jobs": (jobs, 100), "level": (level, 1000), "time": (time, 3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--trials", type=int, help="by default 100, 100, 1000 and 3")
    parser.add_argument("--picture", metavar="FILE", help="draw three of the pairs into it")
    given = parser.parse_args()
    if given.picture:
        picture(given.picture)
    print(harness.hardware())
    for part, trials in map(parts.__getitem__, given.parts):
        part(given.trials or trials)


if __name__ == "__main__":
    main()
