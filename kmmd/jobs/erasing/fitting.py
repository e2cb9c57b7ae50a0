"""One fit, from the rows that were read to the attributes of the fitted eraser."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kmmd.evidence import copies, gauge, verdict
from kmmd.evidence.leak import Leak
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict
from kmmd.frames import schema
from kmmd.frames.schema import Column
from kmmd.jobs.erasing import clusters, preserving, search
from kmmd.jobs.erasing.autoencoder import Autoencoder
from kmmd.jobs.erasing.candidates import LEAST_ROWS, Candidates
from kmmd.jobs.erasing.clusters import Clusters
from kmmd.jobs.erasing.preserving import Preserved
from kmmd.jobs.erasing.search import Search, Trial
from kmmd.jobs.erasing.training import finest_groups
from kmmd.jobs.workflow import screening, splitting
from kmmd.support import anonymity, checks
from kmmd.support.progress import progress

#: Attackers learn most from the validation rows, so they need a large share of a small table.
VALIDATION_SHARE, MOST_VALIDATION_ROWS = 0.3, 8000
MOST_GROUPS = 1000
KEPT_APART = (
    " To hide more would merge clusters of the data. To judge the leak among like rows, name a "
    "column in `preserve`, or set `preserve_clusters=True`. With `preserve_clusters=False` they "
    "may be merged."
)
TOO_FEW = f" A network needs {LEAST_ROWS} training rows."


def fit(options: Any, rows: Rows, names: Sequence[str], seed: int) -> dict[str, Any]:
    """`options` is the estimator, and `names` the columns of the rows' frame to preserve."""
    max_leak = checks.share("max_leak", options.max_leak)
    weight = checks.number("weight", options.weight, zero=True)
    width = None if options.units is None else checks.count("units", options.units)
    if names and options.preserve_clusters:
        raise ValueError("`preserve_clusters` is for rows with no label. Give it or `preserve`.")
    are_numbers = {name: preserving.holds_numbers(rows.features[name]) for name in names}
    rows = splitting.with_copies(rows)
    columns = _numeric_columns(rows.features.drop(columns=names), splitting.people(rows))
    parts = _parts(rows, are_numbers, options.validation_fraction, seed)
    matrices = _matrices(columns, parts)
    candidates = Candidates(parts[0].replace(features=matrices[0]), weight, seed)
    learnt: dict[str, Any] = {"columns": columns, "preserved_": are_numbers}
    if not rows.named:
        whole = candidates.input.encoder.width
        model = candidates.input.first(checks.count("units", width or whole, most=whole))
        learnt |= {"clusters_": None, "lost_": [], "advice_": ""}
        return learnt | _figures(model, candidates.rows, None, verdict.NOTHING_HIDDEN, [])

    found, is_unasked = None, not names and not options.preserve_clusters
    if not names and options.preserve_clusters is not False:
        found = clusters.find(candidates.rows, candidates.components, seed)
        found = clusters.main_ones(found, candidates.rows) if is_unasked else found
    (seen, known), (held, truth) = (
        with_preserved(part.replace(features=matrix), part.features, are_numbers, found)
        for part, matrix in zip(parts, matrices, strict=True)
    )
    # Where the clusters alone leak far too much, any code that met the target would merge them.
    uneven = _leak_of_classes(seen) if is_unasked else 0
    if not is_unasked or (uneven > max_leak + 2 * search.MOST_LOSS and not _uncompared(held)):
        candidates.compare_within(known)
    else:
        held = held.over_all_classes()
    require_groups(held, list(known), "The validation rows")

    with progress(0, "codes tried", shown=options.verbose) as bar:
        bar.bar_format = "{desc}: {n} in {elapsed}{postfix}"

        def tell(trial: Trial) -> None:
            bar.set_postfix_str(f"{trial.width} units leak {trial.leak.value:.2f}", False)
            bar.update()

        known = preserving.take(known, candidates.places)
        finder = Search(candidates, held, known, truth, max_leak, tell)
        chosen = finder.best(width)
    leak, judged, model = chosen.leak, finder.verdict(chosen, not names), chosen.autoencoder
    if held.classes and is_unasked:
        held, training = held.over_all_classes(), finder.training.over_all_classes()
        leak = search.measure(model, held, training)
        judged = search.judge(leak, max_leak, held, training, chosen.lost, False)
    are_kept_apart = is_unasked and (uneven > max_leak or any(t.lost for t in finder.trials))
    advice = KEPT_APART if are_kept_apart else ""
    advice += TOO_FEW if len(parts[0]) < LEAST_ROWS else ""
    reason = f"{judged.reason} That is on the validation rows.{'' if judged.is_met else advice}"
    judged = Verdict(judged.verdict, reason)
    learnt |= {"clusters_": found, "lost_": chosen.lost, "advice_": advice}
    return learnt | _figures(model, held, leak, judged, finder.table(chosen))


def with_preserved(
    rows: Rows, frame: pd.DataFrame, are_numbers: Mapping[str, bool], found: Clusters | None
) -> tuple[Rows, Preserved]:
    """Rows whose features are a matrix, with the classes of the frame's columns or of clusters."""
    preserved = preserving.read(frame, are_numbers)
    if found:
        preserved = {"cluster": clusters.assign(found, rows.features, finest_groups(rows))}
    like = preserved if found else preserving.filled(preserved, rows.features)
    return preserving.compared_within(rows, like), preserved


def _numeric_columns(features: pd.DataFrame, units: np.ndarray | None) -> list[Column]:
    if not features.shape[1]:
        raise ValueError("X must have a column beside the hidden and the preserved ones.")
    columns = schema.infer(features, units)
    if text := [column.name for column in columns if column.vocabulary is not None]:
        raise ValueError(
            f"The column {text[0]!r} holds text, and an eraser takes numbers. Hide it, preserve "
            "it, or leave it out (--ignore or --features)."
        )
    schema.as_matrix(columns, features)  # names a bad value's own row
    return columns


def _parts(rows: Rows, are_numbers: Mapping[str, bool], share: Any, seed: int) -> Sequence[Rows]:
    """The training rows and, if anything is hidden, the validation rows."""
    parts: Sequence[Rows] = [rows]
    columns = rows.features.shape[1] - len(are_numbers)
    if rows.named and len(rows) > columns:
        screening.check_groups(rows, MOST_GROUPS)
        rows = preserving.compared_within(rows, preserving.read(rows.features, are_numbers))
        require_groups(rows, list(are_numbers), "The rows")
        share = min(VALIDATION_SHARE, MOST_VALIDATION_ROWS / len(rows)) if share is None else share
        parts = splitting.split(splitting.in_own_order(rows), share, seed)
    parts = [splitting.without_heavy_units(parts[0]), *parts[1:]]
    if len(parts[0]) <= columns:
        raise ValueError(
            f"X has too few rows for its {columns:,} columns: {len(rows):,} "
            "sample(s). Unless the training rows outnumber the columns, any code can hide a group "
            "on those rows alone. Give more rows, or reduce the columns first, as with PCA."
        )
    return [part.replace(labels=None, within_class=False) for part in parts]


def require_groups(rows: Rows, preserved: list[str], subject: str) -> None:
    for name in _uncompared(rows):
        if not rows.classes:
            raise ValueError(
                f"{subject} hold one group of {name!r} only, so they can show no leak. Give more "
                "rows, or more units, of the small groups."
            )
        raise ValueError(
            f"{subject} that are alike in the preserved {' and '.join(map(repr, preserved))} are "
            f"always of one group of the hidden {name!r}. To keep the one is to keep the other, so "
            "nothing can be erased. Give rows of two groups that share a known value."
        )


def _uncompared(rows: Rows) -> set[Any]:
    """The nuisances of which no class holds two groups."""
    return rows.named.keys() - {stratum.nuisance for stratum in rows.strata}


def pooled(parts: Sequence[Rows]) -> tuple[np.ndarray, np.ndarray | None]:
    """The parts' matrices as one, and its people. A value that one part shares is then not lone."""
    matrix = np.concatenate([part.features for part in parts])
    each = [splitting.people(part) for part in parts]
    units = None
    if any(own is not None for own in each):  # parts may number theirs alike
        numbers = [
            np.arange(len(x)) if own is None else own for x, own in zip(parts, each, strict=True)
        ]
        units = np.concatenate([len(parts) * own + place for place, own in enumerate(numbers)])
    if parts[0].has_given_units:
        return matrix, units
    ids = np.concatenate([part.group_ids for part in parts]) if parts[0].named else None
    return matrix, copies.people(matrix, units, ids)


def _matrices(columns: list[Column], parts: Sequence[Rows]) -> list[np.ndarray]:
    """The numbers to learn from and to judge by, with the first part's means for missing values."""
    given, people = pooled(
        [x.replace(features=schema.as_matrix(columns, x.features)) for x in parts]
    )
    matrix, seen = anonymity.without_lone_values(given, people), len(parts[0])
    if matrix is not given:
        matrix[seen:] = anonymity.to_judge_by(given, people)[seen:]
    for column in np.flatnonzero(np.isnan(matrix).any(axis=0)):
        is_blank = np.isnan(matrix[:, column])
        if anonymity.are_enough(~is_blank[:seen], None if people is None else people[:seen]):
            matrix[is_blank, column] = np.nanmean(matrix[:seen, column])
        else:
            matrix[:, column] = 0
    return np.split(matrix, [seen])[: len(parts)]


def _leak_of_classes(rows: Rows) -> float:
    """What a row's class alone tells of its group."""
    return (
        gauge.check_cells(rows.target + 1, rows.over_all_classes()).leak.value if rows.labels else 0
    )


def _figures(
    model: Autoencoder, rows: Rows, leak: Leak | None, judged: Verdict, trials: list[Any]
) -> dict[str, Any]:
    return {
        "arrays_": model.arrays(),
        "units_": model.encoder.width,
        "kept_": model.kept(rows),
        "leak_": leak.value if leak else math.nan,
        "leak_interval_": (leak.low, leak.high) if leak else (math.nan, math.nan),
        "verdict_": judged.verdict,
        "reason_": judged.reason,
        "target_met_": judged.is_met,
        "trials_": pd.DataFrame(trials),
    }
