"""kmmd beside Fairlearn on two decisions in the Adult census data, scored on `adult.test`.

    pip install fairlearn && python examples/census_decisions.py --data DIR

One makes the sexes' false-positive rates equal, with the sex known for a tenth of the training
rows. The other flags a tenth of the rows, equally in each sex. All aim at a gap of 0.02.
The peers stand on scikit-learn's boosted trees with their defaults.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import adult
import joblib
import numpy as np
import pandas as pd
from census_peers import Sample, samples
from fairlearn import reductions
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.ensemble import HistGradientBoostingClassifier

import kmmd

GAP, KNOWN, RATE = 0.02, 0.1, 0.1
#: A method is fitted on the first sample, with a seed, and flags rows of the second.
Method = Callable[[Sample, Sample, int], np.ndarray]


def trees(seed: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(random_state=seed)


def known_rows(train: Sample, seed: int) -> np.ndarray:
    return adult.with_sex_known(train.people.x, KNOWN, seed)["sex"].notna().to_numpy()


def dropped(train: Sample, test: Sample, seed: int) -> np.ndarray:
    return trees(seed).fit(train.x, train.y).predict(test.x)


def ours_for_false_positives(train: Sample, test: Sample, seed: int) -> np.ndarray:
    model = kmmd.InvariantClassifier("sex", GAP, within_class=["<=50K"], random_state=seed)
    model.fit(adult.with_sex_known(train.people.x, KNOWN, seed), train.people.y)
    return model.predict(test.people.x) == ">50K"


def reduction_for_false_positives(train: Sample, test: Sample, seed: int) -> np.ndarray:
    """It can learn only from the rows whose sex is known."""
    known, larger = known_rows(train, seed), train.male.mean()
    bound = reductions.FalsePositiveRateParity(difference_bound=GAP * larger)
    model = reductions.ExponentiatedGradient(trees(seed), bound)
    model.fit(train.x[known], train.y[known], sensitive_features=train.male[known])
    return model.predict(test.x, random_state=seed)


def thresholds_for_false_positives(train: Sample, test: Sample, seed: int) -> np.ndarray:
    """The trees learn from the other rows, and the thresholds from those whose sex is known."""
    known = known_rows(train, seed)
    model = ThresholdOptimizer(
        estimator=trees(seed).fit(train.x[~known], train.y[~known]),
        constraints="false_positive_rate_parity",
        prefit=True,
        predict_method="predict_proba",
        tol=GAP,
    )
    model.fit(train.x[known], train.y[known], sensitive_features=train.male[known])
    return model.predict(test.x, sensitive_features=test.male, random_state=seed)


def dropped_at_rate(train: Sample, test: Sample, seed: int) -> np.ndarray:
    model = trees(seed).fit(train.x, train.y)
    seen, new = (model.predict_proba(sample.x)[:, 1] for sample in (train, test))
    return new > np.quantile(seen, 1 - RATE)


def ours_at_rate(train: Sample, test: Sample, seed: int) -> np.ndarray:
    model = kmmd.InvariantClassifier("sex", GAP, rate=RATE, random_state=seed)
    return model.fit(*train.people).predict(test.people.x) == ">50K"


def reduction_at_rate(train: Sample, test: Sample, seed: int) -> np.ndarray:
    """Fairlearn takes no rate, so the cost of a false positive is searched on the training rows."""
    low, high = 0.5, 1.0
    for _ in range(5):
        cost = (low + high) / 2
        model = reductions.ExponentiatedGradient(
            trees(seed),
            reductions.DemographicParity(difference_bound=GAP * train.male.mean()),
            objective=reductions.ErrorRate(costs={"fp": cost, "fn": 1 - cost}),
        ).fit(train.x, train.y, sensitive_features=train.male)
        share = model.predict(train.x, random_state=seed).mean()
        if abs(share - RATE) < 0.003:
            break
        low, high = (cost, high) if share > RATE else (low, cost)
    return model.predict(test.x, random_state=seed)


TASKS: dict[str, dict[str, Method]] = {
    "false-positives": {
        "Boosted trees, sex dropped": dropped,
        "kmmd": ours_for_false_positives,
        "ExponentiatedGradient": reduction_for_false_positives,
        "ThresholdOptimizer": thresholds_for_false_positives,
    },
    "a-tenth": {
        "Boosted trees, sex dropped": dropped_at_rate,
        "kmmd": ours_at_rate,
        "ExponentiatedGradient": reduction_at_rate,
    },
}


def judged(method: Method, train: Sample, test: Sample, seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore", kmmd.MMDWarning)
    start = time.monotonic()
    flagged = method(train, test, seed).astype(bool)

    def gap(among: np.ndarray) -> float:
        return abs(flagged[among & test.male].mean() - flagged[among & ~test.male].mean())

    return {
        "accuracy": 100 * np.mean(flagged == test.y),
        "false-positive gap": gap(test.y == 0),
        "flagged": 100 * flagged.mean(),
        "precision": 100 * test.y[flagged].mean(),
        "parity gap": gap(test.y >= 0),
        "seconds": time.monotonic() - start,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=adult.folder, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=5, metavar="N")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
    given = parser.parse_args()
    train, test = samples(given.data)
    for task in given.tasks:
        for name, method in TASKS[task].items():
            if given.methods and name not in given.methods:
                continue
            fits = (joblib.delayed(judged)(method, train, test, s) for s in range(given.seeds))
            runs = pd.DataFrame(joblib.Parallel(given.jobs)(fits))
            print(
                f"\n{task}: {name}\n{runs.agg(['mean', 'min', 'max']).round(3).to_string()}",
                flush=True,
            )


if __name__ == "__main__":
    main()
