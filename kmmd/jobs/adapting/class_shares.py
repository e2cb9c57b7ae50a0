"""The target's class shares where the features have drifted too. They say where to centre it."""

import dataclasses

import numpy as np

from kmmd.jobs.adapting import embedding, matching, shift
from kmmd.jobs.adapting.domains import Domain
from kmmd.jobs.adapting.embedding import Embedding, Features
from kmmd.jobs.adapting.matching import Terms

#: The first model has this many rows of each domain at most, and the later ones and the tests this.
MOST_ROWS, FEW_ROWS = 2000, 500
#: Errors alone can seem to move this share of the target's rows to other classes. So a smaller
#: change in the predicted shares is ignored, and only one of twice this size is believed in full.
DOUBTED_SHARE = 0.2
#: Beside labelled rows, the shares that were estimated without them count as this many rows.
ROWS_FOR_A_CLASS = 5
#: The two halves of an even spread, which no gap parts, hold this share of its variance.
MOST_WITHIN = 0.25


def under_drift(
    space: Embedding, source: Domain, terms: Terms, seed: int
) -> tuple[np.ndarray, bool]:
    """The shares, and whether the whole target has moved far along the line between classes.

    They are those that the shift of the mean suggests, moved toward what a first model predicts.
    Such a move looks like a change of shares too, so it is undone if that explains the rows better.
    """

    def predicted(shares: np.ndarray, most: int) -> np.ndarray:
        small, some = _sample(space.with_shares(shares), source, most, seed)
        x, classes = Features.of(small, seed), matching.weighted_classes(some.classes, len(shares))
        first = matching.fit(x.source, classes, x.target, x.roughness, terms)
        return matching.soft_classes(first(x.target), classes.sum(0) / len(some)).mean(axis=0)

    shares = space.shares_by_the_shift(source.classes)
    shares = believed(predicted(shares, MOST_ROWS), shares).clip(1e-3)
    moved = np.bincount(source.classes) / len(source)
    for _ in range(3):
        moved = predicted(moved, FEW_ROWS).clip(1e-3)
    of_shares, of_moved = (pvalue(space.with_shares(x), source, seed) for x in (shares, moved))
    if of_moved < max(shift.LEVEL, 2 * of_shares):
        return shares, False
    return moved, bool(np.abs(moved - shares).sum() / 2 > DOUBTED_SHARE)


def are_apart(outputs: np.ndarray, classes: np.ndarray) -> bool:
    """Whether gaps part the classes in a model's held-out outputs.

    Then a target that has moved toward one class has drifted. Without gaps it may as well have
    changed in truth, as older patients are ill more often, and to undo that would do harm.
    """
    outputs = outputs - outputs.mean(axis=1, keepdims=True)
    within = outputs - matching.class_means(outputs, np.eye(outputs.shape[1])[classes])[classes]
    return bool(within.var(axis=0).sum() < MOST_WITHIN * outputs.var(axis=0).sum())


def with_counts(shares: np.ndarray, labelled: Domain | None) -> np.ndarray:
    """Estimated shares, which count as a few rows for each class, joined by the labelled rows."""
    if not labelled:
        return shares
    counts = ROWS_FOR_A_CLASS * len(shares) * shares
    counts += np.bincount(labelled.classes, minlength=len(shares))
    return counts / counts.sum()


def believed(shares: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The shares `before`, moved toward the new ones as far as errors cannot explain the change."""
    change = shares - before
    return before + change * np.clip(np.abs(change).sum() / 2 / DOUBTED_SHARE - 1, 0, 1)


def pvalue(space: Embedding, source: Domain, seed: int) -> float:
    """That of the test whether the source's classes explain the target's leading components."""
    small, some = _sample(space, source, FEW_ROWS, seed)
    own, other = (x[:, : embedding.LEADING] for x in (small.source, small.target))
    return shift.features_test(some.with_x(own), Domain(other), 1.0, seed)[1]


def _sample(space: Embedding, source: Domain, most: int, seed: int) -> tuple[Embedding, Domain]:
    some, few = (x.sample(most, seed) for x in (source.with_x(space.source), Domain(space.target)))
    return dataclasses.replace(space, source=some.x, target=few.x), some
