"""Keras metrics that give the MMD of a whole evaluation set, not a mean over its batches."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kmmd import estimators, kernels
from kmmd.backend import Tensor, backend
from kmmd.engine import ids
from kmmd.engine.batch import Sample
from kmmd.engine.inputs import samples
from kmmd.kernels.distances import positions
from kmmd.kernels.matrices import Matrix
from kmmd.support import checks
from kmmd.support.registry import register

PREVIEW_ROWS = 256


class _WholeSet(keras.metrics.Metric):
    """Keeps the rows it is given, and compares them all when Python asks for the result."""

    def __init__(
        self,
        kernel: kernels.Kernel | str = "gaussian",
        estimator: estimators.Estimator | str = "biased",
        capacity: int = 100_000,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.kernel = kernels.get(kernel)
        self.estimator = estimators.get(estimator)
        self.capacity = checks.count("capacity", capacity)
        self._direction = "down"
        # TensorFlow keeps int32 variables on the CPU, out of the reach of XLA on a GPU.
        self._seen = self.add_variable((), "zeros", backend.widest_integer, name="seen")
        self._lost = self.add_variable((), "zeros", backend.widest_integer, name="lost")
        self._columns: list[keras.Variable] = []
        self._origin: keras.Variable | None = None

    def _centred(self, weight: Tensor, *parts: Matrix) -> list[Tensor]:
        """The rows less one of the first batch, so that float32 keeps their differences.

        No estimate changes by that. Replicas would each take another row, so they take none.
        """
        if backend.replica_count() > 1:
            return [part.values for part in parts]
        first = backend.take(parts[0].values, ops.argmax(ops.cast(weight, "float32")))
        first = ops.cast(ops.where(ops.max(weight) > 0, first, 0), "float32")
        if self._origin is None:
            self._origin = self.add_variable(first.shape, "zeros", "float32", name="origin")
        origin = ops.where(self._seen == 0, first, ops.convert_to_tensor(self._origin))
        self._origin.assign(origin)
        origin = ops.cast(origin, ops.dtype(parts[0].values))
        return [p.values - origin + (0 if p.remainder is None else p.remainder) for p in parts]

    def _keep(self, sample: Sample, *columns: Tensor) -> None:
        weight = sample.weight_or_ones()
        columns = tuple(
            ops.cast(x, "float32") if "float" in ops.dtype(x) else x for x in (weight, *columns)
        )
        if not self._columns:
            for x in columns:  # the last slot takes padding, and the rows that do not fit
                shape = (self.capacity + 1, *x.shape[1:])
                self._columns.append(self.add_variable(shape, "zeros", ops.dtype(x)))
        # Replicas write to slots in turn, so that the sum of their copies holds all the rows.
        turns = ops.cast(self._seen, "int32") + positions(weight)
        slots = turns * backend.replica_count() + backend.replica_index()
        real = positions(weight) < sample.rows
        lost = real & (slots >= self.capacity)
        for variable, x in zip(self._columns, columns, strict=True):
            backend.write_rows(variable, ops.where(real & ~lost, slots, self.capacity), x)
        self._seen.assign_add(ops.cast(sample.rows, backend.widest_integer))
        self._lost.assign_add(ops.sum(ops.cast(lost, backend.widest_integer)))

    def _compare(self, weight: Any, first: Any, second: Any) -> Tensor:
        raise NotImplementedError

    def result(self) -> Tensor:
        """Compare all rows so far, as `evaluate` does at its end and `fit` after each epoch.

        Returns:
            The squared MMD, or 0 before the first batch. Inside a compiled step, where only the
            progress bar reads it, it is a preview from 256 of the rows.

        Raises:
            ValueError: If there were more rows than `capacity`.
        """
        if not self._columns:
            return ops.zeros(())
        if backend.tracing():
            seen = ops.minimum(
                ops.cast(self._seen, "int32"), self.capacity // backend.replica_count()
            )
            ranks = ops.arange(PREVIEW_ROWS, dtype="int32") * ops.maximum(seen // PREVIEW_ROWS, 1)
            slots = ops.minimum(
                ranks * backend.replica_count() + backend.replica_index(), self.capacity
            )
            weight, *rest = (ops.take(x, slots, axis=0) for x in self._columns)
            return self._compare(ops.where(ranks < seen, weight, 0), *rest)
        if lost := int(self._lost.numpy()):
            raise ValueError(
                f"`capacity` of the metric '{self.name}' must be at least the number of rows, "
                f"{self.capacity + lost}. Received: {self.capacity}"
            )
        weight, *rest = (x.numpy() for x in self._columns)
        kept = np.flatnonzero(weight > 0)
        if not len(kept):
            return ops.zeros(())
        return self._compare(*(backend.tensor(x[kept]) for x in (weight, *rest)))

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kernel": kernels.serialize(self.kernel),
            "estimator": estimators.serialize(self.estimator),
            "capacity": self.capacity,
        }


@register
class MMD(_WholeSet):
    """`kmmd.mmd` between all of `y_true` and all of `y_pred`.

    >>> metric = kmmd.metrics.MMD("linear", capacity=10)
    >>> metric.update_state([0.0], [5.0])
    >>> metric.update_state([2.0], [1.0])
    >>> float(metric.result())
    4.0

    Args:
        kernel: As for `kmmd.mmd`.
        estimator: As for `kmmd.mmd`.
        capacity: The most rows to keep. Their memory is taken at the first batch.
        name: The metric's name in the logs.

    Raises:
        ValueError: If the kernel or the estimator is unknown, or `capacity` is under 1.
    """

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Keep a batch.

        Args:
            y_true: The real rows.
            y_pred: Equally many generated rows.
            sample_weight: One for each pair of rows.

        Raises:
            ValueError: If the two differ in their rows or features.
        """
        targets, predictions = samples.targets_and_predictions(
            y_true, y_pred, sample_weight
        ).samples
        first, second = targets.views[0], predictions.views[0]
        checks.same_rows("y_pred", predictions.known_rows, targets.known_rows)
        self._keep(targets, *self._centred(targets.weight_or_ones(), first, second))

    def _compare(self, weight: Any, first: Any, second: Any) -> Tensor:
        options: dict[str, Any] = {"kernel": self.kernel, "estimator": self.estimator}
        return estimators.mmd(first, second, x_weight=weight, y_weight=weight, **options)


@register
class GroupMMD(_WholeSet):
    """`kmmd.group_mmd` of all rows, with group ids as `y_true` and features as `y_pred`.

    >>> metric = kmmd.metrics.GroupMMD("linear", capacity=10)
    >>> metric.update_state([0, 0], [0.0, 2.0])
    >>> metric.update_state([1, 1], [5.0, 1.0])
    >>> float(metric.result())
    2.0

    Args:
        kernel: As for `kmmd.mmd`.
        estimator: As for `kmmd.mmd`.
        capacity: The most rows to keep. Their memory is taken at the first batch.
        name: The metric's name in the logs.

    Raises:
        ValueError: If the kernel or the estimator is unknown, or `capacity` is under 1.
    """

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Keep a batch.

        Args:
            y_true: An id for each row, or one-hot rows. A negative id leaves a row out.
            y_pred: The features.
            sample_weight: One for each row.

        Raises:
            ValueError: If the arguments differ in their rows.
        """
        groups = backend.tensor(y_true)
        (sample,) = samples.grouped({"y_pred": y_pred}, groups, None, sample_weight).samples
        # The ids as given: those in `sample` may be numbered anew for this batch.
        groups = samples.room_of(sample).pad(groups)
        one_hot = len(groups.shape) == 2 and groups.shape[1] > 1
        given = (
            ids.whole(ops.cast(groups, "float32")).values if one_hot else ops.reshape(groups, [-1])
        )
        counted = ops.where(given >= 0, sample.weight_or_ones(), 0)
        features = self._centred(counted, *sample.views)
        self._keep(sample, *features, ops.cast(given, backend.widest_integer))

    def _compare(self, weight: Any, first: Any, second: Any) -> Tensor:
        options: dict[str, Any] = {"kernel": self.kernel, "estimator": self.estimator}
        return estimators.group_mmd(first, second, sample_weight=weight, **options)
