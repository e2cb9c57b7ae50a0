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


class _Plain(NamedTuple):
    """The model of the source alone, with what tuning it showed."""

    line: Linear
    ridge: float
    sharpness: float
    some: Domain  # the rows that it was tuned on, encoded
    held_out: np.ndarray  # their logits

    @property
    def candidate(self) -> Candidate:
        accuracy = float(np.mean(self.held_out.argmax(axis=1) == self.some.classes))
        return Candidate(self.line._asdict(), accuracy)


class _Remedy(NamedTuple):
    """What suits one kind of shift."""

    control: Candidate
    adapted: Candidate
    shares: np.ndarray
    is_trusted: bool
    embedded: Sequence[np.ndarray] = ()


def fit(domains: Domains, seed: int) -> Fit:
    _, columns, names, source, target, labelled = domains
    offered = inputs.encodings(columns, [x.x for x in (source, target) if x], source.units)
    tuned_on = source.sample(MOST_ROWS, seed)
    encoding, ridge, held_out = source_model.tune(offered, tuned_on, len(names), seed)
    source = source.with_x(inputs.encode(encoding, source.x))
    target, labelled = (x and x.with_x(inputs.encode(encoding, x.x)) for x in (target, labelled))
    sharpness = source_model.sharpness(held_out, tuned_on.classes)
    line = _scaled(source_model.fit(source, len(names), ridge), sharpness)
    plain = _Plain(line, ridge, sharpness, source.sample(MOST_ROWS, seed), held_out)
    if target is None:
        return Fit(encoding, {SOURCE_ONLY: plain.candidate}, SOURCE_ONLY)

    mmd, pvalue = shift.features_test(source, target, ridge, seed)
    kind, shares = "none", (before := _shares_of(source))
    if _have_shares_moved(plain, target):
        kind, shares = "class shares", shift.likeliest_shares(_chances(plain, target), before)
    line = _with_shares(line, shares, before)
    if pvalue < shift.LEVEL or (
        labelled and shift.labels_refute(special.softmax(line(labelled.x), 1), labelled.classes)
    ):
        kind, remedy = "features", _for_features(plain, source, target, labelled, seed)
    else:
        same = _for_shares(plain, source, labelled, shares, seed)
        shares = class_shares.with_counts(shares, labelled)
        remedy = _Remedy(same, same, shares, kind != "none" or bool(labelled))
    chosen = ADAPTED if remedy.is_trusted else SOURCE_ONLY
    candidates = {SOURCE_ONLY: plain.candidate, CONTROL: remedy.control, ADAPTED: remedy.adapted}
    samples = [x.sample(shift.MOST_ROWS, seed).x for x in (source, target)]
    return Fit(
        encoding, candidates, chosen, kind, mmd, pvalue, remedy.shares, samples, remedy.embedded
    )


def _have_shares_moved(plain: _Plain, target: Domain) -> bool:
    """Whether the target's predicted classes differ from the source's, held out and not.

    The first come from other models, and the second from one that knows its rows. Either alone
    could differ for that reason.
    """
    of_target = plain.line(target.x).argmax(axis=1)[target.firsts]
    return all(
        shift.shares_differ(outputs.argmax(axis=1)[plain.some.firsts], of_target)
        for outputs in (plain.held_out, plain.line(plain.some.x))
    )


def _chances(plain: _Plain, target: Domain) -> np.ndarray:
    """For each target row, the shares of the classes among the source rows predicted like it.

    Unlike the model's own probabilities, these hold however wrong its form is. Each source row is
    predicted held out and not, for the same reason as above.
    """
    predicted = np.r_[plain.held_out, plain.line(plain.some.x)].argmax(axis=1)
    count = plain.held_out.shape[1]
    table = np.full((count, count), 1 / count)  # as one more row of each prediction
    np.add.at(table, (predicted, np.tile(plain.some.classes, 2)), 1)
    return (table / table.sum(axis=1, keepdims=True))[plain.line(target.x).argmax(axis=1)]


def _for_shares(
    plain: _Plain, source: Domain, labelled: Domain | None, shares: np.ndarray, seed: int
) -> Candidate:
    """The plain model under other class shares, which also learns from any labelled rows."""

    def corrected(more: Domain | None) -> Linear:
        if not more:
            return _with_shares(plain.line, shares, _shares_of(source))
        rows = _joined(source, more)
        line = _scaled(source_model.fit(rows, len(shares), plain.ridge), plain.sharpness)
        return _with_shares(line, class_shares.with_counts(shares, more), _shares_of(rows))

    known = _cross_validated(corrected, labelled, seed)
    return plain.candidate._replace(model=corrected(labelled)._asdict(), labelled_accuracy=known)


def _for_features(
    plain: _Plain, source: Domain, target: Domain, labelled: Domain | None, seed: int
) -> _Remedy:
    space = Embedding.of(source, target, seed)
    terms = matching.SPARSE if sparse.issparse(source.x) else matching.DENSE
    models = []
    for own in (terms._replace(mmd=0.0), terms):
        shares, has_moved = class_shares.under_drift(space, source, own, seed)
        shares = class_shares.with_counts(shares, labelled)
        models.append(_adapted(space, source, labelled, shares, own, seed))
    (control, adapted), space = models, space.with_shares(shares)
    is_explained = class_shares.pvalue(space, source, seed) >= shift.LEVEL
    rivals = [control] if is_explained else [plain.candidate, control]
    adapted = _calibrated(adapted, rivals, target.sample(MOST_ROWS, seed).x)

    is_clear = not has_moved or class_shares.are_apart(plain.held_out, plain.some.classes)
    is_trusted = is_clear or bool(labelled)
    predicted = logits((adapted if is_trusted else plain.candidate).model, target.x).argmax(axis=1)
    shares = np.bincount(predicted, minlength=len(shares)) / len(target)
    embedded = [Domain(x).sample(shift.MOST_ROWS, seed).x for x in (space.source, space.target)]
    return _Remedy(control, adapted, shares, is_trusted, embedded if is_trusted else [])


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


def _shares_of(rows: Domain) -> np.ndarray:
    return np.bincount(rows.classes) / len(rows)


def _joined(first: Domain, second: Domain) -> Domain:
    return Domain(inputs.stacked(first.x, second.x), np.r_[first.classes, second.classes])


def _with_shares(line: Linear, shares: np.ndarray, before: np.ndarray) -> Linear:
    """Logits that were learnt under the class shares `before`, for other shares."""
    return line._replace(bias=(line.bias + np.log(shares / before)).astype("float32"))


def _scaled(line: Linear, factor: float) -> Linear:
    return Linear(factor * line.weights, factor * line.bias)
