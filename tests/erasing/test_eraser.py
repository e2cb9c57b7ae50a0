"""`Eraser`. One fixture trains a network; the other rows need only a linear code."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import tensorflow as tf
import threadpoolctl
from embeddings import shifted, stretched, table
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kmmd
from kmmd.frames.selecting import as_frame
from kmmd.jobs.erasing import fitting


def leak_of_spread(code, site):
    """An attacker of our own, which reads each group's mean and covariance."""
    pairs = np.c_[code, (code[:, :, None] * code[:, None, :]).reshape(len(code), -1)]
    model = LogisticRegression(max_iter=300).fit(pairs[::2], site[::2])
    return 2 * model.score(pairs[1::2], site[1::2]) - 1


@pytest.fixture(scope="module")
def trained():
    x, site, _ = stretched(2000, 0)
    return kmmd.Eraser(max_leak=0.25, random_state=0).fit(x, nuisance=site)


@pytest.fixture(scope="module")
def linear():
    return kmmd.Eraser(["site"], 0.25, random_state=0).fit(table(1500))


def test_it_hides_what_no_linear_code_can_on_new_rows(trained):
    x, site, topic = stretched(4000, 1)
    code = trained.transform(x)
    assert trained.verdict_ == "met" and trained.leak_ <= 0.25
    assert leak_of_spread(x, site) > 0.8 and leak_of_spread(code, site) < 0.25
    assert LogisticRegression().fit(code, topic).score(code, topic) > 0.9
    first, chosen = trained.trials_[:3], trained.trials_.query("chosen").iloc[0]
    assert list(first.encoder) == ["input", "linear", "correction"]
    assert set(first.verdict[:2]) == {"missed"}
    assert (chosen.encoder, chosen.units, chosen.leak) == ("network", code.shape[1], trained.leak_)


def test_kept_is_what_a_linear_map_restores_within_groups(trained):
    x, site, _ = stretched(4000, 2)
    code = trained.transform(x)
    x, code = (a - pd.DataFrame(a).groupby(site).transform("mean").to_numpy() for a in (x, code))
    errors = x - LinearRegression().fit(code, x).predict(code)
    assert trained.kept_ == pytest.approx(1 - np.sum(errors**2) / np.sum(x**2), abs=0.05)


def test_a_shift_costs_one_direction_and_the_other_columns_come_back(linear):
    new = table(2000, 1)
    code = linear.transform(new.drop(columns="site"))
    restored = linear.inverse_transform(code)
    assert code.shape == (2000, 5) and linear.verdict_ == "met"
    assert linear.kept_ == pytest.approx(5 / 6, abs=0.04)
    assert np.abs(restored - new.iloc[:, :6].to_numpy())[:, 1:].mean() < 0.05
    np.testing.assert_allclose(pdist(code[:20]), pdist(restored[:20]), rtol=1e-4)
    assert restored[:, 0].mean() == pytest.approx(2, abs=0.2)
    assert leak_of_spread(restored, new.site.to_numpy()) < 0.1


def test_columns_go_by_name_and_arrays_may_lack_the_hidden_ones(linear):
    new = table(50, 1)
    code, numbers = linear.transform(new), new.drop(columns="site")
    for same in (new.iloc[:, ::-1], pl.from_pandas(new.iloc[:, ::-1]), numbers.to_numpy()):
        np.testing.assert_array_equal(linear.transform(same), code)
    named = pd.DataFrame(code, columns=linear.get_feature_names_out()).iloc[:, ::-1]
    np.testing.assert_allclose(linear.inverse_transform(named), linear.inverse_transform(code))


def test_several_nuisances_and_a_continuous_one():
    x, site = shifted(2400, 12)
    age = np.random.default_rng(1).integers(20, 80, len(x))
    x[:, 1] += age / 5
    eraser = kmmd.Eraser(max_leak=0.3, continuous="age", random_state=0)
    code = eraser.fit_transform(x, nuisance={"site": site, "age": age})
    assert eraser.hidden_ == ["site", "age"] and eraser.target_met_ and eraser.kept_ > 0.65
    for nuisance in (site, age):
        assert LinearRegression().fit(code, nuisance).score(code, nuisance) < 0.02


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_hands_on_the_nuisance_and_units_stay_on_one_side(routing, monkeypatch):
    x, site = shifted(120)
    unit, seen, search = np.arange(120) // 4, [], fitting.Search

    def watched(candidates, rows, *more):
        seen.extend([candidates.rows.features, rows.features])
        return search(candidates, rows, *more)

    monkeypatch.setattr(fitting, "Search", watched)
    prefix = "" if routing else "eraser__"
    pipeline = make_pipeline(StandardScaler(), kmmd.Eraser(max_leak=1), LogisticRegression())
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline.fit(x, x[:, 1] > 0, **{f"{prefix}nuisance": site, f"{prefix}units": unit})
    assert pipeline.score(x, x[:, 1] > 0) > 0.9 and pipeline[1].units_ == 6
    marks = pipeline[0].transform(x)[:, 1].astype("float32")
    training, validation = (set(unit[np.isin(marks, part[:, 1])]) for part in seen)
    assert not training & validation and len(training | validation) == 30


def test_where_no_width_meets_the_target_it_says_what_was_reached():
    x, site, _ = stretched(270, 0)
    with pytest.warns(kmmd.MMDWarning, match="was missed. The leak is 0.*needs 200 training"):
        eraser = kmmd.Eraser(max_leak=0.1, random_state=0).fit(x, nuisance=site)
    assert eraser.verdict_ == "missed" and not eraser.target_met_ and eraser.leak_ > 0.5


def test_a_pickle_holds_no_row_and_the_display_computes_nothing(trained):
    x = stretched(2000, 0)[0]
    stored = pickle.dumps(trained)
    again = pickle.loads(stored)
    np.testing.assert_array_equal(again.transform(x), trained.transform(x))
    assert len(stored) < x.astype("float32").nbytes
    assert not any(v.astype(kind).tobytes() in stored for v in x[:, :2] for kind in ("f4", "f8"))
    before = set(vars(again))
    assert "Eraser" in sklearn.utils.estimator_html_repr(again) and set(vars(again)) == before


def test_the_saved_model_agrees(trained, tmp_path):
    x = stretched(100, 3)[0].astype("float32")
    trained.export(tmp_path / "eraser")
    served = tf.saved_model.load(tmp_path / "eraser")
    np.testing.assert_allclose(served.serve(x), trained.transform(x), atol=1e-3)


def test_missing_values_count_as_the_mean_in_the_saved_model_too(tmp_path):
    x, site = shifted(5000)  # the restored blanks leak a little, so a pass takes more rows
    x[::7, 3] = np.nan
    eraser = kmmd.Eraser(max_leak=0.25, random_state=0).fit(x, nuisance=site)
    code = eraser.transform(x[:50])
    assert eraser.target_met_ and eraser.units_ == 5
    assert np.abs(eraser.inverse_transform(code)[::7, 3]).max() < 0.2
    eraser.export(tmp_path / "eraser")
    served = tf.saved_model.load(tmp_path / "eraser")
    np.testing.assert_allclose(served.serve(x[:50].astype("float32")), code, atol=1e-4)


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
def test_neither_threads_nor_the_order_of_the_rows_change_the_code():
    x, site, _ = stretched(400, 0)
    x, codes = np.c_[x, np.random.default_rng(0).normal(size=(400, 100))], []
    for threads, order in ((1, slice(None)), (2, slice(None, None, -1))):
        with threadpoolctl.threadpool_limits(threads):
            eraser = kmmd.Eraser(max_leak=0.01, units=3, random_state=0)
            codes.append(eraser.fit(x[order], nuisance=site[order]).transform(x))
        assert eraser.trials_.query("chosen").encoder.item() == "network"
    np.testing.assert_allclose(*codes, atol=1e-6)


def test_batches_of_one_row_cost_no_dimension_and_are_counted():
    x, site = shifted(900, 24)
    site[:5] = np.arange(2, 7)
    with pytest.warns(kmmd.MMDWarning, match=r"No rows could judge \d group\(s\) of under 8"):
        eraser = kmmd.Eraser(max_leak=0.3, random_state=0).fit(x, nuisance=site)
    assert eraser.units_ == 23 and eraser.verdict_ == "undecided"


def test_many_small_groups_with_spreads_of_their_own_do_not_pass():
    random, site = np.random.default_rng(0), np.arange(1100) % 20
    x = random.normal(size=(1100, 8)) * random.lognormal(sigma=0.5, size=(20, 8))[site]
    with pytest.warns(kmmd.MMDWarning, match="max_leak=0.2"):
        assert not kmmd.Eraser(units=8, random_state=0).fit(x, nuisance=site).target_met_


def with_value(value):
    x = shifted(100)[0]
    x[7, 2] = value
    return x


@pytest.mark.parametrize(
    ("x", "nuisance", "options", "message"),
    [
        (with_value(np.inf), None, {}, "'x2' must hold finite numbers.*inf.* in row 7"),
        (with_value(0), ["a"] * 100, {}, "at least two groups.*one group, 'a'"),
        (with_value(0), [0, 1] * 20, {}, "100"),
        (shifted(100, 80)[0], None, {}, "too few rows for its 80 columns"),
        (np.ones((100, 3)), None, {}, "a column that varies"),
        (table(100), None, {}, "'site' holds text"),
        (table(100), {"site": [0, 1] * 50}, {"hide": "site"}, "in both `hide` and `nuisance`"),
        (with_value(0), None, {"units": 7}, "`units`"),
        (with_value(0), None, {"max_leak": 2}, "`max_leak`"),
        (with_value(0), None, {"weight": -1}, "`weight`"),
    ],
)
@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
def test_bad_input_is_named(x, nuisance, options, message):
    with pytest.raises(ValueError, match=message):
        kmmd.Eraser(**options).fit(x, nuisance=nuisance or [0, 1] * 50)


def test_new_rows_of_another_shape_are_named(linear):
    with pytest.raises(ValueError, match="X has 3 features, but Eraser is expecting 7"):
        linear.transform(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        linear.transform(table(5).drop(columns="c"))
    with pytest.raises(ValueError, match="a code of 5 units"):
        linear.inverse_transform(np.zeros((2, 6)))


def test_a_site_given_as_y_is_warned_of_and_an_id_is_left_out():
    x, site = shifted()
    with pytest.warns(kmmd.MMDWarning) as caught:
        eraser = kmmd.Eraser().fit(np.c_[x, np.arange(len(x))], site)
    text = " ".join(str(warning.message) for warning in caught)
    assert "Nothing is hidden" in text and "'x6' numbers the rows" in text
    assert not eraser.target_met_ and eraser.units_ == 6


class WithSites(kmmd.Eraser):
    """The checks pass no nuisance, and would otherwise never reach the search."""

    def fit(self, X, y=None):
        return super().fit(X, nuisance=np.arange(len(as_frame(X))) % 2)


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
@parametrize_with_checks([kmmd.Eraser(), WithSites()])
def test_scikit_learn(estimator, check):
    check(estimator)
