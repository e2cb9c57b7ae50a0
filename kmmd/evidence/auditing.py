"""`kmmd.audit`: how much any model's features tell about one or several nuisances."""

import dataclasses
from typing import Any

import pandas as pd

from kmmd import kernels
from kmmd.evidence import counted_rows, nuisances
from kmmd.evidence import features as feature_matrix
from kmmd.evidence.audit import auditing
from kmmd.evidence.audit.attack import Options
from kmmd.evidence.audit.attackers import LINEAR, Setup
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.leak import Leak
from kmmd.evidence.outputs import Outputs
from kmmd.evidence.report.audit import Audit
from kmmd.evidence.rows import Rows, WithinClass
from kmmd.frames.annotated import without_annotations
from kmmd.frames.columns import to_pandas
from kmmd.support import checks
from kmmd.support.warning import collected

MOST_KERNEL_ROWS = 20_000


def audit(
    features: Any,
    groups: Any,
    *,
    max_leak: float | None = None,
    labels: Any = None,
    within_class: WithinClass = True,
    predictions: Any = None,
    scores: Any = None,
    positive: Any = None,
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
        features: An array, or a frame, which may hold text, vectors and missing values. With
            None, the predictions and the scores are audited alone.
        groups: An id or a name for each row, or one-hot rows; or a frame or a dict of several
            such nuisances. A missing value is an unknown group, and leaves its row out.
        max_leak: A target, for the result's `verdict` and `reason`.
        labels: The task's classes, in the same forms. The leak is then taken within each class, and
            the audit also says how much of the task the features keep.
        within_class: With `labels`, the only classes to take the leak within, or False for none.
        predictions: A model's classes or probabilities, for the gaps and each group's rates.
        scores: A model's real-valued outputs, for `score_gap`.
        positive: The favourable class, whose rates `parity_ratio` compares. By default it is 1 or
            true, and among other names the class whose ratio is worst.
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
        ValueError: If the arguments differ in length or in their pandas index, if a nuisance has
            under two groups of three rows or over 1000 groups, or if the predictions are not the
            classes.
    """
    checks.count("max_rows", max_rows, 20, MOST_KERNEL_ROWS)
    if max_leak is not None:
        checks.number("max_leak", max_leak, zero=True)
    setup = Setup(checks.count("seed", seed, 0), checks.choice("linear", linear, LINEAR))
    beside = {"features": features, "predictions": predictions, "scores": scores}
    given = [without_annotations(to_pandas(x)) for x in beside.values() if x is not None]
    if not given or groups is None:
        raise ValueError("An audit needs `groups`, and `features`, `predictions` or `scores`.")
    if features is not None and isinstance(given[0], pd.Series):
        given[0] = given[0].to_frame()
    count = len(given[0]) if features is None else feature_matrix.row_count("features", given[0])
    rows = Rows.read(groups, count, continuous, labels, units, sample_weight, beside, within_class)
    outputs = Outputs.read(predictions, scores, rows, positive)
    if features is None:
        said = {
            "predictions": outputs.predicted and outputs.predicted.ids,
            "scores": outputs.scores,
        }
        given[0] = pd.DataFrame({name: x for name, x in said.items() if x is not None})
    table = feature_matrix.read("features", given[0], rows.kept)
    with collected() as warnings:
        rows = rows.with_copies(table.matrix)
    shown = count >= 10_000 if progress is None else progress
    findings = auditing.of_rows(table, rows, outputs, Options(setup, max_rows), kernel, shown=shown)
    return Audit.of(findings, max_leak=max_leak, warnings=[*warnings, *findings.warnings])


def of_counts(counts: dict[str, Any], leak: Leak, certificate: Certificate | None) -> Audit:
    """The audit of a code, from what `counted_rows.count` kept.

    The counts have lost the units, so the leak and the certificate come from the rows themselves.
    """
    rows = counted_rows.restore(counts)
    table = feature_matrix.read("codes", rows.features)
    findings = auditing.of_rows(table, rows, Outputs(), Options())
    return dataclasses.replace(
        Audit.of(findings, certificate=None), worst=leak, certificate=certificate
    )
