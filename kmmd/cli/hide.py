"""`kmmd hide`."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from kmmd.backend import backend
from kmmd.cli import hide_report
from kmmd.cli.hide_report import Findings
from kmmd.evidence import auditing, certificate, nuisances
from kmmd.frames import schema
from kmmd.frames.columns import as_text
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, respelt, split_names
from kmmd.support import files
from kmmd.support.warning import MMDWarning, warn
from kmmd.tables import InvariantClassifier, saving, splitting
from kmmd.tables.network import Predictor

#: Without --test, this share of the rows is set aside before anything else is done.
TEST_SHARE = 0.2
LEAST_ROWS = 100
MOST_CLASSES = 100


class Labelled(NamedTuple):
    frame: pd.DataFrame  # the features and the hidden columns
    labels: pd.Series


def run(
    file: Path,
    label: str,
    hide: str | None,
    continuous: str | None,
    ignore: str | None,
    test: Path | None,
    output: Path,
    max_leak: float,
    within_class: bool,
    seed: int,
    hints: Hints,
) -> int:
    start = time.monotonic()
    backend.require_tensorflow(ValueError("kmmd hide needs KERAS_BACKEND=tensorflow."))
    results = saving.results(output)
    results.check()
    named = [label, *split_names(hide), *split_names(continuous), *split_names(ignore)]
    source = TableFile(file, named, hints)
    label, cut, ignored = source.find(label), source.find_all(continuous), source.find_all(ignore)
    hidden = list(dict.fromkeys(source.find_all(hide) + cut))
    _check_roles(label, hidden, ignored)
    table = source.read(source.others(ignored), [label, *hidden])
    given = _labelled(table, label)
    _check_labels(file, given.labels, table[label])
    if test:
        training, held = given, _test_rows(test, hints, table, label, hidden)
    else:
        training, held = _set_aside(given, hidden, cut, seed)

    model = InvariantClassifier(
        hidden, max_leak, continuous=cut, within_class=within_class, random_state=seed, verbose=True
    )
    groups = {
        name: held.frame[name] if name in cut else nuisances.as_names(held.frame[name])
        for name in hidden
    }
    options: dict[str, Any] = {"continuous": cut, "labels": held.labels if within_class else None}
    certificate.certify(np.zeros(len(held.labels)), groups, **options)  # refuses before training
    with files.reserved(output), results.writing() as scratch:
        folder = scratch[0].parent
        with _also_recorded() as caught:
            model.fit(*training)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MMDWarning)  # the same again
            plain = clone(model).set_params(max_leak=1).fit(*training)
        code, plain_code = model.transform(held.frame), plain.transform(held.frame)
        predictions = model.predict(held.frame)
        findings = Findings(
            model=model,
            test=str(test.name) if test else None,
            training_rows=len(training.labels),
            labels=held.labels.to_numpy(),
            predictions=predictions,
            plain_predictions=plain.predict(held.frame),
            audit=auditing.audit(code, groups, **options, predictions=predictions, seed=seed),
            plain_audit=auditing.audit(plain_code, groups, **options, seed=seed),
            certificate=certificate.certify(code, groups, **options),
            gaps=hide_report.gaps_of(groups, cut, predictions, held.labels),
            warnings=caught,
        )
        saving.write(
            folder, saving.Saved(Predictor(model.model_, model.columns_), model.classes_.tolist())
        )
        seconds = round(time.monotonic() - start)
        files.write_json(folder / "metrics.json", {**findings.metrics(), "seconds": seconds})
        (folder / "report.html").write_text(findings.page(), "utf-8")
    print(
        f"\n{findings.summary()}\nWrote {output / 'report.html'}, with metrics.json and the model "
        "beside it."
    )
    return int(not findings.target_met)


@contextlib.contextmanager
def _also_recorded() -> Iterator[list[str]]:
    """Warnings are shown at once, and kept for the report."""
    caught: list[str] = []
    show = warnings.showwarning

    def record(message: Any, category: type[Warning], *more: Any, **named: Any) -> None:
        caught.extend([str(message)] if category is MMDWarning else [])
        show(message, category, *more, **named)

    with warnings.catch_warnings():
        warnings.simplefilter("always", MMDWarning)
        warnings.showwarning = record
        yield caught


def _check_roles(label: str, hidden: list[str], ignored: list[str]) -> None:
    if not hidden:
        raise ValueError("--hide must name at least one column.")
    if label in hidden + ignored:
        raise ValueError(f"The column {label!r} is the label, and cannot be hidden or ignored too.")
    if both := [name for name in hidden if name in ignored]:
        raise ValueError(f"The column {both[0]!r} cannot be both hidden and ignored.")


def _labelled(table: pd.DataFrame, label: str) -> Labelled:
    return Labelled(
        table.drop(columns=label), pd.Series(as_text(table[label]), table.index, name=label)
    )


def _check_labels(path: Path, labels: pd.Series, as_read: pd.Series) -> None:
    if labels.nunique() < 2:
        raise ValueError(
            f"The label {as_read.name!r} must have two classes or more. Received: one class"
        )
    if len(labels) < LEAST_ROWS:
        raise ValueError(
            f"{path} has {len(labels)} rows, too few to judge a leak. Give {LEAST_ROWS} or more."
        )
    if labels.nunique() > MOST_CLASSES or nuisances.is_fractional(as_read.to_numpy()):
        raise ValueError(
            f"The label {as_read.name!r} must hold classes, {MOST_CLASSES} at most. Received: "
            f"{labels.nunique():,} values. To predict a quantity, use kmmd.InvariantRegressor."
        )


def _test_rows(
    path: Path, hints: Hints, given: pd.DataFrame, label: str, hidden: list[str]
) -> Labelled:
    training, columns = _labelled(given, label), schema.infer(given)
    table = TableFile(path, list(given), hints).read(columns, [label, *hidden])
    schema.as_matrix(columns, table)  # refuses text among numbers before training
    for column in columns:
        if column.kind == "text":
            table[column.name] = respelt(table[column.name], given[column.name].unique())
    frame, labels = _labelled(table, label)
    if unknown := sorted(set(labels) - set(training.labels)):
        message = (
            f"{path} has the class {unknown[0]!r}, and the training rows have only "
            f"{sorted(set(training.labels))[:10]}."
        )
        if len(unknown) == labels.nunique():
            raise ValueError(message)
        warn(message)
    seen = pd.util.hash_pandas_object(training.frame.astype(str), index=False)
    repeated = pd.util.hash_pandas_object(frame.astype(str), index=False).isin(seen).mean()
    if repeated > 0.99 and seen.nunique() > len(seen) / 2:
        raise ValueError(
            f"The rows of {path} are training rows too, so they can certify nothing. Leave out "
            "--test."
        )
    return Labelled(frame, labels)


def _set_aside(
    given: Labelled, hidden: list[str], cut: list[str], seed: int
) -> tuple[Labelled, Labelled]:
    groups = nuisances.read({n: given.frame[n] for n in hidden}, len(given.labels), cut)
    strata = [found.ids for found in groups.values()]
    training, held = splitting.split(len(given.labels), TEST_SHARE, strata, seed)
    return Labelled(given.frame.iloc[training], given.labels.iloc[training]), Labelled(
        given.frame.iloc[held], given.labels.iloc[held]
    )
