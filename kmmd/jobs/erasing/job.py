"""`kmmd.erase`: set rows aside, fit an eraser, and judge it on those rows."""

import dataclasses
import time
from typing import Any

import numpy as np

from kmmd.evidence import gauge
from kmmd.evidence.rows import Rows
from kmmd.frames import schema, selecting
from kmmd.jobs.erasing import fitting, neighbours, preserving, search
from kmmd.jobs.erasing.eraser import Eraser
from kmmd.jobs.erasing.report import Measured, Report
from kmmd.jobs.erasing.training import finest_groups
from kmmd.jobs.workflow.result import Result
from kmmd.jobs.workflow.roles import Names, Roles, known_groups
from kmmd.support import checks
from kmmd.support.anonymity import to_judge_by
from kmmd.support.warning import collected

MOST_TEST_ROWS = 5000


def erase(
    frame: Any,
    hide: Names = None,
    max_leak: float = 0.2,
    *,
    preserve: Names = None,
    preserve_clusters: bool | None = None,
    continuous: Names | bool = None,
    ignore: Names = None,
    units: str | None = None,
    width: int | None = None,
    seed: int = 0,
    verbose: bool = False,
) -> Result:
    """Erase some columns from a table of embeddings, and judge the code on rows that it never saw.

    >>> import pandas as pd
    >>> table = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=[*"abc"])
    >>> table = table.assign(batch=table.index % 2, a=table.a + 4 * (table.index % 2))
    >>> result = kmmd.erase(table, hide=["batch"])
    >>> result.verdict, result.model.units_
    ('met', 2)

    Args:
        frame: A frame of pandas, Polars or Arrow, or AnnData. A fifth of its rows, and 5000 at
            most, is set aside first.
        hide: The columns to erase.
        max_leak: The ceiling on the leak, where 0 is chance and 1 is certainty.
        preserve: Columns that must stay readable. The leak is judged among rows alike in them.
        preserve_clusters: The same for clusters that are found with no label. See `kmmd.Eraser`.
        continuous: Hidden columns to cut at their quartiles, or True for all.
        ignore: Columns that are no features, by name or by a pattern such as `id_*`.
        units: A column that ties related rows together, such as a patient's id.
        width: The code's width, in place of the search.
        seed: The seed of the splits and of training.
        verbose: Show the codes as they are tried.

    Returns:
        The fitted `Eraser`, with its verdict and metrics. `save` writes them.

    Raises:
        ValueError: Before any training, if a column is unknown, holds text or has two roles, if
            what is preserved gives a hidden column away, or if there are under 100 rows.
    """
    start = time.monotonic()
    options: dict[str, Any] = {
        "preserve_clusters": preserve_clusters,
        "units": width,
        "verbose": verbose,
    }
    options["random_state"] = checks.count("seed", seed, 0)
    with collected() as warnings:
        roles = Roles(
            frame, hide=hide, continuous=continuous, ignore=ignore, units=units, preserve=preserve
        )
        if not roles.hidden:
            raise ValueError("`hide` must name at least one column.")
        names = selecting.chosen("preserve", preserve, frame, roles.frame)
        if taken := [name for name in names if name not in roles.features]:
            role = "hidden" if taken[0] in roles.hidden else "left out of the features"
            raise ValueError(f"The column {taken[0]!r} cannot be both {role} and preserved.")
        model = Eraser(roles.hidden, max_leak, continuous=roles.continuous, **options)
        model.set_params(preserve=names or None)
        training, test = roles.training_and_test(None, None, seed, MOST_TEST_ROWS)
        model.fit_rows(training, roles.layout, names)
        report, groups = _tested(model, training, test, warnings)
    metrics = report.metrics() | {
        "preserve": names,
        "preserve_clusters": preserve_clusters,
        "roles": roles.to_plain(),
        "groups": groups,
        "rows": {"training": len(training), "test": len(test)},
        "seed": seed,
        "seconds": round(time.monotonic() - start),
    }
    shown, expected = (report.summary(), report.page()), training.one_of_each_unit().features
    return Result("erase", model, report.verdict, metrics, *shown, expected)


def _tested(model: Eraser, training: Rows, test: Rows, warnings: list[str]) -> tuple[Report, Any]:
    """What the test rows say, and the groups that the training rows compare."""
    (training, known), (test, truth) = (
        model.with_preserved(
            rows.replace(features=schema.as_matrix(model.columns_, rows.features)), rows.features
        )
        for rows in (training, test)
    )
    if not (model.preserved_ or model.preserve_clusters):
        training, test = training.over_all_classes(), test.over_all_classes()
    fitting.require_groups(test, list(known), "The test rows")
    test.warn_of_small_groups()
    # The figures and the pictures would show a lone value. Under 8 units, every value is one.
    matrix = np.nan_to_num(to_judge_by(*fitting.pooled([training, test])), copy=False)
    training = training.replace(features=matrix[: len(training)])
    test = test.replace(features=matrix[len(training) :])
    encoder = model.autoencoder().encoder
    leak = search.measure(model.autoencoder(), test, training)
    judged = search.judge(leak, model.max_leak, test, training, model.lost_, not model.preserved_)
    if not judged.is_met:
        judged = dataclasses.replace(judged, reason=judged.reason + model.advice_)

    def measured(seen: Any, new: Any, own: Any) -> Measured:
        overall = test.classes and gauge.measure(new, test.over_all_classes(), search.SCREENING)
        near = neighbours.share_kept(test.features, new, finest_groups(test))
        return Measured(new, own, overall, near, preserving.scores(seen, known, new, truth))

    given = gauge.measure(test.features, test, search.SCREENING)
    before = measured(training.features, test.features, given)
    after = measured(encoder(training.features), encoder(test.features), leak)
    alone, kept = preserving.only_in_one_group(training, known), model.autoencoder().kept(test)
    return Report(model, test, before, after, kept, alone, judged, warnings), known_groups(training)
