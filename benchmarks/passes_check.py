"""How often `kmmd.check` passes a leak past the allowance, and misses a small unchanged batch.

Folders of `hide` and `erase` are made so that their own verdicts are met, undecided and missed. New
rows keep the training rows' features and labels, so nothing but the leak stands in the way of a
pass. Their group is drawn from the model's own output, with a true leak 0.005 past the allowance.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any

import harness
import joblib
import numpy as np
import pandas as pd

import kmmd
from kmmd.evidence.verdict import ceiling
from kmmd.jobs.checking.job import Saved

SIZES, SMALL_SIZES, POPULATION = (200, 1000, 3000), (5, 10, 20, 35, 50, 100), 200_000


def people(rows: int, seed: int, shift: float = 1.5) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    x, group = random.normal(size=(rows, 4)), random.integers(2, size=rows)
    x[:, 1] += shift * group
    label = x[:, 0] + x[:, 1] + random.normal(size=rows) > 1
    return pd.DataFrame(x, columns=[*"abcd"]).assign(group=group, label=label)


def with_leak_in(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(a=frame.a + 2 * frame.group)


FOLDERS = {
    "hide, 12,000 rows": lambda: kmmd.hide(people(12_000, 0), "label", "group", 0.1),
    "hide, 400 rows": lambda: kmmd.hide(people(400, 0), "label", "group"),
    "hide, a group of six rows": lambda: kmmd.hide(
        people(4000, 0).assign(group=lambda x: x.group.mask(x.index < 6, 2)), "label", "group"
    ),
    "hide, with a rate": lambda: kmmd.hide(people(12_000, 0), "label", "group", 0.1, rate=0.1),
    "hide, leaky test rows": lambda: kmmd.hide(
        people(4000, 0), "label", "group", test=with_leak_in(people(2000, 9))
    ),
    "erase, 6000 rows": lambda: kmmd.erase(people(6000, 0), "group", ignore="label"),
    "erase, 400 rows": lambda: kmmd.erase(people(400, 0), "group", ignore="label"),
    "erase, all columns kept": lambda: kmmd.erase(
        people(250, 0, 6), "group", ignore="label", width=4
    ),
}


def sides(model: Any, population: pd.DataFrame) -> list[np.ndarray]:
    """Ways to part the rows by their code: along its first unit, and by their distance."""
    code = model.transform(population)
    measures = code[:, 0], np.square(code - code.mean(axis=0)).sum(axis=1)
    borders = [np.quantile(x, [0.25, 0.5, 0.75]) for x in measures]
    options = [[x > border for border in own] for x, own in zip(measures, borders, strict=True)]
    return [min(each, key=lambda side: abs(side.mean() - 0.5)) for each in options]


def case(name: str, draws: int) -> list[object]:
    warnings.simplefilter("ignore", kmmd.MMDWarning)
    result, population, random = FOLDERS[name](), people(POPULATION, 1), np.random.default_rng(2)
    with tempfile.TemporaryDirectory() as folder:
        result.save(folder)
        saved = Saved(Path(folder), None)
    leak, passes = ceiling(result.metrics["max_leak"]) + 0.005, []
    # The two groups are equally common, and their shares of one side differ by exactly the leak.
    tilts = [(x - x.mean()) / (4 * x.var()) for x in sides(result.model, population) if x.var()]
    for size in SIZES:
        passed = 0
        for draw in range(draws):
            rows = random.choice(POPULATION, size, replace=False)
            group = random.random(size) < 0.5 + leak * tilts[draw % len(tilts)][rows]
            new = population.iloc[rows].assign(group=group.astype(int))
            passed += saved.check([new]).verdict == "met"
        passes.append(f"{passed} of {draws}")
    missed: object = ""
    if result.verdict != "missed":
        batches = [population.sample(n, random_state=random) for n in SMALL_SIZES * (draws // 2)]
        missed = f"{sum(saved.check([x]).verdict == 'missed' for x in batches)} of {len(batches)}"
    return [name, result.verdict, *passes, missed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=160, help="for hide, and a tenth for erase")
    parser.add_argument("--jobs", type=int, default=2, help="folders at a time")
    parser.add_argument("--job", choices=["hide", "erase"], default="", help="its folders alone")
    given = parser.parse_args()
    rows = joblib.Parallel(given.jobs, return_as="generator")(
        joblib.delayed(case)(name, given.draws // (10 if name.startswith("erase") else 1))
        for name in FOLDERS
        if name.startswith(given.job)
    )
    header = ["Folder", "Its verdict", *(f"Passes on {size} rows" for size in SIZES)]
    harness.table([*header, "Small batches missed"], rows)


if __name__ == "__main__":
    main()
