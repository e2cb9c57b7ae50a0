"""The attackers' own models, against scikit-learn and finite differences."""

import warnings

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import kmmd
from kmmd.evidence.audit import learners

RANDOM = np.random.default_rng(0)
TARGET, WEIGHTS = RANDOM.integers(0, 3, 300), RANDOM.uniform(0.5, 2, 300)
X = RANDOM.normal(size=(300, 4)) + np.eye(4)[TARGET]


@pytest.mark.parametrize("target", [TARGET, TARGET % 2])
def test_the_logistic_regression_gives_a_logit_for_each_category(target):
    expected = LogisticRegression(C=0.1).fit(X, target, WEIGHTS).predict_proba(X)
    layer = learners.logistic_layer(X, target, WEIGHTS, ridge=10)
    scores = X @ layer[:-1] + layer[-1]
    np.testing.assert_allclose(special.softmax(scores, axis=1), expected, atol=1e-6)


def test_a_logistic_regression_that_does_not_converge_does_not_warn():
    x = np.random.default_rng(0).normal(size=(300, 30)) * np.logspace(0, 5, 30)
    with pytest.warns(ConvergenceWarning):
        LogisticRegression(max_iter=200).fit(x, TARGET)
    with warnings.catch_warnings(action="error"):
        assert learners.logistic(x, TARGET)(x).shape == (300, 3)


def test_the_networks_gradient():
    def layers(flat):
        return [flat[:25].reshape(5, 5), flat[25:].reshape(6, 3)]

    def loss(flat):
        logs = special.log_softmax(learners._scores(layers(flat), X), axis=1)
        decay = sum(np.square(layer[:-1]).sum() for layer in layers(flat)) * 1e-2 / 2
        return (decay - WEIGHTS @ logs[np.arange(300), TARGET]) / WEIGHTS.sum()

    flat = RANDOM.normal(size=43) / 2
    found = learners._gradients(layers(flat), X, np.eye(3)[TARGET], WEIGHTS)
    found = np.concatenate([gradient.ravel() for gradient in found])
    np.testing.assert_allclose(found, optimize.approx_fprime(flat, loss), atol=1e-5)


def test_the_rbf_probe_is_as_strong_as_a_flexible_svm():
    x = np.random.default_rng(1).normal(size=(1500, 4))
    groups = np.sin(3 * x[:, 0]) * x[:, 1] > 0
    gentle, flexible = (cross_val_score(SVC(C=c), x, groups).mean() for c in (1, 10))
    assert gentle + 0.03 < flexible < kmmd.audit(x, groups).rbf_probe + 0.01


@pytest.mark.parametrize("linear", ["logistic", "svm"])
def test_no_warning_but_our_own_and_no_filter_is_touched(linear):
    code, groups = np.arange(120)[:, None] // 4 % 2 + 0.0, np.arange(120) // 4
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", kmmd.MMDWarning)
        before = list(warnings.filters)
        assert kmmd.audit(code, groups, linear=linear).leak > 0.3
        assert warnings.filters == before
