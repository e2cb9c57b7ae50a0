"""The contenders that run under XLA, on the backend that KERAS_BACKEND names."""

import os
from collections.abc import Callable
from importlib import metadata
from typing import Any

# Two backends share the one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import harness
import keras
import numpy as np
from keras import ops
from samples import two_groups, two_samples

import kmmd
from kmmd.backend import backend


def compiled(function: Callable[..., Any], arrays: list[Any], count: int) -> Callable[[], Any]:
    """`function` under XLA, with its gradient for the first `count` arrays."""
    tensors = [ops.convert_to_tensor(array) for array in arrays]
    if backend.name == "jax":
        import jax

        run = jax.jit(jax.value_and_grad(function, range(count)) if count else function)
    else:
        import tensorflow as tf

        def step(*inputs: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(inputs[:count])
                value = function(*inputs)
            return (value, tape.gradient(value, inputs[:count])) if count else value

        run = tf.function(step, jit_compile=True, autograph=False)
    return lambda: [np.asarray(x) for x in keras.tree.flatten(run(*tensors))]


def three_matrices(x: Any, y: Any, bandwidth: float) -> Any:
    def mean_kernel(a: Any, b: Any) -> Any:
        squares = (
            ops.sum(a * a, 1)[:, None] + ops.sum(b * b, 1) - 2 * ops.matmul(a, ops.transpose(b))
        )
        return ops.mean(ops.exp(-squares / bandwidth**2))

    return mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)


def plain_penalty(h: Any, groups: Any) -> Any:
    """What the default layer adds to the loss, as one would write it for two groups."""
    centred = h - ops.mean(h, axis=0)
    norms = ops.sum(centred * centred, axis=1)
    squares = norms[:, None] + norms - 2 * ops.matmul(centred, ops.transpose(centred))
    u = squares / (2 * ops.mean(norms))
    kernel = sum(ops.exp(-(2.0**step) * u) for step in range(5)) / 5
    members = ops.one_hot(groups, 2)
    shares = members / ops.sum(members, axis=0) - 1 / h.shape[0]
    return ops.sum(shares * ops.matmul(kernel, shares))


def layer_step(layer: keras.Layer, h: np.ndarray, groups: np.ndarray) -> Callable[[], Any]:
    """The layer's loss and gradient under XLA. Its running totals are updated too, as in `fit`."""

    def loss(h: Any, groups: Any) -> Any:
        layer(h, groups, training=True)
        return layer.losses[0]

    if backend.name != "jax":
        return compiled(loss, [h, groups], 1)
    import jax

    def stateless(h: Any, groups: Any, state: Any) -> Any:
        options = {"training": True, "return_losses": True}
        _, state, losses = layer.stateless_call([], state, h, groups, **options)
        return losses[0], state

    layer.build(h.shape)
    run = jax.jit(jax.value_and_grad(stateless, has_aux=True))
    arguments = jax.device_put((h, groups, [v.value for v in layer.non_trainable_variables]))

    def step() -> list[np.ndarray]:
        (value, _), gradient = run(*arguments)
        return [np.asarray(value), np.asarray(gradient)]

    return step


def penalty_step(case: str, n: int, d: int) -> Callable[[], Any]:
    h, groups = two_groups(n, d)
    if case == "plain layer":
        return compiled(plain_penalty, [h, groups], 1)
    layer = kmmd.MMDRegularization()
    if case != "layer":
        # A Bottleneck tells the layer after it how many values its code can take.
        code = kmmd.Bottleneck(2, 4, kernel_initializer="identity")
        h = np.asarray(code(h))
        if case == "layer on cells":
            layer(code(keras.Input((d,))), keras.Input((), dtype="int32"))
    return layer_step(layer, h, groups)


def fit_steps(rows: int, penalty: bool) -> Callable[[], Any]:
    """100 updates of a 784-256-128-10 network."""
    random = np.random.default_rng(0)
    x = random.random((100 * rows, 784), "float32")
    y, groups = random.integers(0, 10, (2, len(x)), "int32")
    model = kmmd.models.classifier(784, (256, 128), 10, dropout=(0, 0, 0))
    model = kmmd.attach(model, "hidden") if penalty else model
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=True)

    def epoch() -> list[Any]:
        model.fit([x, groups] if penalty else x, y, rows, shuffle=False, verbose=0)
        return []

    return epoch


def prepare(case: str, n: int, d: int) -> Callable[[], Any]:
    if case.startswith("fit"):
        return fit_steps(n, case == "fit with penalty")
    if "layer" in case:
        return penalty_step(case, n, d)
    if case == "matmul":
        square = np.random.default_rng(0).random((n, n), "float32")
        return compiled(lambda a, b: backend.matmul(a, b), [square, square], 0)
    x, y, bandwidth = two_samples(n, d)
    kernel = kmmd.kernels.Gaussian(bandwidth)
    if case.endswith("groups"):
        groups = np.arange(n, dtype="int32") % int(case.split()[0])
        arrays = [np.concatenate([x, y]), groups]
        return compiled(lambda h, g: kmmd.group_mmd(h, g, kernel=kernel), arrays, 1)
    if case == "plain":
        return compiled(lambda a, b: three_matrices(a, b, bandwidth), [x, y], 2)
    chosen: Any = {
        "5 bandwidths": kmmd.kernels.Gaussian([bandwidth * 2 ** (-i / 2) for i in range(5)]),
        "linear": "linear",
    }.get(case, kernel)
    return compiled(lambda a, b: kmmd.mmd(a, b, kernel=chosen), [x, y], 2 * (case != "value only"))


if __name__ == "__main__":
    device = "an accelerator" if backend.on_accelerator() else "the CPU"
    harness.serve(prepare, f"{backend.name} {metadata.version(backend.name)} on {device}")
