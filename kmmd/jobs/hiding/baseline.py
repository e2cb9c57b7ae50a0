"""What most people would use in place of hiding: boosted trees, with the hidden columns dropped."""

from collections.abc import Sequence

import numpy as np
import threadpoolctl
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence.rows import Rows
from kmmd.frames import schema
from kmmd.frames.schema import Column


# Their threads would spin for a minute on a busy machine, to save a fraction of a second.
@threadpoolctl.threadpool_limits.wrap(limits=1, user_api="openmp")
def boosted_trees(
    columns: Sequence[Column], training: Rows, new: np.ndarray, seed: int
) -> np.ndarray:
    """The outputs for `new`, a matrix of the columns: one for each class of the training rows."""
    seen = schema.as_matrix(columns, training.features)
    varies = np.array([len(np.unique(values[~np.isnan(values)])) > 1 for values in seen.T])
    is_category = np.array([0 < len(column.vocabulary or ()) < 250 for column in columns])
    seen, new = (
        matrix[:, varies] if varies.any() else np.nan_to_num(matrix) for matrix in (seen, new)
    )
    options = {
        "categorical_features": is_category[varies] if varies.any() else None,
        "random_state": seed,
    }
    if not isinstance(training.labels, Categories):
        trees = HistGradientBoostingRegressor(early_stopping=True, **options)
        return trees.fit(seen, training.target, training.weights).predict(new)[:, None]
    sizes = np.unique(training.target, return_counts=True)[1]
    trees = HistGradientBoostingClassifier(
        max_iter=int(np.clip(2000 // len(sizes), 20, 200)),
        l2_regularization=float(len(sizes) > 2),  # or a rare class's first steps diverge
        early_stopping=bool(sizes.min() >= 2 and sizes.sum() >= 20 * len(sizes)),
        **options,
    )
    return trees.fit(seen, training.target, training.weights).predict_proba(new)
