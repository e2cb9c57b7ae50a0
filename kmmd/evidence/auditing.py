"""The audit: how much any model's features tell about one or several nuisances."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from kmmd import kernels
from kmmd.evidence import arrays, certificate, gaps, leak, nuisances, repeats, two_sample
from kmmd.evidence import features as feature_matrix
from kmmd.evidence.attack import LEAST_ROWS, LINEAR, Options, attack
from kmmd.evidence.attackers import Setup
from kmmd.evidence.examination import DISTANCES_WORK, TEST_LEVEL, Examined, Material, examine
from kmmd.evidence.findings import Audit
from kmmd.evidence.probes import Probes
from kmmd.inputs import categories
from kmmd.inputs.categories import Categories
from kmmd.report.progress import fraction_bar
from kmmd.support import checks
from kmmd.support.warning import warn

MOST_CATEGORIES = 1000
MOST_KERNEL_ROWS = 20_000
MOST_NUISANCES = 20


def audit(
    features: Any,
    groups: Any,
    *,
    labels: Any = None,
    predictions: Any = None,
    continuous: nuisances.Continuous = None,
    units: Any = None,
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
        features: An array, or a DataFrame, which may hold text and missing values.
        groups: An id or a name for each row, or one-hot rows; or a DataFrame or a dict of several
            such nuisances. A negative id leaves the row out.
        labels: The task's classes, in the same forms. The leak is then taken within each class, and
            the audit also says how much of the task the features keep.
        predictions: A model's classes or probabilities, for the parity and odds gaps.
        continuous: The names of the nuisances to cut at their quartiles, or True for all.
            Fractional numbers always are.
        units: An id for each row, where rows are not independent, such as a patient's several
            scans. The probes keep a unit in one fold, and the interval counts it once.
        max_rows: The kernel probes and the MMD take at most this many rows, evenly over groups.
        linear: The linear probe, `"logistic"` or `"svm"`.
        progress: Whether to show a progress bar. By default, only for 10,000 rows or more.
    """
    rows = feature_matrix.row_count("features", features)
    checks.count("max_rows", max_rows, 20, MOST_KERNEL_ROWS)
    setup = Setup(checks.count("seed", seed, 0), checks.choice("linear", linear, LINEAR))
    named = nuisances.read(groups, rows, continuous)
    classes = None if labels is None else categories.categories("labels", labels, rows)
    given = [*named.items(), *([("labels", classes)] if classes else [])]
    most = min(MOST_CATEGORIES, max_rows // LEAST_ROWS)
    _check_counts(named, given, most, max_rows)
    alerts = [text for name, found in given if (text := categories.left_out(str(name), found))]
    everything, notes = _with_intersection(named, most)

    kept = np.any([found.ids >= 0 for found in named.values()], axis=0)
    table = feature_matrix.read("features", features, kept)
    distinct = repeats.numbered(table.matrix, kept)
    owners = None if units is None else _units(units, rows)
    is_copy = np.zeros(rows, bool)
    all_ids = np.column_stack([found.ids for found in named.values()])
    if (same := repeats.copies(table.matrix, distinct, all_ids)) is not None:
        is_copy[:] = True
        is_copy[np.unique(same, return_index=True)[1]] = False
        owners = repeats.merged(owners, same)
        alerts.append(
            f"{is_copy.sum():,} rows repeat an earlier row, in its features and its group; the "
            f"first is row {is_copy.argmax()}. A probe could simply remember such repeats, so each "
            "set of them counts once, and stays in one fold."
        )
    for alert in alerts:
        warn(alert)
    predicted = None if predictions is None else gaps.predicted_classes(predictions, rows, classes)

    attacks = len(everything) * (1 + DISTANCES_WORK + bool(classes)) + bool(classes)
    with fraction_bar("audit", shown=rows >= 10_000 if progress is None else progress) as bar:
        options = Options(setup, max_rows, owners, lambda share: bar(share / attacks))
        kernel = two_sample.evidence_kernel(kernel)
        material = Material(
            table, distinct, classes, predicted, kernel, options, is_copy, units is not None
        )
        examined = [examine(material, name, found) for name, found in everything.items()]
        task = _task(material, kept)
    if task and not examined[0].audit.collapsed and task.best.low <= task.chance:
        alerts.append("The features keep nothing of the task that a probe can read.")
    result = _combined(examined, list(named), task, seed)
    return dataclasses.replace(
        result, warnings=[*result.warnings, *alerts], notes=[*result.notes, *notes]
    )


def _check_counts(
    named: Mapping[Any, Categories], given: list[tuple[Any, Categories]], most: int, max_rows: int
) -> None:
    if len(named) > MOST_NUISANCES:
        raise ValueError(f"`groups` may hold {MOST_NUISANCES} nuisances. Received: {len(named)}")
    for name, found in given:
        if len(found.names) > most:
            raise ValueError(
                f"`{name}` may hold {most:,} different values at most, with max_rows={max_rows}. "
                f"Received: {len(found.names):,}. Name a quantity such as an income as continuous."
            )


def _with_intersection(
    named: dict[Any, Categories], most: int
) -> tuple[dict[Any, Categories], list[str]]:
    if len(named) == 1:
        return named, []
    name, joint = nuisances.intersection(named)
    sizes = np.bincount(joint.ids[joint.ids >= 0], minlength=1)
    if np.sum(sizes >= LEAST_ROWS) < 2:
        return named, [f"The groups of {name} are all too small to judge."]
    if len(sizes) <= most:
        return {**named, name: joint}, []
    largest = np.argsort(np.argsort(-sizes, kind="stable")) < most
    note = f"Of the {len(sizes):,} groups of {name}, the {most:,} largest were examined."
    return {**named, name: nuisances.restricted(joint, largest)}, [note]


def _units(units: Any, rows: int) -> np.ndarray:
    values = categories.column("units", units)
    if values.ndim == 1 and values.dtype.kind in "if":  # any number can name a unit
        checks.every_row("units", np.isfinite(values), "an id in every row", values)
        values = np.unique(values, return_inverse=True)[1]
    return categories.categories("units", values, rows).ids + 1


def _task(material: Material, kept: np.ndarray) -> Probes | None:
    """How well the class can be read. A subsample suffices, as this is no question of safety."""
    if material.classes is None:
        return None
    ids, options = np.where(kept, material.classes.ids, -1), material.options
    chosen = np.zeros(len(ids), bool)
    chosen[arrays.subsample(ids, options.kernel_rows, options.setup.seed)] = True
    found = attack(material.features, np.where(chosen, ids, -1), options)
    return Probes.of(found) if found else None


def _combined(examined: list[Examined], names: list[Any], task: Probes | None, seed: int) -> Audit:
    """The audit of the leakiest nuisance, with the leak, the gaps and the certificate of all."""
    parts = [dataclasses.replace(each.audit, task=task) for each in examined]
    by_name = dict(zip(names, parts, strict=False))
    if len(parts) == 1:
        return dataclasses.replace(parts[0], nuisances=by_name)
    worst = leak.largest([contest for each in examined for contest in each.contests], seed)
    tested = [part for part in parts if part.test_found and part.pvalue <= TEST_LEVEL / len(parts)]
    leakiest = next(part for part in parts if part.name == worst.target.nuisance)
    leakiest = tested[0] if tested and not worst.low > 0 else leakiest
    all_gaps = leakiest.gaps and leakiest.gaps._replace(
        parity=gaps.widest([part.gaps.parity for part in parts if part.gaps])
        or leakiest.gaps.parity,
        odds=gaps.widest([part.gaps.odds for part in parts if part.gaps]),
    )
    return dataclasses.replace(
        leakiest,
        worst=worst,
        test_found=bool(tested),
        certificate=certificate.combined([part.certificate for part in parts]),
        gaps=all_gaps,
        nuisances=by_name,
        intersection=parts[-1] if len(parts) > len(names) else None,
        warnings=list(dict.fromkeys(text for part in parts for text in part.warnings)),
        notes=list(dict.fromkeys(text for part in parts for text in part.notes)),
    )
