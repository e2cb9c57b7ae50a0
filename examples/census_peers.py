"""kmmd beside Fairlearn and a convex rival, hiding sex in the Adult census data.

    pip install fairlearn && python examples/census_peers.py --data DIR

Every peer stands on scikit-learn's boosted trees with their defaults, and aims at the same gap.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import adult
import numpy as np
import pandas as pd
from adult import People
from convex_cells import ConvexCells
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OrdinalEncoder

import kmmd

#: The parity gap that the peers' decisions aim at, and the leak that their scores aim at.
GAP, SCORE_LEAK = 0.03, 0.0425


class Sample(NamedTuple):
    people: People
    x: np.ndarray  # without sex
    y: np.ndarray
    male: np.ndarray


#: A fitted method gives each test row's score, and all that it reveals of the row.
Fitted = Callable[[Sample], tuple[np.ndarray, np.ndarray]]


def dropped(train: Sample, seed: int) -> Fitted:
    trees = HistGradientBoostingClassifier(random_state=seed).fit(train.x, train.y)
    return lambda test: ((chance := trees.predict_proba(test.x)[:, 1]), chance // 0.1)


def exponentiated_gradient(train: Sample, seed: int) -> Fitted:
    """It bounds each group's distance from all rows: the gap times the other's share."""
    parity = DemographicParity(difference_bound=GAP * max(train.male.mean(), 1 - train.male.mean()))
    model = ExponentiatedGradient(HistGradientBoostingClassifier(random_state=seed), parity)
    model.fit(train.x, train.y, sensitive_features=train.male)
    return lambda test: (model.predict(test.x, random_state=seed),) * 2


def threshold_optimizer(train: Sample, seed: int) -> Fitted:
    """It needs each row's sex to predict."""
    trees = HistGradientBoostingClassifier(random_state=seed)
    model = ThresholdOptimizer(estimator=trees, predict_method="predict_proba", tol=GAP)
    model.fit(train.x, train.y, sensitive_features=train.male)
    return lambda test: (
        (model.predict(test.x, sensitive_features=test.male, random_state=seed),) * 2
    )


def convex(slack: float, *, ranking: bool) -> Callable[[Sample, int], Fitted]:
    def fit(train: Sample, seed: int) -> Fitted:
        model = ConvexCells(slack, ranking=ranking, seed=seed).fit(train.x, train.y, train.male)
        return lambda test: (model.rates[cells := model.cells(test.x)], cells)

    return fit


def ours(max_leak: float, objective: str) -> Callable[[Sample, int], Fitted]:
    def fit(train: Sample, seed: int) -> Fitted:
        model = kmmd.InvariantClassifier("sex", max_leak, objective=objective, random_state=seed)
        model.fit(*train.people)
        return lambda test: (
            model.predict_proba(test.people.x)[:, 1],
            model.transform(test.people.x),
        )

    return fit


METHODS = {
    "Boosted trees, sex dropped": dropped,
    "kmmd, for accuracy": ours(0.05, "accuracy"),
    "ExponentiatedGradient": exponentiated_gradient,
    "ThresholdOptimizer": threshold_optimizer,
    "Convex cells, for accuracy": convex(GAP, ranking=False),
    "kmmd, for ranking": ours(0.05, "ranking"),
    "Convex cells, for ranking": convex(SCORE_LEAK, ranking=True),
}


def judged(
    fit: Callable[[Sample, int], Fitted], train: Sample, test: Sample, seed: int
) -> dict[str, Any]:
    start = time.monotonic()
    fitted = fit(train, seed)
    seconds, (scores, revealed) = time.monotonic() - start, fitted(test)
    selected, found = scores > 0.5, kmmd.certify(revealed, test.male)
    return {
        "accuracy": 100 * np.mean(selected == test.y),
        "auc": roc_auc_score(test.y, scores),
        "parity gap": abs(selected[test.male].mean() - selected[~test.male].mean()),
        "leak": found.worst.true_distance,
        "certified": found.leak,
        "seconds": seconds,
    }


def samples(data: Path) -> list[Sample]:
    """The training rows and the test rows."""
    both = [adult.labelled(table) for table in adult.read(data)]
    numbering = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    text = make_column_selector(dtype_exclude="number")
    encoder = make_column_transformer(
        ("drop", ["sex"]),
        (numbering, lambda x: [c for c in text(x) if c != "sex"]),
        remainder="passthrough",
    )
    encoder.fit(both[0].x)
    return [
        Sample(
            p,
            encoder.transform(p.x),
            (p.y == ">50K").to_numpy(int),
            (p.x["sex"] == "Male").to_numpy(),
        )
        for p in both
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=adult.folder, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=2, metavar="N")
    given = parser.parse_args()
    train, test = samples(given.data)
    runs = {
        (name, seed): judged(fit, train, test, seed)
        for seed in range(given.seeds)
        for name, fit in METHODS.items()
    }
    print(pd.DataFrame(runs).T.groupby(level=0, sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
