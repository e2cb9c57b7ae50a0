"""Calls from Python with a new number of rows, or a new bandwidth, compile nothing."""

import contextlib

import numpy as np
import pytest
import reference
from helpers import BACKEND, assert_matches, jax_only, shifted_groups, value_and_gradient
from hypothesis import given
from hypothesis import strategies as st

import kmmd
from kmmd.backend import backend
from kmmd.engine.inputs import padding
from kmmd.kernels import Gaussian


@contextlib.contextmanager
def compilations(monkeypatch):
    """A list that gets an entry for each function that is handed to XLA."""
    seen = []
    if BACKEND == "jax":
        from jax._src import compiler as module

        name = "compile_or_get_cached"
    else:
        from kmmd.backend import tensorflow as module

        name = "_traced"
    original = getattr(module, name)
    with monkeypatch.context() as patch:
        patch.setattr(module, name, lambda *a, **k: seen.append(a) or original(*a, **k))
        yield seen


def calls():
    layer, loss = kmmd.MMDRegularization(kernel="gaussian"), kmmd.MMDLoss()
    pairs, grouped = kmmd.metrics.MMD(capacity=200), kmmd.metrics.GroupMMD(capacity=200)

    def through_layer(h, ids):
        layer(h, ids)
        return layer.losses[0]

    def through(metric, *arguments):
        metric.reset_state()
        metric.update_state(*arguments)
        return metric.result()

    return {
        "mmd": lambda h, ids: kmmd.mmd(h[3:], h[:40] + 1, kernel=Gaussian(len(h) / 30)),
        "images": lambda h, ids: kmmd.group_mmd(
            backend.tensor(h.reshape(-1, 2, 3)), ids[:, None], sample_weight=1 + ids
        ),
        "hsic": lambda h, ids: kmmd.hsic(h, ids, estimator=kmmd.estimators.Block(32)),
        "layer": lambda h, ids: value_and_gradient(lambda t: through_layer(t, ids), h),
        "loss": lambda h, ids: value_and_gradient(lambda t: loss(h + 1, t), h),
        "metric": lambda h, ids: through(pairs, h, h + 1),
        "group metric": lambda h, ids: through(grouped, ids, h),
    }


@pytest.mark.parametrize("name", calls())
def test_new_sizes_compile_nothing(name, monkeypatch):
    call = calls()[name]
    for _ in range(2):  # a metric makes its variables in the first
        call(*shifted_groups(100))
    with compilations(monkeypatch) as seen:
        for rows in (71, 93, 127):
            call(*shifted_groups(rows))
    assert not seen


def test_a_new_width_is_seen_to_compile(monkeypatch):
    with compilations(monkeypatch) as seen:
        kmmd.mmd(np.ones((3, 47)), np.ones((3, 47)), kernel="linear")
    assert seen


@given(st.integers(1, 10**8))
def test_sizes_are_few_and_not_wasteful(rows):
    size = padding.padded_size(rows)
    assert rows <= size <= max(64, 2 * rows if rows < 2**15 else 1.25 * rows)
    assert padding.padded_size(size) == size


@pytest.mark.parametrize("sizes", [(513, 7), (5, 1024), (1024, 1000)])
def test_bands_of_padding_are_skipped_and_no_row_is(sizes):
    h, _ = shifted_groups(sum(sizes), 3)
    x, y = h[: sizes[0]], h[sizes[0] :] + 1
    assert_matches(lambda t: kmmd.mmd(t, y), lambda t: reference.mmd(t, y, Gaussian()), x)
    assert_matches(
        lambda t: kmmd.MMDLoss()(x, t),
        lambda t: reference.mmd(x, t, kmmd.kernels.InverseMultiquadric(scale=0.05), from_x=True),
        y,
    )


@jax_only
def test_padding_follows_the_transformations_of_jax():
    import jax

    h, ids = shifted_groups()

    def penalty(t):
        return kmmd.group_mmd(t, ids)

    value, gradient = value_and_gradient(penalty, h)
    assert jax.jvp(penalty, (h,), (h[::-1],))[1] == pytest.approx(np.sum(gradient * h[::-1]), 1e-3)
    for axis in (0, 1):
        both = jax.vmap(penalty, axis)(np.stack([h, 2 * h], axis))
        np.testing.assert_allclose(both, value, rtol=1e-4)
    pullback = jax.jit(jax.vjp(penalty, h)[1])
    np.testing.assert_allclose(pullback(np.float32(1))[0], gradient, atol=1e-7)
