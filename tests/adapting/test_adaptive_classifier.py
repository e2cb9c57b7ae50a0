"""`kmmd.AdaptiveClassifier`, on shifts whose truth is known."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse
from shifts import blobs, table, words
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import estimator_checks_generator

import kmmd
from kmmd.jobs.adapting import candidates, inputs

X, Y = blobs()
TARGET, TRUTH = blobs(shift=0.6, seed=1)


def fit(*arguments, **named):
    return kmmd.AdaptiveClassifier(random_state=0).fit(*arguments, **named)


def plain_accuracy(source, y, target, truth):
    return LogisticRegression().fit(source, y).score(target, truth)


@pytest.fixture(scope="module")
def model():
    return fit(X, Y, target=TARGET)


def test_it_adapts_and_predicts_rows_that_it_never_saw(model):
    new, truth = blobs(1000, shift=0.6, seed=2)
    assert plain_accuracy(X, Y, new, truth) < 0.8 and model.score(new, truth) > 0.97
    chances = model.predict_proba(new)
    np.testing.assert_allclose(model.predict_proba(new[:1]), chances[:1], atol=1e-3)
    assert chances[np.arange(1000), truth].mean() > 0.95
    assert model.pvalue_ < 0.01
    found = model.candidates_
    assert found.name[found.chosen].tolist() == [model.chosen_]
    assert found.name[0] == "source only" and (found.mmd_weight > 0).tolist().count(True) == 2


def test_the_labels_of_target_rows_have_no_part(model):
    domains = np.repeat([3, -2], 300)
    for masked in (np.full(300, np.nan), (TRUTH + 1) % 3):
        other = fit(np.vstack([X, TARGET]), np.r_[Y, masked], sample_domain=domains)
        pd.testing.assert_frame_equal(other.candidates_, model.candidates_)
        np.testing.assert_allclose(other.predict_proba(TARGET), model.predict_proba(TARGET))


def test_a_pickle_holds_no_row_and_no_inner_class(model):
    stored = pickle.dumps(model)
    assert b"kmmd.jobs.adapting" not in stored
    values = np.vstack([X, TARGET]).ravel()
    assert not any(x.tobytes() in stored for x in values[::7])
    assert sum(x.tobytes() in stored for x in values.astype("float32")[::7]) == 0
    np.testing.assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))


def test_other_class_shares_in_the_target():
    target, truth = blobs(shares=(10, 1, 1), shift=0.6, seed=1)
    assert plain_accuracy(X, Y, target, truth) < 0.6
    assert fit(X, Y, target=target).score(target, truth) > 0.95


def test_several_sources_are_each_moved_by_themselves():
    other, labels = blobs(shift=-1, shares=(1, 3, 1), seed=3)
    x, y, sources = np.vstack([X, other]), np.r_[Y, labels], np.repeat([0, 1], 300)
    order = np.random.default_rng(0).permutation(600)
    model = fit(x[order], y[order], target=TARGET, sample_domain=sources[order])
    assert model.score(TARGET, TRUTH) > 0.97


def test_it_does_no_harm_where_the_rule_stays_the_same():
    """First the target is like the source. Then it has more of one class, for a real reason."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 8)) + np.repeat([0, 0, 1], 500)[:, None] * np.eye(8)[0]
    y = x[:, 0] + x[:, 1] + 0.3 * random.normal(size=1500) > 0
    for rows, differ in ((slice(500, 1000), False), (slice(1000, None), True)):
        model = fit(x[:500], y[:500], target=x[rows])
        assert (model.pvalue_ < 0.01) == differ
        assert (
            model.score(x[rows], y[rows])
            > plain_accuracy(x[:500], y[:500], x[rows], y[rows]) - 0.015
        )


def test_wide_sparse_counts_gain_from_the_words_of_the_target_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MOST_KEPT", 200)
    (source, y), (target, _), (new, truth) = words(), words(own=1, seed=1), words(own=1, seed=2)
    model = fit(sparse.coo_array(source), y, target=target)
    assert plain_accuracy(source, y, new, truth) < 0.72 and model.score(new, truth) > 0.85
    model.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served").serve(new.toarray().astype("float32"))
    np.testing.assert_allclose(served, model.predict_proba(new), atol=1e-3)
    with pytest.raises(ValueError, match="5999 features"):
        model.predict(new[:, 1:])


def test_more_rows_than_are_judged_or_fit_in_a_block(monkeypatch):
    monkeypatch.setattr(candidates, "MOST_JUDGED", 150)
    monkeypatch.setattr(inputs, "BLOCK", 128)
    assert fit(X, Y, target=TARGET).score(TARGET, TRUTH) > 0.97


FRAME = table().drop(columns="y")


@pytest.mark.parametrize(
    ("x", "y", "named", "message"),
    [
        (X, Y, {"target": X[:, 1:]}, "target must have the source's 8 columns. Received: 7"),
        (sparse.csr_matrix(X), Y, {"target": X[:, 1:]}, "source's 8 columns"),
        (FRAME, Y, {"target": FRAME.drop(columns="b")}, "target must have.*lacks the column 'b'"),
        (X, Y, {"target": X[:0]}, "target has no rows"),
        (FRAME, Y, {"target": FRAME[:0]}, "target has no rows"),
        (X, Y, {"target": X[:3]}, "10 rows at least"),
        (X, None, {"target": X}, "source has no labels"),
        (X, Y * np.nan, {"target": X}, "source has no labels"),
        (X, 0 * Y - 1, {"target": X}, "two classes at least"),
        (X, Y[1:], {"target": X}, "each of the 300 rows"),
        (X, Y, {"sample_domain": 0 * Y - 1}, "source has no rows"),
        (X, Y, {"sample_domain": Y - 1, "target": X}, "given twice"),
        (X, Y, {"sample_domain": Y.astype(str)}, "whole numbers"),
    ],
)
def test_bad_input(x, y, named, message):
    with pytest.raises(ValueError, match=message):
        fit(x, y, **named)


def test_a_class_with_one_row_and_a_missing_target_are_named():
    with pytest.warns(kmmd.MMDWarning, match="left out of training.*: 7"):
        model = fit(X, np.r_[7, Y[1:]], target=TARGET)
    assert model.classes_.tolist() == [0, 1, 2] and model.score(TARGET, TRUTH) > 0.95
    with pytest.warns(kmmd.MMDWarning, match="no target rows"):
        assert fit(X, Y).candidates_.name.tolist() == ["source only"]


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=check.func.__name__)
        for estimator, check in estimator_checks_generator(kmmd.AdaptiveClassifier())
    ],
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
