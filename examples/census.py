"""Hide sex, race or age in the Adult census data, for decisions, scores, many classes and numbers.

    python examples/census.py --data DIR

DIR holds `adult.data`, which trains, and `adult.test`, which only scores (Becker and Kohavi, 1996).
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import adult
import joblib
import pandas as pd

import kmmd


class Task(NamedTuple):
    measure: str
    options: dict[str, Any]  # of `kmmd.hide`
    label: str = "income"
    is_rare: bool = False
    known: float = 1.0  # the share of the training rows whose sex is known
    is_alone: bool = False  # on adult.data as it is, of which `hide` sets a fifth aside


TASKS = {
    "defaults": Task("accuracy", {}, is_alone=True),
    "accuracy": Task("accuracy", {}),
    "ranking": Task("auc", {"objective": "ranking"}),
    "rare": Task("auc", {"objective": "ranking"}, is_rare=True),
    "occupation": Task("accuracy", {}, "occupation"),
    "hours": Task("r2", {"objective": "regression"}, "hours-per-week"),
    "sex-0.03": Task("accuracy", {"max_leak": 0.03}),
    "sex-and-race": Task("accuracy", {"hide": ["sex", "race"]}),
    "age": Task("accuracy", {"hide": ["age"], "continuous": ["age"]}),
    "equalized-odds": Task("accuracy", {"within_class": True}),
    "false-positives": Task("accuracy", {"within_class": ["<=50K"], "max_leak": 0.02}, known=0.1),
    "a-tenth": Task("precision", {"rate": 0.1, "max_leak": 0.02}),
}


def one_fit(tables: list[pd.DataFrame], task: Task, seed: int) -> dict[str, Any]:
    tables = tables if task.is_alone else list(map(adult.prepared, tables))
    if task.is_rare:
        tables = [adult.with_rare_positives(table, seed) for table in tables]
    train, test = (pd.concat(adult.labelled(table, task.label), axis=1) for table in tables)
    train, test = adult.with_sex_known(train, task.known, seed), None if task.is_alone else test
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kmmd.MMDWarning)  # the figures hold the verdict
        result = kmmd.hide(
            train, task.label, **{"hide": ["sex"], **task.options}, test=test, seed=seed
        )
    found, offered = result.metrics, result.model.candidates_.set_index("candidate")
    gap = (
        "odds_gap"
        if found["within_class"]
        else "score_gap"
        if task.measure in ("auc", "r2")
        else "parity_gap"
    )
    return {
        "score": found[task.measure],
        "unhidden": found[f"plain_{task.measure}"],
        "trees": found["baseline"][task.measure],
        "leak": found["leak"],
        "unhidden leak": found["plain_leak"],
        "certified": found["certified_leak"],
        "gap": found[gap],
        "unhidden gap": found[f"plain_{gap}"],
        "flagged": found.get("flagged"),
        "verdict": found["verdict"],
        "chosen": offered.chosen.idxmax(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=adult.folder, required=True, metavar="DIR")
    parser.add_argument("--output", type=Path, default=Path("saved_models/census"), metavar="DIR")
    parser.add_argument("--seeds", type=int, choices=range(1, 101), default=5, metavar="N")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--jobs", type=int, default=1, help="fits at a time")
    given = parser.parse_args()
    tables, results = adult.read_files(given.data), {}
    given.output.mkdir(parents=True, exist_ok=True)
    fits = (
        joblib.delayed(one_fit)(tables, TASKS[name], seed)
        for name in given.tasks
        for seed in range(given.first_seed, given.first_seed + given.seeds)
    )
    found = joblib.Parallel(given.jobs, return_as="generator")(fits)
    for name in given.tasks:
        results[name] = [next(found) for _ in range(given.seeds)]
        runs = pd.DataFrame(results[name])
        summary = runs.select_dtypes("number").agg(["mean", "std"])
        print(f"\n{name}\n{pd.concat([runs, summary]).round(4).to_string(na_rep='')}", flush=True)
    (given.output / "metrics.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"Wrote {given.output / 'metrics.json'}.")


if __name__ == "__main__":
    main()
