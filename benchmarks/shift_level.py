"""How often the test of the shift finds shifted features where only the class shares differ."""

import argparse

import harness
import numpy as np

from kmmd.jobs.adapting import shift
from kmmd.jobs.adapting.domains import Domain

#: The rows of each domain, the columns, the target's shares, the rows of a unit, and the source's
#: shares if they are not even.
CASES = {
    "Two classes, as in the source": (300, 300, 10, [0.5, 0.5], 1),
    "Two classes, to 95% and 5%": (300, 300, 120, [0.95, 0.05], 1),
    "Ten classes, to one": (300, 90, 30, [1] + [0] * 9, 1),
    "Four classes, to two, in 20 target rows": (200, 20, 5, [0.5, 0.5, 0, 0], 1),
    "Three classes, in units of five rows": (400, 400, 10, [0.7, 0.2, 0.1], 5),
    "Two classes, from 4% to 60%": (300, 200, 5, [0.4, 0.6], 1, [0.96, 0.04]),
}


def pvalue(case: tuple, seed: int, drift: float) -> float:
    """Each class has a mean and a spread of its own, and heavy tails."""
    rows, target_rows, columns, shares, visits, *before = case
    random = np.random.default_rng(seed)
    centres = random.normal(size=(len(shares), columns)) * 2 / columns**0.5
    spreads = random.lognormal(0, 0.3, (len(shares), 1))

    def domain(count: int, shares: list[float] | None) -> Domain:
        y = random.choice(len(centres), count // visits, p=shares)
        x = centres[y] + spreads[y] * random.standard_t(5, (len(y), columns))
        units = np.repeat(np.arange(len(y)), visits)
        return Domain(x[units] + 0.3 * random.normal(size=(count, columns)), y[units], units)

    source, target = domain(rows, before[0] if before else None), domain(target_rows, shares)
    moved = Domain(target.x + drift * random.normal(size=columns), units=target.units)
    return shift.features_test(source, moved, 0.1, seed)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400)
    draws = parser.parse_args().draws

    def rate(case: tuple, drift: float, count: int) -> str:
        return f"{np.mean([pvalue(case, s, drift) < shift.LEVEL for s in range(count)]):.1%}"

    rows = [[name, rate(x, 0, draws), rate(x, 0.5, draws // 4)] for name, x in CASES.items()]
    harness.table(["Case", "Found with no drift", "Found with a drift of 0.5"], rows)


if __name__ == "__main__":
    main()
