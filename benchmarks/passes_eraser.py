"""How often `Eraser` says "met" while its code's true leak is past the verdict's allowance.

Each group is a normal distribution with means and spreads of its own, so the chance of each group
for each row is known. The groups lie so far apart that the input's true leak is a chosen one. A
code's true leak is what an attacker reads who has those chances for 20,000 new rows.

With all columns kept, every code leaks about as much as the input. That puts each draw just past
the allowance, where a false pass is likeliest. With the search, the eraser picks the width.
"""

import argparse
import warnings

import harness
import numpy as np
from scipy import optimize, special
from sklearn.neighbors import KNeighborsRegressor

import kmmd
from kmmd.evidence.verdict import ceiling

MAX_LEAK, COLUMNS, NEW_ROWS = 0.2, 4, 20_000
#: The rows, the groups, the input's true leak, and the code's width or None for the search.
Setting = tuple[int, int, float, int | None]
CASES: list[Setting] = [
    (300, 2, 0.27, COLUMNS),
    (1000, 2, 0.27, COLUMNS),
    (3000, 2, 0.27, COLUMNS),
    (1500, 5, 0.27, COLUMNS),
    (300, 2, 0.6, None),
    (1100, 20, 0.6, None),
    (3000, 2, 0.6, None),
]


def leak_of(flags: np.ndarray, chances: np.ndarray) -> float:
    """The largest true-positive rate less false-positive rate, over the groups."""
    rates = [np.sum(flags * p, axis=0) / p.sum(axis=0) for p in (chances, 1 - chances)]
    return float(np.max(rates[0] - rates[1]))


def draw(rows: int, groups: int, leak: float, width: int | None, seed: int) -> tuple[float, bool]:
    """The code's true leak, and whether the verdict was "met"."""
    random = np.random.default_rng([rows, groups, seed])
    means, log_spreads = random.normal(size=(2, groups, COLUMNS))
    noise, ids = random.normal(size=(rows + NEW_ROWS, COLUMNS)), np.arange(rows + NEW_ROWS) % groups

    def world(apart: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        centres, spreads = apart * means / 2, np.exp(apart * log_spreads)
        x = centres[ids[:count]] + spreads[ids[:count]] * noise[:count]
        densities = -np.sum(((x[:, None] - centres) / spreads) ** 2 / 2 + np.log(spreads), axis=2)
        return x, special.softmax(densities, axis=1)

    def excess(apart: float) -> float:
        chances = world(apart, 5000)[1]
        return leak_of(chances > 1 / groups, chances) - leak

    x, chances = world(optimize.brentq(excess, 1e-3, 3, xtol=1e-3), rows + NEW_ROWS)
    eraser = kmmd.Eraser(max_leak=MAX_LEAK, units=width, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=kmmd.MMDWarning):
        code = eraser.fit(x[:rows], nuisance=ids[:rows]).transform(x[rows:])
    (seen, new), (known, truth) = np.split(code / code.std(axis=0), 2), np.split(chances[rows:], 2)
    guesses = KNeighborsRegressor(20).fit(seen, known).predict(new)
    return leak_of(guesses > 1 / groups, truth), eraser.verdict_ == "met"


def case(setting: Setting, draws: int) -> list[object]:
    rows, groups, _, width = setting
    leaks, is_met = np.array([draw(*setting, seed) for seed in range(draws)]).T
    is_past = leaks > ceiling(MAX_LEAK)
    counts = draws, is_past.sum(), int(is_met[is_past].sum()), int(is_met[~is_past].sum())
    return [rows, groups, "all" if width else "searched", f"{leaks.mean():.2f}", *counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20, help="for each case (default: 20)")
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)), metavar="N")
    given = parser.parse_args()
    header = ["Rows", "Groups", "Columns kept", "Mean true leak", "Draws"]
    header += ["Past the allowance", "Of those, met", "Of the others, met"]
    harness.table(header, (case(CASES[number], given.draws) for number in given.cases))


if __name__ == "__main__":
    main()
