"""The audit: how much any model's features tell about one or several nuisances."""

import dataclasses
from typing import Any

import numpy as np

from kmmd import kernels
from kmmd.evidence import features as feature_matrix
from kmmd.evidence import gaps, nuisances, two_sample
from kmmd.evidence.audit.attack import LEAST_ROWS, Options, attack, chosen_rows
from kmmd.evidence.audit.attackers import LINEAR, Setup
from kmmd.evidence.audit.examination import DISTANCES_WORK, TEST_LEVEL, Measured, Subject, examine
from kmmd.evidence.audit.probes import Probes
from kmmd.evidence.audit.result import Audit
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.features import Features
from kmmd.evidence.leak import listing
from kmmd.evidence.outputs import Outputs
from kmmd.evidence.rows import JudgedRows
from kmmd.evidence.strata import Stratum
from kmmd.frames.columns import to_pandas
from kmmd.support import checks
from kmmd.support.progress import fraction_bar

MOST_CATEGORIES = 1000
MOST_KERNEL_ROWS = 20_000


def audit(
    features: Any,
    groups: Any,
    *,
    labels: Any = None,
    predictions: Any = None,
    scores: Any = None,
    continuous: nuisances.Continuous = None,
    units: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    kernel: kernels.Kernel | str = "gaussian",
    max_rows: int = 5000,
    linear: str = "logistic",
    progress: bool | None = None,
) -> Audit:
    """Measure what features tell about the group of each row.

    Pass rows that the model was not trained on.

    >>> site = np.repeat(["north", "south"], 50)
    >>> features = np.random.default_rng(0).normal(size=(100, 3))
    >>> features[site == "south", 2] += 9
    >>> result = kmmd.audit(features, site)
    >>> result.found, round(result.leak, 1), result.columns[0]
    (True, 1.0, 2)

    Args:
        features: An array, or a frame, which may hold text and missing values.
        groups: An id or a name for each row, or one-hot rows; or a frame or a dict of several
            such nuisances. A negative id leaves the row out.
        labels: The task's classes, in the same forms. The leak is then taken within each class, and
            the audit also says how much of the task the features keep.
        predictions: A model's classes or probabilities, for the gaps and each group's rates.
        scores: A model's real-valued outputs, for `score_gap`.
        continuous: The names of the nuisances to cut at their quartiles, or True for all.
            Fractional numbers are cut unless they take 20 values or fewer.
        units: An id for each row, where rows are not independent, such as a patient's several
            scans. A unit stays in one fold, and counts once in every figure and interval.
        sample_weight: A weight for each row, which counts in the leak, the probes and the gaps.
        seed: The seed of the folds, the subsamples and the attackers.
        kernel: The kernel of the MMD, or its name.
        max_rows: The kernel probes and the MMD take at most this many rows, evenly over groups.
        linear: The linear probe, `"logistic"` or `"svm"`.
        progress: Whether to show a progress bar. By default, only for 10,000 rows or more.

    Returns:
        What was found. It prints as a summary, and a notebook displays it as a page.

    Raises:
        ValueError: If the arguments differ in length or lack a value, if a nuisance has under two
            groups of three rows or over 1000 groups, or if the predictions are not the classes.
    """
    features = to_pandas(features)
    count = feature_matrix.row_count("features", features)
    checks.count("max_rows", max_rows, 20, MOST_KERNEL_ROWS)
    setup = Setup(checks.count("seed", seed, 0), checks.choice("linear", linear, LINEAR))
    beside = {"features": features, "predictions": predictions, "scores": scores}
    judged = JudgedRows.read(groups, count, continuous, labels, units, sample_weight, beside)
    _check_counts(judged, max_rows)
    outputs = Outputs.read(predictions, scores, judged)
    table = feature_matrix.read("features", features, judged.kept)
    options = Options(setup, max_rows)
    shown = count >= 10_000 if progress is None else progress
    return of_rows(table, judged.with_copies(table.matrix), outputs, options, kernel, shown=shown)


def of_rows(
    features: Features,
    judged: JudgedRows,
    outputs: Outputs,
    options: Options,
    kernel: kernels.Kernel | str = "gaussian",
    *,
    shown: bool = False,
) -> Audit:
    """The audit of rows that have been read."""
    pooled, notes = _examinable(judged, min(MOST_CATEGORIES, options.kernel_rows // LEAST_ROWS))
    work = len(pooled) * (1 + DISTANCES_WORK + bool(judged.classes)) + bool(judged.classes)
    with fraction_bar("audit", shown=shown) as bar:
        options = dataclasses.replace(
            options, units=judged.units, mass=judged.mass, advance=lambda share: bar(share / work)
        )
        subject = Subject(features, judged, outputs, two_sample.evidence_kernel(kernel), options)
        examined = [examine(subject, stratum) for stratum in pooled]
        task = _task(subject)
    result, alerts = _combined(subject, examined, task), [*judged.warnings, *judged.small_groups()]
    if task and not result.collapsed and task.best.low <= task.chance:
        alerts.append("The features keep nothing of the task that a probe can read.")
    if features.unread:
        notes.append(
            f"Not judged: {listing(features.unread, repr)}, where most rows have a text of their "
            "own. The attackers cannot read inside it, though a name may well tell the group."
        )
    return dataclasses.replace(
        result,
        warnings=[*result.warnings, *alerts],
        notes=[*result.notes, *notes],
        unread_columns=features.unread,
    )


def _check_counts(judged: JudgedRows, max_rows: int) -> None:
    most = min(MOST_CATEGORIES, max_rows // LEAST_ROWS)
    for name, found in [*judged.named.items(), ("labels", judged.classes)]:
        if found and len(found.names) > most:
            raise ValueError(
                f"`{name}` may hold {most:,} different values at most, with max_rows={max_rows}. "
                f"Received: {len(found.names):,}. Name a quantity such as an income as continuous."
            )


def _examinable(judged: JudgedRows, most: int) -> tuple[list[Stratum], list[str]]:
    """Each nuisance over all classes, and their intersection as far as it can be probed."""
    for name, found in judged.named.items():
        sizes = np.bincount(found.ids[found.ids >= 0])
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
    joint = dataclasses.replace(judged, named={name: largest}, classes=None).strata
    return named + joint, [
        f"Of the {len(sizes):,} groups of {name}, the {most:,} largest were probed."
    ]


def _task(subject: Subject) -> Probes | None:
    """How well the class can be read. A subsample suffices, as this is no question of safety."""
    features, judged, _, _, options = subject
    if judged.classes is None:
        return None
    ids, chosen = np.where(judged.kept, judged.classes.ids, -1), np.full(len(judged), -1)
    rows = chosen_rows(features, ids, options.kernel_rows, options)
    chosen[rows] = ids[rows]
    found = attack(features, chosen, options)
    return Probes.of(found) if found else None


def _combined(
    subject: Subject, examined: list[tuple[Audit, Measured]], task: Probes | None
) -> Audit:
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
