"""One reading of the judged rows, and a model's outputs on them."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import kmmd
from kmmd.evidence import copies, gaps, splitting
from kmmd.evidence.rows import Rows

RANDOM = np.random.default_rng(0)
CODES, GROUPS, LABELS = RANDOM.integers(0, 2, (3, 1200))


def test_few_fractional_values_are_each_a_group():
    doses = RANDOM.integers(0, 8, 4000)
    assert kmmd.certify(doses % 2, doses + 0.5).leak > 0.55
    assert kmmd.certify(doses % 2, doses + 0.5, continuous=True).leak < 0.3


def test_rows_without_a_flag_are_a_group():
    kind = RANDOM.choice(3, 1000, p=[0.7, 0.15, 0.15])
    flags = pd.DataFrame({"a": kind == 1, "b": kind == 2}).astype(int)
    assert kmmd.certify(kind == 0, flags).leak == 1


def test_one_name_in_two_spellings_is_one_group():
    names = np.array(["Zo\u00eb", "Zoe\u0308", "Ann"])[RANDOM.integers(0, 3, 90)]
    assert sorted(Rows.read(names, 90).named["groups"].names) == ["Ann", "Zo\u00eb"]


def test_indexes_that_disagree_are_refused():
    table = pd.DataFrame({"code": GROUPS, "site": GROUPS})
    with pytest.raises(ValueError, match="`site` and `codes` differ in their pandas index"):
        kmmd.certify(table[["code"]].sample(frac=1, random_state=0), table["site"])
    part = table.sample(500, random_state=0)
    assert kmmd.certify(part[["code"]].reset_index(drop=True), part["site"]).leak == 1
    other = pl.DataFrame(table.to_dict("list"))
    assert kmmd.certify(other[["code"]], other["site"]).worst.target.nuisance == "site"


@pytest.mark.parametrize(
    ("weights", "message"),
    [(-CODES, "not negative"), (np.where(CODES, np.nan, 1), "nan in row"), (0 * CODES, "zero")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        kmmd.certify(CODES, GROUPS, sample_weight=weights)


def test_copies_are_told_from_rows_that_are_equal_by_nature():
    rows, groups = RANDOM.integers(0, 6, (500, 8)), RANDOM.integers(0, 2, 500)
    again = RANDOM.integers(0, 500, 10_000)
    assert copies.find(rows[again], groups[again]).max() == 499
    for by_nature in (rows[:, :2], np.arange(500)[:, None], np.eye(500), rows[np.arange(500) % 9]):
        decided = pd.DataFrame(by_nature).groupby(list(range(by_nature.shape[1]))).ngroup() % 2
        assert copies.find(by_nature[again], decided.to_numpy()[again]) is None


def test_a_unit_stays_on_one_side():
    units = RANDOM.integers(0, 200, 1200)
    kept, held = splitting.hold_out([units % 2], units, 0.25, 0)
    assert not set(units[kept]) & set(units[held]) and len(set(units[held])) == 50


def test_a_small_group_whose_positives_are_all_missed():
    groups = np.repeat([0, 1, 2], [500, 500, 200])
    labels = np.where(groups == 2, np.arange(1200) >= 1181, LABELS)
    result = kmmd.audit(CODES, groups, labels=labels, predictions=labels * (groups < 2))
    assert result.odds_gap == 1 and result.gaps.odds.low > 0.6 and result.parity_ratio == 0
    assert result.by_group.loc[2, ["rows", "true_positive_rate"]].tolist() == [200, 0]


def test_rates_by_group_against_counting():
    said = (RANDOM.random(1200) < 0.1 + 0.2 * GROUPS + 0.3 * LABELS).astype(int)
    result = kmmd.audit(CODES, GROUPS, labels=LABELS, predictions=said)
    for group, row in result.by_group.iterrows():
        y, own = LABELS[group == GROUPS], said[group == GROUPS]
        expected = [own.mean(), own[y == 1].mean(), own[y == 0].mean(), np.mean(own == y)]
        rates = ["selection_rate", "true_positive_rate", "false_positive_rate", "accuracy"]
        assert row[rates].tolist() == pytest.approx(expected)
        interval = stats.binomtest(own.sum(), len(own)).proportion_ci(method="wilson")
        assert (row.selection_rate_low, row.selection_rate_high) == pytest.approx(
            interval, abs=1e-4
        )
    assert result.parity_ratio == pytest.approx(said[GROUPS == 0].mean() / said[GROUPS == 1].mean())


@given(st.integers(0, 1000), st.integers(2, 5), st.integers(1, 30))
def test_the_score_gap_against_scipy(seed, kinds, levels):
    random = np.random.default_rng(seed)
    groups, scores = np.arange(200) % kinds, random.integers(0, levels, 200)
    pairs = itertools.combinations([scores[groups == group] for group in range(kinds)], 2)
    expected = max(stats.ks_2samp(*pair, method="asymp").statistic for pair in pairs)
    found = gaps.of_scores(scores, Rows.read(groups, 200).strata)
    assert found.value == pytest.approx(expected)


def test_predictions_that_are_no_classes():
    chances = 0.3 * GROUPS + 0.1 * RANDOM.random(1200)
    result = kmmd.audit(CODES, GROUPS, predictions=chances, max_leak=0.1)
    assert result.verdict == "missed"
    assert result.score_gap == pytest.approx(1) and "Score gap" in str(result)
    with pytest.raises(ValueError, match="as `scores`"):
        kmmd.audit(CODES, GROUPS, labels=LABELS, predictions=RANDOM.integers(1, 11, 1200))
