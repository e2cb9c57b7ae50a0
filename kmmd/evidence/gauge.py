"""A quick estimate of the leak on validation rows, to steer training by."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from kmmd.evidence import arrays, certificate, leak, repeats
from kmmd.evidence import features as feature_matrix
from kmmd.evidence.attack import Options, attack
from kmmd.evidence.attackers import Setup
from kmmd.evidence.leak import Target
from kmmd.inputs.categories import Categories

#: A target is resolved if it is this many standard errors above 0.
RESOLVED = 1.5
#: The chance that, with no leak at all, some group's leak seems beyond doubt at one check.
FALSE_ALARMS = 0.025
#: In standard errors. No estimate is below 0, so with no leak their mean can be this far above it.
MOST_BIAS = 0.5
#: The attackers on continuous features take this many rows.
MOST_ATTACKED = 8000


class GroupLeak(NamedTuple):
    target: Target
    value: float
    standard_error: float
    #: By how much the sample shows more than it would on average with no leak.
    excess: float


class Measurement(NamedTuple):
    leak: float
    #: Whether the leak is so near its own noise that more weight might only chase that.
    within_noise: bool


def _beyond_doubt(groups: list[GroupLeak]) -> list[GroupLeak]:
    """The groups whose leak chance cannot explain; all of them, if it cannot explain their mean."""
    if not groups:
        return []
    threshold = stats.norm.isf(FALSE_ALARMS / len(groups))
    scores = [group.excess / group.standard_error for group in groups]
    if np.mean(scores) > MOST_BIAS + threshold / math.sqrt(len(groups)):
        return groups
    return [group for group, score in zip(groups, scores, strict=True) if score > threshold]


class Gauge:
    """Measures features of the same rows again and again.

    A group too small to resolve `max_leak` counts only once its leak is beyond doubt, or its noise
    would decide every check. If no group is large enough, they all count.
    """

    def __init__(
        self, nuisances: Mapping[Any, Categories], classes: Categories | None, max_leak: float
    ) -> None:
        self.nuisances, self.classes, self.max_leak = nuisances, classes, max_leak
        rows = len(next(iter(nuisances.values())).ids)
        self.groups = list(self._of_codes(np.zeros(rows, int)))
        if not self.groups:
            where = " within some class" if classes else ""
            raise ValueError(f"`groups` must hold at least two groups{where}. Received: fewer")
        self.unresolved = [g for g in self.groups if RESOLVED * g.standard_error > max_leak]

    def warning(self) -> str | None:
        if not self.unresolved:
            return None
        worst = sorted(self.unresolved, key=lambda group: -group.standard_error)
        names = ", ".join(str(group.target) for group in worst[:4])
        names += f" and {len(worst) - 4} more" * (len(worst) > 4)
        finest = RESOLVED * worst[0].standard_error
        return (
            f"max_leak={self.max_leak:g} is finer than the validation rows can resolve, which is "
            f"about {finest:.3f}, for {names}. These are too small to judge at that target, so a "
            "larger leak may remain there. Give more rows, or raise max_leak."
        )

    def measure(self, features: np.ndarray) -> Measurement:
        codes = arrays.distinct_rows(features)
        discrete = repeats.are_discrete(codes)
        found = list(self._of_codes(codes) if discrete else self._of_continuous(features))
        resolved = [g for g in found if RESOLVED * g.standard_error <= self.max_leak]
        clear = _beyond_doubt([g for g in found if RESOLVED * g.standard_error > self.max_leak])
        # The worst of several groups looks too large. That is left in, since the best of many
        # checks looks too small, and a ceiling should err on the safe side.
        value = max((g.value for g in (resolved + clear if resolved else found)), default=0.0)
        return Measurement(value, within_noise=not resolved and not clear)

    def _of_codes(self, codes: np.ndarray) -> Iterator[GroupLeak]:
        for c in certificate.comparisons(codes, self.nuisances, self.classes):
            error = math.sqrt(1 / c.members + 1 / c.others) / 2
            yield GroupLeak(c.target, c.true_distance, error, c.distance - c.noise)

    def _of_continuous(self, features: np.ndarray) -> Iterator[GroupLeak]:
        table, options = feature_matrix.read("features", features), Options(Setup(), kernel_rows=0)
        errors = {group.target: group.standard_error for group in self.groups}
        class_ids, class_names = self.classes or (np.zeros(len(features), int), [None])
        for name, (ids, names) in self.nuisances.items():
            for index, within in enumerate(class_names):
                members, chosen = np.where(class_ids == index, ids, -1), np.full(len(ids), -1)
                rows = arrays.subsample(members, MOST_ATTACKED, 0)
                chosen[rows] = members[rows]
                found = attack(table, chosen, options)
                targets = [Target(name, group, within) for group in names]
                for contest in leak.contests(found, targets) if found else ():
                    value = leak.largest([contest]).value
                    yield GroupLeak(contest.target, value, errors[contest.target], value)
