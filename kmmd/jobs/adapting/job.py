"""`kmmd.adapt`: fit an `AdaptiveClassifier` on two frames, and show what it did."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence.rows import Rows
from kmmd.jobs.adapting import predicting
from kmmd.jobs.adapting.classifier import AdaptiveClassifier
from kmmd.jobs.adapting.domains import LEAST_ROWS, Domain, target_features
from kmmd.jobs.adapting.fitting import Fit
from kmmd.jobs.adapting.report import Report
from kmmd.jobs.workflow import population, reading, screening, splitting
from kmmd.jobs.workflow.result import Result
from kmmd.jobs.workflow.roles import Names, Roles, as_pandas
from kmmd.jobs.workflow.splitting import digests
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
    labelled: Any = None,
    suggest: int | None = None,
    test: Any = None,
    seed: int = 0,
) -> Result:
    """Train a classifier on labelled rows, for a target domain whose rows have no labels.

    >>> import pandas as pd
    >>> y = np.arange(400) % 2
    >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    >>> source, target = rows[:200].add(6 * y[:200], axis=0), rows[200:].add(6 * y[200:], axis=0)
    >>> result = kmmd.adapt(source.assign(y=y[:200]), target + 4, label="y")
    >>> result.metrics["shift"], result.metrics["columns_that_differ"]
    ('features', ['a', 'b'])

    Args:
        source: A frame of pandas, Polars or Arrow, with the label.
        target: A frame with the source's features. Its label, if it has one, is never read.
        label: The column to predict.
        domain: A column of `source` that tells several sources apart.
        ignore: Columns that are no features, such as an id.
        units: A column that ties related rows together, such as a patient's id. It is read in each
            frame that has it.
        labelled: A frame of 8 or more rows of the target with their label, to learn from.
        suggest: The number of target rows to pick for labelling. Their positions, from 0, are
            `metrics["to_label"]`, and `save` writes them to `to_label.csv`.
        test: Labelled rows of the target, which only score the models.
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
        seen = _source(roles)
        target = as_pandas("target", target, roles.features)
        filled = np.flatnonzero(target.notna().any(axis=1))
        new = _of_target("target", target.iloc[filled] if len(filled) else target, roles, seen)
        few, held = (
            None if frame is None else _with_labels(name, frame, roles, seen)
            for name, frame in (("labelled", labelled), ("test", test))
        )
        if suggest is not None and checks.count("suggest", suggest) > len(new):
            raise ValueError(
                f"{suggest:,} rows cannot be suggested from {len(new):,}. Ask for fewer."
            )
        # Sets of copies must not pass for the user's word on who is who.
        source_rows, target_rows = (
            x if roles.units else replace(x, units=None) for x in (seen, new)
        )
        fit = model.fit_rows(source_rows, target_rows, few)
        tested = _on_test_rows(model, fit, _without(held, few)) if held else None
    expected, columns = new.take(new.firsts).x, model.columns_
    summary = population.summarise(columns, population.sample(columns, seen.take(seen.firsts).x))
    drift = population.drift(columns, summary, population.sample(columns, expected))
    with collected(shown=False):  # the fit has told of any blanks
        predicted = _predictions(model, fit, new)
        to_label = filled[_to_label(model, new, few, suggest)].tolist() if suggest else None
    truth = reading.class_numbers(model.classes_, pd.Series(seen.classes))
    report = Report(model, fit, truth, predicted, tested, drift, warnings)
    counts = {"source": seen, "target": new, "labelled": few, "test": tested and tested[0]}
    metrics = report.metrics() | {
        "to_label": to_label,
        "rows": {name: None if rows is None else len(rows) for name, rows in counts.items()},
        "roles": {**roles.to_plain(), "hide": [], "continuous": [], "cuts": {}},
        "domain": domain,
        "seed": seed,
        "seconds": round(time.monotonic() - start),
    }
    return Result("adapt", model, None, metrics, report.summary(), report.page(), expected)


def _source(roles: Roles) -> Domain:
    labels = roles.frame[roles.label]
    if labels.isna().all():
        raise ValueError(f"The source has no labels: its column {roles.label!r} is empty.")
    ids, names = pd.factorize(labels)
    (rows,) = roles.rows(lambda _: Categories(ids, names.tolist()))
    screening.check_features(rows)
    rows = _with_units(rows)
    sources = rows.named[roles.hidden[0]].ids if roles.hidden else None
    whole = Domain(rows.features, labels.to_numpy(), rows.units, sources)
    if rows.target.max() > len(rows) / 2 or not rows.target.any():
        return whole  # the estimator says what is wrong with such labels
    return whole.take(reading.rows_of_shared_classes(rows.labels, splitting.people(rows)))


def _with_units(rows: Rows) -> Rows:
    """With the user's units, or else with sets of copies. A product would chain all customers."""
    return splitting.with_copies(rows) if rows.units is None else rows


def _of_target(name: str, frame: Any, roles: Roles, source: Domain) -> Domain:
    if not len(frame := as_pandas(name, frame).rename(columns=str)):
        raise ValueError(f"The {name} has no rows.")
    features = target_features(roles.layout, list(source.x), frame)
    rows = Rows.read(None, len(frame), units=frame.get(roles.units)).replace(features=features)
    domain = Domain(features, units=_with_units(rows).units)
    if len(domain) >= LEAST_ROWS and len(domain.firsts) < LEAST_UNITS:
        raise ValueError(
            f"The rows of the {name} come from under {LEAST_UNITS} units, and what is saved "
            "would describe them."
        )
    return domain


def _with_labels(name: str, frame: Any, roles: Roles, source: Domain) -> Domain:
    labels = as_pandas(name, frame).rename(columns=str).get(roles.label)
    if labels is None or labels.isna().any():
        raise ValueError(f"Every {name} row must have a label, in the column {roles.label!r}.")
    rows = _of_target(f"{name} table", frame, roles, source)
    return Domain(rows.x, labels, rows.units)


def _to_label(model: AdaptiveClassifier, target: Domain, few: Domain | None, count: int) -> Any:
    """The suggested rows, but for those that are labelled already."""
    is_labelled = np.isin(digests(target.x), digests(few.x) if few else [])
    rows = model.suggest(target.x, min(count + is_labelled.sum(), len(target)))
    return rows[~is_labelled[rows]][:count]


def _without(test: Domain, labelled: Domain | None) -> Domain:
    """The test rows that the model has not learnt from."""
    if labelled and (is_seen := np.isin(digests(test.x), digests(labelled.x))).any():
        warn(f"{is_seen.sum():,} test rows equal a labelled row, and are left out.")
        test = test.take(np.flatnonzero(~is_seen))
    if len(test) < LEAST_UNITS:
        raise ValueError(f"Give {LEAST_UNITS} test rows at least, beside any labelled ones.")
    return test


def _predictions(model: AdaptiveClassifier, fit: Fit, rows: Domain) -> dict[str, np.ndarray]:
    matrix = model.read_rows(rows.x)
    return {
        name: predicting.probabilities(fit.encoding, each.model, matrix).argmax(axis=1)
        for name, each in fit.candidates.items()
    }


def _on_test_rows(
    model: AdaptiveClassifier, fit: Fit, rows: Domain
) -> tuple[Domain, dict[str, np.ndarray]]:
    """The rows with the numbers of their classes, and each candidate's predictions."""
    truth = reading.class_numbers(model.classes_, rows.classes)
    if (is_unknown := truth < 0).any():
        count = f"{is_unknown.sum():,} test rows count as errors, for a class that the model lacks"
        warn(f"{count}, such as {rows.classes[is_unknown].iloc[0]!r}.", anonymous=f"{count}.")
    return Domain(rows.x, truth, rows.units), _predictions(model, fit, rows)
