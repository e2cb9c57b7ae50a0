"""All the measurements of one nuisance."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kmmd import kernels
from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import arrays, counts, label_shift
from kmmd.evidence.audit import columns, distances, scores
from kmmd.evidence.audit.attack import LEAST_ROWS, Attack, Options, attack, chosen_rows
from kmmd.evidence.audit.probes import Probes
from kmmd.evidence.audit.result import Findings
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.features import Features
from kmmd.evidence.leak import Leak, Target, listing
from kmmd.evidence.outputs import Outputs
from kmmd.evidence.rows import Rows
from kmmd.evidence.strata import Stratum

#: Attackers take this many classes, the largest.
MOST_CLASSES = 50
#: The share of audits with no leak in which the permutation test may raise an alarm. The attackers
#: have 2.5% more.
TEST_LEVEL = 0.02
#: For the progress bar: the time of the test, in units of one attack.
DISTANCES_WORK = 0.5


class Subject(NamedTuple):
    """What the examinations of all nuisances share."""

    features: Features
    judged: Rows
    outputs: Outputs
    kernel: kernels.Kernel | str
    options: Options

    @property
    def cells(self) -> int | None:
        """The number of distinct rows, if the features are a discrete code."""
        used = self.features.cells[self.judged.kept]
        return len(np.unique(used)) if arrays.is_code(used) else None


@dataclasses.dataclass(frozen=True)
class Measured:
    """What attackers and, for a code, the counts say of some groups."""

    scores: list[scores.Scores]
    distances: list[counts.Distance]
    unread: list[Target]  # that no attacker tried

    @classmethod
    def of(cls, attacked: Attack | None, targets: Sequence[Target]) -> "Measured":
        unread = [t for i, t in enumerate(targets) if not attacked or i not in attacked.categories]
        return cls(scores.of_attack(attacked, targets) if attacked else [], [], unread)

    def __add__(self, other: "Measured") -> "Measured":
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return Measured(*(ours + theirs for ours, theirs in both))

    def of_group(self, group: Any) -> "Measured":
        return Measured(
            [each for each in self.scores if each.target.group == group],
            [each for each in self.distances if each.target.group == group],
            [target for target in self.unread if target.group == group],
        )

    def attackers_leak(self, width: int, seed: int = 0) -> Leak:
        """The leak to the attackers. A group that none of them tried may leak anything."""
        if not self.scores:
            return Leak(0.0, 0.0, 1.0, self.unread[0], "none")
        estimate = scores.largest(self.scores, seed, width)
        return estimate._replace(high=1.0) if self.unread else estimate

    def leak(self, subject: Subject) -> Leak:
        """The counts set the upper end for a code, since they cover every attacker.

        They give the estimate too, unless the cells are many and sparse. Attackers, which can
        learn from similar cells, then read a leak more closely.
        """
        if not self.distances:
            return self.attackers_leak(subject.features.matrix.shape[1], subject.options.setup.seed)
        counted = counts.largest(self.distances)
        read = scores.largest(self.scores, subject.options.setup.seed) if self.scores else counted
        well_filled = (subject.cells or 0) <= max(16, subject.judged.kept.sum() / 200)
        estimate, low = counted if well_filled else read, max(counted.low, read.low)
        if estimate.low == 0 < low:  # name a group whose leak is beyond doubt
            estimate = estimate._replace(target=(read if read.low else counted).target)
        high = max(counted.high, low)
        return estimate._replace(
            value=float(np.clip(estimate.value, low, high)), low=low, high=high
        )


def examine(subject: Subject, pooled: Stratum) -> tuple[Findings, Measured]:
    """The findings for one nuisance, whose rows of all classes `pooled` holds."""
    features, judged, outputs, _, options = subject
    name, seed, notes = pooled.nuisance, options.setup.seed, []
    within = [each for each in judged.strata if each.nuisance == name] if judged.classes else []
    attacks = _attacks(subject, pooled, within)
    if None not in attacks:
        raise ValueError("`units` must hold at least two units. Received: one")
    if judged.classes and not within:
        notes.append("No class holds two groups to compare, so the leak is over all rows.")
    measured = _measured(subject, within or [pooled], attacks)
    worst = measured.leak(subject)
    apart = _distances(subject, pooled)
    options.advance(DISTANCES_WORK)
    # The test takes the rows for independent and alike, and looks at all classes together.
    test_counts = judged.units is None and judged.weights is None and not within
    group_leaks = _by_group(subject, measured, pooled.groups.names)
    cost = judged.labels and label_shift.accuracy_cost(
        pooled.groups.ids, judged.target[pooled.rows]
    )
    certified = subject.cells and Certificate.of(features.cells, judged, within or [pooled], 0.95)
    collapsed = arrays.collapsed(features.matrix[attacks[None].answers[0].rows])
    findings = Findings(
        name=name,
        sizes=dict(zip(pooled.groups.names, pooled.sizes.tolist(), strict=True)),
        worst=worst,
        pooled=_measured(subject, [pooled], attacks).leak(subject) if within else worst,
        group_leaks=group_leaks,
        test_found=test_counts and apart.pvalue <= TEST_LEVEL,
        certificate=certified or None,
        column_leaks=_columns(subject, worst, within or [pooled], attacks, seed),
        gaps=outputs.gaps(pooled, judged),
        scores=outputs.score_gap(pooled),
        rates=outputs.by_group(pooled, judged),
        probes=Probes.of(attacks[None]),
        within_class={c: Probes.of(its) for c, its in attacks.items() if c is not None},
        accuracy_cost=cost,
        collapsed=collapsed,
        judged_rows=judged.judged_count,
        warnings=_warnings(name, cost, collapsed=collapsed),
        notes=[*notes, *_notes(attacks[None], measured, worst, group_leaks)],
        **apart._asdict(),
    )
    return findings, measured


def _attacks(subject: Subject, pooled: Stratum, within: list[Stratum]) -> dict[Any, Attack]:
    """The attack on each class, and under None the one on all rows."""
    attacks = {
        None: attack(subject.features, pooled.ids_among(len(subject.judged)), subject.options)
    }
    left_out = sorted(within, key=lambda each: -len(each.rows))[MOST_CLASSES:]
    chosen = [each for each in within if each not in left_out]
    most, advance = subject.options.kernel_rows, subject.options.advance
    options = dataclasses.replace(
        subject.options,
        kernel_rows=min(most, max(2 * most // max(len(chosen), 1), 300)),
        advance=lambda share: advance(share / len(chosen)),
    )
    attacks |= {
        s.within: attack(subject.features, s.ids_among(len(subject.judged)), options)
        for s in chosen
    }
    return {name: result for name, result in attacks.items() if result}


def _measured(subject: Subject, strata: list[Stratum], attacks: dict[Any, Attack]) -> Measured:
    counted = counts.distances(subject.features.cells, strata) if subject.cells else []
    parts = (Measured.of(attacks.get(stratum.within), stratum.targets) for stratum in strata)
    return sum(parts, Measured([], counted, []))


def _by_group(subject: Subject, measured: Measured, names: list[Any]) -> dict[Any, Leak]:
    """Each group's leak, worst first. Two groups have the same leak."""
    parts = {name: measured if len(names) == 2 else measured.of_group(name) for name in names}
    leaks = {name: part.leak(subject) for name, part in parts.items() if any(vars(part).values())}
    return dict(sorted(leaks.items(), key=lambda entry: (-entry[1].low, -entry[1].value)))


def _distances(subject: Subject, pooled: Stratum) -> distances.Distances:
    large = pooled.sizes >= LEAST_ROWS
    ids = np.r_[np.where(large, np.cumsum(large) - 1, -1), -1][
        pooled.ids_among(len(subject.judged))
    ]
    groups = Categories(ids, [pooled.groups.names[i] for i in np.flatnonzero(large)])
    rows = chosen_rows(subject.features, ids, subject.options.kernel_rows, subject.options)
    seed = subject.options.setup.seed
    return distances.measure(subject.features.matrix, groups, rows, subject.kernel, seed)


def _columns(
    subject: Subject, worst: Leak, strata: list[Stratum], attacks: dict[Any, Attack], seed: int
) -> dict[Any, columns.ColumnLeak]:
    attacked = attacks.get(worst.target.within)
    stratum = next(each for each in strata if each.within == worst.target.within)
    group = stratum.groups.names.index(worst.target.group)
    if worst.low == 0 or not attacked or group not in attacked.categories:
        return {}
    return columns.ranking(subject.features, attacked, group, seed)


def _notes(
    attacked: Attack, measured: Measured, worst: Leak, by_group: dict[Any, Leak]
) -> list[str]:
    sizes, total = [len(answers.rows) for answers in attacked.answers], np.sum(attacked.target >= 0)
    notes = [
        f"Subsampled: {who} used at most {used:,} of the {total:,} rows, drawn at random and as "
        "evenly over groups as their sizes allow."
        for who, used in (
            ("the kernel probes and the MMD", min(sizes)),
            ("the linear probe, the trees and the network", max(sizes)),
        )
        if used < total
    ]
    if measured.unread:
        notes.append(
            f"{len(measured.unread):,} group(s) of under {LEAST_ROWS} rows, or outside the "
            f"{MOST_CLASSES} largest classes, were left out of the probes: "
            f"{listing(measured.unread)}."
        )
    if higher := [leak for leak in by_group.values() if leak.value > worst.value + 0.01]:
        higher.sort(key=lambda leak: -leak.value)
        named = listing(higher, lambda leak: f"{leak.target} at {leak}", 5)
        notes.append(f"Some groups read higher than the leak, on too few rows to be sure: {named}.")
    return notes


def _warnings(name: Any, cost: float | None, *, collapsed: bool) -> list[str]:
    messages = []
    if collapsed:
        messages.append(
            "The features have collapsed: nearly all rows are the same. They hide the group by "
            "holding nothing. Lower the penalty's weight or the learning rate."
        )
    if cost is not None and cost >= 0.02:
        messages.append(
            f"The labels are spread unevenly over the groups of {name}: features that hide the "
            f"group over all rows must get at least {cost:.1%} of them wrong. To match groups "
            "within each class, pass `labels` to the penalty."
        )
    return messages
