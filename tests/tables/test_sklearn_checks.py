"""scikit-learn's own checks. Their tables have a few dozen rows and no group, so none is hidden."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import kmmd


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
@parametrize_with_checks([kmmd.InvariantClassifier(hide=()), kmmd.InvariantRegressor(hide=())])
def test_check(estimator, check):
    check(estimator)
