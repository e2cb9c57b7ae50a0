"""scikit-learn's own checks. Their tables have a few dozen rows and no group, so none is hidden."""

import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

import kmmd

CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__}-{check.func.__name__}")
    for kind in (kmmd.InvariantClassifier, kmmd.InvariantRegressor)
    for estimator, check in estimator_checks_generator(kind(hide=()))
]


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_check(estimator, check):
    check(estimator)
