"""The operations that `keras.ops` lacks, which each backend provides."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

Tensor = Any

NO_SECOND_DERIVATIVE = (
    "kmmd's estimators have no second derivative: their gradient cannot be differentiated again. "
    "For that, write the estimate with dense matrices from kernel(x, y)."
)


class Differentiated(NamedTuple):
    """What a function returns that works out its own gradient."""

    value: Tensor
    gradients: Sequence[Tensor]  # one for each input
    extra: Any  # nested float tensors, through which no gradient flows


#: Takes which inputs are being differentiated, the inputs, and nested constants.
SelfDifferentiating = Callable[[tuple[bool, ...], Sequence[Tensor], Any], Differentiated]


class Backend(abc.ABC):
    """The methods with a body suit a backend on which every step sees the whole batch."""

    name: str
    widest_integer: str
    has_strings: bool

    @abc.abstractmethod
    def on_accelerator(self) -> bool:
        """Whether compiled functions run on a GPU or a TPU."""

    @abc.abstractmethod
    def concrete(self, tensor: Tensor) -> np.ndarray | None:
        """The tensor's values, or None while it is being traced."""

    @abc.abstractmethod
    def tracing(self) -> bool:
        """Whether the caller runs inside a compiled step, not from Python."""

    @abc.abstractmethod
    def require_tensorflow(self, error: Exception) -> None:
        """Raise `error` on any other backend."""

    @abc.abstractmethod
    def matmul(self, a: Tensor, b: Tensor, *, transpose_b: bool = False) -> Tensor:
        """A product of two matrices in full precision, which autodiff may not pass through.

        By default a GPU rounds the operands to TF32 and a TPU to bfloat16. Distances are
        differences of such products, and would keep two or three digits.
        """

    @abc.abstractmethod
    def differentiable_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """A product in full precision that autodiff passes through. It may be slower."""

    @abc.abstractmethod
    def inverse_cholesky(self, matrix: Tensor) -> Tensor:
        """`L⁻¹`, for the lower triangular `L` with `L Lᵀ = matrix`. NaN is passed on."""

    @abc.abstractmethod
    def take(self, tensor: Tensor, index: Tensor) -> Tensor:
        """`tensor[index]`, without the handling of negative indices that `ops.take` compiles in."""

    @abc.abstractmethod
    def transpose(self, matrix: Tensor) -> Tensor:
        """A transposed copy. Folded into a product, a transpose takes XLA off its fast CPU path."""

    @abc.abstractmethod
    def resized(self, tensor: Tensor, rows: int) -> Tensor:
        """With rows of zeros added, up to `rows`. From Python, it compiles nothing."""

    @abc.abstractmethod
    def draw(
        self, distribution: str, shape: Sequence[Any], seed: Tensor, counter: Tensor
    ) -> Tensor:
        """Float32 `"uniform"` or `"normal"` numbers that depend on two integer tensors alone."""

    @abc.abstractmethod
    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a function of nested tensors with XLA, once for each set of shapes."""

    @abc.abstractmethod
    def vjp(self, function: Callable[[Any], Any], x: Any) -> tuple[Callable[[Any], Any], Any]:
        """Inside `compile`, for `y, extra = function(x)`: the pullback from `y` to `x`; `extra`."""

    @abc.abstractmethod
    def with_gradient(
        self, function: SelfDifferentiating, inputs: Sequence[Tensor], constants: Any
    ) -> tuple[Tensor, Any]:
        """The function's value, with its own gradient attached, and its `extra`.

        The function may return zeros for the inputs that are not being differentiated. A second
        derivative raises `NotImplementedError`.
        """

    @abc.abstractmethod
    def loss_and_gradients(
        self, model: keras.Model, loss_function: Callable[[], Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The loss, and its gradients for the model's trainable variables.

        The gradients carry the optimizer's loss scale, which its `apply` takes off again.
        """

    @abc.abstractmethod
    def sharing_devices(self) -> int:
        """How many devices run the current step, and so can share its work."""

    @abc.abstractmethod
    def with_shared_gradient(
        self, part: Callable[..., Differentiated], inputs: Sequence[Tensor], constants: Any
    ) -> tuple[Tensor, Any]:
        """`with_gradient` for the sum of `part` over those devices, each running its own.

        `part` takes the device's index first. All have the same inputs, and find the same `extra`.
        """

    @abc.abstractmethod
    def call_host_if(
        self, condition: Tensor, function: Callable[..., None], *values: Tensor
    ) -> None:
        """Run a Python function from a traced step, where that is possible.

        TensorFlow under XLA skips it, and so does JAX without its CPU platform.
        """

    @abc.abstractmethod
    def log_reader(self, variable: keras.Variable) -> Callable[[], Tensor]:
        """A function that reads a layer's variable, also while this step computes its logs."""

    def has_xla(self) -> bool:
        """Whether XLA can compile for the device that models run on. Apple's GPU has no XLA."""
        return True

    def run_step(self, model: keras.Model, step: Callable[[Any], Any], *arguments: Any) -> Any:
        """What Keras wants back from a `train_step` or `test_step` that got these arguments.

        `step` takes the batch, assigns to the model's variables and returns the logs, on every
        backend.
        """
        return step(*arguments)

    def tensor(self, values: Any) -> Tensor:
        """`ops.convert_to_tensor`, which reads a variable, and compiles nothing for a new shape."""
        return keras.ops.convert_to_tensor(values)

    def with_all_rows(self, tensor: Tensor) -> Tensor:
        """Inside `compile`: the tensor with as many rows as XLA has reserved for it."""
        return tensor

    def write_rows(self, variable: keras.Variable, index: Tensor, rows: Tensor) -> None:
        """`variable[index] = rows`, in place where the variable allows it."""
        variable.assign(keras.ops.scatter_update(variable, index[:, None], rows))

    def replica_count(self) -> int:
        """How many replicas each see a shard of the running step's batch."""
        return 1

    def replica_index(self) -> Tensor:
        return 0

    def all_gather(self, tensor: Tensor) -> Tensor:
        """The rows of all replicas. Gradients flow back to each."""
        return tensor
