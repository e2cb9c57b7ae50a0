"""The backend for JAX. Its private names are used here and nowhere else."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax import numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from kmmd.backend import keras_private
from kmmd.backend.interface import (
    NO_SECOND_DERIVATIVE,
    Backend,
    Differentiated,
    SelfDifferentiating,
    Tensor,
)

# `tf.data` may feed JAX. TensorFlow would then claim all of a GPU's memory, and use none of it.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


class Jax(Backend):
    name = "jax"
    widest_integer = "int32"
    has_strings = False

    def on_accelerator(self) -> bool:
        return bool(jax.default_backend() != "cpu")

    def concrete(self, tensor: Tensor) -> np.ndarray | None:
        return None if isinstance(tensor, jax.core.Tracer) else np.asarray(tensor)

    def tracing(self) -> bool:
        return isinstance(jnp.add(0, 0), jax.core.Tracer)

    def require_tensorflow(self, error: Exception) -> None:
        raise error

    def matmul(self, a: Tensor, b: Tensor, *, transpose_b: bool = False) -> Tensor:
        return jax.lax.dot_general(a, b, (((1,), (int(transpose_b),)), ((), ())), "highest")

    def differentiable_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.matmul(a, b)

    def inverse_cholesky(self, matrix: Tensor) -> Tensor:
        factor = jax.lax.linalg.cholesky(matrix)
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return jax.lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)

    def take(self, tensor: Tensor, index: Tensor) -> Tensor:
        return tensor.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def transpose(self, matrix: Tensor) -> Tensor:
        return jax.lax.optimization_barrier(matrix.T)

    def resized(self, tensor: Tensor, rows: int) -> Tensor:
        return _resize.bind(tensor, rows=rows)

    def draw(
        self, distribution: str, shape: Sequence[Any], seed: Tensor, counter: Tensor
    ) -> Tensor:
        key = jax.random.fold_in(jax.random.key(seed), counter)
        return getattr(jax.random, distribution)(key, shape, "float32")

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(function)

    def vjp(self, function: Callable[[Any], Any], x: Any) -> tuple[Callable[[Any], Any], Any]:
        _, pullback, extra = jax.vjp(function, x, has_aux=True)
        return lambda upstream: pullback(upstream)[0], extra

    def with_gradient(
        self, function: SelfDifferentiating, inputs: Sequence[Tensor], constants: Any
    ) -> tuple[Tensor, Any]:
        @jax.custom_jvp
        def differentiable(inputs: list[Tensor], constants: Any) -> tuple[Tensor, Any]:
            result = function((False,) * len(inputs), inputs, constants)
            return result.value, result.extra

        def derivative(arguments: Any, tangents: Any) -> Any:
            wanted = tuple(
                not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
                for tangent in tangents[0]
            )
            once = jax.custom_jvp(functools.partial(function, wanted))
            once.defjvp(_refuse_second_derivative)
            result = once(*arguments)
            pairs = zip(wanted, result.gradients, tangents[0], strict=True)
            slopes = [jnp.sum(gradient * tangent) for moves, gradient, tangent in pairs if moves]
            slope = sum(slopes, jnp.zeros_like(result.value))
            return (result.value, result.extra), (slope, jax.tree.map(jnp.zeros_like, result.extra))

        differentiable.defjvp(derivative, symbolic_zeros=True)
        value, extra = differentiable(list(inputs), jax.lax.stop_gradient(constants))
        return value, jax.lax.stop_gradient(extra)

    def loss_and_gradients(
        self, model: keras.Model, loss_function: Callable[[], Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        trainable, others = model.trainable_variables, model.non_trainable_variables
        constants = [(v, v.value) for v in (*others, *model.optimizer.variables)]

        def scaled_loss(values: list[Tensor]) -> tuple[Tensor, Any]:
            mapping = [*zip(trainable, values, strict=True), *constants]
            with keras.StatelessScope(mapping, collect_losses=True):
                loss = loss_function()
                return model.optimizer.scale_loss(loss), (loss, [v.value for v in others])

        gradients, (loss, updated) = jax.grad(scaled_loss, has_aux=True)(
            [v.value for v in trainable]
        )
        for variable, value in zip(others, updated, strict=True):
            variable.assign(value)
        return loss, gradients

    def run_step(self, model: keras.Model, step: Callable[[Any], Any], *arguments: Any) -> Any:
        state, batch = arguments
        variables = [model.trainable_variables, model.non_trainable_variables]
        if len(state) == 4:  # only the state of a training step holds the optimizer's
            variables.append(model.optimizer.variables)
        variables.append(model.metrics_variables)
        mapping = zip(itertools.chain(*variables), itertools.chain(*state), strict=True)
        with keras.StatelessScope(list(mapping), collect_losses=True) as scope:
            logs = step(batch)
        return logs, tuple([scope.get_current_value(v) for v in part] for part in variables)

    def sharing_devices(self) -> int:
        distribution = keras.distribution.distribution()
        already_split = jax.sharding.get_abstract_mesh().manual_axes
        if distribution is None or already_split or not self.tracing():
            return 1
        return int(distribution.device_mesh.devices.size)

    def with_shared_gradient(
        self, part: Callable[..., Differentiated], inputs: Sequence[Tensor], constants: Any
    ) -> tuple[Tensor, Any]:
        mesh, whole = keras.distribution.distribution().device_mesh.backend_mesh, jax.P()

        def on_one_device(wanted: tuple[bool, ...], *arguments: Any) -> Differentiated:
            result = part(jax.lax.axis_index(mesh.axis_names), wanted, *arguments)
            value, gradients = jax.lax.psum((result.value, result.gradients), mesh.axis_names)
            return Differentiated(value, gradients, result.extra)

        def on_all(wanted: tuple[bool, ...], *arguments: Any) -> Differentiated:
            local = functools.partial(on_one_device, wanted)
            layout = {"in_specs": whole, "out_specs": whole, "check_vma": False}
            return jax.shard_map(local, mesh=mesh, **layout)(*arguments)

        return self.with_gradient(on_all, inputs, constants)

    def call_host_if(
        self, condition: Tensor, function: Callable[..., None], *values: Tensor
    ) -> None:
        if "cpu" not in (jax.config.jax_platforms or "cpu"):
            return  # JAX hands the values to Python through its CPU platform
        values = jax.lax.stop_gradient(values)
        jax.lax.cond(condition, lambda: jax.debug.callback(function, *values), lambda: None)

    def tensor(self, values: Any) -> Tensor:
        if isinstance(values, np.ndarray) and not self.tracing():
            return jax.device_put(values, may_alias=False)
        return super().tensor(values)

    def log_reader(self, variable: keras.Variable) -> Callable[[], Tensor]:
        # While a step computes its logs, Keras has put the layers' variables out of reach.
        latest = variable.value

        def read() -> Tensor:
            if not self.tracing() and keras_private.holds_value(variable):
                return variable.value
            value = _from_this_step(latest)
            return jnp.full(variable.shape, np.nan) if value is None else value

        return read


def _resize_on_host(tensor: Tensor, *, rows: int) -> Tensor:
    resized = np.zeros((rows, *tensor.shape[1:]), tensor.dtype)
    resized[: len(tensor)] = np.asarray(tensor)[:rows]
    return jax.device_put(resized)


def _resize_on_device(tensor: Tensor, *, rows: int, axis: int = 0) -> Tensor:
    edges = [(0, rows - n if i == axis else 0, 0) for i, n in enumerate(tensor.shape)]
    return jax.lax.pad(tensor, jnp.zeros((), tensor.dtype), edges)


# Each operation of JAX's own is compiled for each new shape, and never freed. This one is not.
_resize = Primitive("kmmd_resize")
_resize.def_impl(_resize_on_host)
_resize.def_abstract_eval(lambda x, rows: jax.core.ShapedArray((rows, *x.shape[1:]), x.dtype))
mlir.register_lowering(_resize, mlir.lower_fun(_resize_on_device, multiple_results=False))
ad.deflinear2(_resize, lambda upstream, x, rows: [_resize.bind(upstream, rows=x.aval.shape[0])])
batching.primitive_batchers[_resize] = lambda tensors, axes, rows: (
    _resize_on_device(tensors[0], rows=rows, axis=int(axes[0] == 0)),
    axes[0],
)


def _refuse_second_derivative(arguments: Any, tangents: Any) -> Any:
    raise NotImplementedError(NO_SECOND_DERIVATIVE)


def _from_this_step(tensor: Tensor) -> Tensor | None:
    """The value of a tensor from earlier in the running step, or None if it is from another."""
    while hasattr(tensor, "primal"):  # it was made while the loss was differentiated
        tensor = tensor.primal
    running = getattr(jnp.add(0, 0), "_trace", None)
    return tensor if getattr(tensor, "_trace", None) is running else None


BACKEND = Jax()
