"""The leak, and the inputs on which an audit once missed it or cried wolf."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kmmd
from kmmd.evidence.audit import attack, attackers, probes, scores
from kmmd.evidence.leak import Target


def noise(rows, width, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, width)), random.integers(0, 2, rows)


def quick(z, g, **options):
    return probes.quick(z, g.astype(int), attack.Options(**options))


@pytest.mark.parametrize(("cells", "value"), [(1, 9999), (12, -999), (1, 1e300)])
def test_outliers_blind_no_probe_and_not_the_test(cells, value):
    z, g = noise(400, 8)
    z[:, 0] += 6 * g
    z[:cells, 0] = value
    result = kmmd.audit(z, g)
    assert result.found and result.leak > 0.9 and result.pvalue == 0.001
    assert min(probe.score for probe in result.probes.by_name.values()) > 0.93
    assert result.columns[0] == 0 and "large" in result.summary


def test_heavy_tails_against_the_closed_form():
    z, g = noise(1200, 20)
    z[:, 0] = np.exp(4 * z[:, 0] + 8 * g)
    found = quick(z, g)[1]
    assert found.low < 2 * stats.norm.cdf(1) - 1 < found.high and found.high - found.low < 0.2


def test_trees_see_an_interaction_and_name_both_columns():
    z, _ = noise(800, 40)
    result = kmmd.audit(z, z[:, 7] * z[:, 31] > 0)
    assert result.tree_probe > 0.93 and result.linear_probe < 0.6
    assert set(result.columns[:2]) == {7, 31}


def test_one_exposed_group_is_named():
    z, g = noise(800, 4)[0], np.arange(800) % 20
    z[g == 13, 0] += 12
    result = kmmd.audit(z, np.char.add("site ", g.astype(str)))
    assert result.leak > 0.95 and "'site 13'" in result.summary and result.rbf_probe < 0.2
    assert next(iter(result.group_leaks)) == "site 13"


def test_the_best_of_many_noisy_scores_is_not_inflated():
    """20 groups and 4 attackers, of which one group has a leak of 0.3 or none has any.

    The rates are counted on simulated rows, so the noise owes nothing to the code's constants.
    """
    random, sizes = np.random.default_rng(0), (np.full(4, 200), np.full(4, 3800))
    covariance = (0.25 / 200 + 0.25 / 3800) * np.eye(4)

    def simulated(true):
        every = []
        for group in range(20):
            chances = 0.5 + np.array([0.5, -0.5]) * true * (group == 0)
            rates = [random.binomial(n, p) / n for n, p in zip(sizes, chances, strict=True)]
            target = Target("groups", group)
            every.append(scores.Scores(target, list("abcd"), *rates, *sizes, covariance))
        return scores.largest(every)[:3]

    values, lows, _ = np.array([simulated(0) for _ in range(100)]).T
    assert values.mean() < 0.02 and np.mean(lows > 0) <= 0.05  # the plain maximum is near 0.09
    values, lows, highs = np.array([simulated(0.3) for _ in range(100)]).T
    assert values.mean() == pytest.approx(0.3, abs=0.015)
    assert np.mean((lows < 0.3) & (highs > 0.3)) >= 0.95


def test_false_alarms_are_rare():
    assert sum(kmmd.audit(*noise(60, 3, seed), seed=seed).found for seed in range(20)) <= 1


def test_copied_rows_are_named_and_codes_are_not():
    z, g = noise(200, 8)
    with pytest.warns(kmmd.MMDWarning, match="200 rows repeat.*row 200"):
        result = kmmd.audit(np.tile(z, (2, 1)), np.tile(g, 2))
    assert not result.found and result.rbf_probe < 0.6
    codes = np.random.default_rng(0).integers(0, 4, (400, 2))
    result = kmmd.audit(codes, codes.sum(axis=1) % 2)
    assert result.leak > 0.95 and not result.warnings and result.certificate.leak == 1


@pytest.mark.parametrize("units", [None, np.arange(400) // 2])
def test_copied_rows_fool_no_quick_probe(units):
    z, g = noise(200, 80)
    z, g = np.tile(z, (2, 1)), np.tile(g, 2)
    found, worst = quick(z, g, units=units)
    assert found.best.score < 0.62 and worst.low == 0
    assert probes.linear(z, g, attack.Options(units=units)) < 0.6
    with pytest.warns(kmmd.MMDWarning, match="200 rows repeat"):
        assert found == kmmd.audit(z, g, units=units).probes


def test_units_widen_the_interval():
    (centres, g), units = noise(30, 4), np.arange(300) // 10
    z = centres[units] + 0.05 * noise(300, 4, 1)[0]
    assert quick(z, g[units])[1].low > 0.8
    result = kmmd.audit(z, g[units], units=-units)
    assert not result.found and result.leak_interval[1] > 0.3


def test_a_large_constant_column_is_no_collapse():
    z, g = noise(100, 66)
    z[:, 5] = 1.7e9
    assert not kmmd.audit(z.astype("float32"), g).collapsed


def test_rows_left_out_and_rare_groups_are_told():
    z, g = noise(200, 3)
    g = np.r_[np.full(30, np.nan), np.full(8, 2), g[38:]]
    result = kmmd.audit(z, g)
    assert "30 rows with no known group" in str(result) and sum(result.sizes.values()) == 170
    assert "Too small to judge, with under 20 rows: the group 2 (8 rows)" in str(result)


def test_the_linear_svm_weighs_all_groups_equally():
    g = np.repeat([0, 1, 2], [4500, 250, 250])
    z = noise(5000, 3)[0] + 1.1 * np.eye(3)[g]
    (odds,) = attackers.linear(attackers.Sample(z, g, np.ones(5000)), attackers.Setup(0, "svm"))(z)
    recalls = np.bincount(g, odds.argmax(axis=1) == g) / np.bincount(g)
    assert recalls.min() > 0.6


def test_several_nuisances_their_intersection_and_a_continuous_one():
    (z, sex), age = noise(400, 3), np.random.default_rng(1).integers(18, 80, 400)
    z[:, 0] += 5 * (sex ^ (age > np.median(age)))
    result = kmmd.audit(z, pd.DataFrame({"sex": sex, "age": age}), continuous=["age"])
    assert list(result.nuisances) == ["sex", "age"] and len(result.nuisances["age"].sizes) == 4
    assert not any(part.worst.low for part in result.nuisances.values())
    assert result.found and result.intersection.leak > 0.4 and "sex & age" in result.summary
    assert sorted(kmmd.audit(z, age + 0.5).sizes.values()) == sorted(
        result.nuisances["age"].sizes.values()
    )


def test_a_table_with_text_missing_values_and_many_categories():
    random = np.random.default_rng(0)
    postcode = random.integers(0, 120, 900)
    g = random.integers(0, 2, 120)[postcode]
    table = pd.DataFrame({"noise": random.normal(size=900), "postcode": postcode.astype(str)})
    result = kmmd.audit(table, g)
    assert result.leak > 0.9 and result.columns[0] == "postcode"
    table = pd.DataFrame(
        {"colour": ["red", None, "blue"] * 100, "pay": np.where(g[:300], np.nan, 1)}
    )
    assert kmmd.audit(table, g[:300]).columns == ["pay", "colour"]


def test_gaps_against_counting():
    (z, g), (_, y) = noise(400, 2), noise(400, 2, 1)
    said = np.where(np.random.default_rng(2).random(400) < 0.5 * g, 1, y)
    result = kmmd.audit(z, g, labels=y, predictions=0.1 + 0.8 * said)

    def gap(rows):
        return abs(said[rows & (g == 1)].mean() - said[rows & (g == 0)].mean())

    assert result.parity_gap == pytest.approx(gap(y >= 0))
    assert result.odds_gap == pytest.approx(max(gap(y == 0), gap(y == 1)))
    assert result.gaps.odds.low < 0.5 < result.gaps.odds.high and result.gaps.parity.low > 0.1
    accuracy = {group: np.mean((said == y)[g == group]) for group in (0, 1)}
    assert {group: probe.score for group, probe in result.group_accuracy.items()} == accuracy
    assert "Parity gap" in str(result)


def test_no_result_depends_on_the_order_of_rows():
    (z, g), random = noise(600, 1), np.random.default_rng(1)
    table = pd.DataFrame({"z": z[:, 0], "id": [f"P{i}" for i in random.permutation(600)]})
    order = np.argsort(g, kind="stable")
    results = [kmmd.audit(table.iloc[rows], g[rows]) for rows in (order, random.permutation(600))]
    assert results[0].to_dict() == results[1].to_dict() and not results[0].found
    assert "The text in 'id' was not judged" in results[0].summary


def test_postcodes_as_numbers_give_the_group_away():
    random = np.random.default_rng(0)
    place = random.integers(0, 400, 1900)
    codes, g = random.permutation(90_000)[place], random.integers(0, 2, 400)[place]
    for table in (np.c_[codes, random.normal(size=1900)], codes[:, None]):
        result = kmmd.audit(table, g, max_rows=300)
        assert result.leak > 0.9 and result.columns[0] == 0 and not result.warnings


def test_a_group_that_reads_higher_than_the_leak_is_named():
    z, g = noise(1500, 1)[0], np.repeat([0, 1, 2], [1000, 460, 40])
    z[:, 0] += np.array([0, 0.7, -1.0])[g]
    result = kmmd.audit(z, g, max_rows=300)
    for group, found in result.group_leaks.items():
        assert found.value <= result.leak + 0.01 or f"the group {group} at" in str(result)
    assert result.group_leaks[2].value > 0.3


def test_an_interrupt_in_the_network_stops_the_audit(monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(attackers.learners, "_gradients", interrupt)
    with pytest.raises(KeyboardInterrupt):
        kmmd.audit(*noise(60, 3))
