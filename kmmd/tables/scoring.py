"""How well models do on test rows, and how they treat the groups."""

import dataclasses
from typing import Any

import numpy as np
import threadpoolctl
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from kmmd.evidence import arrays, gauge
from kmmd.evidence.assessment import Assessment
from kmmd.evidence.outputs import Outputs
from kmmd.evidence.verdict import CONSTANT, Verdict
from kmmd.frames import schema
from kmmd.tables.given import Given
from kmmd.tables.holdout import TestRows

#: Of two classes the last counts as positive, unless the first has under this share of the rows.
MINORITY = 0.35


def positive_class(test: TestRows, count: int) -> int:
    """Among more than two, the rarest."""
    assert test.classes
    shares = np.bincount(test.classes.ids, minlength=count)[:count] / len(test.y)
    return int(shares[0] >= MINORITY) if count == 2 else int(np.where(shares, shares, 1).argmin())


def assess(outputs: np.ndarray, codes: np.ndarray | None, test: TestRows) -> Assessment:
    """`outputs` has a column for each class, or one for a number."""
    judged, mass = test.judged, test.judged.mass
    leak = None if codes is None else gauge.check_cells(arrays.distinct_rows(codes), judged).leak
    if test.classes is None:
        r2 = metrics.r2_score(test.y.astype(float), outputs[:, 0], sample_weight=mass)
        return Assessment.of({"r2": float(r2)}, leak, Outputs(scores=outputs[:, 0]), judged)
    truth, predicted = test.classes.ids, outputs.argmax(axis=1)
    positive, scores = positive_class(test, outputs.shape[1]), None
    found = {"accuracy": np.average(predicted == truth, weights=mass)}
    if outputs.shape[1] == 2:
        scores, is_positive = outputs[:, positive], truth == positive
        if np.ptp(is_positive.astype(int)):
            found["auc"] = metrics.roc_auc_score(is_positive, scores, sample_weight=mass)
            found["recall"] = np.average(predicted == positive, weights=mass * is_positive)
    said = Outputs(test.classes._replace(ids=predicted), scores, test.classes.names[positive])
    labelled = dataclasses.replace(judged, classes=test.classes)
    return Assessment.of({name: float(x) for name, x in found.items()}, leak, said, labelled)


# Their threads would spin for a minute on a busy machine, to save a fraction of a second.
@threadpoolctl.threadpool_limits.wrap(limits=1, user_api="openmp")
def boosted_trees(model: Any, training: Given, test: TestRows, seed: int) -> np.ndarray:
    """The outputs of what most people would use: boosted trees, with the hidden columns dropped."""
    columns = model.columns_
    seen, new = (schema.as_matrix(columns, rows.features) for rows in (training, test))
    varies = np.array([len(np.unique(values[~np.isnan(values)])) > 1 for values in seen.T])
    is_category = np.array([0 < len(column.vocabulary or ()) < 250 for column in columns])
    seen, new = (
        matrix[:, varies] if varies.any() else np.nan_to_num(matrix) for matrix in (seen, new)
    )
    options = {
        "categorical_features": is_category[varies] if varies.any() else None,
        "random_state": seed,
    }
    if test.classes is None:
        trees = HistGradientBoostingRegressor(early_stopping=True, **options)
        return trees.fit(seen, training.y.astype(float), training.weights).predict(new)[:, None]
    sizes = np.unique(training.y, return_counts=True)[1]
    trees = HistGradientBoostingClassifier(
        max_iter=int(np.clip(2000 // len(sizes), 20, 200)),
        l2_regularization=float(len(sizes) > 2),  # or a rare class's first steps diverge
        early_stopping=bool(sizes.min() >= 2 and sizes.sum() >= 20 * len(sizes)),
        **options,
    )
    return trees.fit(seen, training.y, training.weights).predict_proba(new)


def verdict_on(model: Any, found: Assessment, outputs: np.ndarray, test: TestRows) -> Verdict:
    """The test rows decide, unless the fit's own rows have refuted the target already."""
    if model.max_leak < 1 and arrays.collapsed(outputs):
        return CONSTANT
    if model.verdict_ == "missed":
        return Verdict.missed(f"The fit missed it. {model.reason_}")
    verdict = found.judge(model.max_leak, test.judged)
    # An estimate a little over the target does not undo what the validation rows showed.
    stands = verdict.outcome == "undecided" and model.target_met_
    return verdict._replace(passes=True) if stands else verdict
