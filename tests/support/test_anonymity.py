"""The rule that a saved number must come from 8 units."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from kmmd.evidence import copies, nuisances
from kmmd.frames.schema import Column
from kmmd.jobs.erasing import clusters
from kmmd.jobs.workflow import population
from kmmd.jobs.workflow.encoding import encoding
from kmmd.support import anonymity

seeds = st.integers(0, 2**31)


@given(seeds)
def test_a_value_is_shared_if_8_units_have_it(seed):
    values, units = np.random.default_rng(seed).integers(0, [[12], [15]], (2, 150))
    expected = [len(set(units[values == value])) >= 8 for value in values]
    assert anonymity.is_shared(values, units).tolist() == expected


@given(seeds, st.integers(1, 7), st.sampled_from(["zeros", "codes", "uniform"]), st.integers(1, 9))
def test_nothing_depends_on_the_values_of_under_8_outlying_units(seed, few, kind, visits):
    random, units = np.random.default_rng(seed), np.repeat(np.arange(60), visits)
    rest = {"zeros": 0.0 * units, "codes": units % 2 * 1.0, "uniform": random.random(len(units))}
    first, second = (
        np.where(units < few, random.uniform(100, 1e5, len(units)), rest[kind]) for _ in range(2)
    )
    for protect in (
        anonymity.shared_values,
        lambda x, u: anonymity.without_lone_values(x[:, None], u),
    ):
        np.testing.assert_array_equal(protect(first, units), protect(second, units))


def test_ordinary_columns_stay_as_they_are():
    x = np.random.default_rng(0).normal(size=(200, 20))
    assert anonymity.without_lone_values(x) is x
    neighbours = np.sort(x[:, 0]).reshape(-1, 8).mean(axis=1)
    joined = np.interp(np.arange(200), np.arange(4, 200, 8), neighbours)
    assert anonymity.shared_values(x[:, 0]) == pytest.approx(joined)


@given(seeds, st.integers(8, 60), st.integers(1, 4))
def test_each_row_counts_in_one_stand_in(seed, count, most_visits):
    random = np.random.default_rng(seed)
    units = np.repeat(np.arange(count), random.integers(1, most_visits + 1, count))
    values = 1.0 * random.permutation(len(units))
    nudged = values + 1e-3 * (np.arange(len(units)) == random.integers(len(units)))
    is_rare = np.ones(len(units), bool)
    before, after = (
        np.unique(anonymity._with_stand_ins(x, is_rare, units)) for x in (values, nudged)
    )
    assert np.sum(before != after) == 1 and np.abs(before - after).max() < 1.001e-3 / 8
    assert anonymity._with_stand_ins(values, is_rare, None).sum() == pytest.approx(values.sum())


@given(seeds, st.integers(8, 100), st.sampled_from([0.0, np.nan]))
def test_a_sparse_column_is_learnt_from_means_and_summarised_in_round_numbers(seed, count, rest):
    column = np.r_[np.random.default_rng(seed).uniform(5000, 9000, count), np.full(300, rest)]
    learnt = anonymity.without_lone_values(column[:, None])[:, 0]
    assert anonymity.is_shared(learnt).all() and not np.isin(learnt, column[:count]).any()
    borders = np.setdiff1d(population.summarise([Column("x")], column[:, None])["borders"][0], 0)
    assert len(borders) and not np.any(borders % 8) and not np.isin(borders, learnt).any()


@pytest.mark.parametrize("rest", [[0], [0, 100], np.linspace(0, 1, 300)])
@pytest.mark.parametrize("more", [[], [500.5, 700.25]])
def test_nothing_depends_on_the_exact_value_that_sets_the_cut_off(rest, more):
    first, second = (
        np.r_[np.resize(rest, 300), more, eighth, 3000, 4100, 5200, 9000, 15000, 22000, 80000]
        for eighth in (1234.56, 1233.21)
    )
    learnt = [anonymity.without_lone_values(x[:, None])[:, 0] for x in (first, second)]
    np.testing.assert_array_equal(*learnt)
    np.testing.assert_array_equal(*map(anonymity.shared_values, (first, second)))
    assert np.unique(learnt[0][-8:]).tolist() == [4128]  # the five beyond 4928 count as that
    np.testing.assert_array_equal(
        anonymity.without_lone_values(learnt[0][:, None])[:, 0], learnt[0]
    )


def test_a_column_that_every_unit_has_now_and_then_is_not_sparse():
    random, units = np.random.default_rng(0), np.repeat(np.arange(20), 100)
    values = random.normal(100, 20, 20)[units] + random.normal(0, 3, len(units))
    matrix = np.where(random.random(len(units)) < 0.6, np.nan, values)[:, None]
    assert anonymity.without_lone_values(matrix, units) is matrix


@pytest.mark.filterwarnings("ignore:Training sees only")
@given(st.lists(st.integers(1, 5) | st.integers(1, 500), min_size=8, max_size=40))
def test_no_unit_keeps_over_a_quarter_of_the_rows_and_no_more_are_lost(sizes):
    units = np.repeat(np.arange(len(sizes)), sizes)
    most = max(x for x in range(1, 501) if 4 * x <= np.minimum(sizes, x).sum())
    kept = np.bincount(units[anonymity.without_heavy_units(units)])
    assert kept.tolist() == np.minimum(sizes, most).tolist()


def test_the_loss_of_a_heavy_units_rows_is_told():
    with pytest.warns(UserWarning, match="only 40 of 230 rows"):
        anonymity.without_heavy_units(np.r_[np.zeros(200, int), 1:31])


@pytest.mark.parametrize("rest", [[0, 1], np.linspace(0, 1, 33)])
def test_rows_that_judge_a_model_keep_their_far_values_far(rest):
    first, second = (np.r_[np.resize(rest, 33), far + np.arange(7)][:, None] for far in (60, 900))
    judged = [anonymity.to_judge_by(x)[:, 0] for x in (first, second)]
    np.testing.assert_array_equal(*judged)
    assert judged[0][33:].min() > 3 and np.array_equal(judged[0][:33], first[:33, 0])


def test_an_encoding_is_the_same_for_rows_with_the_same_means():
    first = np.r_[np.zeros(3000), 1000 + 64 * np.arange(24)].astype("float32")
    second = first.copy()
    second[[3016, 3023]] += [-16, 16]
    saved = [encoding([Column("amount")], x[:, None]).get_config() for x in (first, second)]
    assert saved[0] == saved[1] and saved[0]["ramps"]


def test_a_stand_in_mixes_8_units_however_many_rows_one_has():
    units = np.repeat(np.arange(40), 30)
    values = units + np.random.default_rng(0).normal(0, 1e-3, len(units))
    assert anonymity.shared_values(values, units)[[0, -1]] == pytest.approx([3.5, 35.5], abs=0.01)


def test_a_word_of_a_few_documents_is_dropped():
    counts = np.c_[np.arange(20) < 8, np.arange(20) < 7] * 2.0
    assert anonymity.without_rare_columns(sparse.csr_matrix(counts)).sum(axis=0).tolist() == [
        [16, 0]
    ]


def test_a_centre_counts_each_unit_once_and_hides_a_lone_value():
    random, units = np.random.default_rng(0), np.r_[np.zeros(500, int), np.arange(400)]
    matrix, cells = np.c_[random.normal(size=400), np.zeros(400)], units // 200
    matrix[0], matrix[200:, 1] = [3, 2.718], random.uniform(0, 3, 200)
    first = clusters._centres(matrix[units], cells, units)[0]
    assert abs(first[0]) < 0.3 and first[1] == 0


def test_the_border_between_two_times_tells_neither():
    times = np.array(["1900-01-01"] * 90 + ["2001-09-14T15:37:43"] * 10, "datetime64[us]")
    assert nuisances.quartiles("day", times).names == ["under 1950", "over 1950"]
    assert nuisances.quartiles("stay", times - times[0]).names[0] == "under 18573 days"


def test_a_row_stays_one_persons_however_often_it_is_repeated():
    people = np.random.default_rng(0).normal(size=(900, 2))
    matrix = np.vstack([people, people[[0] * 100], np.zeros((100, 2))])
    units = copies.people(matrix)
    assert np.array_equal(anonymity.is_shared(matrix[:, 0], units), matrix[:, 0] == 0)
