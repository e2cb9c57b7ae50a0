"""The backend for JAX. Its private names are used here and nowhere else."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax import numpy as jnp

from kmmd.backend import keras_private
from kmmd.backend.interface import NO_SECOND_DERIVATIVE, Backend, SelfDifferentiating, Tensor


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
            found = function((False,) * len(inputs), inputs, constants)
            return found.value, found.extra

        def derivative(arguments: Any, tangents: Any) -> Any:
            wanted = tuple(
                not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
                for tangent in tangents[0]
            )
            once = jax.custom_jvp(functools.partial(function, wanted))
            once.defjvp(_refuse_second_derivative)
            found = once(*arguments)
            pairs = zip(wanted, found.gradients, tangents[0], strict=True)
            slopes = [jnp.sum(gradient * tangent) for moves, gradient, tangent in pairs if moves]
            slope = sum(slopes, jnp.zeros_like(found.value))
            return (found.value, found.extra), (slope, jax.tree.map(jnp.zeros_like, found.extra))

        differentiable.defjvp(derivative, symbolic_zeros=True)
        value, extra = differentiable(list(inputs), jax.lax.stop_gradient(constants))
        return value, jax.lax.stop_gradient(extra)

    def call_host_if(
        self, condition: Tensor, function: Callable[..., None], *values: Tensor
    ) -> None:
        values = jax.lax.stop_gradient(values)
        jax.lax.cond(condition, lambda: jax.debug.callback(function, *values), lambda: None)

    def log_reader(self, variable: keras.Variable) -> Callable[[], Tensor]:
        # While a step computes its logs, Keras has put the layers' variables out of reach.
        latest = variable.value

        def read() -> Tensor:
            if not self.tracing() and keras_private.holds_value(variable):
                return variable.value
            value = _from_this_step(latest)
            return jnp.full(variable.shape, np.nan) if value is None else value

        return read


def _refuse_second_derivative(arguments: Any, tangents: Any) -> Any:
    raise NotImplementedError(NO_SECOND_DERIVATIVE)


def _from_this_step(tensor: Tensor) -> Tensor | None:
    """The value of a tensor from earlier in the running step, or None if it is from another."""
    while hasattr(tensor, "primal"):  # it was made while the loss was differentiated
        tensor = tensor.primal
    running = getattr(jnp.add(0, 0), "_trace", None)
    return tensor if getattr(tensor, "_trace", None) is running else None


BACKEND = Jax()
