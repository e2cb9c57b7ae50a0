"""`AdaptiveClassifier` with its defaults on public pairs of domains, beside its controls.

The target's labels are read only to score. docs/domain-adaptation.md has the figures.
"""

import argparse
import collections
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from domains import SHIFTED, UNSHIFTED, Domain
from joblib import Parallel, delayed

import kmmd
from kmmd.jobs.adapting import choosing, predicting

#: For the figure on new rows, a second fit sees only this share of the target.
SEEN = 0.7


def accuracies(source: Domain, target: Domain, seed: int) -> tuple[dict[str, float], str]:
    """The control is the same search among the candidates that have no penalty."""
    warnings.filterwarnings("ignore", "The class .* has one row", kmmd.MMDWarning)
    model = kmmd.AdaptiveClassifier(random_state=seed)
    search = model.fit_rows(source.x, source.y, target.x, None)
    table, matrix = search.table, model.read_rows(target.x)
    names = {
        "source only": table.name[0],
        "control": choosing.best(table[table.mmd_weight == 0]),
        "chosen": search.chosen,
    }
    scores = {}
    for column, name in names.items():
        chances = predicting.probabilities(search.encoding, search.models[name], matrix)
        scores[column] = np.mean(model.classes_[chances.argmax(axis=1)] == target.y)
    return scores, search.chosen


def on_new_rows(source: Domain, target: Domain, seed: int) -> float:
    warnings.filterwarnings("ignore", "The class .* has one row", kmmd.MMDWarning)
    seen, new = target.split(SEEN, np.random.default_rng(seed))
    return kmmd.AdaptiveClassifier(random_state=seed).fit(*source, target=seen.x).score(*new)


def main() -> None:
    benchmarks = SHIFTED | UNSHIFTED
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(benchmarks), help=", ".join(benchmarks))
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], metavar="N")
    parser.add_argument("--rows", nargs="+", choices=["fit", "new"], default=["fit", "new"])
    given = parser.parse_args()
    parallel = Parallel(n_jobs=-1)

    def each_task(function: Callable[..., Any], name: str) -> list[Any]:
        return parallel(
            delayed(function)(*task, seed)
            for seed in given.seeds
            for task in benchmarks[name](given.data, np.random.default_rng(seed))
        )

    for name in given.names if "fit" in given.rows else []:
        scores, chosen = zip(*each_task(accuracies, name), strict=True)
        means = [f"{key} {np.mean([each[key] for each in scores]):.1%}" for key in scores[0]]
        print(f"{name}: {', '.join(means)}", dict(collections.Counter(chosen)), flush=True)
    for name in given.names if "new" in given.rows else []:
        if name in SHIFTED:
            print(f"{name}: new rows {np.mean(each_task(on_new_rows, name)):.1%}", flush=True)


if __name__ == "__main__":
    main()
