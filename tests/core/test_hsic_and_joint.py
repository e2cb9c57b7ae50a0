"""HSIC, the joint MMD, whitening and dense kernel matrices, against float64 NumPy."""

import keras
import numpy as np
import pytest
import reference
from helpers import assert_matches, shifted_groups, value_and_gradient
from hypothesis import given
from hypothesis import strategies as st
from networks import dense

import kmmd
from kmmd.estimators import Block, Fourier
from kmmd.kernels import Gaussian, Laplacian, Linear, Matern
from kmmd.training.penalty import penalties

X, GROUPS = shifted_groups()
MIXED = 0.5 * Laplacian() + 0.1 * Linear()


def nuisance_of(h, width):
    noise = np.random.default_rng(5).normal(size=(len(h), width))
    return (h[:, :width] ** 2 + 0.5 * noise + 3).astype("float32")


@pytest.mark.parametrize(
    ("rows", "width", "kernel", "nuisance_kernel", "estimator", "weighted"),
    [
        (60, 1, Gaussian(), Gaussian(), "biased", False),
        (60, 5, MIXED, MIXED, "biased", True),
        (60, 2, Linear(), Matern("median"), "unbiased", False),
        (12, 1, Gaussian(), MIXED, "unbiased", True),
        (700, 5, Gaussian(3.0), Gaussian(), "unbiased", False),
    ],
)
def test_hsic(rows, width, kernel, nuisance_kernel, estimator, weighted):
    h, _ = shifted_groups(rows)
    z = nuisance_of(h, width)
    options = dict(kernel=kernel, nuisance_kernel=nuisance_kernel, estimator=estimator)
    if weighted:
        options["sample_weight"] = np.r_[0, np.random.default_rng(0).random(rows - 1)]
    assert_matches(
        lambda t: kmmd.hsic(t, z, **options), lambda t: reference.hsic(t, z, **options), h
    )


def test_hsic_of_two_groups_is_their_mmd():
    h, groups = shifted_groups(groups=2)
    value = kmmd.hsic(h, groups, nuisance_kernel="linear")
    assert float(value) == pytest.approx(reference.group_mmd(h, groups, Gaussian()) / 8, rel=1e-4)


def test_hsic_in_blocks():
    h, _ = shifted_groups(400)
    z = nuisance_of(h, 1)
    draws = [float(kmmd.hsic(h, z, estimator=Block(100, seed))) for seed in range(20)]
    exact = reference.hsic(h, z, Gaussian(), Gaussian(), "unbiased")
    assert np.mean(draws) == pytest.approx(exact, rel=0.08) and np.std(draws) > 0


def test_hsic_leaves_rows_out_and_ignores_a_constant():
    z, weight = nuisance_of(X, 1), np.r_[0, np.ones(59)]
    expected = reference.hsic(X[1:], z[1:], Gaussian(), Gaussian())
    z[0] = np.nan
    assert float(kmmd.hsic(X, z, sample_weight=weight)) == pytest.approx(expected, rel=1e-4)
    assert float(kmmd.hsic(X, np.full_like(z, 0.1), sample_weight=weight)) == 0


@pytest.mark.parametrize(
    ("rows", "kernels", "estimator"),
    [
        (60, [Gaussian(), Gaussian()], "biased"),
        (200, [MIXED, Linear()], "biased"),
        (60, [Linear(), Matern()], "unbiased"),
        (1100, [Gaussian(), Laplacian(2.0)], "biased"),
    ],
)
def test_joint_mmd(rows, kernels, estimator):
    h, _ = shifted_groups(rows, 9)
    cut = rows // 3

    def views(t):
        return [t[:cut, :7], 5 * t[:cut, 7:]], [t[cut:, :7] + 0.5, 5 * t[cut:, 7:]]

    assert_matches(
        lambda t: kmmd.joint_mmd(*views(t), kernel=kernels, estimator=estimator),
        lambda t: reference.joint_mmd(*views(t), kernels, estimator),
        h,
    )


@pytest.mark.parametrize(
    ("draws", "exact", "tolerance"),
    [([Block(64)], "unbiased", 1e-3), ([Fourier(2**16, s) for s in range(8)], "biased", 0.05)],
    ids=["block", "fourier"],
)
def test_joint_mmd_in_linear_time_with_a_gradient_for_one_view(draws, exact, tolerance):
    xs, kernels = [X[:30, :4], X[:30, 4:]], [Gaussian(), Matern(nu=2.5)]

    def mean_of_draws(t):
        ys = [X[30:, :4] + 1, t]
        return sum(kmmd.joint_mmd(xs, ys, kernel=kernels, estimator=e) for e in draws) / len(draws)

    assert_matches(
        mean_of_draws,
        lambda t: reference.joint_mmd(xs, [X[30:, :4] + 1, t], kernels, exact),
        X[30:, 4:] + 1,
        tolerance,
    )


def whitened_mmd(t):
    return kmmd.mmd(t[:25], t[25:], whiten=True)


def expected_whitened_mmd(t):
    return reference.joint_mmd([t[:25]], [t[25:]], [Gaussian()], scaling=reference.whitened)


SORTED = X[np.argsort(GROUPS)]


def test_whitening():
    assert_matches(whitened_mmd, expected_whitened_mmd, SORTED)
    z = nuisance_of(X, 1)
    assert_matches(
        lambda t: kmmd.hsic(t, z, whiten=True),
        lambda t: reference.hsic(t, z, Gaussian(), Gaussian(), scaling=reference.whitened),
        X,
    )


@given(st.integers(0, 1000), st.sampled_from([1.0, 30.0, 500.0]))
def test_no_invertible_map_changes_a_whitened_value(seed, condition):
    first, second = np.linalg.qr(np.random.default_rng(seed).normal(size=(2, 6, 6)))[0]
    mapped = SORTED @ first * np.geomspace(1, condition, 6) @ second + 7
    value = float(whitened_mmd(mapped.astype("float32")))
    assert value == pytest.approx(expected_whitened_mmd(SORTED), rel=2e-3)


def test_whitening_survives_dead_constant_and_duplicate_units():
    mix = np.float32([[1, 0, 0, 1, 0, 0.3], [0, 1, 0, 0, 0, -1.7], [0, 0, 1, 0, 0, 0]])
    h = SORTED[:, :3] @ mix + np.float32([0, 0, 0, 0, 4.2, 0])
    value, gradient = value_and_gradient(whitened_mmd, h)
    assert value == pytest.approx(expected_whitened_mmd(SORTED[:, :3]), rel=1e-3)
    direction = np.random.default_rng(0).normal(size=(60, 3))
    (slope,) = reference.slopes(expected_whitened_mmd, SORTED[:, :3], [direction])
    assert np.sum(gradient * (direction @ mix)) == pytest.approx(slope, rel=1e-2)
    assert np.abs(gradient).max() < 0.03
    value, gradient = value_and_gradient(whitened_mmd, 0 * h)
    assert value == 0 and not gradient.any()


def test_whitening_a_batch_narrower_than_its_features_warns():
    h, _ = shifted_groups(40, 100)
    with pytest.warns(kmmd.MMDWarning, match="no more rows than features"):
        value = float(whitened_mmd(h))
    assert value == pytest.approx(expected_whitened_mmd(h), rel=1e-3)
    assert np.abs(value_and_gradient(whitened_mmd, h)[1]).max() < 1e-5


@pytest.mark.parametrize("kernel", [Gaussian(), Matern("median"), MIXED], ids=repr)
def test_dense_matrix(kernel):
    share = np.repeat([1 / 50, 1 / 70], [25, 35])
    expected = reference.gram(X.astype(float), kernel, share)[:25, 25:]
    np.testing.assert_allclose(kernel(X[:25], X[25:]), expected, rtol=1e-4, atol=1e-5)
    assert_matches(
        lambda t: keras.ops.sum(kernel(t, t)),
        lambda t: reference.gram(np.r_[t, t], kernel, np.full(20, 1 / 20))[:10, 10:].sum(),
        X[:10],
    )


def network():
    inner = keras.Sequential([keras.Input((6,)), dense(8, "tanh", "first")], name="inner")
    return keras.Sequential(
        [keras.Input((6,)), inner, dense(3, "tanh", "second"), dense(2, "softmax", "head")]
    )


def layers_of(model):
    return [np.asarray(kmmd.feature_model(model, name)(X)) for name in ("first", "second")]


def expected_hsic(model):
    return reference.hsic(
        layers_of(model)[0], X[:, 0], Gaussian(), Laplacian(), scaling=reference.whitened
    )


def expected_joint(model):
    k = reference.joint_gram(layers_of(model), [Gaussian(), Laplacian()], np.full(60, 1 / 60))
    return sum(e @ k @ e for e in np.eye(3)[GROUPS].T / 20 - 1 / 60)


@pytest.mark.filterwarnings("ignore:Several layers")
@pytest.mark.parametrize("kind", ["hsic", "joint"])
def test_the_new_penalties_train_save_strip_and_export(kind, tmp_path):
    if kind == "hsic":
        penalty = kmmd.HSICRegularization(300, nuisance_kernel="laplacian", whiten=True, name="p")
        model, data, expected = kmmd.attach(network(), "first", penalty), X[:, 0], expected_hsic
    else:
        penalty = kmmd.MMDRegularization(30, ["gaussian", "laplacian"], name="p")
        model = kmmd.attach(network(), ["first", "second"], penalty, joint=True)
        data, expected = GROUPS, expected_joint
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", jit_compile=True)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    before = expected(model)
    logs = model.fit([X, data], GROUPS % 2, 60, epochs=20, verbose=0).history["p"]
    assert logs[0] == pytest.approx(before, rel=2e-3) and expected(model) < 0.9 * before

    assert not penalties(kmmd.strip(model))
    tf = pytest.importorskip("tensorflow")
    kmmd.export(model, tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(X), kmmd.strip(model)(X), atol=1e-5)
    np.testing.assert_allclose(served.features(X), layers_of(model)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kmmd.hsic(X, X[:5, 0]), "`nuisance`.*60 rows.*5"),
        (lambda: kmmd.hsic(X[:2], [1, np.nan]), "`nuisance`.*nan in row 1"),
        (lambda: kmmd.hsic(X[:3], X[:3], estimator="unbiased"), "at least 4 rows"),
        (lambda: kmmd.hsic(X, X, estimator="fourier"), '"block" for HSIC'),
        (lambda: kmmd.joint_mmd(X, X), "`xs` must be a list"),
        (lambda: kmmd.joint_mmd([X, X], [X]), "same views.*2 and 1"),
        (lambda: kmmd.joint_mmd([X, X[:9]], [X, X]), r"`xs\[1\]`.*60 rows.*9"),
        (lambda: kmmd.joint_mmd([X, X], [X, X[:, :2]]), r"`ys\[1\]` must have 6 features"),
        (lambda: kmmd.joint_mmd([X, X], [X, X], kernel=["linear"]), "each of the 2 views"),
        (lambda: Gaussian()(X, X[:, :2]), "`y` must have 6 features"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
