"""`AdaptiveClassifier` with its defaults on families of public domains, beside its controls.

The target's labels are read only to score, except for the 30 rows of `--labels`. With `--alone` it
scores only the model that ships, as any release can. docs/domain-adaptation.md has the figures.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from domains import FAMILIES, OTHERS, Domain
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import kmmd

LABELS = 30


def alone(source: Domain, target: Domain, seed: int) -> dict[str, Any]:
    if isinstance(target.x, pd.DataFrame):  # release 0.3 refuses a column that the target lacks
        source = source._replace(x=source.x.loc[:, target.x.notna().any()])
    model = kmmd.AdaptiveClassifier(random_state=seed).fit(*source, target=target.x)
    return of_model(model, target)


def of_model(model: Any, target: Domain) -> dict[str, Any]:
    confidence, accuracy = model.predict_proba(target.x).max(axis=1).mean(), model.score(*target)
    return {"kmmd": accuracy, "confidence off": abs(confidence - accuracy)}


def with_controls(source: Domain, target: Domain, seed: int) -> dict[str, Any]:
    from kmmd.jobs.adapting import domains, predicting

    model = kmmd.AdaptiveClassifier(random_state=seed)
    fit = model.fit_rows(domains.Domain(*source), domains.Domain(target.x), None)
    matrix, scores = model.read_rows(target.x), {}
    for name in ("source only", "control"):
        chances = predicting.probabilities(fit.encoding, fit.candidates[name].model, matrix)
        scores[name] = np.mean(model.classes_[chances.argmax(axis=1)] == target.y)
    x, other = (StandardScaler().fit_transform(x) for x in as_numbers(source, target))
    scores["standardised"] = LogisticRegression().fit(x, source.y).score(other, target.y)
    scores |= of_model(model, target)
    return scores | {"over source only": scores["kmmd"] - scores["source only"]}


def with_labels(source: Domain, target: Domain, seed: int) -> dict[str, Any]:
    """Each figure is for the rows that were not labelled."""
    model = kmmd.AdaptiveClassifier(random_state=seed).fit(*source, target=target.x)
    is_known = np.isin(target.y, model.classes_)
    herded = model.suggest(target.x, LABELS)
    drawn = np.random.default_rng(seed).permutation(len(target.y))[:LABELS]
    others = [np.setdiff1d(np.arange(len(target.y)), rows) for rows in (herded, drawn)]
    scores = {"no label": model.score(*target.take(others[0]))}

    numbers = as_numbers(source, target)
    x, other = map(StandardScaler().fit(numbers[0]).transform, numbers)
    mass = np.r_[np.ones(len(x)), np.full(LABELS, len(x) / 2 / LABELS)]
    logistic = LogisticRegression().fit(
        np.r_[x, other[drawn]], np.r_[source.y, target.y[drawn]], mass
    )
    scores["logistic, random"] = logistic.score(other[others[1]], target.y[others[1]])
    for name, rows, rest in zip(("suggested", "random"), (herded, drawn), others, strict=True):
        model.fit(*source, target=target.x, labelled=target.take(rows[is_known[rows]]))
        scores[name], (_, low, high) = model.score(*target.take(rest)), model.labelled_accuracy_
        scores[f"covered, {name}"] = float(low <= scores[name] <= high)
    return scores


def as_numbers(source: Domain, target: Domain) -> list[np.ndarray]:
    if sparse.issparse(source.x):
        return [source.x.toarray(), target.x.toarray()]
    both = pd.get_dummies(pd.concat([pd.DataFrame(source.x), pd.DataFrame(target.x)]))
    return np.split(both.fillna(both.mean()).to_numpy(float), [len(source.y)])


def quietly(function: Any, *arguments: Any) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def main() -> None:
    every = FAMILIES | OTHERS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FAMILIES), help=", ".join(every))
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], metavar="N")
    parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
    parser.add_argument("--labels", dest="run", action="store_const", const=with_labels)
    parser.add_argument("--alone", dest="run", action="store_const", const=alone)
    given = parser.parse_args()
    tasks = [
        ((name, number), (*task, seed))
        for name in given.names
        for seed in given.seeds
        for number, task in enumerate(every[name](given.data, np.random.default_rng(seed)))
    ]
    function = given.run or with_controls
    scores = Parallel(given.jobs)(delayed(quietly)(function, *task) for _, task in tasks)
    draws = 100 * pd.DataFrame(scores, pd.MultiIndex.from_tuples([key for key, _ in tasks]))
    by_task = draws.groupby(level=[0, 1], sort=False).mean()
    table = by_task.groupby(level=0, sort=False).mean()
    if "over source only" in table:
        table["worst task"] = by_task["over source only"].groupby(level=0).min()
        table["worst draw"] = draws["over source only"].groupby(level=0).min()
    print(pd.concat([table, table.agg(["mean"])]).round(1).to_string())


if __name__ == "__main__":
    main()
