"""An audit passes only what its rows bear out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kmmd
from kmmd.evidence.audit import scores

RANDOM = np.random.default_rng(0)
GROUPS, LABELS = RANDOM.integers(0, 2, (2, 4000))
#: A code that tells nothing. It is counted, which is quick.
BLANK = RANDOM.integers(0, 4, (4000, 1))


def test_enough_rows_pass_and_too_few_do_not():
    assert kmmd.audit(BLANK, GROUPS, max_leak=0.1).verdict == "met"
    few = kmmd.audit(BLANK[:100], GROUPS[:100], max_leak=0.1)
    assert few.verdict == "undecided" and "rows like them would settle it" in few.reason


@pytest.mark.parametrize("argument", ["predictions", "scores"])
def test_outputs_that_give_the_group_away_are_missed(argument):
    result = kmmd.audit(BLANK, GROUPS, max_leak=0.1, **{argument: GROUPS})
    assert result.leak < 0.05 and result.verdict == "missed" and "gap is 1.000" in result.reason


def test_text_and_vectors_are_judged_or_there_is_no_pass():
    groups = GROUPS[:120]
    names = [f"{('Mr', 'Ms')[group]} P{row}" for row, group in enumerate(groups)]
    named = kmmd.audit(pd.DataFrame({"name": names}), groups, max_leak=0.9)
    assert named.verdict == "undecided" and "'name' was not judged" in named.reason
    vectors = pd.Series([np.array([0.1, group]) for group in groups], name="emb")
    result = kmmd.audit(vectors, groups, max_leak=0.1)
    assert result.verdict == "missed" and result.columns[0] == "emb[1]"


def test_minus_one_is_a_value_like_any_other():
    signs = 2 * LABELS - 1
    said = np.where((signs < 0) & (GROUPS == 1), 1, signs)
    result = kmmd.audit(BLANK, GROUPS, labels=signs, predictions=said, max_leak=0.1)
    assert result.odds_gap == 1 and result.verdict == "missed"
    three = np.arange(4000) % 3 - 1
    result = kmmd.audit((three < 0)[:, None], three, max_leak=0.1)
    assert result.sizes == {-1: 1334, 0: 1333, 1: 1333} and result.leak == 1


def test_whole_numbers_as_predictions_get_their_score_gap():
    salaries = RANDOM.integers(30_000, 60_000, 4000) + 10_000 * GROUPS
    result = kmmd.audit(BLANK, GROUPS, predictions=salaries, max_leak=0.1)
    expected = stats.ks_2samp(salaries[GROUPS == 0], salaries[GROUPS == 1]).statistic
    assert result.score_gap == pytest.approx(expected) and result.verdict == "missed"


def test_decisions_alone_and_the_favourable_class():
    groups = np.repeat(["a", "b"], 100)
    said = np.repeat(["hired", "rejected"] * 2, [25, 75, 10, 90])
    result = kmmd.audit(None, groups, predictions=said)
    assert (result.positive, result.parity_ratio) == ("hired", pytest.approx(0.4))
    assert result.parity_gap == pytest.approx(0.15)
    other = kmmd.audit(None, groups, predictions=said, positive="rejected")
    assert other.parity_ratio == pytest.approx(75 / 90)
    assert kmmd.audit(None, groups, predictions=said == "rejected").positive is True
    with pytest.raises(ValueError, match="`positive` must name classes among 'hired'"):
        kmmd.audit(None, groups, predictions=said, positive="yes")


def test_a_list_of_classes_is_obeyed_and_missing_groups_are_left_out():
    labels, codes = np.array(["low", "high"])[LABELS], np.where(LABELS, GROUPS, BLANK[:, 0] % 2)
    groups = np.where(np.arange(4000) % 4, np.array(["f", "m"], object)[GROUPS], None)
    only_low = {"labels": labels, "within_class": ["low"]}
    assert kmmd.audit(codes, groups, max_leak=0.1, **only_low).verdict == "met"
    assert kmmd.audit(codes, groups, max_leak=0.1, labels=labels).verdict == "missed"
    certificate = kmmd.certify(codes, groups, **only_low)
    is_used = (labels == "low") & pd.notna(groups)
    assert certificate.leak == kmmd.certify(codes[is_used], groups[is_used]).leak < 0.15
    assert certificate.rows == is_used.sum()
    assert "rows whose group is known" in repr(certificate)
    with pytest.raises(ValueError, match="`within_class` must name classes"):
        kmmd.certify(codes, groups, labels=labels, within_class=["middle"])
    with pytest.raises(ValueError, match="`within_class` needs classes"):
        kmmd.certify(codes, groups, within_class=["low"])


def test_a_small_group_with_another_spread_is_no_pass():
    groups = np.arange(600) % 12
    features = np.random.default_rng(1).normal(size=(600, 32)) * (1 + 0.25 * (groups == 0))[:, None]
    result = kmmd.audit(features, groups, max_leak=0.5, max_rows=100)  # the true leak is 0.63
    assert result.verdict != "met" and result.leak_interval[1] > 0.63


def test_the_upper_end_allows_for_what_few_rows_cannot_teach():
    random, shift = np.random.default_rng(0), np.full(100, 0.1)
    fitted = shift + random.normal(size=(2000, 100)) * (2 / 50) ** 0.5  # from 50 + 50 rows
    reached = 2 * stats.norm.cdf(fitted @ shift / np.linalg.norm(fitted, axis=1) / 2) - 1
    true = scores.if_fully_learnt(reached.mean(), np.array(100 * 2 / 50))
    assert reached.mean() < 0.2 and true == pytest.approx(2 * stats.norm.cdf(0.5) - 1, abs=0.01)


def test_a_page_replaces_only_a_page(tmp_path):
    result, mine = kmmd.audit(BLANK[:200], GROUPS[:200]), tmp_path / "mine.csv"
    mine.write_text("a,b\n")
    with pytest.raises(FileExistsError, match=r"mine\.csv is not a page"):
        result.to_html(mine)
    for _ in range(2):
        result.to_html(tmp_path / "page.html")
    assert mine.read_text() == "a,b\n"


def test_infinity_is_refused_with_its_column():
    frame = pd.DataFrame({"age": BLANK[:, 0], "ratio": np.where(np.arange(4000) == 7, np.inf, 1)})
    with pytest.raises(ValueError, match=r"`ratio`.*inf in row 7"):
        kmmd.audit(frame, GROUPS)
