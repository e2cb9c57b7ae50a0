"""Whether an eraser that preserves a coin flip writes the coin into the rows that it was fitted on.

Each kind of site needs another step. Both figures are for the restored rows of the fit.
"""

import argparse
import warnings

import harness
import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import kmmd

ROWS, COLUMNS = 1000, 40
FIRST, SECOND = np.eye(COLUMNS)[:2]
#: What the second site does to the first columns, and the width to ask for, if any.
SITES = {
    "No difference": (lambda x: x, None),
    "A shift": (lambda x: x + 2 * FIRST, None),
    "A shift and a stretch": (lambda x: x * (1 + 3 * FIRST) + 8 * SECOND, None),
    "A stretch of ten columns": (lambda x: x * np.where(np.arange(COLUMNS) < 10, 4, 1), 16),
}


def draw(name: str, seed: int) -> tuple[str, float, float, float]:
    random, (change, width) = np.random.default_rng(seed), SITES[name]
    x, (site, coin) = random.normal(size=(ROWS, COLUMNS)), random.integers(2, size=(2, ROWS))
    x[site == 1] = change(x[site == 1])
    eraser = kmmd.Eraser(max_leak=0.3, units=width, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=kmmd.MMDWarning):
        restored = eraser.inverse_transform(eraser.fit_transform(x, nuisance=site, preserve=coin))
    before, after = (
        np.mean(stats.ttest_ind(rows[coin == 0], rows[coin == 1]).pvalue < 0.05)
        for rows in (x, restored)
    )
    read = cross_val_score(LogisticRegression(), restored, coin).mean()
    return eraser.trials_.query("chosen").encoder.item(), before, after, read


def case(name: str, draws: int) -> list[str]:
    steps, *figures = zip(*(draw(name, seed) for seed in range(draws)), strict=True)
    return [name, ", ".join(sorted(set(steps))), *(f"{np.mean(each):.1%}" for each in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=5)
    draws = parser.parse_args().draws
    header = ["Sites", "Step", "Columns at p < 0.05, before", "After", "The coin is read"]
    harness.table(header, (case(name, draws) for name in SITES))


if __name__ == "__main__":
    main()
