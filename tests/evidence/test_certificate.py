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
        kmmd.certify(*drawn(distributions, shares, 700, random), confidence=confidence).leak
        for _ in range(400)
    ]
    truth = true_leak(distributions, shares)
    assert np.mean(np.array(bounds) >= truth) >= confidence and np.mean(bounds) < truth + 0.2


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


def test_copies_with_units_certify_what_the_originals_do():
    codes, groups = np.random.default_rng(0).integers(0, 3, (2, 400))
    units = np.repeat(np.arange(400), 1 + np.arange(400) % 7)
    once, copied = (
        kmmd.certify(codes, groups),
        kmmd.certify(codes[units], groups[units], units=units),
    )
    assert (copied.leak, copied.gap) == pytest.approx((once.leak, once.gap))
    assert copied.worst.true_distance == pytest.approx(once.worst.true_distance)
    assert copied.units == 400 and "average unit" in str(copied)


def test_weights_and_units_that_span_groups_against_plain_sums():
    random = np.random.default_rng(0)
    codes, groups, units = (random.integers(0, n, 900) for n in (4, 2, 300))
    weights = random.random(900)
    found = kmmd.certify(codes, groups, units=units, sample_weight=weights)
    mass = weights / np.bincount(units)[units]
    share = mass / np.bincount(groups, mass)[groups]
    distance = np.abs(np.bincount(codes, share * (2 * groups - 1))).sum() / 2
    margin = math.sqrt(math.log(20) * np.sum(np.bincount(units, share) ** 2) / 2)
    assert found.leak == pytest.approx(distance + margin) and "weighted" in str(found)


def test_the_gap_covers_two_small_groups_beside_a_large_one():
    distributions, shares = np.array([[0.5, 0.5], [0.6, 0.4], [0.4, 0.6]]), [0.8, 0.1, 0.1]
    codes, groups = drawn(distributions, shares, 20_000, np.random.default_rng(0))
    found, rates = kmmd.certify(codes, groups), np.bincount(groups, codes) / np.bincount(groups)
    margin = math.sqrt(math.log(20) * np.sum(1 / np.bincount(groups)[1:]) / 2)
    assert found.leak < 0.2 < found.gap == pytest.approx(np.ptp(rates) + margin)


def test_the_audit_and_certify_agree_on_a_tiny_group():
    codes, groups = np.random.default_rng(0).integers(0, 2, (2, 2000))
    codes[:2] = groups[:2] = 2
    audit, found = kmmd.audit(codes, groups), kmmd.certify(codes, groups)
    assert audit.certificate.leak == found.leak == 1 and "the group 2, with 2 rows" in str(found)
    assert "the group 2 (2 rows)" in str(audit) and audit.sizes[2] == 2
