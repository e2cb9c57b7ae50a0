"""What the compiled program holds: its memory, its products and its platforms."""

import re

import numpy as np
import pytest
from helpers import BACKEND, jax_only, shifted_groups, tensorflow_only, value_and_gradient

import kmmd
from kmmd.backend import backend
from kmmd.engine import estimate
from kmmd.engine.methods.cells import OverCells
from kmmd.estimators import Exact


def program(function, *shapes, gradient=True):
    """The text that XLA is given for float32 inputs of these shapes."""
    arrays = [np.zeros(shape, "float32") for shape in shapes]
    if BACKEND == "jax":
        import jax

        lowered = jax.jit(jax.value_and_grad(function) if gradient else function).lower(*arrays)
        return lowered.as_text("hlo")
    import tensorflow as tf

    def step(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs[: int(gradient)])
            value = function(*inputs)
        return (value, tape.gradient(value, inputs[0])) if gradient else value

    return tf.function(step, jit_compile=True).experimental_get_compiler_ir(*arrays)()


def products(text):
    return [line for line in text.splitlines() if re.search(r"\bdot\(", line)]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (kmmd.mmd, [(7000, 79), (93_000, 79)]),
        (kmmd.hsic, [(100_000, 79), (100_000, 2)]),
        (lambda x, y: kmmd.joint_mmd([x, x[:, :3]], [y, y[:, :3]]), [(50_000, 79)] * 2),
    ],
)
def test_no_array_grows_faster_than_the_rows(function, shapes):
    text = program(lambda x, y: function(x, y), *shapes)
    sizes = [np.prod(list(map(int, s.split(",")))) for s in re.findall(r"\w\[([\d,]+)\]", text)]
    assert 100_000 * 79 <= max(sizes) < 2 * 100_000 * 79
    assert products(text) and all("{highest,highest}" in line for line in products(text))


def test_unwanted_gradients_are_not_computed():
    def widths(function, gradient):
        text = program(function, (2000, 12), (2000, 12), gradient=gradient)
        return [line for line in products(text) if re.search(r"= f32\[(\d\d+,12|12,\d+)\]", line)]

    loss = kmmd.MMDLoss()
    assert widths(lambda fake, real: loss(real, fake), True)
    assert not widths(lambda fake, real: loss(real, fake), False)


def test_the_loss_asks_for_no_gradient_of_real_rows(monkeypatch):
    asked, compiled = [], estimate.compiled
    monkeypatch.setattr(
        estimate, "compiled", lambda p, w: asked.append(w.gradients) or compiled(p, w)
    )
    h, _ = shifted_groups()
    value_and_gradient(lambda t: kmmd.MMDLoss()(h, t), h + 1)
    assert asked == [(False, True)]


def test_whitening_needs_no_float64():
    text = program(lambda x, y: kmmd.mmd(x, y, whiten=True), (100, 8), (100, 8))
    assert "f64[" not in text


def test_the_sum_over_cells_has_no_loop_and_no_tile():
    def penalty(h, groups):
        return kmmd.group_mmd(h, groups, estimator=OverCells(Exact.UNBIASED, 256))

    text = program(penalty, (3000, 4), (3000,))
    assert "while(" not in text and "[3000,256]" in text and "3000,3000" not in text


def test_the_linear_kernel_makes_no_tiles():
    text = program(lambda x, y: kmmd.mmd(x, y, kernel="linear"), (5000, 8), (5000, 8))
    assert "while(" not in text and "10000,10000" not in text


@jax_only
@pytest.mark.parametrize("estimator", ["unbiased", "block", "fourier"])
def test_lowers_for_gpu_and_tpu_in_full_precision(estimator, monkeypatch):
    import jax

    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    kernel = kmmd.kernels.Gaussian() + kmmd.kernels.Laplacian("median")

    def penalty(h, groups, labels):
        return kmmd.group_mmd(h, groups, labels=labels, kernel=kernel, estimator=estimator)

    shapes = [((9001, 33), "float32"), ((9001,), "int32"), ((9001, 3), "float32")]
    export = jax.export.export(jax.jit(jax.value_and_grad(penalty)), platforms=["cuda", "tpu"])
    text = export(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).mlir_module()
    dots = [
        line
        for line in text.splitlines()
        if "dot_general" in line and "=" in line and line[:4] != "#loc"
    ]
    assert dots and all("[HIGHEST, HIGHEST]" in line for line in dots)
    assert "custom_call" not in text


@tensorflow_only
def test_a_graph_traced_without_a_tape_has_the_right_gradient():
    import tensorflow as tf

    h, groups = shifted_groups()
    signature = [tf.TensorSpec([None, 6])]
    traced = tf.function(lambda t: kmmd.group_mmd(t, groups), input_signature=signature)
    _, expected = value_and_gradient(lambda t: kmmd.group_mmd(t, groups), h)
    np.testing.assert_allclose(value_and_gradient(traced, h)[1], expected, atol=1e-7)
