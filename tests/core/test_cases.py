"""Inputs on which MMD code has failed its users, with the right values."""

import copy
import warnings

import keras
import numpy as np
import pytest
import reference
from helpers import shifted_groups, value_and_gradient

import kmmd
from kmmd import kernels

UNIT = kernels.Gaussian(2**0.5)


@pytest.mark.parametrize(
    ("x", "y", "estimator", "expected"),
    [
        ([0, 1], [0, 1], "biased", 0),
        ([0, 1], [0, 1], "unbiased", -0.393469),
        ([0, 1], [0, 1, 2], "biased", 0.117933),
        ([0, 1], [0, 1, 2], "unbiased", -0.262313),
        ([0], [1, 2], "biased", 1.061399),
        ([0, 1], [2, 3], "biased", 1.162376),
    ],
)
def test_known_values(x, y, estimator, expected):
    value = kmmd.mmd(x, y, kernel=UNIT, estimator=estimator)
    assert float(value) == pytest.approx(expected, abs=2e-6)


def test_no_spread():
    rows = np.full((8, 6), 0.1, "float32")
    value, gradient = value_and_gradient(lambda t: kmmd.group_mmd(t, np.arange(8) % 2), rows)
    assert value == 0 and not gradient.any()


@pytest.mark.parametrize("kernel", ["laplacian", "energy", "matern"])
def test_repeated_rows_under_a_root(kernel):
    h = np.tile(shifted_groups(10, 30)[0], (2, 1))
    value, gradient = value_and_gradient(lambda t: kmmd.mmd(t[:10], t[10:], kernel=kernel), h)
    assert value == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(gradient, 0, atol=1e-6)


def test_root_of_a_batch_with_itself():
    h, _ = shifted_groups()
    value, gradient = value_and_gradient(lambda t: kmmd.MMDLoss(sqrt=True)(h, t), h)
    assert value < 1e-3 and np.abs(gradient).max() < 1e-2


@pytest.mark.parametrize("groups", [[3, 3, 3], [-1, -1, -1], [-1, 0, 0]])
def test_fewer_than_two_groups(groups):
    rows = np.float32([0, 1, 5])
    assert keras.ops.is_tensor(kmmd.group_mmd(rows, groups))
    value, gradient = value_and_gradient(lambda t: kmmd.group_mmd(t, groups), rows)
    assert value == 0 and not gradient.any()


@pytest.mark.parametrize(("bandwidth", "stuck", "word"), [(1e-4, 0.04, "small"), (1e4, 0, "large")])
def test_bandwidth_out_of_reach(bandwidth, stuck, word):
    x, y = np.random.default_rng(0).normal(size=(2, 50)).astype("float32")
    with pytest.warns(kmmd.MMDWarning, match=f"far too {word}.*no effect.*auto"):
        value = kmmd.mmd(x, y, kernel=kernels.Gaussian(bandwidth))
    assert float(value) == pytest.approx(stuck, abs=5e-4)
    with warnings.catch_warnings():
        warnings.simplefilter("error", kmmd.MMDWarning)
        kmmd.mmd(x, y, kernel=UNIT)


class Tabled(kernels.Radial):
    def __init__(self, table):
        super().__init__(1.0)
        self.table = table

    def profile(self, u):
        return keras.ops.exp(-u * float(self.table[1000]))


def test_kernels_that_differ_deep_inside_an_array():
    for rate in (1.0, 1.0 + 1e-3):
        kernel = Tabled(np.where(np.arange(2000) == 1000, rate, 0))
        assert float(kmmd.mmd([0.0], [1.0], kernel=kernel)) == pytest.approx(
            2 - 2 * np.exp(-rate), 1e-5
        )
    assert kernel == copy.deepcopy(kernel) != Tabled(np.zeros(2000))


@pytest.mark.parametrize(
    "form",
    [np.int64, np.float64, np.uint32, lambda x: keras.ops.convert_to_tensor(x.astype("int32"))],
    ids=["int64", "float64", "uint32", "tensor"],
)
def test_large_numbers_are_centred_before_they_are_rounded(form):
    near = np.random.default_rng(0).integers(0, 30, (40, 1)) + np.repeat([[0], [20]], 20, axis=0)
    far, groups, kernel = form(near + 1_700_000_000), np.arange(40) // 20, kernels.Gaussian()
    expected = reference.mmd(near[:20], near[20:], kernel)
    metric = kmmd.metrics.MMD(capacity=20)
    metric.update_state(far[:20], far[20:])
    values = kmmd.mmd(far[:20], far[20:]), 2 * kmmd.group_mmd(far, groups), metric.result()
    assert list(map(float, values)) == pytest.approx([expected] * 3, rel=1e-4)
    assert float(kmmd.hsic(np.float32(groups), far)) == pytest.approx(
        reference.hsic(groups, near, kernel, kernel), rel=1e-4
    )
    np.testing.assert_allclose(kernel(far), kernel(np.float32(near)), atol=1e-5)
    assert kmmd.two_sample_test(far[:20], far[20:], permutations=99).pvalue == 0.01


ROWS = np.zeros((5, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kmmd.mmd([0], [1, 2], estimator="unbiased"), "`x` has one row"),
        (lambda: kmmd.group_mmd(ROWS, [0, 0, 1, 0, 0], estimator="unbiased"), "row 2 has one"),
        (lambda: kmmd.mmd(ROWS, np.zeros((5, 4))), "`y` must have 3 features.*4"),
        (lambda: kmmd.group_mmd(ROWS, [0, 1, 0, 1]), "`groups`.*5 rows.*4"),
        (lambda: kmmd.mmd(ROWS[:0], ROWS), r"`x` must have at least one row.*\(0, 3\)"),
        (lambda: kernels.Gaussian(0), "`bandwidth`.*above 0.*0"),
        (lambda: kernels.Laplacian([1, -2]), "`bandwidth`.*-2"),
        (lambda: kernels.Gaussian(float("nan")), "`bandwidth`.*nan"),
        (lambda: kernels.Gaussian(2, scale=3), "`scale` goes with"),
        (lambda: -1 * UNIT, "`factor`"),
        (lambda: kmmd.mmd(ROWS, ROWS, kernel="rbff"), "`kernel` must be one of gaussian"),
        (lambda: kmmd.mmd(ROWS, ROWS, estimator="fast"), "`estimator` must be one of biased"),
        (lambda: kmmd.mmd(ROWS, ROWS, x_weight=[1, 1, -1, 1, 1]), "`x_weight`.*-1 in row 2"),
        (lambda: kmmd.mmd(ROWS, ROWS, y_weight=np.zeros(5)), "`y_weight`.*all 0"),
        (lambda: kmmd.mmd([0, 1], [1, np.nan]), "`y`.*nan in row 1"),
        (lambda: kmmd.mmd(["a"], [1]), "`x` must be a dense array"),
        (lambda: kmmd.group_mmd(ROWS, [0, 0.5, 1, 1, 1]), "`groups`.*0.5 in row 1"),
        (lambda: kmmd.group_mmd(ROWS, np.full((5, 2), 0.5)), "`groups`.*one-hot"),
        (lambda: kmmd.mmd(np.zeros(3000), np.zeros(4), estimator="block"), r"Block\(size=1502\)"),
        (lambda: kmmd.mmd(ROWS, ROWS, kernel="energy", estimator="fourier"), "spectrum"),
        (lambda: kmmd.mmd(keras.Input((3,)), ROWS), "MMDRegularization"),
        (lambda: kmmd.MMDRegularization(-1), "`weight`"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
