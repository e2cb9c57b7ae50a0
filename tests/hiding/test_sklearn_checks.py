"""scikit-learn's own checks. The first column of each of their tables is hidden."""

import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import estimator_checks_generator

import kmmd

CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__}-{check.func.__name__}")
    for kind in (kmmd.InvariantClassifier, kmmd.InvariantRegressor)
    for estimator, check in estimator_checks_generator(kind(hide=[0]))
]


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_check(estimator, check):
    if check.func.__name__ == "check_transformer_general":
        # It drops one of three columns and wants an error, but an array may lack the hidden ones.
        estimator = clone(estimator).set_params(hide=[0, 1])
    check(estimator)
