"""How often `kmmd.hide` says "met" of a model whose true leak is past the verdict's allowance.

    python benchmarks/passes_hide.py

Each table has a proxy for the group, on which the label depends. A model's true leak is counted on
a large new sample. Every fit is judged twice:

- as `hide` judged it, at the target that it was given;
- on new test rows, many times, at the hardest target: one whose allowance ends at its true leak.
"""

import argparse
import itertools
import warnings
from typing import Any

import harness
import joblib
import numpy as np
import pandas as pd

import kmmd
from kmmd.evidence import verdict
from kmmd.evidence.rows import Rows
from kmmd.frames import schema
from kmmd.jobs.hiding.assessment import Assessment, Predictions
from kmmd.jobs.workflow.splitting import TEST_SHARE

TARGET, POPULATION = 0.1, 400_000


def people(rows: int, groups: int, random: np.random.Generator) -> pd.DataFrame:
    """Only the first group differs, which is the case that an average over groups would miss."""
    group, skill = random.integers(0, groups, rows), random.normal(size=rows)
    proxy = random.normal(size=rows) + 1.5 * (group == 0)
    hired = skill + proxy + random.normal(size=rows) > 0.5
    return pd.DataFrame({"group": group, "skill": skill, "proxy": proxy, "hired": hired})


def true_leak(cells: np.ndarray, group: np.ndarray) -> float:
    counts = pd.crosstab(group, cells).to_numpy(float)
    own, rest = (x / x.sum(axis=1, keepdims=True) for x in (counts, counts.sum(axis=0) - counts))
    return float(np.abs(own - rest).sum(axis=1).max() / 2)


def one_fit(rows: int, groups: int, seed: int, draws: int) -> dict[str, Any]:
    warnings.simplefilter("ignore", kmmd.MMDWarning)
    random = np.random.default_rng([rows, groups, seed])
    result = kmmd.hide(people(rows, groups, random), "hired", "group", TARGET, seed=seed)
    model, population = result.model, people(POPULATION, groups, random)
    matrix = schema.as_matrix(model.columns_, population)
    said = Predictions.of(model.network_, matrix, [False, True], None)
    assert said.codes is not None
    group = population["group"].to_numpy()
    leak = true_leak(said.cells, group)
    hardest = 0.999 * max(leak / 2, leak - verdict.MOST_ALLOWANCE)
    passes = 0
    for _ in range(draws):
        drawn = random.integers(0, POPULATION, round(TEST_SHARE * rows))
        test = Rows.read(group[drawn], len(drawn))
        part = said._replace(outputs=said.outputs[drawn], codes=said.codes[drawn])
        passes += Assessment.of(part, test, True).judge(hardest, test).is_met
    is_past = leak > verdict.ceiling(TARGET)
    return {
        "past the allowance": is_past,
        "met": result.verdict == "met",
        "met falsely": is_past and result.verdict == "met",
        "passes": passes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--draws", type=int, default=100, help="of test rows, for each fit")
    parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
    given = parser.parse_args()
    table = []
    for rows, groups in itertools.product((300, 2000, 20_000), (2, 5, 20)):
        fits = joblib.Parallel(given.jobs)(
            joblib.delayed(one_fit)(rows, groups, seed, given.draws) for seed in range(given.seeds)
        )
        *counts, passes = pd.DataFrame(fits).sum()
        share = passes / (given.seeds * given.draws)
        table.append([f"{rows:,}", str(groups), *map(str, counts), f"{share:.1%}"])
    header = ["Rows", "Groups", "Fits past the allowance", "Met", "Met falsely"]
    harness.table([*header, "Met at the hardest target"], table)


if __name__ == "__main__":
    main()
