"""MMD between targets and predictions, as a Keras loss."""

import warnings
from typing import Any

import keras
from keras import ops

from kmmd import backend, estimators, kernels, replicas
from kmmd.backend import Tensor
from kmmd.engine.health import Health, MMDWarning


@kernels.register
class MMDLoss(keras.losses.Loss):
    """`kmmd.mmd` between the batch `y_true` and the batch `y_pred`.

    An automatic bandwidth comes from `y_true` alone, so that a generator cannot move it. Sample
    weights go inside the sum: they weigh the rows of `y_true`, and those of `y_pred` too unless
    the batches differ in length.

    Args:
        kernel, estimator: As for `kmmd.mmd`.
        sqrt: Return the square root, whose gradient does not fade as the samples get close.
    """

    def __init__(
        self,
        kernel: kernels.Kernel | str = "gaussian",
        estimator: estimators.Estimator = "biased",
        sqrt: bool = False,
        name: str = "mmd_loss",
    ) -> None:
        super().__init__(name=name)
        self.kernel = kernels.get(kernel)
        self.estimator = estimators.get(estimator)
        self.sqrt = bool(sqrt)
        self._told = False

    # `keras.Loss.__call__` would round the inputs to its dtype, and weigh the result by row.
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        value = self.call(y_true, y_pred, sample_weight)
        return value / replicas.count()  # the replicas' losses are added up

    def call(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        samples, data = estimators.two_samples(
            {"y_true": y_true, "y_pred": y_pred}, sample_weight, None
        )
        lengths = {sample.shape[0] for sample in samples} - {None}
        if data and len(lengths) <= 1:
            data["y_weight"] = data["x_weight"]
        if replicas.count() > 1 and replicas.running_model() is None:
            warnings.warn(
                f"{self.name}: on several replicas a plain keras.Model gets a wrong gradient for "
                "any loss from add_loss or an activity regularizer beside this one, and for "
                "other losses on uneven shards. Use kmmd.Model.",
                MMDWarning,
                stacklevel=2,
            )
        samples, data = replicas.gather((samples, data))
        diagnose = kernels.has_fixed_bandwidth(self.kernel)
        result = estimators.run(
            samples,
            data,
            self.kernel,
            self.estimator,
            draw=0 if isinstance(self.estimator, str) else _fingerprint(samples[0]),
            bandwidth_from_x=True,
            diagnose=diagnose,
        )
        if diagnose:
            self._check_bandwidth(result)
        value = result[0]
        if not self.sqrt:
            return value
        none = value < 1e-12  # the root has no finite slope at 0
        return ops.where(none, 0, ops.sqrt(ops.where(none, 1, value)))

    def _check_bandwidth(self, result: Tensor) -> None:
        if (known := backend.concrete(result)) is not None:
            estimators.warn_of_bandwidth(self.name, known)
        else:
            signs = Health(*ops.unstack(result)[1:])
            backend.call_host_if(signs.too_narrow + signs.too_wide > 0, self._warn_once, result)

    def _warn_once(self, result: Any) -> None:
        if not self._told:
            self._told = True
            estimators.warn_of_bandwidth(self.name, result)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kernel": kernels.serialize(self.kernel),
            "estimator": estimators.serialize(self.estimator),
            "sqrt": self.sqrt,
        }


def _fingerprint(batch: Tensor) -> Tensor:
    """An integer that changes from batch to batch, since a loss has no state to count steps."""
    rows = ops.sum(ops.cast(ops.stop_gradient(batch[:16]), "float32"), axis=1)
    return ops.view(ops.sum(ops.cumsum(rows, axis=0), keepdims=True), "int32")[0]
