"""SKADA's methods on the tasks of `adapting.py`. It needs `pip install skada`.

Each method ends in a logistic regression, whose penalty is cross-validated on the source. It runs
on two preparations of the rows, and the better mean is printed. That choice is made by the target's
labels, so it favours SKADA.
"""

import argparse
import functools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import skada
from domains import FAMILIES, OTHERS, Domain
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import normalize

from kmmd.jobs.adapting import domains as kmmd_domains
from kmmd.jobs.adapting import inputs
from kmmd.jobs.adapting.embedding import Embedding

METHODS: dict[str, Callable[[Any], Any]] = {
    "CORAL": skada.CORAL,
    "linear OT": skada.LinearOTMapping,
    "exact OT": skada.OTMapping,
    "entropic OT": lambda final: skada.EntropicOTMapping(final, reg_e=0.1),
}


def preparations(source: Domain, target: Domain) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """kmmd's own encoding, with each domain standardised; and kmmd's principal components."""
    read = kmmd_domains.read(kmmd_domains.Domain(*source), kmmd_domains.Domain(target.x), None)
    assert read.target
    rows = [read.source.x, read.target.x]
    encoding = inputs.encodings(read.columns, rows)[0]
    x, other = (inputs.encode(encoding, each) for each in rows)
    if not sparse.issparse(x):
        a, b = (normalize((r - r.mean(axis=0)) * inputs.scales(r.var(axis=0))) for r in (x, other))
        yield "columns", a, b
    embedded = Embedding.of(read.source.with_x(x), read.target.with_x(other), seed=0)
    yield "components", normalize(embedded.source), normalize(embedded.target)


def accuracies(source: Domain, target: Domain) -> dict[tuple[str, str], float]:
    warnings.simplefilter("ignore")
    source = source.take(np.flatnonzero(np.bincount(source.y)[source.y] >= 8))  # as kmmd does
    scores = {}
    domains = np.repeat([1, -1], [len(source.y), len(target.y)])
    y = np.concatenate([source.y.astype(int), np.full(len(target.y), -1)])
    for preparation, x, other in preparations(source, target):
        folds = KFold(3, shuffle=True, random_state=0)
        tuned = GridSearchCV(LogisticRegression(), {"C": [1, 10, 100]}, cv=folds, refit=False)
        final = LogisticRegression(**tuned.fit(x, source.y).best_params_)
        width = min(40, x.shape[1] // 2)
        aligned = functools.partial(skada.SubspaceAlignment, n_components=width)
        for name, method in (METHODS | {"subspace alignment": aligned}).items():
            model = method(final).fit(np.vstack([x, other], dtype=float), y, sample_domain=domains)
            scores[name, preparation] = np.mean(model.predict(other.astype(float)) == target.y)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], metavar="N")
    parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
    given = parser.parse_args()
    for name in given.names:
        randoms = map(np.random.default_rng, given.seeds)
        tasks = (
            task for random in randoms for task in (FAMILIES | OTHERS)[name](given.data, random)
        )
        found = Parallel(given.jobs)(delayed(accuracies)(*task) for task in tasks)
        scores = pd.concat(map(pd.Series, found), axis=1)
        means = scores.mean(axis=1).groupby(level=0).max()
        print(f"{name}:", ", ".join(f"{key} {x:.1%}" for key, x in means.items()), flush=True)


if __name__ == "__main__":
    main()
