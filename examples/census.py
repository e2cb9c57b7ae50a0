"""Hide sex, race or age in the Adult census data, and compare with other ways to do it.

    python examples/census.py --data DIR

DIR holds `adult.data`, which trains, and `adult.test`, which only scores (Becker and Kohavi, 1996).
"""

import argparse
import json
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import census_rivals
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import kmmd

COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
]
SETTINGS: dict[str, dict[str, Any]] = {
    "sex": {"hide": ["sex"], "max_leak": 0.03},
    "sex and race": {"hide": ["sex", "race"], "max_leak": 0.05},
    "age": {"hide": ["age"], "continuous": ["age"], "max_leak": 0.05},
    "sex, equalized odds": {"hide": ["sex"], "within_class": True, "max_leak": 0.05},
}
TARGETS = (0.015, 0.03, 0.06, 0.1, 0.15)


class Rows(NamedTuple):
    x: pd.DataFrame
    y: pd.Series


def read(path: Path) -> Rows:
    table = pd.read_csv(path, names=COLUMNS, skipinitialspace=True, na_values="?", comment="|")
    table["race"] = table["race"].where(table["race"] == "White", "Other")
    # fnlwgt is a sampling weight, and the test file's labels end in a full stop.
    return Rows(table.drop(columns=["fnlwgt", "income"]), table["income"].str.rstrip("."))


def one_fit(train: Rows, test: Rows, setting: dict[str, Any], seed: int) -> dict[str, Any]:
    start = time.monotonic()
    model = kmmd.InvariantClassifier(**setting, random_state=seed).fit(*train)
    seconds = time.monotonic() - start
    code, groups, predictions = (
        model.transform(test.x),
        test.x[setting["hide"]],
        model.predict(test.x),
    )
    options: dict[str, Any] = {
        "continuous": setting.get("continuous"),
        "labels": test.y if model.within_class else None,
    }
    result = kmmd.audit(
        code, groups, predictions=predictions, max_rows=1000, progress=False, **options
    )
    return {
        "seed": seed,
        "accuracy": float(np.mean(predictions == test.y)),
        "leak": result.leak,
        "certified_leak": kmmd.certify(code, groups, **options).leak,
        "parity_gap": result.parity_gap,
        "odds_gap": result.odds_gap,
        "target_met": model.target_met_,
        "collapsed": result.collapsed or len(set(predictions)) == 1,
        "weight": model.weight_,
        "seconds": seconds,
    }


def headline(train: Rows, test: Rows, seeds: int) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, setting in SETTINGS.items():
        runs = pd.DataFrame(one_fit(train, test, setting, seed) for seed in range(seeds))
        print(
            f"\n{name}: mean accuracy "
            f"{runs.accuracy.mean():.2%}\n{runs.round(4).to_string(index=False)}",
            flush=True,
        )
        figures = {"accuracy": runs.accuracy.mean(), "certified_leak": runs.certified_leak.max()}
        yield name, {**figures, "runs": runs.to_dict("records")}


def comparison(train: Rows, test: Rows) -> pd.DataFrame:
    """Accuracy and leak of sex, for each method at each of its settings. One audit judges all."""

    def judged(method: str, setting: str, features: np.ndarray, right: Any) -> dict[str, Any]:
        result = kmmd.audit(features, test.x["sex"], max_rows=1000, progress=False)
        found = {"method": method, "setting": setting, "accuracy": float(np.mean(right))}
        print(
            f"{method}, {setting}: accuracy {found['accuracy']:.2%}, leak {result.leak:.3f}",
            flush=True,
        )
        return {**found, "leak": result.leak}

    points = []
    for target in TARGETS:
        model = kmmd.InvariantClassifier(["sex"], target, random_state=0).fit(*train)
        right = model.predict(test.x) == test.y
        points.append(judged("kmmd", f"max_leak {target}", model.transform(test.x), right))
    rich = (train.y == ">50K").to_numpy("int32")
    given = census_rivals.Rows(
        model.encode(train.x), rich, (train.x["sex"] == "Male").to_numpy("int32")
    )
    for method, setting, features, says_rich in census_rivals.fit_all(given, model.encode(test.x)):
        points.append(judged(method, setting, features, says_rich == (test.y == ">50K")))
    return pd.DataFrame(points)


def plot(points: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    for method, own in points.groupby("method", sort=False):
        own = own.sort_values("leak")
        style = "o-" if method == "kmmd" else "o"
        axes.plot(own.leak, 100 * own.accuracy, style, label=method, clip_on=False)
    axes.set(
        xlabel="leak of sex, by kmmd.audit", ylabel="accuracy on adult.test, %", xlim=(0, None)
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=90)


def growth(train: Rows) -> dict[str, float]:
    """The seconds of a fit. The larger table repeats rows, which serves for timing alone."""
    seconds = {}
    for rows in (10_000, 100_000):
        chosen, start = np.random.default_rng(0).choice(len(train.y), rows), time.monotonic()
        model = kmmd.InvariantClassifier(**SETTINGS["sex"], random_state=0)
        model.fit(train.x.iloc[chosen], train.y.iloc[chosen])
        seconds[str(rows)] = time.monotonic() - start
        print(f"{rows:,} rows: {seconds[str(rows)]:.0f} s, peak {peak_mib():.0f} MiB", flush=True)
    return seconds


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--output", type=Path, default=Path("saved_models/census"), metavar="DIR")
    parser.add_argument("--seeds", type=int, default=5, metavar="N")
    parser.add_argument("--only", choices=["growth", "headline", "comparison"])
    given = parser.parse_args()
    paths = [given.data / name for name in ("adult.data", "adult.test")]
    if not all(path.is_file() for path in paths) or given.seeds < 1:
        parser.error("--data must hold adult.data and adult.test, and --seeds must be 1 or more")
    train, test = map(read, paths)
    given.output.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    if given.only in (None, "growth"):
        results["seconds_by_rows"] = growth(train)
    if given.only in (None, "headline"):
        results["settings"] = dict(headline(train, test, given.seeds))
    if given.only in (None, "comparison"):
        points = comparison(train, test)
        plot(points, given.output / "census.png")
        results["comparison"] = points.to_dict("records")
    path = given.output / f"{given.only or 'metrics'}.json"
    path.write_text(json.dumps(results, indent=2) + "\n")
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main()
