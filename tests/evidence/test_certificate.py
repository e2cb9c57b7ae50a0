import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmmd


def drawn(distributions, shares, rows, random):
    groups = random.choice(len(shares), rows, p=shares)
    return (random.random((rows, 1)) > np.cumsum(distributions, axis=1)[groups]).sum(axis=1), groups


def true_leak(distributions, shares):
    rests = (shares @ distributions - shares[:, None] * distributions) / (1 - shares[:, None])
    return np.abs(distributions - rests).sum(axis=1).max() / 2


@pytest.mark.parametrize(
    ("distributions", "shares"),
    [
        ([[0.6, 0.4], [0.4, 0.6]], [0.5, 0.5]),  # where Hoeffding's inequality is tightest
        ([[0.25] * 4, [0.25] * 4, [0.5, 0.2, 0.2, 0.1]], [0.6, 0.3, 0.1]),
    ],
)
@pytest.mark.parametrize("confidence", [0.7, 0.95])
def test_coverage(distributions, shares, confidence):
    distributions, shares, random = (
        np.array(distributions),
        np.array(shares),
        np.random.default_rng(0),
    )
    bounds = [
        kmmd.certify(*drawn(distributions, shares, 500, random), confidence=confidence).leak
        for _ in range(400)
    ]
    truth = true_leak(distributions, shares)
    assert np.mean(np.array(bounds) >= truth) >= confidence and np.mean(bounds) < truth + 0.25


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(1, 9))
def test_the_bound_against_plain_histograms(seed, kinds, cells):
    random = np.random.default_rng(seed)
    codes, groups, labels = (random.integers(0, n, 600) for n in (cells, kinds, 2))

    def bound(mine, others):
        a, b = (np.bincount(codes[rows], minlength=cells) / rows.sum() for rows in (mine, others))
        return np.abs(a - b).sum() / 2 + math.sqrt(
            math.log(20) * (1 / mine.sum() + 1 / others.sum()) / 2
        )

    found = kmmd.certify(np.c_[codes // 3, codes % 3], groups)
    assert found.leak == pytest.approx(max(bound(groups == g, groups != g) for g in range(kinds)))
    assert found.accuracy == (1 + found.leak) / 2
    pairs = [(labels == c, groups == g) for c in (0, 1) for g in range(kinds)]
    within = max(bound(c & g, c & ~g) for c, g in pairs)
    assert kmmd.certify(codes.astype(str), groups, labels=labels).leak == pytest.approx(within)


def test_the_rows_that_a_bound_needs():
    random, even = np.random.default_rng(0), np.full((2, 4), 0.25)
    found = kmmd.certify(*drawn(even, [0.5, 0.5], 2000, random))
    needed = found.rows_needed(0.03)
    assert found.leak > 0.05 and "would need about" in str(found) and "independent" in str(found)
    assert kmmd.certify(*drawn(even, [0.5, 0.5], needed, random)).leak == pytest.approx(
        0.03, abs=0.012
    )
    assert kmmd.certify([0, 1] * 500, [0, 1] * 500).rows_needed(0.5) is None


def test_continuous_features_get_no_bound_and_the_intersection_counts():
    a, b = np.random.default_rng(0).integers(0, 2, (2, 2000))
    found = kmmd.certify(np.random.default_rng(0).normal(size=(2000, 2)), a)
    assert found.leak == 1 and "continuous" in str(found)
    assert kmmd.certify(a ^ b, a).leak < 0.12 < 0.6 < kmmd.certify(a ^ b, {"a": a, "b": b}).leak


def test_bad_input():
    with pytest.raises(ValueError, match="at least two groups"):
        kmmd.certify([0, 1, 0], [1, 1, 1])
    with pytest.raises(ValueError, match="`confidence`"):
        kmmd.certify([0, 1], [0, 1], confidence=95)
    with pytest.raises(ValueError, match="`continuous` must name"):
        kmmd.certify([0, 1], {"age": [0, 1]}, continuous="agee")
