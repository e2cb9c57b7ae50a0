"""One fit: the kind of shift, and then the one model that suits it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from kmmd.evidence.rates import Probe
from kmmd.jobs.adapting import class_shares, embedding, inputs, matching, shift, source_model
from kmmd.jobs.adapting.domains import Domain, Domains
from kmmd.jobs.adapting.embedding import Embedding, Features
from kmmd.jobs.adapting.inputs import Encoding
from kmmd.jobs.adapting.matching import Linear, Terms
from kmmd.jobs.adapting.predicting import Model, logits

SOURCE_ONLY, CONTROL, ADAPTED = "source only", "control", "adapted"
#: Settings and class shares are worked out on this many rows of each domain at most.
MOST_ROWS = 2000
#: The labelled rows of the target weigh this share of the source's in all, and have these folds.
LABELLED_SHARE, LABELLED_FOLDS = 0.5, 10


class Candidate(NamedTuple):
    model: Model
    source_accuracy: float  # on held-out rows
    labelled_accuracy: Probe | None = None  # by cross-validation
    mmd_weight: float = 0.0


class Fit(NamedTuple):
    """What a fit found. With no target, it is the source-only model alone."""

    encoding: Encoding
    candidates: dict[str, Candidate]
    chosen: str
    shift: str | None = None
    mmd: float | None = None  # from the nearest mixture of the source's classes
    pvalue: float | None = None
    shares: np.ndarray | None = None  # of the classes in the target
    samples: Sequence[Any] = ()  # the inputs of some rows of each domain
    embedded: Sequence[np.ndarray] = ()  # their components, if the features have shifted

    def table(self) -> pd.DataFrame:
        rows = [
            (name, each.mmd_weight, each.source_accuracy, name == self.chosen)
            for name, each in self.candidates.items()
        ]
        return pd.DataFrame(rows, columns=["name", "mmd_weight", "source_accuracy", "chosen"])


def fit(domains: Domains, seed: int) -> Fit:
    _, columns, names, source, target, labelled = domains
    offered = inputs.encodings(columns, [x.x for x in (source, target) if x], source.units)
    some, count = source.sample(MOST_ROWS, seed), len(names)
    encoding, ridge, held_out = source_model.tune(offered, some, count, seed)
    source = source.with_x(inputs.encode(encoding, source.x))
    target, labelled = (x and x.with_x(inputs.encode(encoding, x.x)) for x in (target, labelled))
    accuracy = float(np.mean(held_out.argmax(axis=1) == some.classes))
    sharpness = source_model.sharpness(held_out, some.classes)
    plain = Candidate(
        _scaled(source_model.fit(source, count, ridge), sharpness)._asdict(), accuracy
    )
    if target is None:
        return Fit(encoding, {SOURCE_ONLY: plain}, SOURCE_ONLY)

    mmd, pvalue = shift.features_test(source, target, ridge, seed)
    kind, before, embedded = "none", np.bincount(source.classes) / len(source), []
    outputs, shares = logits(plain.model, target.x), before
    if shift.shares_differ(held_out.argmax(1)[some.firsts], outputs.argmax(1)[target.firsts]):
        kind, shares = "class shares", shift.likeliest_shares(special.softmax(outputs, 1), before)
    unlabelled = _with_shares(Linear(**plain.model), shares, before)
    if pvalue < shift.LEVEL or (
        labelled
        and shift.labels_refute(special.softmax(unlabelled(labelled.x), 1), labelled.classes)
    ):
        kind, space = "features", Embedding.of(source, target, seed)
        terms = matching.SPARSE if sparse.issparse(source.x) else matching.DENSE
        models = []
        for own in (terms._replace(mmd=0.0), terms):
            shares, has_moved = class_shares.under_drift(space, source, own, seed)
            shares = class_shares.with_counts(shares, labelled)
            models.append(_adapted(space, source, labelled, shares, own, seed))
        (control, adapted), space = models, space.with_shares(shares)
        is_explained = class_shares.pvalue(space, source, seed) >= shift.LEVEL
        rivals = [control] if is_explained else [plain, control]
        adapted = _calibrated(adapted, rivals, target.sample(MOST_ROWS, seed).x)
        is_clear = not has_moved or class_shares.are_apart(held_out, some.classes)
        if is_clear or labelled:
            outputs = logits(adapted.model, target.x)
            embedded = [
                Domain(x).sample(shift.MOST_ROWS, seed).x for x in (space.source, space.target)
            ]
        shares = np.bincount(outputs.argmax(axis=1), minlength=count) / len(target)
    else:

        def corrected(more: Domain | None) -> Linear:
            if not more:
                return unlabelled
            rows = _joined(source, more)
            line = _scaled(source_model.fit(rows, count, ridge), sharpness)
            seen = np.bincount(rows.classes) / len(rows)
            return _with_shares(line, class_shares.with_counts(shares, more), seen)

        known = _cross_validated(corrected, labelled, seed)
        control = adapted = Candidate(corrected(labelled)._asdict(), accuracy, known)
        shares, is_clear = class_shares.with_counts(shares, labelled), kind == "class shares"
    chosen = ADAPTED if is_clear or labelled else SOURCE_ONLY
    candidates = {SOURCE_ONLY: plain, CONTROL: control, ADAPTED: adapted}
    samples = [x.sample(shift.MOST_ROWS, seed).x for x in (source, target)]
    return Fit(encoding, candidates, chosen, kind, mmd, pvalue, shares, samples, embedded)


def _adapted(
    space: Embedding,
    source: Domain,
    labelled: Domain | None,
    shares: np.ndarray,
    terms: Terms,
    seed: int,
) -> Candidate:
    """The model for shifted features or, at an MMD weight of 0, its control."""
    space, count = space.with_shares(shares), len(shares)
    features = Features.of(space, seed)
    source = source.with_x(features.source)
    if labelled:
        components = labelled.x @ space.projection - space.offset
        expanded = embedding.expanded(components, space.slack, features.landmarks)
        labelled = labelled.with_x(expanded @ features.whitening)

    def fitted(rows: Domain, more: Domain | None, others: np.ndarray) -> Linear:
        classes = matching.weighted_classes(rows.classes, count)
        if more:
            mass = LABELLED_SHARE * len(rows) / len(more)
            classes = np.vstack([classes, mass * np.eye(count, dtype="float32")[more.classes]])
            rows = _joined(rows, more)
        return matching.fit(rows.x, classes, others, features.roughness, terms)

    some, few = source.sample(MOST_ROWS, seed), Domain(features.target).sample(MOST_ROWS, seed).x
    held_out = source_model.held_out(lambda rows: fitted(rows, None, few), some, seed)
    sharpness = source_model.sharpness(held_out, some.classes, matching.class_mass(some.classes))
    before, balanced = (
        np.bincount(source.classes, mass) / len(source)
        for mass in (None, matching.class_mass(source.classes))
    )

    line = _scaled(fitted(source, labelled, features.target), sharpness)
    if not labelled:  # which would show the target's shares by themselves
        line = _with_shares(line, class_shares.believed(shares, before), balanced)
    model: Model = {key: getattr(space, key) for key in ("projection", "offset", "slack")}
    model |= {"landmarks": features.landmarks, "bias": line.bias}
    model["weights"] = features.whitening @ line.weights
    accuracy = float(np.mean(held_out.argmax(axis=1) == some.classes))
    known = _cross_validated(lambda more: fitted(some, more, few), labelled, seed)
    return Candidate(model, accuracy, known, terms.mmd)


def _calibrated(adapted: Candidate, rivals: list[Candidate], target: Any) -> Candidate:
    """The candidate with a mean confidence of the accuracy that is expected on the target.

    A model that learns from its own predictions is sure of them, right or wrong. Without labelled
    rows, it is expected to do as on the source where the others agree, and elsewhere to guess.
    """
    outputs, *others = (logits(each.model, target) for each in (adapted, *rivals))
    agreement = np.mean([outputs.argmax(axis=1) == other.argmax(axis=1) for other in others])
    expected = agreement * adapted.source_accuracy + (1 - agreement) / outputs.shape[1]
    if known := adapted.labelled_accuracy:
        expected = (known.low + known.high) / 2  # which is never quite 1

    def error(factor: float) -> float:
        return abs(special.softmax(factor * outputs, axis=1).max(axis=1).mean() - expected)

    factor = float(optimize.minimize_scalar(error, bounds=(0.01, 2)).x)
    line = _scaled(Linear(adapted.model["weights"], adapted.model["bias"]), factor)
    return adapted._replace(model=adapted.model | line._asdict())


def _cross_validated(
    fitted: Callable[[Domain], Linear], labelled: Domain | None, seed: int
) -> Probe | None:
    if not labelled:
        return None
    outputs = source_model.held_out(fitted, labelled, seed, LABELLED_FOLDS)
    is_right = outputs.argmax(axis=1) == labelled.classes
    return Probe.among(is_right, np.ones(len(labelled)), labelled.unit_ids)


def _joined(first: Domain, second: Domain) -> Domain:
    return Domain(inputs.stacked(first.x, second.x), np.r_[first.classes, second.classes])


def _with_shares(line: Linear, shares: np.ndarray, before: np.ndarray) -> Linear:
    """Logits that were learnt under the class shares `before`, for other shares."""
    return line._replace(bias=(line.bias + np.log(shares / before)).astype("float32"))


def _scaled(line: Linear, factor: float) -> Linear:
    return Linear(factor * line.weights, factor * line.bias)
