import itertools

import numpy as np
import pytest
import reference

import kmmd
from kmmd import kernels
from kmmd.evidence import kernel_sums

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(400, 7)), RANDOM.normal(size=(330, 7))


def test_distant_samples_get_the_smallest_p_value():
    assert kmmd.two_sample_test(X[:40], Y[:30] + 9, permutations=99).pvalue == pytest.approx(0.01)


def test_statistic_over_ragged_tiles():
    kernel = kernels.Gaussian([2.0, 3.0]) + 0.1 * kernels.Linear() + kernels.Laplacian(2.0)
    result = kmmd.two_sample_test(X + 1e3, Y + 1e3 + 0.2, kernel=kernel, permutations=9)
    assert result.statistic == pytest.approx(reference.mmd(X, Y + 0.2, kernel), rel=1e-4)


def test_p_value_against_all_labellings_of_tied_rows():
    rows, kernel = np.array([0, 0, 1, 1, 1, 2, 2, 0, 2.0]), kernels.Gaussian(1.0)
    values = [
        reference.mmd(rows[list(chosen)], np.delete(rows, chosen), kernel)
        for chosen in itertools.combinations(range(9), 3)
    ]
    exact = np.mean(np.array(values) >= values[0] - 1e-12)
    found = kmmd.two_sample_test(rows[:3], rows[3:], kernel=kernel, permutations=20_000)
    assert found.pvalue == pytest.approx(exact, abs=0.01)
    assert kmmd.two_sample_test(np.ones(5), np.ones(9)) == (0, 1)


def test_level_and_seed():
    trials = np.random.default_rng(0).normal(size=(1000, 50, 3))

    def pvalue(i):
        return kmmd.two_sample_test(trials[i, :15], trials[i, 15:], permutations=99, seed=i).pvalue

    found = np.array([pvalue(i) for i in range(1000)])
    assert 0.035 <= np.mean(found <= 0.05) <= 0.065 and 0.47 < found.mean() < 0.54
    assert pvalue(7) == found[7]


def test_narrow_bandwidths_find_fine_structure():
    lattice = np.round(X[:200, 0]) + 0.02 * X[:200, 1]
    assert kmmd.two_sample_test(lattice, Y[:200, 0]).pvalue < 0.01
    assert (
        kmmd.two_sample_test(lattice, Y[:200, 0], kernel=kernels.Gaussian("median")).pvalue > 0.05
    )


def test_the_units_of_a_column_do_not_matter():
    flags = RANDOM.random((730, 1)) < 0.03
    x, y = np.split(np.hstack([np.vstack([X, Y]), flags, np.ones((730, 1))]), [400])
    units, origins = np.logspace(-6, 6, 9) * (-1) ** np.arange(9), np.arange(9)
    plain, other = (
        kmmd.two_sample_test(x * a + b, y * a + b) for a, b in ((1, 0), (units, origins))
    )
    assert other.statistic == pytest.approx(plain.statistic, rel=1e-3)
    assert other.pvalue == pytest.approx(plain.pvalue, abs=0.003) and 0.003 < plain.pvalue < 1


@pytest.mark.parametrize("points", [X[:300, :2], X[:300, :2].round()], ids=["distinct", "tied"])
@pytest.mark.parametrize("width", [2.0, 0.1])
def test_the_normalised_forms_against_the_dense_matrix(points, width):
    columns = np.float32(Y[:300] - Y[:300].mean(axis=0))
    gram = np.exp(-np.sum((points[:, None] - points) ** 2, axis=2) / width**2)
    scaled = columns / np.sqrt(gram.sum(axis=1, keepdims=True))
    expected = np.sum(scaled * ((gram - np.eye(300)) @ scaled), axis=0)
    (part,) = kernel_sums.components(kernels.Gaussian(width), points, 0, split=True)
    found = kernel_sums.normalised_forms(part, points, columns)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_wider_cluster_among_far_ones_and_one_column_of_many_are_found():
    random = np.random.default_rng(0)
    corners, noise = random.choice([-20, 20], (2, 500, 2)), random.normal(size=(2, 500, 2))
    noise[1, (corners[1] > 0).all(axis=1)] *= 1.8
    x, y = random.normal(size=(2, 200, 200))
    for pair in (corners + noise, (x, y + 0.55 * np.eye(200)[0])):
        assert kmmd.two_sample_test(*pair).pvalue < 0.01


def test_rounding_is_no_difference_and_a_dead_column_is_one():
    random = np.random.default_rng(0)
    rows = np.c_[random.choice([0.1, 0.2, 0.3], (300, 2)), np.full(300, 0.1)]
    assert kmmd.two_sample_test(rows, rows.astype("float32")).pvalue > 0.5
    assert kmmd.two_sample_test(np.full(50, 0.3), np.full(50, 0.1 + 0.2)).pvalue == 1
    x, y = random.normal(size=(2, 100, 50))
    assert kmmd.two_sample_test(x, y * (np.arange(50) > 0)).pvalue < 0.01


def test_other_data_sizes_and_bandwidths_compile_nothing(monkeypatch):
    kmmd.two_sample_test(X, Y, permutations=100)
    monkeypatch.setattr(kernel_sums.tiles, "multiply", None)  # tracing would now fail
    result = kmmd.two_sample_test(
        X[:300, :6], Y[:99, :6] + 1, kernel=kernels.Gaussian(2.5), permutations=99
    )
    assert result.pvalue == pytest.approx(0.01)


def test_bad_input():
    broken = Y.copy()
    broken[17, 2] = np.nan
    with pytest.raises(ValueError, match=r"`y`.*nan in row 17"):
        kmmd.two_sample_test(X, broken)
    with pytest.raises(ValueError, match="7 features"):
        kmmd.two_sample_test(X, Y[:, :3])
    with pytest.raises(ValueError, match=r"two rows or more.* 400 and 1"):
        kmmd.two_sample_test(X, Y[:1])
    for permutations in (0, 10**9):
        with pytest.raises(ValueError, match="`permutations`"):
            kmmd.two_sample_test(X, Y, permutations=permutations)


def test_bfloat16_is_taken_and_dates_are_refused():
    x, y = (rows[:30].astype("bfloat16") for rows in (X, Y))
    expected = kmmd.two_sample_test(x.astype("float32"), y.astype("float32"), permutations=9)
    assert kmmd.two_sample_test(x, y, permutations=9) == expected
    with pytest.raises(ValueError, match="real numbers"):
        kmmd.two_sample_test(*np.arange(20).astype("datetime64[D]").reshape(2, 10))
