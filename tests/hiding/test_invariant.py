"""`InvariantClassifier` and `InvariantRegressor`."""

import pickle

import joblib
import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from helpers import python, tensorflow_only
from people import people
from scipy import special
from sklearn.inspection import permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kmmd

(X, PAY), (NEW, NEW_PAY) = people(4000), people(20_000, 1)


def leak(model):
    return kmmd.certify(model.transform(NEW), NEW["sex"]).worst.true_distance


@pytest.fixture(scope="module")
def fitted():
    return kmmd.InvariantClassifier("sex", 0.06, random_state=0).fit(
        X, np.where(PAY > 0, "hi", "lo")
    )


def test_it_meets_the_target_on_new_rows_and_keeps_what_it_may(fitted):
    truth = np.where(NEW_PAY > 0, "hi", "lo")
    plain = kmmd.InvariantClassifier("sex", 1, random_state=0).fit(pl.from_pandas(X), PAY > 0)
    assert len(plain.candidates_) == 1 and leak(plain) > 0.2 and plain.leak_ > 0.15
    assert fitted.target_met_ and fitted.leak_ <= 0.06 and leak(fitted) < 0.08
    assert fitted.score(NEW, truth) > 0.83
    assert fitted.audit_.leak == fitted.leak_ and fitted.audit_.certificate is None
    passing = fitted.candidates_.query("verdict == 'met'")
    assert passing.chosen[passing.score.idxmax()]
    probability = fitted.predict_proba(NEW)[:, 0]
    for level in np.unique(probability):
        assert np.mean(truth[probability == level] == "hi") == pytest.approx(level, abs=0.05)


def test_new_rows_in_any_form(fitted, tmp_path):
    rows = NEW[:50]
    expected = fitted.predict_proba(rows)
    joblib.dump(fitted, tmp_path / "model")
    for form in (rows.iloc[:, :0:-1], rows.assign(more=1), rows.to_numpy(), rows.to_numpy()[:, 1:]):
        np.testing.assert_array_equal(joblib.load(tmp_path / "model").predict_proba(form), expected)
    for frame in (pl.from_pandas(rows.iloc[:, ::-1]), pa.table(rows.assign(tags=[[1]] * 50))):
        np.testing.assert_array_equal(fitted.predict_proba(frame), expected)
    assert np.isfinite(fitted.predict_proba(rows[:9].assign(town="Paris", member=None))).all()
    with pytest.raises(ValueError, match=r"lacks the column 'job'.*'Job'"):
        fitted.predict(rows.rename(columns={"job": "Job"}))
    with pytest.raises(ValueError, match=r"'past pay' must hold finite.*'much' in row 0"):
        fitted.predict(rows.assign(**{"past pay": "much"}))


@tensorflow_only
def test_the_export_takes_raw_columns_without_kmmd(fitted, tmp_path):
    rows = NEW[:200].assign(job=lambda t: t.job.cat.rename_categories({"nurse": "pilot"}))
    fitted.export(tmp_path / "served")
    rows.drop(columns="sex").to_parquet(tmp_path / "rows.parquet")
    np.savez(tmp_path / "expected.npz", fitted.predict_proba(rows), fitted.transform(rows))
    script = """
import sys
sys.modules["kmmd"] = None
import numpy as np, pandas as pd, tensorflow as tf
rows = pd.read_parquet("rows.parquet")
columns = {name: rows.pop(name).astype(object).fillna("").tolist() for name in ("job", "town")}
columns |= {name: values.to_numpy("float32") for name, values in rows.items()}
columns = {name: tf.constant(values) for name, values in columns.items()}
probabilities, codes = np.load("expected.npz").values()
model = tf.saved_model.load("served")
np.testing.assert_allclose(model.serve(columns), probabilities, atol=1e-4)
np.testing.assert_array_equal(model.features(columns), codes)
"""
    python("-c", script, cwd=tmp_path)


def test_the_regressor_on_an_array_with_a_continuous_nuisance():
    def array(table):
        return np.c_[
            table["past pay"],
            table["Hours/week"].fillna(0.9),
            table["Hours/week"].fillna(0.9) + table.member,
        ]

    table, pay = people(16_000, 2)  # ten cells for four groups take this many rows to pass
    model = kmmd.InvariantRegressor([2], 0.1, random_state=0).fit(array(table), 1000 + 50 * pay)
    assert model.target_met_ and model.score(array(NEW), 1000 + 50 * NEW_PAY) > 0.55
    assert kmmd.certify(model.transform(array(NEW)), array(NEW)[:, 2]).worst.true_distance < 0.125


def test_many_classes_within_which_a_real_leak_is_hidden():
    def draw(rows, seed):
        random = np.random.default_rng(seed)
        y, site = random.integers(0, 3, rows), random.integers(0, 2, rows)
        x = 1.5 * np.eye(3)[y] + random.normal(size=(rows, 3))
        x[site == 1] *= 0.4  # where one site's readings are faint, it gets the default class
        return x + np.outer(site, [0.8, 0, 0]), y, site

    model = kmmd.InvariantClassifier(max_leak=0.1, within_class=True, random_state=0)
    (x, y, site), (new, truth, sites) = draw(9000, 0), draw(30_000, 1)
    model.fit(x, y, nuisance=site)
    found = kmmd.certify(model.transform(new), sites, labels=truth).worst.true_distance
    assert model.candidates_.leak[0] > 0.1 and found < 0.1 and model.target_met_
    assert model.score(new, truth) > 0.65 and model.transform(new).shape == (30_000, 2)


def test_ranking_a_rare_class_with_weights_in_a_pipeline():
    """The weights hide the site's effect in half of the rows, so only they can show the leak."""

    def draw(rows, seed):
        random = np.random.default_rng(seed)
        skill, noise = random.normal(size=(2, rows))
        site, counts = random.integers(0, 2, (2, rows))
        hours = noise + 1.5 * (site == counts)
        y = random.random(rows) < special.expit(1.5 * skill + hours - 5.5)
        return np.c_[skill, hours], y, site, np.where(counts, 1, 0.02)

    (x, y, site, weights), (new, truth, sites, new_weights) = draw(48_000, 0), draw(60_000, 1)
    with sklearn.config_context(enable_metadata_routing=True):
        model = kmmd.InvariantClassifier(objective="ranking", random_state=0)
        model.set_fit_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        chances = pipeline.fit(x, y, nuisance=site, sample_weight=weights).predict_proba(new)[:, 1]
    found = kmmd.certify(pipeline.transform(new), sites, sample_weight=new_weights)
    assert model.candidates_.leak[0] > 0.2 and found.worst.true_distance < 0.06
    assert len(np.unique(chances)) >= 8 and model.target_met_ and truth.mean() < 0.06
    assert roc_auc_score(truth, chances, sample_weight=new_weights) > 0.82
    assert np.average(chances - truth, weights=new_weights) == pytest.approx(0, abs=0.006)


def test_where_nothing_leaks_nothing_is_lost_and_few_rows_are_told():
    """One group has 11 rows, whose noise must not cost any accuracy."""
    random = np.random.default_rng(0)
    x, status = random.normal(size=(1500, 3)), np.r_[[3] * 11, random.integers(0, 3, 1489)]
    model = kmmd.InvariantClassifier(max_leak=0.05, random_state=0)
    with pytest.warns(kmmd.MMDWarning, match="finer than the validation rows can resolve"):
        model.fit(x, x[:, 0] + 0.3 * x[:, 1] > 1.3, nuisance=status)
    scores = model.candidates_.score
    assert model.verdict_ == "undecided" and "would settle it" in model.reason_
    assert scores[model.candidates_.chosen].item() >= scores[0] > 0.97
    new = random.normal(size=(100_000, 3))
    assert model.score(new, new[:, 0] + 0.3 * new[:, 1] > 1.3) > 0.985


def test_a_fitted_estimator_keeps_no_rows_and_displays_at_once(fitted):
    copy = pickle.loads(pickle.dumps(fitted))
    arrays = keras.tree.flatten({key: vars(copy)[key] for key in vars(copy) if key != "history_"})
    assert max(len(array) for array in arrays if isinstance(array, np.ndarray)) <= 8
    assert "InvariantClassifier" in copy._repr_html_() and "audit_" not in vars(copy)
    assert copy.audit_.sizes == fitted.audit_.sizes and sum(copy.audit_.sizes.values()) == 1320


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"hide": ["Sex"]}, "Did you mean 'sex'"),
        ({"sex": "f"}, {}, "'sex' must hold at least two groups"),
        ({"sex": np.arange(4000)}, {}, "name it as continuous"),
        ({"sex": X.sex.where(X.index < 7)}, {}, "'sex' is known in too few rows"),
        ({}, {"continuous": "sex"}, "one number in each row"),
        ({}, {"max_leak": 3}, "`max_leak`"),
        ({}, {"objective": "auc"}, "accuracy, ranking"),
    ],
)
def test_bad_input(change, options, message):
    with pytest.raises(ValueError, match=message):
        kmmd.InvariantClassifier(**{"hide": "sex", **options}).fit(X.assign(**change), PAY > 0)


@pytest.mark.filterwarnings("error::kmmd.MMDWarning")
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.where(PAY > 0, "yes", "no"), "copy of the label"),
        (pd.Series(range(4000)).map("P{}".format), "looks like an id"),
    ],
)
def test_suspect_columns_are_told_before_training(column, message):
    with pytest.raises(kmmd.MMDWarning, match=f"'extra'.*{message}"):
        kmmd.InvariantClassifier("sex").fit(X.assign(extra=column), PAY > 0)


@pytest.mark.parametrize(
    ("y", "given", "message"),
    [
        (PAY > 0, {"sample_weight": -PAY}, "not negative"),
        (PAY > 0, {"sample_weight": X["Hours/week"].abs()}, "nan in row"),
        (PAY > 0, {"sample_weight": 0 * PAY}, "all are zero"),
        (PAY > 0, {"nuisance": X.member[:9]}, "each of the 4000 rows"),
        (np.digitize(PAY, [0, 1]), {}, "needs two classes"),
    ],
)
def test_bad_arguments_of_fit(y, given, message):
    with pytest.raises(ValueError, match=message):
        kmmd.InvariantClassifier("sex", objective="ranking").fit(X, y, **given)


def test_a_refused_refit_leaves_the_model_as_it_was(fitted):
    model = pickle.loads(pickle.dumps(fitted))
    with pytest.raises(ValueError, match="two groups"):
        model.fit(X.assign(sex="f"), np.where(PAY > 0, "a", "b"))
    np.testing.assert_array_equal(model.predict(NEW[:50]), fitted.predict(NEW[:50]))


def test_a_column_that_is_newly_blank_is_refused_or_counted(fitted):
    with pytest.raises(ValueError, match="'past pay' is blank in all 50 rows"):
        fitted.predict(NEW[:50].assign(**{"past pay": np.nan}))
    with pytest.warns(
        kmmd.MMDWarning, match="In 3 of the 3 rows of X, the column 'past pay' is blank"
    ):
        fitted.predict(NEW[:3].assign(**{"past pay": np.nan}))


def test_permutation_importance_finds_the_column_that_decides(fitted):
    truth = np.where(NEW_PAY[:500] > 0, "hi", "lo")
    means = permutation_importance(fitted, NEW[:500], truth, n_repeats=1).importances_mean
    assert NEW.columns[means.argmax()] == "past pay" and means[0] == 0


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
def test_searches_split_the_nuisances_with_the_rows():
    x, y, nuisance = X[["past pay", "job"]][:200], PAY[:200] > 0, X[["sex", "member"]][:200]
    model = kmmd.InvariantClassifier(max_leak=1, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {"levels": [2]}, cv=2, refit=False, error_score="raise")
        expected = search.fit(x, y, nuisance=nuisance).cv_results_["split0_test_score"][0]
    model.set_params(levels=2)
    options = {"cv": 2, "return_estimator": True, "error_score": "raise"}
    runs = cross_validate(model, x, y, params={"nuisance": dict(nuisance)}, **options)
    assert runs["test_score"][0] == expected > 0.75
    assert set(runs["estimator"][0].audit_.nuisances) == {"sex", "member"}
