"""The audit against tuned attackers on planted leaks, its false alarms, and its time and memory."""

import argparse
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import harness
import numpy as np
from joblib import Parallel, delayed
from leaks import PLANTED, WITHOUT_LEAK
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import quantile_transform, scale
from sklearn.svm import SVC

import kmmd

RIVALS = ("Trees", "Network", "RBF SVM", "Neighbours")


def rival_flags(x: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> Iterator[Any]:
    """For each rival and each of its settings, which test rows it takes for members."""
    share, z = y[train].mean(), x - np.median(x, axis=0)
    for leaves in (6, 31):
        trees = HistGradientBoostingClassifier(
            max_leaf_nodes=leaves, early_stopping=False, random_state=0
        )
        stages = trees.fit(z[train], y[train]).staged_predict_proba(z[test])
        for rounds, found in enumerate(stages, 1):
            if rounds in (10, 30, 100):
                yield ("Trees", leaves, rounds), found[:, 1] > share
    ranked = quantile_transform(z, n_quantiles=500, output_distribution="normal")
    for scaling, points in enumerate((scale(z), scale(ranked))):
        network = MLPClassifier(
            (128, 64), alpha=1e-2, learning_rate_init=3e-3, warm_start=True, random_state=0
        )
        for epochs in (5, 20, 50):
            network.set_params(max_iter=epochs).fit(points[train], y[train])
            yield ("Network", scaling, epochs), network.predict_proba(points[test])[:, 1] > share
        squares = euclidean_distances(points, points[train], squared=True) / x.shape[1]
        for gamma, c in itertools.product((0.3, 1, 10), (1, 10)):
            gram = np.exp(-gamma * squares)
            svm = SVC(C=c, kernel="precomputed", class_weight="balanced").fit(gram[train], y[train])
            yield ("RBF SVM", scaling, gamma, c), svm.predict(gram[test])
        nearest = y[train][np.argsort(squares[test], axis=1)]
        for k in (1, 5, 15, 45):
            yield ("Neighbours", scaling, k), nearest[:, :k].mean(axis=1) > share


def one_leak(name: str, seed: int) -> tuple[list[float], float, bool]:
    """Each rival's best leak for the exposed group, then the audit's leak and `found`.

    A rival's setting is picked by the rows that it is scored on, which favours the rivals.
    """
    warnings.simplefilter("ignore")
    x, groups = PLANTED[name](np.random.default_rng(seed))
    y = groups == 1
    flags: dict[Any, np.ndarray] = {}
    for train, test in StratifiedKFold(5, shuffle=True, random_state=1).split(x, y):
        for key, found in rival_flags(x.astype(float), y, train, test):
            flags.setdefault(key, np.zeros(len(y), bool))[test] = found
    leaks = {key: found[y].mean() - found[~y].mean() for key, found in flags.items()}
    result = kmmd.audit(x, groups)
    best = [max(leak for key, leak in leaks.items() if key[0] == rival) for rival in RIVALS]
    return best, result.leak, result.found


def planted(seed: int) -> None:
    results = Parallel(-1)(delayed(one_leak)(name, seed) for name in PLANTED)
    rows = [
        [
            name,
            *(f"{x:.2f}" for x in (*rivals, leak)),
            f"{leak - max(rivals):+.2f}",
            "yes" if found else "no",
        ]
        for name, (rivals, leak, found) in zip(PLANTED, results, strict=True)
    ]
    harness.table(["Planted leak", *RIVALS, "Audit", "Audit less the best", "Found"], rows)


def audit_alone(seed: int) -> None:
    """The last columns of `planted`, without the time that the rivals take."""
    cases = (PLANTED[name](np.random.default_rng(seed)) for name in PLANTED)
    results = Parallel(-1)(delayed(kmmd.audit)(*case) for case in cases)
    rows = [[name, f"{x.leak:.2f}", x.found] for name, x in zip(PLANTED, results, strict=True)]
    harness.table(["Planted leak", "Audit", "Found"], rows)


def one_without_leak(name: str, seed: list[int]) -> tuple[bool, float]:
    result = kmmd.audit(
        **WITHOUT_LEAK[name][0](np.random.default_rng(seed)), seed=seed[-1], progress=False
    )
    return result.found, result.leak


def false_alarms(seed: int, share: float = 1.0) -> None:
    found = {}
    with Parallel(-1) as parallel:
        for kind, (name, (_, count)) in enumerate(WITHOUT_LEAK.items()):
            found[name] = parallel(
                delayed(one_without_leak)(name, [seed, kind, i])
                for i in range(math.ceil(share * count))
            )
    found["All"] = [run for runs in found.values() for run in runs]
    rows = [
        [name, len(runs), sum(alarm for alarm, _ in runs), f"{np.mean(runs, axis=0)[1]:.3f}"]
        for name, runs in found.items()
    ]
    harness.table(["No leak", "Audits", "`found`", "Mean `leak`"], rows)


def speed(seed: int) -> None:
    random = np.random.default_rng(seed)
    rows: list[list[str]] = []
    for count, width, kinds in ((200, 8, 2), (200, 8, 2), (10_000, 128, 5), (100_000, 128, 5)):
        groups = random.integers(0, kinds, count)
        z = random.standard_normal((count, width), "float32")
        z += 0.1 * random.standard_normal((kinds, width), "float32")[groups]
        taken = harness.first_call(lambda z=z, g=groups: kmmd.audit(z, g)._repr_html_())[1]  # type: ignore[misc]
        name = f"{count:,} × {width}, {kinds} groups" + ", first call" * (not rows)
        rows.append([name, f"{taken:.1f} s", f"{harness.resident_mib('VmHWM'):.0f} MiB"])
    harness.table(["Audit and page", "Time", "Peak of the whole process"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "planted", "false-alarms"])
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--share", type=float, default=1.0, help="of the 1000 audits with no leak")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    parts: dict[str, Callable[[int], None]] = {
        "speed": speed,
        "planted": audit_alone if given.no_rivals else planted,
        "false-alarms": functools.partial(false_alarms, share=given.share),
    }
    print(harness.hardware())
    for name, part in parts.items():
        if given.only in (None, name):
            part(given.seed)


if __name__ == "__main__":
    main()
