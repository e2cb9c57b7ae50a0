"""The rule that a saved number must come from 8 units."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from kmmd.frames.schema import Column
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
    before, after = (np.unique(anonymity._with_stand_ins(x, units)) for x in (values, nudged))
    assert np.sum(before != after) == 1 and np.abs(before - after).max() < 1.001e-3 / 8
    assert anonymity._with_stand_ins(values, None).sum() == pytest.approx(values.sum())


@given(seeds, st.integers(8, 100), st.sampled_from([0.0, np.nan]))
def test_a_sparse_column_is_learnt_from_means_and_summarised_without_them(seed, count, rest):
    column = np.r_[np.random.default_rng(seed).uniform(5000, 9000, count), np.full(300, rest)]
    learnt = anonymity.without_lone_values(column[:, None])[:, 0]
    assert anonymity.is_shared(learnt).all() and not np.isin(learnt, column[:count]).any()
    assert set(population.summarise([Column("bonus")], column[:, None])["borders"][0]) <= {0}


def test_no_stand_in_is_a_multiple_of_the_value_that_sets_the_cut_off():
    column = np.r_[np.zeros(300), 1234.56, 3000, 4100, 5200, 9000, 15000, 22000, 80000]
    assert not anonymity.shared_values(column).any()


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
