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

ON_ACCELERATOR = backend.on_accelerator()


def finished(results: list[Any]) -> list[Any]:
    """Wait for the results. Those of JAX stay on an accelerator, as they would in training."""
    if backend.name == "jax" and ON_ACCELERATOR:
        return [result.block_until_ready() for result in results]
    return [np.asarray(result) for result in results]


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
    return lambda: finished(keras.tree.flatten(run(*tensors)))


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
    variances = ops.mean(centred * centred, axis=0)
    scaled = centred * ops.rsqrt(variances + 0.01 * ops.mean(variances))
    norms = ops.sum(scaled * scaled, axis=1)
    squares = norms[:, None] + norms - 2 * ops.matmul(scaled, ops.transpose(scaled))
    kernel = (1 - ops.eye(h.shape[0])) / (1 + 12.5 * squares / ops.mean(norms))
    members = ops.one_hot(groups, 2)
    sizes = ops.sum(members, axis=0)
    sums = ops.matmul(ops.transpose(members), ops.matmul(kernel, members))
    means, shares = sums / (sizes[:, None] * sizes - ops.diag(sizes)), sizes / h.shape[0]
    to_pool = ops.sum(means * shares, axis=1)
    mmd = ops.sum(ops.diagonal(means) - 2 * to_pool + ops.sum(shares * to_pool))
    power = ops.mean(h * h, axis=0)
    of_units = ops.sum(ops.mean(h, axis=0) * ops.rsqrt(power + 1e-4 * ops.mean(power)))
    energy = ops.sum(h * h, axis=1)
    spread = ops.sum(h, axis=1) - energy * ops.rsqrt(ops.where(energy > 0, energy, 1))
    of_rows = ops.mean(spread * ops.rsqrt(energy + 0.1 * ops.mean(power)))
    return mmd + 0.012 * (of_rows + of_units / (6 * h.shape[1] ** 0.5))


def layer_step(layer: keras.Layer, h: np.ndarray, groups: np.ndarray) -> Callable[[], Any]:
    """The layer's loss and gradient under XLA. Its running totals are updated too, as in `fit`."""

    def inputs(h: Any, groups: Any) -> list[Any]:
        return [[h, groups]] if isinstance(layer, keras.Model) else [h, groups]

    def loss(h: Any, groups: Any) -> Any:
        layer(*inputs(h, groups), training=True)
        return layer.losses[0]

    if backend.name != "jax":
        return compiled(loss, [h, groups], 1)
    import jax

    def stateless(h: Any, groups: Any, state: Any) -> Any:
        options = {"training": True, "return_losses": True}
        _, state, losses = layer.stateless_call([], state, *inputs(h, groups), **options)
        return losses[0], state

    if not layer.built:
        layer.build(h.shape)
    run = jax.jit(jax.value_and_grad(stateless, has_aux=True))
    arguments = jax.device_put((h, groups, [v.value for v in layer.non_trainable_variables]))

    def step() -> list[np.ndarray]:
        (value, _), gradient = run(*arguments)
        return finished([value, gradient])

    return step


def penalty_step(case: str, n: int, d: int) -> Callable[[], Any]:
    h, groups = two_groups(n, d)
    if case == "plain layer":
        return compiled(plain_penalty, [np.maximum(h, 0), groups], 1)
    if case == "layer":
        return layer_step(kmmd.MMDRegularization(), np.maximum(h, 0), groups)
    features, ids = keras.Input((d,)), keras.Input((), dtype="int32")
    code = kmmd.Bottleneck(2, 4, kernel_initializer="identity", trainable=False)(features)
    if case != "layer on cells":
        code = 1.0 * code  # the penalty no longer knows it for a code
    model = keras.Model([features, ids], kmmd.MMDRegularization()(code, ids))
    return layer_step(model, h, groups)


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


def fit_on_code(rows: int, units: int) -> Callable[[], Any]:
    """100 updates of a small network with a code of `3 ** units` cells, as for a table."""
    x, groups = two_groups(100 * rows, 32)
    stack = [keras.layers.Dense(32, "relu"), kmmd.Bottleneck(units, 3, name="code")]
    base = keras.Sequential([keras.Input((32,)), *stack, keras.layers.Dense(1)])
    model = kmmd.attach(base, "code")
    model.compile("adam", "mse", jit_compile=True, steps_per_execution=25)

    def epoch() -> list[Any]:
        model.fit([x, groups], x[:, :1], rows, shuffle=False, verbose=0)
        return []

    return epoch


def prepare(case: str, n: int, d: int) -> Callable[[], Any]:
    if case == "fit on a code":
        return fit_on_code(n, d)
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


def about() -> str:
    device = "an accelerator" if ON_ACCELERATOR else "the CPU"
    return f"{backend.name} {metadata.version(backend.name)} on {device}"


if __name__ == "__main__":
    harness.serve(prepare, about())
