"""The audit of rows that have been read: each nuisance, their intersection and the task."""

import dataclasses

import numpy as np

from kmmd import kernels
from kmmd.evidence import gaps
from kmmd.evidence.audit.attack import LEAST_ROWS, Options, attack, chosen_rows
from kmmd.evidence.audit.examination import DISTANCES_WORK, TEST_LEVEL, Measured, Subject, examine
from kmmd.evidence.audit.probes import Probes
from kmmd.evidence.audit.result import Findings
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.features import Features
from kmmd.evidence.leak import listing
from kmmd.evidence.outputs import Outputs
from kmmd.evidence.rows import Rows
from kmmd.evidence.strata import Stratum
from kmmd.support.progress import fraction_bar

MOST_CATEGORIES = 1000


def of_rows(
    features: Features,
    judged: Rows,
    outputs: Outputs,
    options: Options,
    kernel: kernels.Kernel | str = "gaussian",
    *,
    shown: bool = False,
) -> Findings:
    """`shown` is whether to show a progress bar."""
    most = min(MOST_CATEGORIES, options.kernel_rows // LEAST_ROWS)
    _check_counts(judged, most)
    pooled, notes = _examinable(judged, most)
    work = len(pooled) * (1 + DISTANCES_WORK + bool(judged.classes)) + bool(judged.labels)
    with fraction_bar("audit", shown=shown) as bar:
        options = dataclasses.replace(
            options,
            units=judged.units,
            mass=judged.mass,
            advance=lambda share: bar(share / work),
        )
        subject = Subject(features, judged, outputs, kernel, options)
        examined = [examine(subject, stratum) for stratum in pooled]
        task = _task(subject)
    result, alerts = _combined(subject, examined, task), judged.small_groups()
    if task and not result.collapsed and task.best.low <= task.chance:
        alerts.append("The features keep nothing of the task that a probe can read.")
    if features.unread:
        notes.append(
            f"Not judged: {listing(features.unread, repr)}, where many rows have a text of their "
            "own. The attackers cannot read inside it, though a name may well tell the group."
        )
    if unknown := int(np.sum(~judged.kept)):
        notes.append(f"{unknown:,} rows with no known group, or a weight of 0, were left out.")
    examined_groups = {target for stratum in pooled for target in stratum.targets}
    every_group = [t for stratum in judged.over_all_classes().strata for t in stratum.targets]
    skipped = [target for target in every_group if target not in examined_groups]
    return dataclasses.replace(
        result,
        warnings=[*result.warnings, *alerts],
        notes=[*result.notes, *notes],
        unread_columns=features.unread,
        unjudged_groups=(*judged.unjudged(), *skipped),
        output_leaks=outputs.leaks(judged),
    )


def _check_counts(judged: Rows, most: int) -> None:
    for name, groups in [*judged.named.items(), ("labels", judged.labels)]:
        if groups and len(groups.names) > most:
            raise ValueError(
                f"`{name}` may hold {most:,} different values at most, with this max_rows. "
                f"Received: {len(groups.names):,}. Name a quantity such as an income as continuous."
            )


def _examinable(judged: Rows, most: int) -> tuple[list[Stratum], list[str]]:
    """Each nuisance over all classes, and their intersection as far as it can be probed."""
    for name, groups in judged.named.items():
        sizes = np.bincount(groups.ids[groups.ids >= 0])
        if np.sum(sizes >= LEAST_ROWS) < 2:
            raise ValueError(
                f"`{name}` must hold at least two groups of {LEAST_ROWS} rows or more. "
                f"Received: {len(sizes)} group(s), of {sorted(sizes.tolist())[::-1][:5]} rows"
            )
    strata = judged.over_all_classes().strata
    if len(judged.named) == 1:
        return strata, []
    name, (ids, _) = list(judged.nuisances.items())[-1]
    sizes, named = np.bincount(ids[ids >= 0], minlength=1), strata[: len(judged.named)]
    if np.sum(sizes >= LEAST_ROWS) < 2:
        return named, [f"The groups of {name} are all too small to judge."]
    if len(sizes) <= most:
        return strata, []
    is_large = np.r_[np.argsort(np.argsort(-sizes, kind="stable")) < most, False][ids]
    largest = judged.nuisances[name]._replace(ids=np.where(is_large, ids, -1))
    joint = judged.replace(named={name: largest}, within_class=False).strata
    return named + joint, [
        f"Of the {len(sizes):,} groups of {name}, the {most:,} largest were probed."
    ]


def _task(subject: Subject) -> Probes | None:
    """How well the class can be read. A subsample suffices, as this is no question of safety."""
    features, judged, _, _, options = subject
    if judged.labels is None:
        return None
    ids, chosen = np.where(judged.kept, judged.target, -1), np.full(len(judged), -1)
    rows = chosen_rows(features, ids, options.kernel_rows, options)
    chosen[rows] = ids[rows]
    attacked = attack(features, chosen, options)
    return Probes.of(attacked) if attacked else None


def _combined(
    subject: Subject, examined: list[tuple[Findings, Measured]], task: Probes | None
) -> Findings:
    """The audit of the leakiest nuisance, with the leak, the gaps and the certificate of all."""
    parts = [dataclasses.replace(part, task=task) for part, _ in examined]
    by_name = dict(zip(subject.judged.named, parts, strict=False))
    if len(parts) == 1:
        return dataclasses.replace(parts[0], nuisances=by_name)
    worst = sum((measured for _, measured in examined), Measured([], [], [])).leak(subject)
    tested = [part for part in parts if part.test_found and part.pvalue <= TEST_LEVEL / len(parts)]
    leakiest = next(part for part in parts if part.name == worst.target.nuisance)
    leakiest = tested[0] if tested and not worst.low > 0 else leakiest
    every = [part.gaps for part in parts if part.gaps]
    all_gaps = leakiest.gaps and leakiest.gaps._replace(
        parity=gaps.widest(each.parity for each in every) or leakiest.gaps.parity,
        odds=gaps.widest(each.odds for each in every),
    )
    strata = subject.judged.strata or subject.judged.over_all_classes().strata
    certified = subject.cells and Certificate.of(
        subject.features.cells, subject.judged, strata, 0.95
    )
    return dataclasses.replace(
        leakiest,
        worst=worst,
        test_found=bool(tested),
        certificate=certified or None,
        gaps=all_gaps,
        scores=gaps.widest(part.scores for part in parts),
        nuisances=by_name,
        intersection=parts[-1] if len(parts) > len(by_name) else None,
        warnings=list(dict.fromkeys(text for part in parts for text in part.warnings)),
        notes=list(dict.fromkeys(text for part in parts for text in part.notes)),
    )
