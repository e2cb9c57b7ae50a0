"""Values and gradients against float64 NumPy."""

from importlib import metadata

import keras
import numpy as np
import pytest
import reference
from helpers import BACKEND, assert_matches, shifted_groups, value_and_gradient
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import kmmd
from kmmd import kernels
from kmmd.backend import backend
from kmmd.estimators import Block, Fourier


class Cauchy(kernels.Radial):
    """A user's kernel: no derivative is given, and it has none at 0."""

    def __init__(self, power=1.0, **kwargs):
        super().__init__(**kwargs)
        self.power = power

    def profile(self, u):
        return 1 / (1 + u ** (self.power / 2))


KERNELS = [
    kernels.Gaussian(),
    kernels.Gaussian([1.0, 2.0, 3.3, 4.0]),
    kernels.Gaussian("median"),
    kernels.Linear(),
    kernels.Laplacian([2.0, 5.0]),
    kernels.InverseMultiquadric(),
    kernels.RationalQuadratic(alpha=2.5),
    kernels.Matern(nu=0.5),
    kernels.Matern(3.0),
    kernels.Matern(nu=2.5),
    kernels.Energy(),
    0.5 * kernels.Gaussian(2.0) + kernels.Linear() / 4 + kernels.Laplacian(),
    Cauchy(1.5),
]


def check_groups(h, groups, **options):
    assert_matches(
        lambda t: kmmd.group_mmd(t, groups, **options),
        lambda t: reference.group_mmd(t, groups, **options),
        h,
    )


def test_every_kernel_class_is_covered():
    shipped = {c for c in vars(kernels).values() if isinstance(c, type)}
    shipped = {c for c in shipped if issubclass(c, kernels.Kernel)}
    assert shipped - {type(k) for k in KERNELS} == {kernels.Kernel, kernels.Radial}


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_kernel(kernel):
    check_groups(*shifted_groups(), kernel=kernel)
    with keras.saving.custom_object_scope({"Cauchy": Cauchy}):
        assert kernels.get(kernels.serialize(kernel)) == kernel


@pytest.mark.parametrize("estimator", ["biased", "unbiased"])
@pytest.mark.parametrize("kernel", [kernels.Gaussian(), kernels.Linear()], ids=["rbf", "linear"])
@pytest.mark.parametrize("labels", [None, "hard", "soft"])
def test_weights_labels_and_left_out_rows(estimator, kernel, labels):
    h, groups = shifted_groups(90)
    random = np.random.default_rng(1)
    groups = np.where(random.random(90) < 0.1, -1, groups * 1000 + 7)
    weight = random.random(90) * (random.random(90) > 0.1)
    labels = {"hard": random.integers(-1, 3, 90), "soft": random.dirichlet([1] * 3, 90)}.get(labels)
    check_groups(
        h + 3, groups, kernel=kernel, estimator=estimator, sample_weight=weight, labels=labels
    )


@pytest.mark.parametrize("estimator", ["biased", "unbiased"])
def test_two_weighted_samples(estimator):
    h, _ = shifted_groups(70)
    random = np.random.default_rng(2)
    options = dict(kernel=kernels.Gaussian(), estimator=estimator)
    options.update(x_weight=random.random(30), y_weight=50 * random.random(40))
    assert_matches(
        lambda t: kmmd.mmd(t[:30], t[30:] + 1, **options),
        lambda t: reference.mmd(t[:30], t[30:] + 1, **options),
        h,
    )


@pytest.mark.parametrize("rows", [100, 200])
def test_traced_ids_of_any_size_with_few_rows_and_with_many(rows):
    h, groups = shifted_groups(rows, groups=40)
    groups = np.where(groups == 0, -7, groups * 50_000_000).astype("int32")
    traced = backend.compile(lambda t, ids: kmmd.group_mmd(t, ids, estimator="unbiased"))
    expected = reference.group_mmd(h, groups, kernels.Gaussian(), "unbiased")
    assert float(traced(*map(backend.tensor, (h, groups)))) == pytest.approx(expected, rel=1e-4)


def test_ragged_tiles():
    h, groups = shifted_groups(1100, 9, groups=7)
    check_groups(h, groups, kernel=kernels.Gaussian(scale=1), estimator="unbiased")


@pytest.mark.parametrize(
    ("n", "width", "split"), [(1301, 6, 3), (3101, 6, 3090), (1301, 260, 620), (251, 6, 100)]
)
def test_whole_gradient_with_and_without_the_real_rows(n, width, split):
    h, _ = shifted_groups(n, width)
    bandwidth = 1.2 * width**0.5
    h[split:] += 0.3
    signs = np.r_[np.full(split, 1 / split), np.full(n - split, -1 / (n - split))]
    expected = reference.gaussian_gradient(h, signs, bandwidth)
    loss = kmmd.MMDLoss(kernels.Gaussian(bandwidth))
    value, both = value_and_gradient(lambda t: loss(t[:split], t[split:]), h)
    same, one = value_and_gradient(lambda t: loss(h[:split], t), h[split:])
    exact = reference.mmd(h[:split], h[split:], loss.kernel)
    assert [value, same] == pytest.approx([exact, exact], rel=1e-4)
    np.testing.assert_allclose(both, expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_allclose(one, expected[split:], atol=1e-4 * np.abs(expected[split:]).max())


def test_standardize_with_a_dead_unit():
    h, groups = shifted_groups()
    h = h * np.float32([1, 10, 0.1, 1, 1, 1])
    options = dict(kernel=kernels.Gaussian(), standardize=True)
    check_groups(h, groups, **options)
    h[:, 0] = 0.1
    value, gradient = value_and_gradient(lambda t: kmmd.group_mmd(t, groups, **options), h)
    assert value == pytest.approx(reference.group_mmd(h[:, 1:], groups, **options), rel=1e-4)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("kernel", [kernels.Gaussian(), kernels.Linear()], ids=["rbf", "linear"])
def test_far_from_the_origin(kernel):
    h, groups = shifted_groups()
    far = h + np.float32(1e4)
    value, gradient = value_and_gradient(lambda t: kmmd.group_mmd(t, groups, kernel=kernel), far)
    near = far - np.float32(1e4)
    _, expected = value_and_gradient(lambda t: kmmd.group_mmd(t, groups, kernel=kernel), near)
    assert value == pytest.approx(reference.group_mmd(near, groups, kernel), rel=1e-4)
    np.testing.assert_allclose(gradient, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_computed_in_float32(dtype):
    h, groups = shifted_groups()
    half = keras.ops.cast(h * 100, dtype)
    exact = np.asarray(keras.ops.cast(half, "float32"))
    assert keras.ops.dtype(kmmd.group_mmd(half, groups)) == "float32"
    value, gradient = value_and_gradient(lambda t: 1e4 * kmmd.group_mmd(t, groups), half)
    _, expected = value_and_gradient(lambda t: 1e4 * kmmd.group_mmd(t, groups), exact)
    assert value == pytest.approx(
        1e4 * reference.group_mmd(exact, groups, kernels.Gaussian()), 1e-4
    )
    np.testing.assert_allclose(gradient, expected, rtol=2**-7, atol=1e-6)  # the dtype's rounding


@pytest.mark.skipif(
    (BACKEND == "jax" and metadata.version("jax").startswith("0.7."))
    or not hasattr(keras.config, "x64_mode"),
    reason="needs JAX 0.8 and Keras 3.16",
)
def test_float64_stays_float64():
    h, groups = shifted_groups()
    mode = keras.config.x64_mode()
    keras.config.set_x64_mode("explicit_x64")  # on TensorFlow it is the only mode
    try:
        value = np.asarray(kmmd.group_mmd(h.astype(float), groups))
    finally:
        keras.config.set_x64_mode(mode)
    assert value.dtype == np.float64
    assert value == pytest.approx(reference.group_mmd(h, groups, kernels.Gaussian()), rel=1e-12)


def test_forms_of_groups_agree():
    h, groups = shifted_groups()
    expected = reference.group_mmd(h, groups, kernels.Gaussian())
    names = np.array(["a", "b", "c"])[groups]
    for form in (np.eye(3)[groups], groups[:, None], groups * 2**40, groups * 1.0, names):
        assert float(kmmd.group_mmd(h, form)) == pytest.approx(expected, rel=1e-5)
    assert float(kmmd.group_mmd(h.reshape(60, 2, 3), groups)) == pytest.approx(expected, rel=1e-5)


def test_left_out_rows_may_hold_anything():
    h, groups = shifted_groups()
    groups[:3] = -1
    h[:3] = [[np.nan], [np.inf], [1e30]]
    value, gradient = value_and_gradient(lambda t: kmmd.group_mmd(t, groups), h)
    assert value == pytest.approx(reference.group_mmd(h, groups, kernels.Gaussian()), rel=1e-5)
    assert np.isfinite(gradient).all() and not gradient[:3].any()


def test_nan_in_a_tensor_is_passed_on():
    h, groups = shifted_groups()
    h[5, 1] = np.nan
    assert np.isnan(kmmd.group_mmd(keras.ops.convert_to_tensor(h), groups))


GRID = arrays(
    "float32", (12, 5), elements=st.integers(-40, 40).map(lambda i: i / 8), fill=st.nothing()
)
IDS = arrays("int32", 12, elements=st.integers(-1, 3), fill=st.nothing())


@given(GRID, IDS, st.sampled_from([1e-6, 1e-2, 1.0, 1e5]), st.permutations(range(12)))
def test_order_and_scale_do_not_matter(h, groups, scale, order):
    value = float(kmmd.group_mmd(h[order] * np.float32(scale), groups[order]))
    expected = (
        reference.group_mmd(h, groups, kernels.Gaussian()) if len({*groups} - {-1}) > 1 else 0
    )
    assert value == pytest.approx(np.nan_to_num(expected), abs=2e-5)


@given(GRID, st.sampled_from(["biased", "unbiased"]))
def test_equation_3_is_half_of_equation_2(h, estimator):
    two = kmmd.mmd(h[:6], h[6:], estimator=estimator)
    three = kmmd.group_mmd(h, np.arange(12) // 6, estimator=estimator)
    assert float(three) == pytest.approx(float(two) / 2, abs=1e-5)


def test_blocks_estimate_the_unbiased_value_from_sorted_rows():
    h, groups = shifted_groups(1500)
    order = np.lexsort((h[:, 0], groups))
    h, groups = h[order], np.where(np.arange(1500) < 300, -1, groups[order])
    kernel = kernels.Gaussian(3.0)
    exact = reference.group_mmd(h, groups, kernel, "unbiased")
    draws = [
        float(kmmd.group_mmd(h, groups, kernel=kernel, estimator=Block(64, s))) for s in range(30)
    ]
    assert np.std(draws) > 0
    assert np.mean(draws) == pytest.approx(exact, abs=3.5 * np.std(draws) / 30**0.5)
    assert np.mean(draws) == pytest.approx(exact, rel=0.03)


def test_one_block_is_the_unbiased_estimate():
    h, groups = shifted_groups()
    options = dict(kernel=kernels.Gaussian(), labels=np.arange(60) % 2)
    assert_matches(
        lambda t: kmmd.group_mmd(t, groups, estimator="block", **options),
        lambda t: reference.group_mmd(t, groups, estimator="unbiased", **options),
        h,
    )


@pytest.mark.parametrize("estimator", [Block(16), Fourier(40)])
def test_random_estimators_have_the_gradient_of_their_value(estimator):
    h, _ = shifted_groups(70)

    def function(t):
        return kmmd.mmd(t[:30], t[30:] + 1, estimator=estimator)

    _, gradient = value_and_gradient(function, h)
    length = np.linalg.norm(gradient)
    slope = reference.slopes(lambda t: float(function(t.astype("f"))), h, [gradient / length], 0.02)
    assert slope[0] == pytest.approx(length, rel=2e-3)


@pytest.mark.parametrize("kernel", [KERNELS[i] for i in (0, 4, 5, 6, 8)], ids=repr)
def test_fourier_features_approach_the_exact_value(kernel):
    h, groups = shifted_groups()
    value = kmmd.group_mmd(h, groups, kernel=kernel, estimator=Fourier(20_000))
    assert float(value) == pytest.approx(reference.group_mmd(h, groups, kernel), rel=0.03)


def test_a_changed_kernel_is_not_served_from_the_cache():
    h, groups = shifted_groups()
    kernel = Cauchy(1.5)
    kmmd.group_mmd(h, groups, kernel=kernel)
    kernel.power = 0.5
    value = kmmd.group_mmd(h, groups, kernel=kernel)
    assert float(value) == pytest.approx(reference.group_mmd(h, groups, kernel), rel=1e-4)
