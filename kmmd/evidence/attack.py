"""The attackers under cross-validation: each row is read by ones that never saw it."""

import contextlib
import dataclasses
import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import threadpoolctl
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.preprocessing import TargetEncoder

from kmmd.evidence import arrays, attackers
from kmmd.evidence.attackers import Attacker, Reader, Setup
from kmmd.evidence.features import Features

#: A category needs this many rows to be probed.
LEAST_ROWS = 3
#: The fast attackers take this many rows, and fewer only if rows times categories pass the second.
MOST_ROWS, MOST_VERDICTS = 200_000, 20_000_000
LINEAR = ("logistic", "svm")


@dataclasses.dataclass(frozen=True)
class Options:
    setup: Setup = Setup()  # noqa: RUF009
    kernel_rows: int = 5000  # 0 leaves the kernel methods out
    units: np.ndarray | None = None  # rows that share a unit stay in one fold
    advance: Callable[[float], object] = lambda share: None  # told each finished share of an attack


class Reading(NamedTuple):
    """What one attacker said of rows that it was not fitted on."""

    probe: str
    rows: np.ndarray  # indices into the features
    folds: np.ndarray  # the fold of each
    guesses: np.ndarray  # each row's likeliest category, if all are equally common
    flags: np.ndarray  # (rows, categories): whether the row is likelier in it than in the rest


class FittedTrees(NamedTuple):
    """The trees of the first fold, with rows that they have not seen."""

    flags: Callable[[np.ndarray], np.ndarray]
    points: np.ndarray
    rows: np.ndarray


class Attack(NamedTuple):
    categories: np.ndarray  # the ids of those with enough rows
    target: np.ndarray  # for each row an index into `categories`, or -1
    units: np.ndarray | None
    readings: list[Reading]
    trees: FittedTrees

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.target[self.target >= 0])


def attack(features: Features, ids: np.ndarray, options: Options) -> Attack | None:
    """None unless two categories have enough rows. An id of -1 leaves its row out."""
    sizes = np.bincount(ids[ids >= 0], minlength=1)
    categories = np.flatnonzero(sizes >= LEAST_ROWS)
    target = np.where(np.isin(ids, categories), np.searchsorted(categories, ids), -1)
    if len(categories) < 2 or (
        options.units is not None and not np.ptp(options.units[target >= 0])
    ):
        return None
    shares, seed = sizes[categories] / sizes[categories].sum(), options.setup.seed

    rows = arrays.subsample(target, min(MOST_ROWS, MOST_VERDICTS // len(categories)), seed)
    points = arrays.tamed(features.matrix[rows])
    fast = {name: _with_encoding(fit, features.numbered) for name, fit in attackers.FAST.items()}
    with _quietly(threads=points.size > 500_000):
        run = _CrossValidation(rows, target[rows], shares, options)
        readings = run.read(fast, lambda part, _: points[part], 0.85)
        test, reader = run.first_fold["trees"]
        trees = FittedTrees(lambda x: _flags(reader(x)[-1], shares), points[test], rows[test])
        if options.kernel_rows:
            few = arrays.subsample(target, options.kernel_rows, seed)
            near = points if np.array_equal(few, rows) else arrays.tamed(features.matrix[few])
            gram = rbf_kernel(near, gamma=1 / max(int(near.any(axis=0).sum()), 1))
            run = _CrossValidation(few, target[few], shares, options)
            readings += run.read(attackers.KERNEL, lambda a, b: gram[np.ix_(a, b)], 0.15)
    return Attack(categories, target, options.units, readings, trees)


def linear_attack(features: Features, ids: np.ndarray, options: Options) -> Reading:
    """The linear attacker alone, for ids from 0 that each have enough rows."""
    rows, points = np.arange(len(ids)), arrays.tamed(features.matrix)
    with _quietly(threads=points.size > 500_000):
        run = _CrossValidation(rows, ids, np.bincount(ids) / len(ids), options)
        return run.read({"linear": attackers.linear}, lambda part, _: points[part], 1.0)[0]


class _CrossValidation:
    def __init__(
        self, rows: np.ndarray, target: np.ndarray, shares: np.ndarray, options: Options
    ) -> None:
        self.rows, self.target, self.shares, self.options = rows, target, shares, options
        units = None if options.units is None else options.units[rows]
        self.splits = _splits(target, units, options.setup.seed)
        self.first_fold: dict[str, tuple[np.ndarray, Reader]] = {}

    def read(
        self,
        chosen: Mapping[str, Attacker],
        inputs: Callable[[np.ndarray, np.ndarray], np.ndarray],
        work: float,
    ) -> list[Reading]:
        """`inputs(rows, training rows)` gives what the attackers take for those rows."""
        size, folds = len(self.rows), np.zeros(len(self.rows), int)
        found: dict[tuple[str, int], Reading] = {}
        folds_read: Counter[tuple[str, int]] = Counter()
        for fold, (train, test) in enumerate(self.splits):
            folds[test] = fold
            seen, unseen = inputs(train, train), inputs(test, train)
            for name, fit in chosen.items():
                reader = self._fitted(fit, seen, self.target[train])
                self.first_fold.setdefault(name, (test, reader))
                for stage, odds in enumerate(reader(unseen)):
                    flags = np.zeros((size, len(self.shares)), bool)
                    empty = Reading(name, self.rows, folds, np.zeros(size, int), flags)
                    reading = found.setdefault((name, stage), empty)
                    folds_read[name, stage] += 1
                    reading.guesses[test] = odds.argmax(axis=1)
                    reading.flags[test] = _flags(odds, self.shares)
                self.options.advance(work / len(chosen) / len(self.splits))
        # An attacker that stood down in some fold has no verdict on that fold's rows.
        return [reading for key, reading in found.items() if folds_read[key] == len(self.splits)]

    def _fitted(self, fit: Attacker, x: np.ndarray, target: np.ndarray) -> Reader:
        """With odds for every category, though the units can keep some out of a training fold."""
        present, numbers = np.unique(target, return_inverse=True)
        if len(present) < 2:
            return lambda x: [np.ones((len(x), len(self.shares)))]
        reader = fit(x, numbers, self.options.setup)

        def widened(odds: np.ndarray) -> np.ndarray:
            every = np.zeros((len(odds), len(self.shares)), odds.dtype)
            every[:, present] = odds
            return every

        return lambda x: list(map(widened, reader(x)))


def _flags(odds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The rule that makes the true-positive rate less the false-positive rate largest."""
    return odds > (odds @ shares)[:, None] * (1 + 1e-6)


def _splits(
    target: np.ndarray, units: np.ndarray | None, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    count = 5 if len(target) <= 2000 else 3 if len(target) <= 30_000 else 2
    count = int(np.clip(np.bincount(target).min(), 2, count))
    if units is None:
        splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
    else:
        distinct = len(np.unique(units))
        kind = StratifiedGroupKFold if distinct <= 5000 else GroupKFold  # the first is slow
        splitter = kind(min(count, distinct), shuffle=True, random_state=seed)
    splits = splitter.split(target, target, *([] if units is None else [units]))
    return [(train, test) for train, test in splits if len(test)]


def _with_encoding(fit: Attacker, numbered: tuple[int, ...]) -> Attacker:
    """An attacker that also sees, for columns of many categories, each one's mix of targets."""

    def fit_encoded(x: np.ndarray, target: np.ndarray, setup: Setup) -> Reader:
        if target.max() >= attackers.MOST_BOOSTED or len(x) < 20:
            return fit(x, target, setup)
        columns, members = x[:, numbered], np.eye(target.max() + 1)[target].T
        members = members[1:] if len(members) == 2 else members

        def encoder(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            blank = TargetEncoder(target_type="continuous")
            each = [clone(blank).fit(columns[rows], member[rows]) for member in members]
            return lambda columns: np.hstack([one.transform(columns) for one in each])

        # `fit_transform` does this too, but its folds are seeded differently in each release.
        mixes = np.zeros((len(x), len(members) * len(numbered)))
        for train, test in KFold(5, shuffle=True, random_state=setup.seed).split(x):
            mixes[test] = encoder(train)(columns[test])
        encode = encoder(np.arange(len(x)))

        def joined(x: np.ndarray, mix: np.ndarray) -> np.ndarray:
            return np.hstack([x, (mix - mixes.mean(0)) / (mixes.std(0) + 1e-3)], dtype="float32")

        reader = fit(joined(x, mixes), target, setup)
        return lambda x: reader(joined(x, encode(x[:, numbered])))

    return fit_encoded if numbered else fit


@contextlib.contextmanager
def _quietly(*, threads: bool) -> Iterator[None]:
    """On small data, threads only wait for each other."""
    with warnings.catch_warnings(), _thread_pools().limit(limits=None if threads else 1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes|The least populated")
        yield


_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)
