"""`kmmd.adapt`: fit an `AdaptiveClassifier` on two frames, and show what it did."""

import time
from typing import Any

import numpy as np
import pandas as pd

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence.rows import Rows
from kmmd.frames import selecting
from kmmd.frames.columns import as_text
from kmmd.jobs.adapting import predicting
from kmmd.jobs.adapting.classifier import LEAST_ROWS, AdaptiveClassifier, target_features
from kmmd.jobs.adapting.report import Report
from kmmd.jobs.workflow import population, reading, screening, splitting
from kmmd.jobs.workflow.result import Result
from kmmd.jobs.workflow.roles import Names, Roles, as_pandas
from kmmd.support import checks
from kmmd.support.anonymity import LEAST_UNITS
from kmmd.support.warning import collected, warn


def adapt(
    source: Any,
    target: Any,
    label: str,
    *,
    domain: str | None = None,
    ignore: Names = None,
    units: str | None = None,
    test: Any = None,
    seed: int = 0,
) -> Result:
    """Train a classifier on labelled rows, for a target domain whose rows have no labels.

    >>> import pandas as pd
    >>> y = np.arange(400) % 2
    >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    >>> source, target = rows[:200].add(6 * y[:200], axis=0), rows[200:].add(6 * y[200:], axis=0)
    >>> result = kmmd.adapt(source.assign(y=y[:200]), target + 4, label="y")
    >>> result.metrics["domains_differ"], result.metrics["columns_that_differ"]
    (True, ['a', 'b'])

    Args:
        source: A frame of pandas, Polars or Arrow, with the label.
        target: A frame with the source's features. Its other columns are never read.
        label: The column to predict.
        domain: A column of `source` that tells several sources apart.
        ignore: Columns that are no features, such as an id.
        units: A column that ties related rows together, such as a patient's id. The target's is
            read too, if it has one.
        test: Labelled rows of the target. Each candidate is scored on them after the choice.
        seed: The seed of the landmarks, the folds and the samples.

    Returns:
        The fitted `AdaptiveClassifier`, with its metrics and its page. `save` writes them.

    Raises:
        ValueError: Before any fitting, if a column is unknown or has two roles, a source row has no
            label, the target lacks a feature, or a domain has under 10 rows.
    """
    start = time.monotonic()
    model = AdaptiveClassifier(random_state=checks.count("seed", seed, 0))
    with collected() as warnings:
        roles = Roles(
            as_pandas("source", source), label=label, hide=domain, ignore=ignore, units=units
        )
        labels = roles.frame[roles.label]
        if labels.isna().all():
            raise ValueError(f"The source has no labels: its column {roles.label!r} is empty.")
        (rows,) = roles.rows(lambda _: Categories(*pd.factorize(labels)))
        rows = splitting.with_copies(rows)
        rows = rows.take(learnt := reading.rows_of_shared_classes(rows.labels, rows.units))
        labels = labels.iloc[learnt]
        screening.check_features(rows)
        features, names = rows.features, list(rows.features)
        if not len(target := as_pandas("target", target)):
            raise ValueError("The target has no rows, so there is nothing to adapt to.")
        target_units = target.rename(columns=str).get(roles.units)
        target = target_features(roles.layout, names, target)
        others = Rows.read(None, len(target), units=target_units).replace(features=target)
        others = splitting.with_copies(others)
        if len(target) >= LEAST_ROWS and len(others.one_of_each_unit()) < LEAST_UNITS:
            raise ValueError(
                f"The target's rows come from under {LEAST_UNITS} units, and a model that is "
                "adapted to so few would describe them."
            )
        held = None if test is None else _test_rows(as_pandas("test", test), roles, names)
        sources = rows.named[roles.hidden[0]].ids + 1 if roles.hidden else None
        search = model.fit_rows(
            features, labels.to_numpy(), target, sources, rows.units, others.units
        )
        matrix, table = model.read_rows(target), search.table.copy()
        expected = others.one_of_each_unit().features
        seen = population.sample(model.columns_, rows.one_of_each_unit().features)
        summary = population.summarise(model.columns_, seen)
        drift = population.drift(model.columns_, summary, model.read_rows(expected))

        def predictions(name: str, matrix: np.ndarray) -> np.ndarray:
            chances = predicting.probabilities(search.encoding, search.models[name], matrix)
            return chances.argmax(axis=1)

        if held:
            test_matrix, truth = model.read_rows(held[0]), _class_numbers(model.classes_, held[1])
            table["test_accuracy"] = [
                np.mean(predictions(name, test_matrix) == truth) for name in table.name
            ]
        ids = {"source": _class_numbers(model.classes_, labels)}
        ids["target_source_only"] = predictions(table.name[0], matrix)
        ids["target"] = predictions(search.chosen, matrix)

    classes = pd.Index(as_text(pd.Series(model.classes_)))
    shares = {key: np.bincount(x, minlength=len(classes)) / len(x) for key, x in ids.items()}
    report = Report(search, table, drift, pd.DataFrame(shares, classes), warnings)
    metrics = report.metrics() | {
        "rows": {"source": len(features), "target": len(target), "test": held and len(held[1])},
        "roles": {**roles.to_plain(), "hide": [], "continuous": [], "cuts": {}},
        "domain": domain,
        "seed": seed,
        "seconds": round(time.monotonic() - start),
    }
    return Result("adapt", model, None, metrics, report.summary(), report.page(), expected)


def _test_rows(test: pd.DataFrame, roles: Roles, names: list[str]) -> tuple[Any, pd.Series]:
    labels = test.rename(columns=str).get(roles.label)
    if labels is None or labels.isna().any():
        raise ValueError(f"Every test row must have a label, in the column {roles.label!r}.")
    return selecting.select(test, names), labels


def _class_numbers(classes: np.ndarray, labels: pd.Series) -> np.ndarray:
    """A class that the source lacks gets -1."""
    numbers = reading.class_numbers(classes, labels)
    if (is_unknown := numbers < 0).any():
        count = f"{is_unknown.sum():,} test rows count as errors, for a class that the model lacks"
        warn(f"{count}, such as {labels[is_unknown].iloc[0]!r}.", anonymous=f"{count}.")
    return numbers
