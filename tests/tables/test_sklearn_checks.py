"""scikit-learn's own checks. Their tables have a few dozen rows and no group, so none is hidden."""

import os

import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

import kmmd

#: Each fit compiles a network, and all checks together make over a hundred of them.
QUICK = ("init", "cloneable", "tags", "repr", "params", "unfitted", "empty", "complex", "sparse")
QUICK += ("requires_y", "no_nan", "fit2d_1sample", "regression_target", "n_features_in_after")
CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__}-{check.func.__name__}")
    for kind in (kmmd.InvariantClassifier, kmmd.InvariantRegressor)
    for estimator, check in estimator_checks_generator(kind(hide=()))
    if os.environ.get("KMMD_TEST_SLOW") or any(word in check.func.__name__ for word in QUICK)
]


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_check(estimator, check):
    check(estimator)
