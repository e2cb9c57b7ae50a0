"""Times the default layer at the sizes of training batches, and after a `Bottleneck`."""

import argparse
import statistics

import harness
from harness import Contenders
from race import BACKENDS, keras_workers, race

ROWS = (32, 64, 128, 300, 512, 1000, 2048)
WIDTHS = (2, 16, 100, 256)


def gains(
    workers: dict[str, Contenders], cases: tuple[str, str], size: tuple[int, int], rounds: int
) -> list[float]:
    """For each backend, the second case's time over the first's: the median over the rounds."""
    found = race(workers, [(name, case, *size) for name in BACKENDS for case in cases], rounds)
    times = [[found[(name, case, *size)]["times"] for case in cases] for name in BACKENDS]
    return [statistics.median(b / a for a, b in zip(*both, strict=False)) for both in times]


def cell(ratios: list[float]) -> str:
    return " / ".join(f"{ratio:.2f}×" for ratio in ratios)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    parser.add_argument("--widths", type=int, nargs="+", default=WIDTHS)
    given = parser.parse_args(arguments)
    workers, names = keras_workers(), " / ".join(BACKENDS)
    found = {
        (n, d): gains(workers, ("layer", "plain layer"), (n, d), given.rounds)
        for n in given.rows
        for d in given.widths
    }
    harness.table(
        [f"Faster than plain XLA, {names}", *(f"{d} features" for d in given.widths)],
        [[f"{n} rows", *(cell(found[n, d]) for d in given.widths)] for n in given.rows],
    )
    by_backend = list(zip(*found.values(), strict=True))
    means = [statistics.geometric_mean(each) for each in by_backend]
    summaries = [cell(means), cell([*map(min, by_backend)]), cell([*map(max, by_backend)])]
    on_cells = gains(workers, ("layer on cells", "layer on a code"), (8192, 16), given.rounds)
    harness.table(
        ["Geometric mean", "Least", "Most", "8192 rows in 16 cells, against the tiled pass"],
        [[*summaries, cell(on_cells)]],
    )


if __name__ == "__main__":
    main()
