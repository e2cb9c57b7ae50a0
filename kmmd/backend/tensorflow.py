"""The backend for TensorFlow. Its private names are used here and nowhere else."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.compiler.jit.ops import xla_ops
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.python.autograph.core import config as autograph
from tensorflow.python.eager import record
from tensorflow.python.ops import control_flow_util

from kmmd.backend.interface import (
    NO_SECOND_DERIVATIVE,
    Backend,
    Differentiated,
    SelfDifferentiating,
    Tensor,
)

# Inside a user's `tf.function`, AutoGraph would rewrite kmmd's source, fail on parts of it and ask
# for a bug report. Nothing in kmmd branches on a tensor, so it is exempt, as Keras is.
autograph.CONVERSION_RULES = (autograph.DoNotConvert("kmmd"), *autograph.CONVERSION_RULES)


class TensorFlow(Backend):
    name = "tensorflow"
    widest_integer = "int64"
    has_strings = True

    def on_accelerator(self) -> bool:
        return bool(_accelerators()) and self.has_xla()

    def has_xla(self) -> bool:
        # Any other accelerator comes from a plug-in, as Apple's GPU does, and XLA knows none.
        built_in = {"TPU", "TPU_SYSTEM"}
        if tf.test.is_built_with_gpu_support():
            built_in.add("GPU")
        return _accelerators() <= built_in

    def concrete(self, tensor: Tensor) -> np.ndarray | None:
        return np.asarray(tensor) if hasattr(tensor, "numpy") else None

    def tracing(self) -> bool:
        return not tf.executing_eagerly()

    def require_tensorflow(self, error: Exception) -> None:
        return

    def matmul(self, a: Tensor, b: Tensor, *, transpose_b: bool = False) -> Tensor:
        if not _under_xla():
            return self.differentiable_matmul(a, tf.transpose(b) if transpose_b else b)
        dimensions = xla_data_pb2.DotDimensionNumbers(
            lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[int(transpose_b)]
        )
        precision = xla_data_pb2.PrecisionConfig(operand_precision=["HIGHEST", "HIGHEST"])
        return xla.dot_general(a, b, dimensions, precision)

    def differentiable_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if not _under_xla():
            # `tf.matmul` cannot be asked for a precision, but no GPU rounds float64.
            return tf.cast(tf.matmul(tf.cast(a, "float64"), tf.cast(b, "float64")), a.dtype)

        # A TPU has no float64. XLA's own product takes a precision, but lacks a gradient.
        @_custom_gradient
        def product(a: Tensor, b: Tensor) -> Any:
            def backward(upstream: Tensor) -> tuple[Tensor, Tensor]:
                return (
                    self.differentiable_matmul(upstream, tf.transpose(b)),
                    self.differentiable_matmul(tf.transpose(a), upstream),
                )

            return self.matmul(a, b), backward

        return product(a, b)

    def inverse_cholesky(self, matrix: Tensor) -> Tensor:
        identity = tf.eye(matrix.shape[0], dtype=matrix.dtype)
        return tf.linalg.triangular_solve(tf.linalg.cholesky(matrix), identity)

    def take(self, tensor: Tensor, index: Tensor) -> Tensor:
        return tf.gather(tensor, index)

    def transpose(self, matrix: Tensor) -> Tensor:
        flipped = tf.transpose(matrix)
        return tf.ensure_shape(xla.optimization_barrier(flipped)[0], flipped.shape)

    def resized(self, tensor: Tensor, rows: int) -> Tensor:
        return tf.concat(
            [tensor, tf.zeros((rows - len(tensor), *tensor.shape[1:]), tensor.dtype)], 0
        )

    def draw(
        self, distribution: str, shape: Sequence[Any], seed: Tensor, counter: Tensor
    ) -> Tensor:
        key = tf.stack([tf.cast(seed, "int32"), tf.cast(counter, "int32")])
        sampler = getattr(tf.random, f"stateless_{distribution}")
        # Under XLA on a CPU, threefry is ten times faster than the default. Only XLA has it.
        arguments = list(shape), key
        with self._xla_device():
            return _traced(functools.partial(sampler, alg="threefry"), *arguments)(*arguments)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # One `tf.function` for all shapes would warn of retracing or, with `reduce_retracing`,
        # forget the feature width. Where the number of rows is unknown, XLA still sees it.
        layouts: dict[str, Any] = {}

        @functools.lru_cache(maxsize=64)
        def trace(layout: str, specs: tuple[Any, ...]) -> Any:
            return _traced(function, *tf.nest.pack_sequence_as(layouts[layout], specs))

        def call(*arguments: Any) -> Any:
            flat = tf.nest.flatten(arguments)
            layout = tf.nest.pack_sequence_as(arguments, [0] * len(flat))
            layouts[key := repr(layout)] = layout
            specs = tuple(None if x is None else tf.TensorSpec(x.shape, x.dtype) for x in flat)
            if self.tracing() and not (_under_xla() or _accelerators()):
                return _launched(trace(key, specs), [x for x in flat if x is not None])
            with self._xla_device():
                return trace(key, specs)(*arguments)

        return call

    def _xla_device(self) -> contextlib.AbstractContextManager[Any]:
        """A scope for compiled functions: the CPU, if the model's own device has no XLA."""
        return contextlib.nullcontext() if self.has_xla() else tf.device("CPU")

    def vjp(self, function: Callable[[Any], Any], x: Any) -> tuple[Callable[[Any], Any], Any]:
        y, extra = function(x)  # no tape: recording is stopped while `compile` traces

        def pullback(upstream: Any) -> Any:
            flat = [tf.nest.flatten(part) for part in (y, x, upstream)]
            return tf.nest.pack_sequence_as(x, tf.gradients(*flat, unconnected_gradients="zero"))

        return pullback, extra

    def with_gradient(
        self, function: SelfDifferentiating, inputs: Sequence[Tensor], constants: Any
    ) -> tuple[Tensor, Any]:
        def unrecorded(wanted: tuple[bool, ...], inputs: Sequence[Tensor]) -> Differentiated:
            with record.stop_recording():
                return function(wanted, inputs, constants)

        watched = tuple(bool(record.should_record_backprop([x])) for x in inputs)
        eager = tf.executing_eagerly()
        if eager and not any(watched):
            result = unrecorded(watched, inputs)
            return result.value, result.extra
        extras = []

        # The custom gradient stays outside the compiled function: differentiating through that
        # function inside a compiled model is a hundred times slower.
        @_custom_gradient
        def differentiable(*inputs: Tensor) -> Any:
            result = unrecorded(watched, inputs)
            extras.append(result.extra)

            def backward(upstream: Tensor) -> list[Tensor]:
                gradients = list(result.gradients)
                if not eager and not all(watched):
                    # A graph can be differentiated after it was traced with no tape in sight. This
                    # second pass is pruned from it unless that happens.
                    late = unrecorded((True,) * len(inputs), inputs).gradients
                    gradients = [
                        gradients[i] if known else late[i] for i, known in enumerate(watched)
                    ]
                return [upstream * gradient for gradient in _final(gradients, inputs)]

            return result.value, backward

        value = differentiable(*inputs)
        return value, keras.tree.map_structure(tf.stop_gradient, extras[0], none_is_leaf=False)

    def loss_and_gradients(
        self, model: keras.Model, loss_function: Callable[[], Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        with tf.GradientTape() as tape:
            loss = loss_function()
            scaled = model.optimizer.scale_loss(loss)
        return loss, tape.gradient(scaled, model.trainable_variables)

    def sharing_devices(self) -> int:
        return self.replica_count()

    def with_shared_gradient(
        self, part: Callable[..., Differentiated], inputs: Sequence[Tensor], constants: Any
    ) -> tuple[Tensor, Any]:
        # The gradient of `all_gather`, which made the inputs, adds up the replicas' gradients.
        index = tf.cast(self.replica_index(), "int32")
        value, extra = self.with_gradient(functools.partial(part, index), inputs, constants)
        return tf.distribute.get_replica_context().all_reduce("SUM", value), extra

    def call_host_if(
        self, condition: Tensor, function: Callable[..., None], *values: Tensor
    ) -> None:
        def call() -> Tensor:
            tf.numpy_function(function, [tf.stop_gradient(value) for value in values], [])
            return tf.constant(True)

        if not _under_xla():
            tf.cond(condition, call, lambda: tf.constant(False))

    def log_reader(self, variable: keras.Variable) -> Callable[[], Tensor]:
        return lambda: keras.ops.convert_to_tensor(variable)

    def tensor(self, values: Any) -> Tensor:
        if isinstance(values, tf.Variable | keras.Variable):  # Keras would leave it a variable
            return tf.convert_to_tensor(values)
        return super().tensor(values)

    def with_all_rows(self, tensor: Tensor) -> Tensor:
        padded = xla.remove_dynamic_dimension_size(tensor, 0)
        return tf.ensure_shape(padded, [None, *tensor.shape[1:]])

    def write_rows(self, variable: keras.Variable, index: Tensor, rows: Tensor) -> None:
        if not tf.distribute.has_strategy() and isinstance(variable.value, tf.Variable):
            variable.value.scatter_update(tf.IndexedSlices(rows, index))
        else:
            super().write_rows(variable, index, rows)

    def replica_count(self) -> int:
        context = tf.distribute.get_replica_context()
        return context.num_replicas_in_sync if context else 1

    def replica_index(self) -> Tensor:
        if self.replica_count() == 1:
            return 0
        return tf.distribute.get_replica_context().replica_id_in_sync_group

    def all_gather(self, tensor: Tensor) -> Tensor:
        gathered = tf.distribute.get_replica_context().all_gather(tf.identity(tensor), axis=0)
        return tf.ensure_shape(gathered, [None, *tensor.shape[1:]])


def _accelerators() -> set[str]:
    return {device.device_type for device in tf.config.get_visible_devices()} - {"CPU"}


def _custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """`tf.custom_gradient`, with a gradient function that is freed together with its graph.

    In a graph, `tf.custom_gradient` puts that function into a global registry, from where it keeps
    the whole graph and its model alive. Here an operation of the graph holds it.
    """

    def call(*inputs: Tensor) -> Any:
        if tf.executing_eagerly():
            return tf.custom_gradient(function)(*inputs)
        with record.stop_recording():
            result, backward = function(*inputs)
            flat = tf.nest.flatten(result)
            outputs = tf.identity_n([*flat, *inputs])[: len(flat)]

        def gradient(_: tf.Operation, *upstreams: Tensor) -> list[Tensor | None]:
            return [*(None for _ in flat), *backward(*upstreams[: len(flat)])]

        outputs[0].op._gradient_function = gradient  # for `tf.gradients`
        record.record_operation("kmmd", outputs, list(inputs), backward)  # for a tape
        return tf.nest.pack_sequence_as(result, outputs)

    return call


def _graph() -> Any:
    return tf.compat.v1.get_default_graph()


def _under_xla() -> bool:
    return bool(control_flow_util.GraphOrParentsInXlaContext(_graph()))


def _traced(function: Callable[..., Any], *examples: Any) -> Any:
    """A function that XLA compiles, traced for arguments like these."""
    compiled = tf.function(lambda *inputs: function(*inputs), autograph=False, jit_compile=True)
    return compiled.get_concrete_function(*examples)


def _launched(function: Any, inputs: list[Tensor]) -> Any:
    """A call of what `_traced` gave, from a graph that XLA does not compile.

    A plain call would make TensorFlow copy the function for each model, and never free it.
    """
    function.add_to_graph()
    results = xla_ops.xla_launch_v2(
        args=[*inputs, *function.captured_inputs],
        Tresults=[x.dtype for x in function.outputs],
        constants=[],
        resources=[],
        function=function,
    )
    shaped = (tf.ensure_shape(x, y.shape) for x, y in zip(results, function.outputs, strict=True))
    return tf.nest.map_structure(
        lambda x: x if x is None else next(shaped), function.structured_outputs
    )


def _final(gradients: list[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The gradients, tied to the inputs so that differentiating them again is an error."""
    if tf.executing_eagerly() and not record.should_record_backprop(list(inputs)):
        return gradients
    home = _graph()

    @_custom_gradient
    def tied(*tensors: Tensor) -> Any:
        def refuse(*upstreams: Tensor) -> list[Tensor | None]:
            if tf.executing_eagerly() or _graph() is home:
                raise NotImplementedError(NO_SECOND_DERIVATIVE)
            # TensorFlow is building the derivative of a whole function, which nobody may ever ask
            # for. So this fails only when it is run, and gives NaN where XLA ignores assertions.
            asked = tf.reduce_any([tf.reduce_any(u != 0) for u in upstreams if u is not None])
            with tf.control_dependencies([tf.debugging.Assert(~asked, [NO_SECOND_DERIVATIVE])]):
                poison = tf.where(asked, np.nan, 0.0)
            poisoned = [tf.zeros_like(x) + tf.cast(poison, x.dtype) for x in inputs]
            return [*poisoned, *(None for _ in gradients)]

        return [tf.identity(gradient) for gradient in tensors[len(inputs) :]], refuse

    return tied(*inputs, *gradients)


BACKEND = TensorFlow()
