"""Whether new rows hold every group that a folder knows, and leak no more than its target."""

from typing import Any

import numpy as np
import pandas as pd

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import verdict
from kmmd.evidence.leak import Leak, Target, listing
from kmmd.evidence.report.audit import by_nuisance
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict
from kmmd.frames.columns import as_text, numbers_or_text
from kmmd.jobs import migrations
from kmmd.jobs.erasing import search
from kmmd.jobs.erasing.eraser import Eraser
from kmmd.jobs.hiding.assessment import Assessment, Predictions
from kmmd.jobs.hiding.testing import classes_of
from kmmd.jobs.workflow.reading import class_numbers

Figures = dict[str, Any]
#: An eraser's attackers learn here from the new rows alone, and miss more of a leak than those that
#: had the training rows. The interval reaches this much further up (benchmarks/passes_check.py).
UNTAUGHT_REACH = 1.5


def groups_of(metrics: Figures, frame: pd.DataFrame) -> tuple[dict[str, Any], list[str]]:
    """The nuisances that the frame gives, in the folder's terms, and those still to be cut."""
    roles, groups, uncut = metrics["roles"], {}, []
    for name in roles["hide"]:
        if name not in frame or frame[name].isna().all():
            continue
        groups[name] = values = frame[name]
        if name in roles["cuts"]:
            groups[name] = _quarters(values, **roles["cuts"][name])
        elif migrations.lacks_its_cuts(metrics, name, values):
            uncut.append(name)
        else:
            known = [group for nuisance, group, _ in metrics["groups"] if nuisance == name]
            places = class_numbers(np.array(known, object), values)
            groups[name] = np.where(places < 0, as_text(values), np.array([*known, None])[places])
    return groups, uncut


def judge(
    model: Any, metrics: Figures, rows: Rows, frame: pd.DataFrame, labels: np.ndarray | None
) -> tuple[list[Verdict], Figures]:
    """The verdicts on the leak of rows whose features are a matrix, and its figures."""
    max_leak, verdicts = metrics["max_leak"], []
    if lacking := [name for name in metrics["roles"]["hide"] if name not in rows.named]:
        reason = f"The new rows do not give {listing(lacking, repr)}, so its leak is not known."
        verdicts.append(Verdict("undecided", reason))
    if not rows.strata:
        return verdicts or [Verdict("undecided", "The new rows hold one group only.")], {}
    is_eraser = isinstance(model, Eraser)
    like = model.among_like_rows(rows, frame) if is_eraser else _labelled(model, rows, labels)
    if like is None or not like.strata:
        within = listing(list(model.preserved_) or ["cluster"], repr) if is_eraser else "the label"
        reason = f"It would take rows of two groups that are alike in {within} to judge the leak."
        return [*verdicts, Verdict("undecided", reason)], {}
    figures: Figures = {}
    if is_eraser:
        leak = search.measure(model.autoencoder(), like, None)
        leak = leak._replace(high=min(leak.value + UNTAUGHT_REACH * (leak.high - leak.value), 1.0))
        judged = search.judge(leak, max_leak, like, None, model.lost_, not model.preserved_)
    else:
        leak, judged, figures = _judge_codes(model, metrics, like)
    if not lacking:
        verdicts += verdict.unjudged(list(dict.fromkeys(_absent(metrics, like) + like.unjudged())))
    figures |= {"max_leak": max_leak, "leak": leak.value, "leak_interval": [leak.low, leak.high]}
    return [*verdicts, judged], figures


def _quarters(values: pd.Series, names: list[str], borders: list[float]) -> np.ndarray:
    numbers = numbers_or_text(values.infer_objects())
    if numbers.dtype == object:
        raise ValueError(
            f"The hidden column {values.name!r} must hold numbers, as it did in training. "
            f"Received: {values.dropna().iloc[0]!r}"
        )
    places = np.where(np.isnan(numbers), -1, np.searchsorted(borders, numbers))
    return np.array([*names, None])[places]


def _labelled(model: Any, rows: Rows, labels: np.ndarray | None) -> Rows | None:
    """With their classes, if all rows have one or the groups are compared within classes."""
    within = model.within_class
    if labels is None or not hasattr(model, "classes_"):
        return None if within else rows
    ids = np.nan_to_num(labels, nan=-1).astype("int32")
    if (ids < 0).any() and not within:
        return rows
    rows = rows.replace(labels=Categories(ids, model.classes_.tolist()))
    return rows.take(np.flatnonzero(ids >= 0)).compared_within(within)


def _judge_codes(model: Any, metrics: Figures, rows: Rows) -> tuple[Leak, Verdict, Figures]:
    flagging = model.flagging() if hasattr(model, "classes_") else None
    predictions = Predictions.of(model.network_, rows.features, classes_of(model), flagging)
    positive = predictions.favourable_class(rows, metrics.get("positive"))
    assessment = Assessment.of(predictions, rows, positive)
    figures: Figures = {**assessment.figures(), "by_group": by_nuisance(assessment.by_group)}
    figures["positive"] = None if positive is None else str(positive)
    assert assessment.leak
    return assessment.leak, assessment.judge(metrics["max_leak"], rows), figures


def _absent(metrics: Figures, rows: Rows) -> list[Target]:
    """The groups that the folder compared, and that these rows do not."""
    present = {
        (str(stratum.nuisance), str(group), within)
        for stratum in rows.strata
        for group in stratum.groups.names
        for within in (None, str(stratum.within))
    }
    return [Target(*known) for known in metrics["groups"] if tuple(known) not in present]
