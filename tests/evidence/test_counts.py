"""The estimate on a code and the verdict, in simulations whose truth is known."""

import runpy

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

import kmmd
from kmmd.evidence import gaps, gauge, verdict
from kmmd.evidence.rows import Rows

Population = runpy.run_path(ROOT / "benchmarks/populations.py")["Population"]


def leaks(truth, rows, draws, related=False):
    random = np.random.default_rng(0)
    for _ in range(draws):
        codes, groups, units = truth.draw(rows, random, related=related)
        yield gauge.check_cells(codes, Rows.read(groups, len(groups), units=units)).leak


@pytest.mark.parametrize("related", [False, True])
@pytest.mark.parametrize(
    ("shares", "cells", "rows"),
    [([0.5, 0.5], 4, 2000), ([0.5, 0.5], 256, 1000), ([0.6, 0.3, 0.06, 0.04], 16, 1000)],
)
@pytest.mark.parametrize("leak", [0, 0.4])
def test_the_interval_holds_the_truth(shares, cells, rows, related, leak):
    found = leaks(Population.with_leak(shares, cells, leak, "even"), rows, 100, related)
    assert np.mean([each.low <= leak <= each.high for each in found]) >= 0.93


@pytest.mark.parametrize(
    ("leak", "cells", "rows", "outcome", "least", "most"),
    [
        (0.1, 2, 1500, "met", 0, 0.05),  # the closest call
        (0.1, 82, 1000, "met", 0, 0.05),
        (0, 82, 1000, "missed", 0, 0.05),
        (0, 16, 5000, "met", 0.9, 1),
        (0.25, 16, 5000, "missed", 0.9, 1),
    ],
)
def test_the_verdict(leak, cells, rows, outcome, least, most):
    found = leaks(Population.with_leak([0.5, 0.5], cells, leak, "even"), rows, 200)
    outcomes = [verdict.judge(each, 0.05, rows).verdict for each in found]
    assert least <= outcomes.count(outcome) / 200 <= most


def test_the_rows_that_an_undecided_verdict_asks_for_settle_it():
    truth = Population.with_leak([0.7, 0.3], 4, 0, "even")
    first = [verdict.judge(each, 0.05, 300) for each in leaks(truth, 300, 21)]
    assert {each.verdict for each in first} == {"undecided"}
    needed = int(np.median([each.rows_needed for each in first]))
    later = [verdict.judge(each, 0.05, needed).verdict for each in leaks(truth, needed, 100)]
    assert needed < 4000 and later.count("met") >= 60 and "rows like them" in first[0].reason


@given(st.integers(0, 1000), st.integers(2, 200), st.sampled_from([0.02, 0.2, 0.5]))
def test_the_noise_is_the_mean_distance_of_shuffled_groups(seed, cells, share):
    random = np.random.default_rng(seed)
    codes, groups = random.integers(0, cells, 600), np.arange(600) < 600 * share
    signs = np.where(groups, 1 / groups.sum(), -1 / np.sum(~groups))
    shuffled = [np.abs(np.bincount(codes, random.permutation(signs))).sum() / 2 for _ in range(999)]
    assert kmmd.certify(codes, groups).worst.noise == pytest.approx(np.mean(shuffled), rel=0.08)


@pytest.mark.parametrize(
    ("rows", "classes", "groups", "cells"),
    [(200, 1, 2, 2), (400, 10, 2, 16), (1000, 1, 20, 32), (2000, 20, 4, 16)],
)
def test_chance_rarely_passes_for_a_leak(rows, classes, groups, cells):
    random = np.random.default_rng(0)
    ids, labels = (random.integers(0, count, rows) for count in (groups, classes))
    judged = Rows.read(ids, rows, labels=labels)
    found = [gauge.check_cells(random.integers(0, cells, rows), judged) for _ in range(100)]
    assert sum(not check.within_noise for check in found) <= 5


def test_a_real_leak_of_one_small_group_counts():
    random = np.random.default_rng(0)
    groups, codes = random.integers(0, 20, 1000), random.integers(0, 8, (1000, 1))
    codes[groups == 3] %= 4  # half of the cells, which is a distance of 0.5
    found = gauge.check(codes, Rows.read(groups, 1000))
    assert not found.within_noise and found.leak.value == pytest.approx(0.5, abs=0.1)


def test_a_leak_that_only_all_groups_together_show_counts():
    random = np.random.default_rng(0)
    groups, classes = random.integers(0, 2, 1600), random.integers(0, 40, 1600)
    codes = groups ^ (random.random(1600) < 0.35)  # a distance of 0.3, or two standard errors
    assert not gauge.check_cells(codes, Rows.read(groups, 1600, labels=classes)).within_noise


def test_the_gaps_hold_the_truth_for_related_rows():
    truth, random = Population.with_leak([0.7, 0.2, 0.1], 4, 0.3, "even"), np.random.default_rng(0)
    held = []
    for _ in range(200):
        codes, groups, units = truth.draw(1500, random, related=True)
        strata = Rows.read(groups, len(groups), units=units).strata
        parity, score = gaps.of_classes(codes % 2, strata), gaps.of_scores(codes, strata)
        held.append(parity.low <= truth.parity_gap <= parity.high)
        held.append(score.low <= truth.score_gap <= score.high)
    assert np.mean(held[::2]) >= 0.93 and np.mean(held[1::2]) >= 0.93
