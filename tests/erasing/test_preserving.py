"""What an eraser keeps: named columns, clusters, and data that needed no erasing."""

import pickle

import numpy as np
import pandas as pd
import pytest
from embeddings import typed
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import adjusted_rand_score

import kmmd
from kmmd.evidence.rows import Rows
from kmmd.jobs.erasing import clusters, preserving
from kmmd.jobs.erasing.autoencoder import Encoder

pytestmark = pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
#: As in Harmony's example, two of three batches hold one type each.
CELL_LINES = [[1, 0], [0.5, 0.5], [0, 1]]


def accuracy(x, labels):
    return LogisticRegression().fit(x[::2], labels[::2]).score(x[1::2], labels[1::2])


@pytest.mark.parametrize("known", ["all", "a third", "none"])
def test_the_type_stays_and_the_batch_goes_within_each_type(known):
    x, batch, kind = typed(CELL_LINES)
    labels = {"all": kind, "a third": np.where(np.arange(1500) < 500, kind, np.nan), "none": None}
    eraser = kmmd.Eraser(max_leak=0.3, preserve_clusters=known == "none", random_state=0)
    eraser.fit(x, nuisance=batch, preserve=labels[known])
    x, batch, kind = typed(CELL_LINES, 3000, seed=1)
    code = eraser.transform(x)
    assert accuracy(code, kind) > 0.99 and eraser.kept_ > 0.75 and "among like" in eraser.reason_
    for own in (kind == 0, kind == 1):  # in which one batch has two thirds of the rows
        assert accuracy(x[own], batch[own]) > 0.9 and accuracy(code[own], batch[own]) < 0.72


def test_by_default_clusters_are_not_merged_and_the_reason_names_preserve():
    x, batch, kind = typed(CELL_LINES)
    eraser = kmmd.Eraser(random_state=0).fit(x, nuisance=batch)
    assert accuracy(eraser.transform(x), kind) > 0.99
    assert eraser.verdict_ == "missed" and eraser.leak_ > 0.6 and "`preserve`" in eraser.reason_


def test_rows_that_meet_the_target_as_they_are_stay_as_they_are():
    x, batch, _ = typed([[0.45, 0.55], [0.55, 0.45]], 1500, shift=0)
    eraser = kmmd.Eraser(random_state=0).fit(x, nuisance=batch)
    code = eraser.transform(x[:50])
    assert list(eraser.trials_.encoder) == ["input"] and eraser.kept_ == pytest.approx(1)
    np.testing.assert_allclose(eraser.inverse_transform(code), x[:50], atol=1e-4)
    np.testing.assert_allclose(pdist(code), pdist(x[:50]), rtol=1e-4)


def test_a_code_that_loses_the_class_is_not_chosen():
    """The batch moves rows along the line between the classes, which no linear code can keep."""
    random = np.random.default_rng(0)
    batch, kind = random.integers(2, size=(2, 900))
    x = random.normal(size=(900, 3)) + np.outer(12 * kind + 3 * batch, [1, 0, 0])
    eraser = kmmd.Eraser(max_leak=0.3, random_state=0).fit(x, nuisance=batch, preserve=kind)
    assert "lost" not in eraser.reason_ and accuracy(eraser.transform(x), kind) > 0.99
    assert eraser.trials_.set_index("encoder").verdict["linear"] == "missed"


def test_the_job_keeps_a_class_and_a_number_and_names_a_type_of_one_batch(tmp_path):
    x, batch, kind = typed([[0.4, 0.3, 0.3], [0.5, 0.5, 0]], 1500)
    age = np.random.default_rng(0).normal(50 + 5 * batch, 10)
    x[:, 3] += age / 2
    frame = pd.DataFrame({"e": list(x), "batch": batch, "age": age})
    frame["type"] = np.array(["B", "T", "<rare>"])[kind]
    result = kmmd.erase(frame, "batch", 0.5, preserve=["type", "age"])
    found, code = result.metrics, result.model.transform(frame[["e"]])
    assert found["preserved"]["type"] > 0.98 and found["preserved"]["age"] > 0.9
    assert LinearRegression().fit(code, age).score(code, age) > 0.9
    assert (
        found["plain_leak"] > found["max_leak"] > found["leak"]
        and 0.4 < found["neighbours_kept"] < 1
    )
    assert "&lt;rare&gt; (only where batch is 0)" in result.page and "may stay high" in result.page
    result.save(tmp_path)
    for model in (kmmd.load(tmp_path), pickle.loads(pickle.dumps(result)).model):
        np.testing.assert_array_equal(model.transform(x), code)
    unlabelled = kmmd.check(tmp_path, frame[:200].drop(columns="type"))
    assert unlabelled.verdict == "undecided" and "alike in 'type'" in unlabelled.reason


@pytest.mark.parametrize("shift", [3, 30])
@pytest.mark.parametrize(
    "shares", [[[1], [1]], CELL_LINES, [[0.4, 0.3, 0.3], [0.5, 0.5, 0]], [[0.25] * 4] * 5]
)
def test_clusters_are_the_types_whatever_the_shift(shares, shift):
    x, batch, kind = typed(shares, 900, shift=shift)
    rows = Rows.read(batch, len(x)).replace(features=x)
    found = clusters.find(rows, Encoder.linear(np.zeros(6), np.eye(6)), 0)
    assert adjusted_rand_score(kind, clusters.assign(found, x, batch).ids) > 0.98


def test_clusters_that_are_one_of_the_nuisances_are_not_kept():
    x, sex, site = typed([[0.5, 0.5]] * 2, 600, shift=0)
    found = {"centres": 8 * np.eye(6)[:2], "ids": np.arange(2)}
    rows = Rows.read({"sex": sex}, 600).replace(features=x)
    assert clusters.main_ones(found, rows)
    for groups in ({"sex": sex, "site": site}, np.where(sex, site, np.nan)):
        assert not clusters.main_ones(found, Rows.read(groups, 600).replace(features=x))


def test_a_preserved_coin_is_not_written_into_the_fitted_rows():
    random = np.random.default_rng(0)
    site, coin = random.integers(2, size=(2, 500))
    x = random.normal(size=(500, 60)) * (1 + site[:, None])
    eraser = kmmd.Eraser(max_leak=0.01, units=12, random_state=0)
    restored = eraser.inverse_transform(eraser.fit_transform(x, nuisance=site, preserve=coin))
    assert eraser.trials_.query("chosen").encoder.item() == "network"
    assert np.mean(stats.ttest_ind(restored[coin == 0], restored[coin == 1]).pvalue < 0.05) < 0.2
    assert accuracy(restored, coin) < 0.58


def test_a_type_that_one_batch_moves_far_is_matched_and_not_taken_for_two():
    x, batch, kind = typed([[1 / 3] * 3] * 2, 3000, shift=0)
    x[:, -1] += 7 * batch * (kind == 0)
    eraser = kmmd.Eraser(max_leak=0.3, preserve_clusters=True, random_state=0)
    code = eraser.fit(x[:2000], nuisance=batch[:2000]).transform(x)
    assert accuracy(code, kind) > 0.99
    own = np.random.default_rng(0).permutation(np.flatnonzero(kind == 0))
    assert accuracy(code[own], batch[own]) < 0.6


def test_many_small_sites_lose_their_shifts_though_no_leak_can_be_measured():
    random = np.random.default_rng(0)
    site, age = random.integers(20, size=1200), random.uniform(20, 80, 1200)
    x = random.normal(size=(1200, 10))
    x[:, 1:3] += 2 * random.normal(size=(20, 2))[site]
    with pytest.warns(kmmd.MMDWarning, match="somewhere from"):
        eraser = kmmd.Eraser(max_leak=0.3, random_state=0).fit(x, nuisance=site, preserve=age)
    restored = pd.DataFrame(eraser.inverse_transform(eraser.transform(x)))
    assert restored.groupby(site).mean().std().max() < 0.25 and eraser.kept_ > 0.75


def test_a_cluster_of_one_batch_is_no_pass():
    x, batch, _ = typed([[0.4, 0.3, 0.3], [0.5, 0.5, 0]], 3000)
    eraser = kmmd.Eraser(max_leak=0.5, preserve_clusters=True, random_state=0).fit(
        x, nuisance=batch
    )
    assert eraser.verdict_ == "undecided" and "with a leak of 1" in eraser.reason_


@pytest.mark.parametrize(
    ("values", "is_number"),
    [
        (np.arange(1000) % 50, False),
        (np.arange(1000) % 50 + 20, True),
        (np.arange(1000) / 7, True),
        (np.arange(1000) % 3 / 2, False),
        (["a", "b", None], False),
    ],
)
def test_which_columns_are_numbers(values, is_number):
    assert preserving.holds_numbers(pd.Series(values)) == is_number


@pytest.mark.parametrize(
    ("options", "preserve", "message"),
    [
        ({}, np.arange(300) % 3, "To keep the one is to keep the other"),
        ({}, np.zeros(300), "two values at least"),
        ({}, np.arange(300).astype(str), "classes that many rows share"),
        ({}, np.arange(200) % 2, "300"),
        ({"preserve_clusters": True}, np.arange(300) % 2, "for rows with no label"),
    ],
)
def test_bad_input_is_named(options, preserve, message):
    x, batch, _ = typed(CELL_LINES, 300)
    with pytest.raises(ValueError, match=message):
        kmmd.Eraser(**options).fit(x, nuisance=batch, preserve=preserve)


def test_rows_with_no_preserved_value_are_judged_too():
    random = np.random.default_rng(0)
    batch, kind = random.integers(2, size=1500), random.integers(3, size=1500)
    x = random.normal(size=(1500, 4))
    x[:, 1] += 6 * kind
    x[:, 0] += 7 * batch * (kind == 2)
    eraser = kmmd.Eraser(max_leak=0.35, validation_fraction=0.6, random_state=0)
    code = eraser.fit_transform(x, nuisance=batch, preserve=np.where(kind < 2, kind, np.nan))
    assert accuracy(code[kind == 2], batch[kind == 2]) < 0.7
