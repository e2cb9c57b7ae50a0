"""`InvariantClassifier` and `InvariantRegressor`."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import python, tensorflow_only
from people import people
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kmmd
from kmmd.engine.estimate import Plan
from kmmd.engine.methods.cells import OverCells
from kmmd.engine.methods.exact import Exact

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
    assert plain.weight_ == 0 and leak(plain) > 0.2 and plain.leak_ > 0.15
    assert fitted.target_met_ and fitted.leak_ <= 0.06 and leak(fitted) < 0.11
    assert fitted.score(NEW, truth) > 0.83 and fitted.weight_ > 0
    assert fitted.audit_.leak < 0.1 and fitted.audit_.certificate is None
    probability = fitted.predict_proba(NEW)[:, 0]
    for level in np.unique(probability):
        assert np.mean(truth[probability == level] == "hi") == pytest.approx(level, abs=0.1)


def test_new_rows_in_any_form(fitted, tmp_path):
    rows = NEW[:50]
    expected = fitted.predict_proba(rows)
    joblib.dump(fitted, tmp_path / "model")
    for form in (rows.iloc[:, :0:-1], rows.assign(more=1), rows.to_numpy(), rows.to_numpy()[:, 1:]):
        np.testing.assert_array_equal(joblib.load(tmp_path / "model").predict_proba(form), expected)
    for frame in (pl.from_pandas(rows.iloc[:, ::-1]), pa.table(rows.assign(tags=[[1]] * 50))):
        np.testing.assert_array_equal(fitted.predict_proba(frame), expected)
    assert np.isfinite(fitted.predict_proba(rows.assign(town="Paris", member=None))).all()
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

    model = kmmd.InvariantRegressor([2], 0.1, random_state=0).fit(array(X), 1000 + 50 * PAY)
    assert model.target_met_ and model.score(array(NEW), 1000 + 50 * NEW_PAY) > 0.55
    assert kmmd.certify(model.transform(array(NEW)), array(NEW)[:, 2]).worst.true_distance < 0.16


def test_many_classes_within_which_to_hide():
    x, y = load_digits(return_X_y=True)
    model = kmmd.InvariantClassifier(-1, within_class=True, random_state=0)
    with pytest.warns(kmmd.MMDWarning, match="finer than|chance could explain"):
        model.fit(np.c_[x, np.arange(len(x)) % 2][:1400], y[:1400])
    assert model.score(x[1400:], y[1400:]) > 0.75 and model.transform(x).shape == (len(x), 4)
    assert model.weight_ < 50  # the group is pure noise, in some 40 validation rows of each class


def test_a_target_finer_than_the_rows_can_resolve_is_told():
    with pytest.warns(kmmd.MMDWarning, match="finer than the validation rows can resolve"):
        kmmd.InvariantClassifier("sex", 0.02, random_state=0).fit(X[:300], PAY[:300] > 0)


def test_in_a_pipeline_and_a_search():
    x = np.random.default_rng(0).normal(size=(200, 3))
    pipeline = make_pipeline(StandardScaler(), kmmd.InvariantClassifier([2], 1, random_state=0))
    search = GridSearchCV(pipeline, {"invariantclassifier__levels": [3]}, cv=2, refit=False)
    assert search.fit(x, x[:, 0] > 0).cv_results_["mean_test_score"][0] > 0.85


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"hide": ["Sex"]}, "Did you mean 'sex'"),
        ({"sex": "f"}, {}, "'sex' must hold at least two groups"),
        ({"sex": np.arange(4000)}, {}, "name it as continuous"),
        ({"sex": X.sex.where(X.index != 7)}, {}, "`sex`.*row 7"),
        ({}, {"continuous": "sex"}, "one number in each row"),
        ({}, {"max_leak": 3}, "`max_leak`"),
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


def test_the_penalty_adds_up_cells_in_place_of_rows(monkeypatch):
    used, estimate = set(), Plan.estimate

    def watched(plan, *arguments, **options):
        used.add(plan.estimator)
        return estimate(plan, *arguments, **options)

    monkeypatch.setattr(Plan, "estimate", watched)
    kmmd.InvariantClassifier("sex", 0.5, random_state=0).fit(X[:300], PAY[:300] > 0)
    assert used == {OverCells(Exact.UNBIASED, 4)}
