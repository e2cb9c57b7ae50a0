"""All the measurements of one nuisance."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kmmd import kernels
from kmmd.evidence import (
    arrays,
    certificate,
    columns,
    distances,
    gaps,
    label_shift,
    leak,
    nuisances,
    repeats,
)
from kmmd.evidence.attack import LEAST_ROWS, Attack, Options, attack
from kmmd.evidence.features import Features
from kmmd.evidence.findings import Audit
from kmmd.evidence.leak import LEAST_TO_JUDGE, Contest, Target
from kmmd.evidence.probes import Probes
from kmmd.inputs.categories import Categories

#: The leak within a class is probed for this many classes, the largest.
MOST_CLASSES = 50
#: The share of audits with no leak in which the permutation test may raise an alarm. The probes
#: have 2.5% more.
TEST_LEVEL = 0.02
#: For the progress bar: the time of the test, in units of one attack.
DISTANCES_WORK = 0.5


class Material(NamedTuple):
    """What the examinations of all nuisances share."""

    features: Features
    distinct: np.ndarray  # a number for each row that equal rows share; -1 for those left out
    classes: Categories | None
    predicted: Categories | None
    kernel: kernels.Kernel
    options: Options
    #: Rows that are copies of an earlier one. Their units are in `options`.
    is_copy: np.ndarray
    #: Whether the caller has said that rows are related.
    has_units: bool


class Examined(NamedTuple):
    audit: Audit
    contests: list[Contest]  # from which its leak came


def examine(material: Material, name: Any, given: Categories) -> Examined:
    features, options, seed = material.features, material.options, material.options.setup.seed
    groups, notes = _large_enough(name, given, material.is_copy)
    sizes = np.bincount(groups.ids[groups.ids >= 0])
    pooled = attack(features, groups.ids, options)
    if pooled is None:
        raise ValueError("`units` must hold at least two units. Received: one")
    pooled_contests = leak.contests(pooled, [Target(name, group) for group in groups.names])
    notes += _subsampling_notes(pooled)

    attacks: dict[Any, Attack] = {None: pooled}
    contests, cost = pooled_contests, None
    if material.classes:
        attacks |= _within_classes(material, groups, material.classes, notes)
        contests = [
            contest
            for within, found in attacks.items()
            if within is not None
            for contest in leak.contests(found, [Target(name, g, within) for g in groups.names])
        ]
        if not contests:
            notes.append("No class holds two groups to compare, so the leak is over all rows.")
        cost = label_shift.accuracy_cost(groups.ids, material.classes.ids)
    contests = contests or pooled_contests
    worst = leak.largest(contests, seed)

    rows = arrays.subsample(np.where(material.is_copy, -1, groups.ids), options.kernel_rows, seed)
    apart = distances.measure(features.matrix, groups, rows, material.kernel, seed)
    options.advance(DISTANCES_WORK)
    # The test takes the rows for independent, and looks at all classes together.
    test_counts = not material.has_units and worst.target.within is None
    collapsed = arrays.collapsed(features.matrix[rows])
    ranking = {}
    if worst.low > 0:
        group = groups.names.index(worst.target.group)
        ranking = columns.ranking(features, attacks[worst.target.within], group, seed)
    audit = Audit(
        name=name,
        sizes=dict(zip(groups.names, sizes.tolist(), strict=True)),
        worst=worst,
        pooled=worst if contests is pooled_contests else leak.largest(pooled_contests, seed),
        group_leaks=_by_group(contests, groups.names, seed),
        test_found=test_counts and apart.pvalue <= TEST_LEVEL,
        certificate=_certificate(material, name, groups),
        column_leaks=ranking,
        gaps=material.predicted and gaps.measure(groups, material.predicted, material.classes),
        probes=Probes.of(pooled),
        within_class={c: Probes.of(found) for c, found in attacks.items() if c is not None},
        accuracy_cost=cost,
        collapsed=collapsed,
        warnings=_warnings(name, contests, cost, collapsed=collapsed),
        notes=notes,
        **apart._asdict(),
    )
    return Examined(audit, contests)


def listing(names: Sequence[Any], describe: Callable[[Any], str] = repr) -> str:
    more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return ", ".join(map(describe, names[:10])) + more


def _large_enough(
    name: Any, given: Categories, is_copy: np.ndarray
) -> tuple[Categories, list[str]]:
    sizes = np.bincount(given.ids[(given.ids >= 0) & ~is_copy], minlength=len(given.names))
    small = sizes < LEAST_ROWS
    if np.sum(~small) < 2:
        raise ValueError(
            f"`{name}` must hold at least two groups of {LEAST_ROWS} rows or more. "
            f"Received: {len(sizes)} group(s), of {sorted(sizes.tolist())[::-1][:5]} rows"
        )
    if not small.any():
        return given, []
    names = listing(nuisances.restricted(given, small).names)
    note = f"{small.sum()} group(s) of under {LEAST_ROWS} rows were too small to judge: {names}."
    return nuisances.restricted(given, ~small), [note]


def _subsampling_notes(found: Attack) -> list[str]:
    counts, total = [len(reading.rows) for reading in found.readings], found.sizes.sum()
    return [
        f"Subsampled: {who} used at most {used:,} of the {total:,} rows, drawn at random and as "
        "evenly over groups as their sizes allow."
        for who, used in (
            ("the kernel probes and the MMD", min(counts)),
            ("the linear probe, the trees and the network", max(counts)),
        )
        if used < total
    ]


def _within_classes(
    material: Material, groups: Categories, classes: Categories, notes: list[str]
) -> dict[Any, Attack]:
    ids = np.where(groups.ids >= 0, classes.ids, -1)
    counts = np.bincount(ids[ids >= 0], minlength=1)
    largest = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
    if len(counts) > MOST_CLASSES:
        notes.append(f"The leak within a class covers the {MOST_CLASSES} largest classes.")
    most, advance = material.options.kernel_rows, material.options.advance
    options = dataclasses.replace(
        material.options,
        kernel_rows=min(most, max(2 * most // len(largest), 300)),
        advance=lambda share: advance(share / len(largest)),
    )
    found = {
        c: attack(material.features, np.where(ids == c, groups.ids, -1), options) for c in largest
    }
    return {classes.names[c]: result for c, result in found.items() if result}


def _by_group(contests: list[Contest], names: list[Any], seed: int) -> dict[Any, leak.Leak]:
    """Worst first. A contest between two groups counts for both."""
    shared: dict[Any, list[Contest]] = {}
    for contest in contests:
        for group in names if len(names) == 2 else [contest.target.group]:
            shared.setdefault(group, []).append(contest)
    found = {group: leak.largest(own, seed) for group, own in shared.items()}
    return dict(sorted(found.items(), key=lambda entry: (-entry[1].low, -entry[1].value)))


def _certificate(
    material: Material, name: Any, groups: Categories
) -> certificate.Certificate | None:
    """For discrete features on independent rows."""
    cells = np.where(groups.ids >= 0, material.distinct, -1)
    if material.options.units is not None or not repeats.are_discrete(cells[cells >= 0]):
        return None
    return certificate.of_cells(cells, {name: groups}, material.classes)


def _warnings(
    name: Any, contests: list[Contest], cost: float | None, *, collapsed: bool
) -> list[str]:
    found = []
    if collapsed:
        found.append(
            "The features have collapsed: nearly all rows are the same. They hide the group by "
            "holding nothing. Lower the penalty's weight or the learning rate."
        )
    if cost is not None and cost >= 0.02:
        found.append(
            f"The labels are spread unevenly over the groups of {name}: features that hide the "
            f"group over all rows must get at least {cost:.1%} of them wrong. To match groups "
            "within each class, pass `labels` to the penalty."
        )
    if small := [contest for contest in contests if contest.rows < LEAST_TO_JUDGE]:
        names = listing(small, lambda contest: f"{contest.target} ({contest.rows} rows)")
        found.append(
            f"Too small to judge, with under {LEAST_TO_JUDGE} rows: {names}. Only a glaring leak "
            "would show there."
        )
    return found
