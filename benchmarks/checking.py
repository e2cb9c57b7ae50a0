"""How often `kmmd check` passes and reports drift on the Adult census data, and what it costs.

    python benchmarks/checking.py --data adult
    python benchmarks/checking.py --data adult --million

Each model hides sex in `adult.data`, with the defaults, and counts only if it was met. New
rows are drawn from `adult.test`.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import commands
import harness
import joblib
import numpy as np
import pandas as pd
from scipy import optimize

import kmmd
from kmmd.jobs.checking.job import Saved

sys.path.append(str(commands.ROOT / "examples"))
ROWS, ADDED_LEAK = 5000, 0.1


def chances_of_a_shift(saved: Saved, population: pd.DataFrame) -> np.ndarray:
    """Each row's chance to stay, when so many women with a high score leave that the leak grows."""
    cells = saved.model.transform(population)[:, 0]
    may_leave = (saved.model.predict(population) == ">50K") & (population["sex"] == "Female")

    def leak(share: float) -> float:
        counts = pd.crosstab(cells, population["sex"], 1 - share * may_leave, aggfunc="sum")
        return np.abs(np.diff(counts / counts.sum(), axis=1)).sum() / 2

    share = optimize.brentq(lambda share: leak(share) - leak(0) - ADDED_LEAK, 0, 1)
    return (1 - share * may_leave).to_numpy()


def fitted(training: pd.DataFrame, folder: Path, seed: int) -> Saved:
    warnings.simplefilter("ignore", kmmd.MMDWarning)
    kmmd.hide(training, "income", "sex", seed=seed).save(folder)
    return Saved(folder, None)


def draws(
    training: pd.DataFrame, population: pd.DataFrame, folder: Path, seed: int, count: int
) -> list[list[bool]]:
    saved = fitted(training, folder, seed)
    if saved.metrics["verdict"] != "met":
        return []
    random, chances, outcomes = (
        np.random.default_rng(seed),
        chances_of_a_shift(saved, population),
        [],
    )
    numbers = list(population.select_dtypes("number"))
    for draw in range(count):
        same = population.sample(ROWS, random_state=random)
        shifted = population[random.random(len(population)) < chances]
        column = numbers[draw % len(numbers)]
        tables = (
            same,
            shifted.sample(ROWS, random_state=random),
            same.assign(**{column: 100 * same[column]}),
        )
        unchanged, leakier, scaled = (saved.check([table]) for table in tables)
        assert scaled.drift is not None
        passes = unchanged.verdict == "met", bool(unchanged.drift), leakier.verdict == "met"
        named = column in scaled.drift.columns, scaled.drift.columns == [column]
        small = saved.check([population.sample(random.integers(5, 101), random_state=random)])
        outcomes.append([*passes, *named, small.verdict == "missed"])
    return outcomes


def million(folder: Path, population: pd.DataFrame) -> None:
    """Its numbers are drawn near those of real rows, so that the rows are no copies."""
    random = np.random.default_rng(0)
    table = population.sample(1_000_000, replace=True, random_state=0)
    for column, reach in (("age", 3), ("hours-per-week", 3), ("fnlwgt", 10_000)):
        table[column] += random.integers(-reach, reach + 1, len(table))
    table.to_csv(folder / "new.csv", index=False)
    seconds, peak, _ = commands.run(commands.ROOT, folder, *commands.KMMD, "check", "0", "new.csv")
    print(f"{harness.hardware()}\nA million rows: {seconds:.0f} s and {peak:.0f} MiB")


def main() -> None:
    import adult

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=adult.folder, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--draws", type=int, default=30, help="for each seed")
    parser.add_argument("--million", action="store_true", help="time the command, and no more")
    parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
    given = parser.parse_args()
    training, population = adult.read_files(given.data)
    with tempfile.TemporaryDirectory() as scratch:
        if given.million:
            fitted(training, Path(scratch, "0"), 0)
            return million(Path(scratch), population)
        runs = joblib.Parallel(given.jobs)(
            joblib.delayed(draws)(training, population, Path(scratch, str(seed)), seed, given.draws)
            for seed in range(given.seeds)
        )
    outcomes = np.array([outcome for run in runs for outcome in run])
    names = [
        *("Unchanged rows pass", "Unchanged rows seem to have moved"),
        f"Rows whose leak is {ADDED_LEAK} larger pass",
        *("A column that is scaled by 100 is named", "It is the only one that is named"),
        "An unchanged batch of 5 to 100 rows is missed",
    ]
    shares = [f"{share:.1%}" for share in np.mean(outcomes, axis=0)]
    harness.table(["Outcome", f"Of {len(outcomes)} draws"], list(zip(names, shares, strict=True)))


if __name__ == "__main__":
    main()
