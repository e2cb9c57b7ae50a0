"""Whether a model still does its job on new rows. Each function returns its objections."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from kmmd.evidence import arrays
from kmmd.evidence.leak import LEAST_TO_JUDGE, listing
from kmmd.evidence.rates import wilson
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import CONSTANT, Verdict
from kmmd.frames import schema
from kmmd.frames.schema import Column
from kmmd.jobs.workflow import population, reading
from kmmd.support.anonymity import are_enough
from kmmd.support.warning import warn

#: The chance that each test says "missed" of rows that are within its margin.
LEVEL = 0.005
#: The accuracy, the AUC or R² may fall by this much, and by what chance explains beyond that.
SCORE_MARGIN = 0.03
#: A larger fall than this is no pass, even where chance could explain it.
LARGE_FALL = 0.2
#: With a skewed label, R² on fewer rows is often far off, and seems surer than it is.
LEAST_FOR_R2 = 200
#: The share flagged may differ from its rate by this part of the rate, or of the rest.
RATE_MARGIN = 1 / 3
#: A column is blank in nearly every row if under this share of the rows have a known value.
LEAST_KNOWN = 0.1
_NAMES = {"accuracy": "The accuracy", "auc": "The AUC", "r2": "R²"}
_Z = stats.norm.isf(LEVEL)


class _Score(NamedTuple):
    value: float
    error: float  # its standard error
    rows: float  # the number of independent rows that it is worth


def labels_of(model: Any, given: pd.Series | None) -> np.ndarray | None:
    """Each row's number, or its place among the model's classes, with NaN where it has none."""
    if given is None or given.isna().all() or not hasattr(model, "score"):
        return None
    labels, is_known = np.full(len(given), np.nan), given.notna().to_numpy()
    if not is_known.all():
        warn(f"{(~is_known).sum():,} of the new rows have no label, and are not scored.")
    if not hasattr(model, "classes_"):
        labels[is_known] = reading.numbers(given[is_known])
        return labels
    ids = reading.class_numbers(model.classes_, given[is_known])
    if (is_stray := ids < 0).any():
        strays = listing(given[is_known][is_stray].astype(str).unique().tolist(), repr)
        if is_stray.mean() > 0.1:
            raise ValueError(
                f"The label {given.name!r} must hold the model's classes, "
                f"{listing(model.classes_.tolist(), repr)}. Received: {strays}"
            )
        count = f"{is_stray.sum():,} new rows count as errors, for a class that the model lacks"
        warn(f"{count}: {strays}.", anonymous=f"{count}.")
    labels[is_known] = ids
    return labels


def blank_columns(columns: Sequence[Column], summary: Any, matrix: np.ndarray) -> list[Verdict]:
    """Those with a known value in nearly no row, and in under half as many as before."""
    before = [float(column.is_complete or bool(column.vocabulary)) for column in columns]
    before = population.known_shares(columns, summary) if summary else before
    blank = []
    for column, values, share in zip(columns, matrix.T, before, strict=True):
        known = np.mean(~schema.is_unknown(column, values))
        if known < LEAST_KNOWN and wilson(known, len(values), _Z)[1] < share / 2:
            blank.append(column.name)
    reason = f"Nearly every row is blank in {listing(blank, repr)}, or has a value that is new."
    return [Verdict("undecided", reason)] if blank else []


def judge(
    model: Any, metrics: dict[str, Any], rows: Rows, labels: np.ndarray | None
) -> tuple[list[Verdict], dict[str, Any]]:
    """The objections to a model's predictions, and their figures."""
    if not hasattr(model, "score"):  # an eraser
        return [CONSTANT] if arrays.collapsed(np.nan_to_num(rows.features)) else [], {}
    predicted, scores = _outputs(model, rows.features)
    units = np.arange(len(rows)) if rows.units is None else rows.units
    mass = rows.sample_weight / np.bincount(units)[units]
    count, verdicts = _mean(predicted, mass, units).rows, []
    figures: dict[str, Any] = {"predictions": {}}
    if hasattr(model, "classes_"):
        shares = np.bincount(predicted, mass, len(model.classes_)) / mass.sum()
        figures["predictions"] = dict(zip(map(str, model.classes_), shares.tolist(), strict=True))
    else:
        figures["mean_prediction"] = float(np.average(predicted, weights=mass))
    if rate := metrics.get("rate"):
        flagged, usual = (x["predictions"][str(model.positive_)] for x in (figures, metrics))
        verdicts += _judge_rate(flagged, sorted([rate, usual]), count)
    is_decision = hasattr(model, "classes_") and metrics.get("objective") != "ranking"
    if not np.ptp(predicted if is_decision else scores):
        name = str(model.classes_[predicted[0]]) if is_decision else None
        verdicts.append(_judge_constant(metrics["predictions"].get(name, 0.5), count))
    if labels is None or not are_enough(is_known := ~np.isnan(labels) & (mass > 0), units):
        return verdicts, figures
    labels, predicted, scores, mass, units = (
        x[is_known] for x in (labels, predicted, scores, mass, units)
    )
    measured = _scores(model, labels, predicted, scores, mass, units)
    for name, score in measured.items():
        figures[name] = score.value
        verdicts += _judge_fall(name, score, metrics)
    if (
        name := {"ranking": "auc", "regression": "r2"}.get(metrics.get("objective", ""))
    ) and name not in measured:
        reason = f"{_NAMES[name]} is not known, since nearly all the new labels are alike."
        verdicts.append(Verdict("undecided", reason))
    if "accuracy" in measured and metrics.get("accuracy") is None:
        verdicts += _judge_against_guessing(measured["accuracy"], labels, predicted, mass)
    return verdicts, figures


def _outputs(model: Any, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number or the place of its class, and that number or its last class's chance."""
    if not hasattr(model, "classes_"):
        (predicted,) = model.some_columns(matrix, ["prediction"])
        return predicted, predicted
    names = ["prediction", f"probability_{model.classes_[-1]}"]
    predicted, chances = model.some_columns(matrix, names)
    return pd.Index(model.classes_).get_indexer(predicted), chances


def _mean(values: np.ndarray, mass: np.ndarray, units: np.ndarray) -> _Score:
    shares = mass / mass.sum()
    mean = float(np.average(values, weights=mass))
    error = np.linalg.norm(np.bincount(units, shares * (values - mean)))
    return _Score(mean, float(error), float(1 / np.sum(np.bincount(units, shares) ** 2)))


def _scores(
    model: Any,
    labels: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray,
    mass: np.ndarray,
    units: np.ndarray,
) -> dict[str, _Score]:
    """Each is the mean of every row's influence on it, which gives its standard error too."""
    if not hasattr(model, "classes_"):
        errors, spreads = (
            (labels - predicted) ** 2,
            (labels - np.average(labels, weights=mass)) ** 2,
        )
        variance = np.average(spreads, weights=mass)
        if not variance:
            return {}
        lost = np.average(errors, weights=mass) / variance
        return {"r2": _mean(1 - lost - (errors - lost * spreads) / variance, mass, units)}
    result, is_last = {"accuracy": _mean(labels == predicted, mass, units)}, labels == 1
    if len(model.classes_) == 2 and are_enough(is_last, units) and are_enough(~is_last, units):
        # A row's placement is the share of the other class that it is rightly ranked against.
        ranks = np.unique(scores, return_inverse=True)[1]
        steps = [np.bincount(ranks, mass * side) / (mass @ side) for side in (~is_last, is_last)]
        under = [(np.cumsum(step) - step / 2)[ranks] for step in steps]
        placements = np.where(is_last, under[0], 1 - under[1])
        auc, share = np.average(under[0], weights=mass * is_last), mass @ is_last / mass.sum()
        influence = (placements - auc) / np.where(is_last, share, 1 - share)
        result["auc"] = _mean(auc + influence, mass, units)
    return result


def _judge_fall(name: str, now: _Score, metrics: dict[str, Any]) -> list[Verdict]:
    if (before := metrics.get(name)) is None or now.value >= before - SCORE_MARGIN:
        return []
    fall = before - SCORE_MARGIN - now.value
    error = now.error * (1 + now.rows / metrics["rows"]["test"]) ** 0.5  # of the test rows too
    if name == "r2":  # its error grows with the loss, so the losses' logarithms are compared
        fall, error = -np.log1p(-fall / (1 - now.value)), error / (1 - now.value)
    reason = f"{_NAMES[name]} has fallen from {before:.3f} to {now.value:.3f}"
    if fall > _Z * error and now.rows >= (LEAST_FOR_R2 if name == "r2" else LEAST_TO_JUDGE):
        return [Verdict("missed", f"{reason}.")]
    if fall > _Z * error or before - now.value > LARGE_FALL:
        return [Verdict("undecided", f"{reason}, though chance could explain that.")]
    return []


def _judge_against_guessing(
    accuracy: _Score, labels: np.ndarray, predicted: np.ndarray, mass: np.ndarray
) -> list[Verdict]:
    """For a folder that has no accuracy to compare with."""
    shares = np.bincount(predicted, mass) / mass.sum()
    guessing = sum(x * np.average(labels == i, weights=mass) for i, x in enumerate(shares))
    if accuracy.value - _Z * accuracy.error > guessing:
        return []
    reason = f"The accuracy is {accuracy.value:.3f}, and guessing would give {guessing:.3f}."
    return [Verdict("undecided", reason)]


def _judge_rate(flagged: float, rates: list[float], rows: float) -> list[Verdict]:
    """`rates` are the stated one and training's, which differ where many rows are equal."""
    low, high = (
        x + sign * RATE_MARGIN * min(x, 1 - x) for x, sign in zip(rates, (-1, 1), strict=True)
    )
    if low <= flagged <= high:
        return []
    reason = f"The model flags {flagged:.1%} of the rows, and not {low:.1%} to {high:.1%}"
    least, most = wilson(flagged, rows, _Z)
    if least > high or most < low:
        return [Verdict("missed", f"{reason} as its rate demands.")]
    return [Verdict("undecided", f"{reason}, though chance could explain that.")]


def _judge_constant(usual_share: float, rows: float) -> Verdict:
    if usual_share**rows < LEVEL:
        return CONSTANT
    return Verdict("undecided", "The model gives all these rows one prediction.")
