"""How often the test of the shift finds shifted features where only the class shares differ."""

import argparse
from typing import NamedTuple

import harness
import numpy as np

from kmmd.jobs.adapting import shift
from kmmd.jobs.adapting.domains import Domain


class Case(NamedTuple):
    """Two domains that differ only in their class shares."""

    rows: int
    target_rows: int
    columns: int
    shares: list[float]  # in the target
    visits: int = 1  # the rows of a unit
    before: list[float] | None = None  # the source's shares, if they are not even
    missing: float = 0  # the share of cells that hold -999


CASES = {
    "Two classes, as in the source": Case(300, 300, 10, [0.5, 0.5]),
    "Two classes, to 95% and 5%": Case(300, 300, 120, [0.95, 0.05]),
    "Ten classes, to one": Case(300, 90, 30, [1.0] + [0.0] * 9),
    "Four classes, to two, in 20 target rows": Case(200, 20, 5, [0.5, 0.5, 0, 0]),
    "Three classes, in units of five rows": Case(400, 400, 10, [0.7, 0.2, 0.1], visits=5),
    "Two classes, from 4% to 60%": Case(300, 200, 5, [0.4, 0.6], before=[0.96, 0.04]),
    "Two classes, with -999 in 3% of the cells": Case(300, 300, 5, [0.3, 0.7], missing=0.03),
}


def pvalue(case: Case, seed: int, drift: float) -> float:
    """Each class has a mean and a spread of its own, and heavy tails."""
    random, columns = np.random.default_rng(seed), case.columns
    centres = random.normal(size=(len(case.shares), columns)) * 2 / columns**0.5
    spreads = random.lognormal(0, 0.3, (len(case.shares), 1))

    def domain(count: int, shares: list[float] | None) -> Domain:
        y = random.choice(len(centres), count // case.visits, p=shares)
        x = centres[y] + spreads[y] * random.standard_t(5, (len(y), columns))
        units = np.repeat(np.arange(len(y)), case.visits)
        return Domain(x[units] + 0.3 * random.normal(size=(count, columns)), y[units], units)

    source, target = domain(case.rows, case.before), domain(case.target_rows, case.shares)
    moved = Domain(target.x + drift * random.normal(size=columns), units=target.units)
    for rows in (source, moved):
        rows.x[random.random(rows.x.shape) < case.missing] = -999
    return shift.features_test(source, moved, 0.1, seed)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400)
    draws = parser.parse_args().draws

    def rate(case: Case, drift: float, count: int) -> str:
        return f"{np.mean([pvalue(case, s, drift) < shift.LEVEL for s in range(count)]):.1%}"

    rows = [[name, rate(x, 0, draws), rate(x, 0.5, draws // 4)] for name, x in CASES.items()]
    harness.table(["Case", "Found with no drift", "Found with a drift of 0.5"], rows)


if __name__ == "__main__":
    main()
