"""The attackers under cross-validation: each row is read by ones that never saw it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kmmd.evidence import arrays, splitting
from kmmd.evidence.audit import attackers, keys, threads
from kmmd.evidence.audit.attackers import Attacker, Sample, Setup
from kmmd.evidence.features import Features

#: A category needs this many rows to be probed.
LEAST_ROWS = 3
#: Rows times categories at most.
MOST_ANSWERS = 20_000_000


@dataclasses.dataclass(frozen=True)
class Options:
    """How hard to attack, and what is known of the rows. The defaults are those of an audit."""

    setup: Setup = Setup()  # noqa: RUF009
    kernel_rows: int = 5000  # 0 leaves the kernel methods out
    units: np.ndarray | None = None  # rows that share a unit stay in one fold
    mass: np.ndarray | None = None  # what each row counts for
    advance: Callable[[float], object] = lambda share: None  # told each finished share of an attack
    fast: Mapping[str, Attacker] = dataclasses.field(default_factory=attackers.FAST.copy)
    most_rows: int = 200_000  # for the fast attackers
    most_folds: int = 5
    #: Whether the interval allows for what so few rows cannot teach of so many features.
    allows_for_width: bool = True
    #: If given, it marks rows that the attackers only learn from. All others are scored.
    is_training: np.ndarray | None = None


class Answers(NamedTuple):
    """What one attacker said of rows that it was not fitted on."""

    probe: str
    rows: np.ndarray  # indices into the features
    folds: np.ndarray  # the fold of each
    guesses: np.ndarray  # each row's likeliest category, if all are equally common
    flags: np.ndarray  # (rows, categories): whether the row is likelier in it than in the rest


class Fitted(NamedTuple):
    """An attacker of one fold, with that fold's rows, which it has not seen."""

    flags: Callable[[np.ndarray], np.ndarray]
    points: np.ndarray
    rows: np.ndarray
    sources: np.ndarray  # for each column of `points`, the feature that it came from


class Attack(NamedTuple):
    categories: np.ndarray  # the ids of those with enough rows
    target: np.ndarray  # for each row an index into `categories`, or -1
    units: np.ndarray
    mass: np.ndarray
    answers: list[Answers]
    trees: Fitted | None


def attack(features: Features, ids: np.ndarray, options: Options) -> Attack | None:
    """The attackers' answers, if two categories have enough rows. An id of -1 is left out."""
    categories = np.flatnonzero(np.bincount(ids[ids >= 0], minlength=1) >= LEAST_ROWS)
    target = np.where(np.isin(ids, categories), np.searchsorted(categories, ids), -1)
    units = np.arange(len(ids)) if options.units is None else options.units
    if len(categories) < 2 or not np.ptp(units[target >= 0]):
        return None
    mass = np.ones(len(ids)) if options.mass is None else options.mass
    attacked = Attack(categories, target, units, mass, [], None)
    most = min(options.most_rows, MOST_ANSWERS // len(categories))
    fast = _CrossValidation(features, attacked, most, options)
    answers = fast.read(options.fast, fast.with_keys, 0.85)
    if options.kernel_rows:
        few = _CrossValidation(features, attacked, options.kernel_rows, options)
        answers += few.read(attackers.KERNEL, few.as_distances, 0.15)
    return attacked._replace(answers=answers, trees=fast.fitted.get("trees"))


def chosen_rows(features: Features, ids: np.ndarray, most: int, options: Options) -> np.ndarray:
    """An even subsample, which does not depend on the order in which the rows came."""
    ties = [x for x in (options.mass, options.units) if x is not None]
    order = np.lexsort((*ties, ids, features.cells))
    return order[arrays.subsample(ids[order], most, options.setup.seed)]


class _Fold(NamedTuple):
    """Equal rows are fitted and read once, so a discrete code costs next to nothing."""

    train: np.ndarray  # one row for each distinct pair of features and target
    weights: np.ndarray  # the rows that each stands for
    test: np.ndarray
    distinct: np.ndarray  # one test row for each distinct row of features
    inverse: np.ndarray  # for each test row, its index into `distinct`


class _Inputs(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    sources: np.ndarray


class _CrossValidation:
    def __init__(self, features: Features, attacked: Attack, most: int, options: Options) -> None:
        self.features, self.options, self.fitted = features, options, dict[str, Fitted]()
        self.rows = rows = chosen_rows(features, attacked.target, most, options)
        self.target, self.mass = (
            attacked.target[rows],
            attacked.mass[rows] / attacked.mass[rows].mean(),
        )
        totals = np.bincount(
            attacked.target[attacked.target >= 0], attacked.mass[attacked.target >= 0]
        )
        self.shares = totals / totals.sum()
        self.points = arrays.clipped(features.matrix[rows])
        self.is_code = arrays.is_code(features.cells[rows])
        self.cells = features.cells[rows] if self.is_code else np.arange(len(rows))
        units = None if options.units is None else options.units[rows]
        if options.is_training is None:
            splits = _splits(self.target, units, options)
        else:
            is_training = options.is_training[rows]
            splits = [(np.flatnonzero(is_training), np.flatnonzero(~is_training))]
        self.folds = [self._fold(*each) for each in splits]

    def _fold(self, train: np.ndarray, test: np.ndarray) -> _Fold:
        pairs = self.cells[train] * len(self.shares) + self.target[train]
        _, firsts, pair = np.unique(pairs, return_index=True, return_inverse=True)
        _, distinct, inverse = np.unique(self.cells[test], return_index=True, return_inverse=True)
        weights = np.bincount(pair, self.mass[train])
        if len(firsts) < 2 * len(self.shares):  # scikit-learn would take the target for a number
            firsts, weights = np.repeat(firsts, 2), np.repeat(weights / 2, 2)
        return _Fold(train[firsts], weights, test, test[distinct], inverse)

    def with_keys(self, fold: _Fold) -> _Inputs:
        """The features, and for each telling key its mix of targets."""
        columns = {i: values[self.rows] for i, values in self.features.keys.items()}
        seen = np.setdiff1d(np.arange(len(self.rows)), fold.test, assume_unique=True)
        units = None if self.options.units is None else self.options.units[self.rows]
        mixes, read = keys.mixes(columns, self.target, seen, units)
        parts = [
            np.hstack([self.points[rows], mixes[rows]]) for rows in (fold.train, fold.distinct)
        ]
        return _Inputs(*parts, np.r_[self.features.sources, self.features.sources[read]])  # type: ignore[call-arg]

    def as_distances(self, fold: _Fold) -> _Inputs:
        """The mean squared difference between each row and each training row."""
        points = self.points / np.float32(max(self.points.any(axis=0).sum(), 1) ** 0.5)
        norms, parts = np.square(points).sum(axis=1), []
        for rows in (fold.train, fold.distinct):
            squares = points[rows] @ (-2 * points[fold.train].T)
            squares += norms[rows, None]
            squares += norms[fold.train]
            parts.append(np.maximum(squares, 0, out=squares))
        return _Inputs(parts[0], parts[1], np.zeros(0, int))

    def read(
        self, chosen: Mapping[str, Attacker], prepare: Callable[[_Fold], _Inputs], work: float
    ) -> list[Answers]:
        def tasks() -> Iterator[Callable[[], list[np.ndarray]]]:
            for fold in self.folds:
                inputs = prepare(fold)
                yield from (
                    functools.partial(self._odds, n, fit, fold, inputs) for n, fit in chosen.items()
                )

        size, folds = len(self.rows), np.zeros(len(self.rows), int)
        by_stage: dict[tuple[str, int], Answers] = {}
        turns = [(number, name) for number in range(len(self.folds)) for name in chosen]
        results = threads.run(tasks(), together=len(self.folds[0].train) >= threads.LEAST_ROWS)
        for (number, name), stages in zip(turns, results, strict=True):
            fold = self.folds[number]
            folds[fold.test] = number
            for stage, odds in enumerate(stages):
                if (name, stage) not in by_stage:
                    flags = np.zeros((size, len(self.shares)), bool)
                    by_stage[name, stage] = Answers(
                        name, self.rows, folds, np.full(size, -1), flags
                    )
                by_stage[name, stage].guesses[fold.test] = odds.argmax(axis=1)[fold.inverse]
                by_stage[name, stage].flags[fold.test] = _flags(odds, self.shares)[fold.inverse]
            self.options.advance(work / len(turns))
        # An attacker that stood down in some fold has no answer for that fold's rows.
        scored = np.sort(np.concatenate([fold.test for fold in self.folds]))
        every = [Answers(name, *(x[scored] for x in fields)) for name, *fields in by_stage.values()]
        return [answers for answers in every if answers.guesses.min() >= 0]

    def _odds(self, name: str, fit: Attacker, fold: _Fold, inputs: _Inputs) -> list[np.ndarray]:
        """The odds of every category, though the units can keep some out of a training fold."""
        present, numbers = np.unique(self.target[fold.train], return_inverse=True)
        sample = Sample(inputs.train, numbers, fold.weights)
        reader = fit(sample, self.options.setup) if len(present) > 1 else None

        def read(x: np.ndarray) -> list[np.ndarray]:
            if reader is None:
                return [np.ones((len(x), len(self.shares)))]
            stages = reader(x)
            every = np.zeros((len(stages), len(x), len(self.shares)), "float32")
            for stage, odds in enumerate(stages):
                every[stage][:, present] = odds
            return list(every)

        if fold is self.folds[0] and name == "trees":
            points, rows = inputs.test[fold.inverse], self.rows[fold.test]
            self.fitted[name] = Fitted(
                lambda x: _flags(read(x)[-1], self.shares), points, rows, inputs.sources
            )
        return read(inputs.test)


def _flags(odds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The rule that makes the true-positive rate less the false-positive rate largest."""
    return odds > (odds @ shares)[:, None] * (1 + 1e-6)


def _splits(
    target: np.ndarray, units: np.ndarray | None, options: Options
) -> list[tuple[np.ndarray, np.ndarray]]:
    count = 5 if len(target) <= 2000 else 3 if len(target) <= 30_000 else 2
    count = int(np.clip(np.bincount(target).min(), 2, min(count, options.most_folds)))
    folds = splitting.folds([target], units, count, options.setup.seed)
    return [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in np.unique(folds)]
