"""`kmmd.AdaptiveClassifier`, on shifts whose truth is known."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import tensorflow as tf
from scipy import sparse
from shifts import blobs, table, words
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import estimator_checks_generator

import kmmd
from kmmd.jobs.adapting import fitting, inputs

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
    assert model.pvalue_ < 0.01 and (model.shift_, model.chosen_) == ("features", "adapted")
    assert model.target_shares_ == pytest.approx(np.bincount(TRUTH) / 300, abs=0.03)
    table = model.candidates_
    assert table.name.tolist() == ["source only", "control", "adapted"]
    assert table.chosen.tolist() == (table.mmd_weight > 0).tolist() == [False, False, True]


def test_the_labels_of_target_rows_have_no_part(model):
    domains = np.repeat([3, -2], 300)
    for masked in (np.full(300, np.nan), (TRUTH + 1) % 3):
        other = fit(np.vstack([X, TARGET]), np.r_[Y, masked], sample_domain=domains)
        pd.testing.assert_frame_equal(other.candidates_, model.candidates_)
        np.testing.assert_allclose(other.predict_proba(TARGET), model.predict_proba(TARGET))


def test_a_pickle_holds_no_row_and_no_inner_class(model):
    stored = pickle.dumps(model)
    assert b"kmmd.jobs" not in stored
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


def test_it_does_little_harm_where_the_rule_stays_the_same():
    """First the target is like the source. Then it has more of one class, for a real reason."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 8)) + np.repeat([0, 0, 1], 500)[:, None] * np.eye(8)[0]
    y = x[:, 0] + x[:, 1] + 0.3 * random.normal(size=1500) > 0
    for rows, differ in ((slice(500, 1000), False), (slice(1000, None), True)):
        model = fit(x[:500], y[:500], target=x[rows])
        assert (model.pvalue_ < 0.01) == differ
        loss = plain_accuracy(x[:500], y[:500], x[rows], y[rows]) - model.score(x[rows], y[rows])
        assert loss < (0.05 if differ else 0.01)  # no unlabelled rows can tell this from a drift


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
    monkeypatch.setattr(fitting, "MOST_ROWS", 150)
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
        (X, Y, {"sample_domain": Y - 2}, "several targets, -2, -1"),
        (X, X[:, 0], {"target": X}, "only classifies"),
        (X, Y, {"target": X, "labelled": (X[:9], [0] * 8 + [7])}, "Received: 7 in row 8"),
        (X, Y, {"target": X, "labelled": (X[:3], Y[:3])}, "8 labelled rows"),
        (X, Y, {"labelled": (X, Y)}, "beside a `target`"),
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


def normal(centres, shares, rows, seed, shift=0.0):
    random = np.random.default_rng(seed)
    y = random.choice(len(shares), rows, p=shares)
    return centres[y] + random.normal(size=(rows, centres.shape[1])) + shift, y


@pytest.mark.parametrize(
    ("centres", "shares"),
    [(np.outer([0, 0.25], np.ones(120)), [0.95, 0.05]), (2 * np.eye(4), [0.5, 0.5, 0, 0])],
)
def test_where_only_the_shares_differ_they_are_corrected(centres, shares):
    x, y = normal(centres, np.full(len(shares), 1 / len(shares)), 600, 0)
    target, truth = normal(centres, shares, 600, 1)
    model = fit(x, y, target=target)
    assert model.shift_ == "class shares" and model.target_shares_ == pytest.approx(
        shares, abs=0.06
    )
    assert model.score(target, truth) > plain_accuracy(x, y, target, truth) + 0.03


def test_a_slight_drift_does_not_hide_a_change_of_shares():
    centres, drift = np.outer([0, 0.55], np.ones(30)), np.resize([0.15, -0.15], 30)
    (x, y), (target, truth) = (
        normal(centres, [0.5] * 2, 600, 0),
        normal(centres, [0.95, 0.05], 600, 1, drift),
    )
    model = fit(x, y, target=target)
    assert model.shift_ == "features"
    assert model.score(target, truth) > plain_accuracy(x, y, target, truth) - 0.03


def test_rare_classes_are_kept():
    random, shares = np.random.default_rng(0), [0.49, 0.49, 0.01, 0.01]
    centres, drift = 0.35 * random.normal(size=(4, 120)), 0.5 * random.normal(size=120)
    (x, y), (target, truth) = (
        normal(centres, shares, 2000, 1),
        normal(centres, shares, 2000, 2, drift),
    )
    is_right = fit(x, y, target=target).predict(target) == truth
    assert is_right[truth > 1].mean() > 0.65 and is_right.mean() > 0.95


def test_a_few_labels_mend_what_no_unlabelled_row_could_show():
    """Half of one class has moved next to another, and apart from it only in a new direction."""
    target, is_moved = TARGET.copy(), (TRUTH == 0) & (np.arange(300) % 2 == 0)
    target[is_moved] += X[Y == 2].mean(axis=0) - X[Y == 0].mean(axis=0) + 5 * np.eye(8)[0]
    rows = (unlabelled := fit(X, Y, target=target)).suggest(target, 30)
    assert np.bincount(TRUTH[rows]) == pytest.approx(np.bincount(TRUTH) / 10, abs=3)
    model = fit(X, Y, target=target, labelled=(target[rows], TRUTH[rows]))
    (_, low, high), accuracy = model.labelled_accuracy_, model.score(target, TRUTH)
    assert low <= accuracy <= high and accuracy > unlabelled.score(target, TRUTH) + 0.08
    with pytest.raises(ValueError, match="31 rows cannot be suggested from 30"):
        model.suggest(TARGET[:30], 31)


def test_skadas_conventions(model):
    both, masked = np.vstack([X, TARGET]), np.r_[Y, np.full(300, -1)]
    domains, expected = np.repeat([1.0, -2.0], 300), model.predict(TARGET)
    np.testing.assert_array_equal(fit(both, masked).predict(TARGET), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), kmmd.AdaptiveClassifier(random_state=0))
        pipeline.fit(both, masked, sample_domain=domains)
        np.testing.assert_array_equal(
            pipeline.predict(TARGET, sample_domain=domains[300:]), expected
        )
    with pytest.raises(ValueError, match="is for the target"):
        model.predict(both, sample_domain=domains)


def test_blanks_in_the_target_get_one_warning_and_a_blank_column_is_left_out():
    target = np.where(np.random.default_rng(0).random(TARGET.shape) < 0.05, np.nan, TARGET)
    target[:, 0] = np.nan
    with pytest.warns(kmmd.MMDWarning) as told:
        model = fit(X, Y, target=target)
    assert len(told) == 2 and "Left out" in str(told[0].message) and "'x0'" in str(told[0].message)
    changed = np.c_[100 + TARGET[:, 0], TARGET[:, 1:]]
    np.testing.assert_array_equal(model.predict_proba(changed), model.predict_proba(TARGET))
    assert model.score(TARGET, TRUTH) > 0.9


def overlapping(seed, drift=0.0):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=300)
    return random.normal(size=(300, 5)) + np.outer(2 * y + drift, np.eye(5)[0]), y


def test_labelled_rows_show_a_drift_that_looks_like_other_shares(monkeypatch):
    monkeypatch.setattr(fitting.shift, "features_test", lambda *_: (0.0, 1.0))
    source, (target, truth) = overlapping(0), overlapping(1, drift=1)
    assert fit(*source, target=target).shift_ == "class shares"
    taught = fit(*source, target=target, labelled=(target[:60], truth[:60]))
    assert taught.shift_ == "features" and taught.score(target, truth) > 0.75


def test_copies_of_labelled_rows_count_once():
    source, (target, truth) = overlapping(0), overlapping(1)
    once, thrice = (
        fit(*source, target=target, labelled=(target[rows], truth[rows])).labelled_accuracy_
        for rows in (np.arange(10), np.arange(30) % 10)
    )
    assert once == thrice
    with pytest.raises(ValueError, match="no copies"):
        fit(*source, target=target, labelled=(target[[0] * 10], truth[[0] * 10]))


def test_a_word_of_one_labelled_row_is_not_kept():
    random, y = np.random.default_rng(0), np.arange(400) % 2
    counts = np.c_[random.poisson(0.3 + np.outer(y, np.arange(20) % 2)), np.zeros((400, 2))]
    few = counts[200:230].copy()
    few[0, -1] = 5
    source, target, few = map(sparse.csr_matrix, (counts[:200], counts[200:], few))
    model = fit(source, y[:200], target=target, labelled=(few, y[200:230]))
    unused, own = model.predict_proba(sparse.csr_matrix(np.eye(22)[-2:]))
    np.testing.assert_array_equal(own, unused)


@pytest.mark.parametrize("cells", [1, 5])
def test_a_code_for_missing_values_costs_no_more_than_blanks(cells):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 5))
    y, is_missing = x[:, 0] + x[:, 1] > 0, random.random((2000, cells)) < 0.05
    accuracies = []
    for code in (-999, np.nan):
        source, target = np.split(np.where(is_missing, code, x), 2)
        model = kmmd.AdaptiveClassifier().fit(source, y[:1000], target=target)
        accuracies.append(model.score(target, y[1000:]))
    assert accuracies[0] > accuracies[1] - 0.02 > 0.9
