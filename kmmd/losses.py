"""MMD between targets and predictions, as a Keras loss."""

import functools
from typing import Any

import keras
from keras import ops

from kmmd import estimators, kernels
from kmmd.backend import Tensor, backend
from kmmd.engine.comparisons import TwoSamples
from kmmd.engine.estimate import Plan
from kmmd.engine.health import Health
from kmmd.engine.inputs import samples
from kmmd.support.registry import register
from kmmd.support.warning import warn
from kmmd.training import global_batch


@register
class MMDLoss(keras.losses.Loss):
    """`kmmd.mmd` between the batch `y_true` and the batch `y_pred`.

    The default kernel, `InverseMultiquadric(scale=0.05)`, has a narrow peak and a long tail. So it
    sees fine structure, and still pulls rows that are far away.

    An automatic bandwidth comes from `y_true` alone, so that a generator cannot move it. Sample
    weights go inside the sum: they weigh the rows of `y_true`, and those of `y_pred` too unless
    the batches differ in length.

    >>> float(kmmd.MMDLoss("linear", sqrt=True)([0.0, 2.0], [4.0]))
    3.0

    Args:
        kernel: A name or an instance, as for `kmmd.mmd`.
        estimator: As for `kmmd.mmd`.
        sqrt: Return the square root, whose gradient does not fade as the samples get close.
        name: The loss's name.

    Raises:
        ValueError: If the kernel or the estimator is unknown.
    """

    def __init__(
        self,
        kernel: kernels.Kernel | str | None = None,
        estimator: estimators.Estimator | str = "biased",
        sqrt: bool = False,
        name: str = "mmd_loss",
    ) -> None:
        super().__init__(name=name)
        self.kernel = kernels.get(
            kernels.InverseMultiquadric(scale=0.05) if kernel is None else kernel
        )
        self.estimator = estimators.get(estimator)
        self.sqrt = bool(sqrt)
        self._told = False

    # `keras.Loss.__call__` would round the inputs to its dtype, and weigh the result by row.
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        value = self.call(y_true, y_pred, sample_weight)
        return value / backend.replica_count()  # the replicas' losses are added up

    def call(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        """The loss of one batch.

        Args:
            y_true: The real rows.
            y_pred: The generated rows, which may be more or fewer.
            sample_weight: One for each row of `y_true`.

        Returns:
            A scalar: the squared MMD, or its root.

        Raises:
            ValueError: If the batches differ in their features, or one is empty.
        """
        batch = samples.targets_and_predictions(y_true, y_pred, sample_weight)
        if backend.replica_count() > 1 and global_batch.running_model() is None:
            warn(
                f"{self.name}: on several replicas a plain keras.Model gets a wrong gradient for "
                "any loss from add_loss or an activity regularizer beside this one, and for "
                "other losses on uneven shards. Use kmmd.Model."
            )
        batch = global_batch.whole(batch)
        plan = Plan(
            TwoSamples(scaled_by_first=True), (self.kernel,), estimators.get(self.estimator)
        )
        targets = batch.samples[0].views[0].values
        value, health = global_batch.estimate(
            plan,
            batch,
            draw=0 if plan.estimator.random_seed is None else _fingerprint(targets),
            diagnose=plan.has_fixed_bandwidth,
        )
        if health:
            self._check_bandwidth(plan, health)
        if not self.sqrt:
            return value
        none = value < 1e-12  # the root has no finite slope at 0
        return ops.where(none, 0, ops.sqrt(ops.where(none, 1, value)))

    def _check_bandwidth(self, plan: Plan, health: Health) -> None:
        if backend.concrete(health.distance) is not None:
            estimators.warn_of_reach(self.name, plan, health)
        else:
            out_of_reach = health.too_narrow + health.too_wide > 0
            backend.call_host_if(out_of_reach, functools.partial(self._warn_once, plan), *health)

    def _warn_once(self, plan: Plan, *signs: Any) -> None:
        if not self._told:
            self._told = True
            estimators.warn_of_reach(self.name, plan, Health(*signs))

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
