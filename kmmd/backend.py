"""The few operations that `keras.ops` lacks, for TensorFlow and for JAX."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

Tensor = Any
NAME: str = keras.backend.backend()

if NAME == "jax":
    import jax
elif NAME == "tensorflow":
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python import xla
    from tensorflow.compiler.xla import xla_data_pb2
    from tensorflow.python.eager import record
    from tensorflow.python.ops import control_flow_util
else:
    raise ImportError(f"kmmd needs the Keras backend 'tensorflow' or 'jax'. Received: {NAME!r}")


def on_accelerator() -> bool:
    if NAME == "jax":
        return bool(jax.default_backend() != "cpu")
    return any(device.device_type in ("GPU", "TPU") for device in tf.config.get_visible_devices())


def concrete(tensor: Tensor) -> np.ndarray | None:
    """The tensor's values, or None while it is being traced."""
    traced = isinstance(tensor, jax.core.Tracer) if NAME == "jax" else not hasattr(tensor, "numpy")
    return None if traced else np.asarray(tensor)


def tracing() -> bool:
    """Whether the caller runs inside a compiled step, not from Python."""
    if NAME == "jax":
        return isinstance(jax.numpy.add(0, 0), jax.core.Tracer)
    return not tf.executing_eagerly()


def from_this_step(tensor: Tensor) -> Tensor | None:
    """On JAX, the value of a tensor from earlier in the running step; None if out of reach."""
    while hasattr(tensor, "primal"):  # it was made while the loss was differentiated
        tensor = tensor.primal
    traces = (getattr(x, "_trace", None) for x in (tensor, jax.numpy.add(0, 0)))
    return tensor if operator.is_(*traces) else None


def matmul(a: Tensor, b: Tensor, *, transpose_b: bool = False) -> Tensor:
    """A product of two matrices in full precision, for use inside `compile_rows`.

    By default a GPU rounds the operands to TF32 and a TPU to bfloat16. Distances are differences
    of such products, and would keep two or three digits.
    """
    axis = int(transpose_b)
    if NAME == "jax":
        return jax.lax.dot_general(a, b, (((1,), (axis,)), ((), ())), precision="highest")
    dimensions = xla_data_pb2.DotDimensionNumbers(
        lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[axis]
    )
    precision = xla_data_pb2.PrecisionConfig(operand_precision=["HIGHEST", "HIGHEST"])
    return xla.dot_general(a, b, dimensions, precision)


def take(tensor: Tensor, index: Tensor) -> Tensor:
    """`tensor[index]`, without the handling of negative indices that `ops.take` compiles in."""
    if NAME == "jax":
        return tensor.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return tf.gather(tensor, index)


def transpose(matrix: Tensor) -> Tensor:
    """A transposed copy. Folded into a product, a transpose takes XLA off its fast CPU path."""
    flipped = keras.ops.transpose(matrix)
    if NAME == "jax":
        return jax.lax.optimization_barrier(flipped)
    return tf.ensure_shape(xla.optimization_barrier(flipped)[0], flipped.shape)


def write_rows(variable: keras.Variable, index: Tensor, rows: Tensor) -> None:
    """`variable[index] = rows`, in place where the variable allows it."""
    if (
        NAME == "tensorflow"
        and not tf.distribute.has_strategy()
        and isinstance(variable.value, tf.Variable)
    ):
        variable.value.scatter_update(tf.IndexedSlices(rows, index))
    else:
        variable.assign(keras.ops.scatter_update(variable, index[:, None], rows))


def draw(distribution: str, shape: Sequence[Any], seed: Tensor, counter: Tensor) -> Tensor:
    """Float32 `"uniform"` or `"normal"` numbers that depend on two integer tensors alone."""
    if NAME == "jax":
        key = jax.random.fold_in(jax.random.key(seed), counter)
        return getattr(jax.random, distribution)(key, shape, "float32")
    key = tf.stack([tf.cast(seed, "int32"), tf.cast(counter, "int32")])
    sampler = getattr(tf.random, f"stateless_{distribution}")
    # Under XLA on a CPU, threefry is ten times faster than the default. Only XLA has it.
    arguments = list(shape), key
    return _xla(functools.partial(sampler, alg="threefry"), *arguments)(*arguments)


def vjp(function: Callable[[Tensor], Any], x: Tensor) -> tuple[Any, Callable[[Any], Tensor], Any]:
    """For `y, extra = function(x)`: `y`, the map from a gradient at `y` to one at `x`, `extra`."""
    if NAME == "jax":
        y, pullback, extra = jax.vjp(function, x, has_aux=True)
        return y, lambda upstream: pullback(upstream)[0], extra
    y, extra = function(x)  # no tape: recording is stopped while `compile_rows` traces
    return y, lambda upstream: tf.gradients(y, x, upstream, unconnected_gradients="zero")[0], extra


def compile_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of nested tensors with XLA, once for each set of shapes."""
    if NAME == "jax":
        return jax.jit(function)

    # One `tf.function` for all shapes would warn of retracing or, with `reduce_retracing`, forget
    # the feature width. Where the number of rows is unknown, XLA still sees it when it compiles.
    @functools.lru_cache(maxsize=64)
    def trace(layout: str, specs: tuple[Any, ...]) -> Any:
        return _xla(function, *tf.nest.pack_sequence_as(layouts[layout], specs))

    layouts: dict[str, Any] = {}

    def call(*arguments: Any) -> Any:
        layout = tf.nest.map_structure(lambda _: 0, arguments)
        layouts[repr(layout)] = layout
        specs = tuple(tf.TensorSpec(x.shape, x.dtype) for x in tf.nest.flatten(arguments))
        return trace(repr(layout), specs)(*arguments)

    return call


def _xla(function: Callable[..., Any], *examples: Any) -> Any:
    """A TensorFlow function, traced for arguments like these."""
    compiled = tf.function(lambda *inputs: function(*inputs), autograph=False, jit_compile=True)
    return compiled.get_concrete_function(*examples)


def with_gradient(
    run: Callable[[tuple[bool, ...], Sequence[Tensor], Any], tuple[Tensor, Sequence[Tensor]]],
    inputs: Sequence[Tensor],
    constants: Any,
) -> Tensor:
    """Make a function that computes its own gradient differentiable.

    `run(wanted, inputs, constants)` returns a vector, and the gradient of the vector's first entry
    for each input. `wanted` says which inputs are being differentiated, so that `run` can skip
    the work for the others and return zeros for them.
    """
    nothing = (False,) * len(inputs)
    if NAME == "jax":

        def forward(inputs: Any, constants: Any) -> Any:
            wanted = tuple(x.perturbed for x in inputs)
            values = jax.custom_derivatives.custom_vjp_primal_tree_values((inputs, constants))
            return run(wanted, *values)

        def backward(gradients: Any, upstream: Tensor) -> Any:
            unused = isinstance(upstream, jax.custom_derivatives.SymbolicZero)
            return [(0 if unused else upstream[0]) * g for g in gradients], None

        function = jax.custom_vjp(lambda inputs, constants: run(nothing, inputs, constants)[0])
        function.defvjp(forward, backward, symbolic_zeros=True)
        return function(list(inputs), jax.lax.stop_gradient(constants))

    def unrecorded(wanted: tuple[bool, ...], inputs: Sequence[Tensor]) -> Any:
        with record.stop_recording():
            return run(wanted, inputs, constants)

    watched = tuple(bool(record.should_record_backprop([x])) for x in inputs)
    eager = tf.executing_eagerly()
    if eager and not any(watched):
        return unrecorded(nothing, inputs)[0]

    # The custom gradient stays outside the compiled function: differentiating through that
    # function inside a compiled model is a hundred times slower.
    @tf.custom_gradient
    def differentiable(*inputs: Tensor) -> Any:
        result, gradients = unrecorded(watched, inputs)

        def backward(upstream: Tensor) -> list[Tensor]:
            found = list(gradients)
            if not eager and not all(watched):
                # A graph can be differentiated after it was traced with no tape in sight. This
                # second pass is pruned from it unless that happens.
                late = unrecorded((True,) * len(inputs), inputs)[1]
                found = [g if w else h for w, g, h in zip(watched, found, late, strict=True)]
            scale = tf.convert_to_tensor(upstream)[0]
            return [scale * g for g in found]

        return result, backward

    return differentiable(*inputs)


def call_host_if(condition: Tensor, function: Callable[[np.ndarray], None], value: Tensor) -> None:
    """Run a Python function from a traced step. TensorFlow under XLA cannot, and skips it."""
    if NAME == "jax":
        value = jax.lax.stop_gradient(value)
        jax.lax.cond(condition, lambda: jax.debug.callback(function, value), lambda: None)
    elif not control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()):

        def call() -> Tensor:
            tf.numpy_function(function, [value], [])
            return tf.constant(True)

        value = tf.stop_gradient(value)
        tf.cond(condition, call, lambda: tf.constant(False))
