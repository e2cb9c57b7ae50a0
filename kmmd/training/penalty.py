"""What all penalty layers do: weigh an estimate, add it to the loss, log it and watch over it."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops, tree

from kmmd import estimators, kernels
from kmmd.backend import Tensor, backend, keras_private
from kmmd.engine.batch import Batch
from kmmd.engine.comparisons import Comparison
from kmmd.engine.estimate import Plan
from kmmd.engine.health import Health
from kmmd.engine.scaling import Scaling
from kmmd.inputs import samples
from kmmd.kernels import Kernel
from kmmd.support import checks
from kmmd.support.warning import warn
from kmmd.training import global_batch
from kmmd.training.totals import Readout, RunningTotals


class Penalty(keras.layers.Layer):
    """A subclass gives its `comparison`, and a `call` that makes a batch for `penalise`."""

    def __init__(
        self,
        weight: float,
        kernel: Kernel | str | Sequence[Kernel | str],
        estimator: estimators.Estimator | str,
        *,
        standardize: bool,
        whiten: bool,
        **kwargs: Any,
    ) -> None:
        # Autocasting would round the features, and float ids above 256.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        several = isinstance(kernel, list | tuple)
        self.kernel: Any = [*map(kernels.get, kernel)] if several else kernels.get(kernel)  # type: ignore[arg-type]
        self.estimator = estimators.get(estimator)
        self.standardize = bool(standardize)
        self.whiten = bool(whiten)
        self._weight = self.add_weight(
            shape=(),
            initializer=keras.initializers.Constant(checks.number("weight", weight, zero=True)),
            dtype="float32",
            trainable=False,
            autocast=False,
            name="weight",
        )
        self._totals = RunningTotals(self.name, self._diagnose, whitens=self.whiten)
        self._sums = self._totals.variable
        self._readout = Readout(self._totals)
        # Fresh blocks or frequencies at each step, or the network would learn to dodge them.
        self._draws = None if self.estimator.random_seed is None else keras.random.SeedGenerator(0)

    @property
    def comparison(self) -> Comparison:
        raise NotImplementedError

    @property
    def weight(self) -> keras.Variable:
        """The penalty's weight. Setting it during training causes no retrace."""
        return self._weight

    @weight.setter
    def weight(self, value: float) -> None:
        self._weight.assign(checks.number("weight", value, zero=True))

    def problems(self) -> dict[str, str]:
        """What was wrong since the metrics were last reset, as `{sign: message}`."""
        return self._totals.problems()

    def penalise(self, batch: Batch, *, training: bool | None) -> None:
        rows, uneven = batch.samples[0].rows, False
        if backend.replica_count() > 1:
            uneven = self._shards_spoil_update(rows)
        estimate = self._plan(len(batch.samples[0].views)).estimate(
            global_batch.gather(batch),
            draw=0 if self._draws is None else self._draws.next()[1],
            diagnose=True,
        )
        dtype = "float64" if keras.config.floatx() == "float64" else "float32"
        self.add_loss(ops.cast(self._weight, dtype) * ops.cast(estimate.value, dtype))
        self._totals.add(estimate, rows, uneven=uneven, training=bool(training))
        if not backend.tracing():
            self._totals.warn_of_problems()

    def views(self, features: Any) -> samples.Named:
        """The features by name. A list holds several views, for the joint penalty."""
        if isinstance(features, list | tuple):
            return samples.named_views("features", features)
        return {"features": features}

    def passed_through(self, features: Any, **given: Any) -> Any:
        """The symbolic result of a call, once its other arguments are known to be symbolic."""
        kernels.for_views(self.kernel, len(self.views(features)))
        for name, value in given.items():
            if value is not None and not isinstance(value, keras.KerasTensor):
                raise ValueError(f"`{name}` must come from a keras.Input. Received: {type(value)}")
        return tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), features)

    def compute_output_shape(self, features_shape: Any) -> Any:
        return features_shape

    def build(self, features_shape: Any) -> None:
        """There is nothing to build: no variable depends on the features."""

    def _plan(self, views: int) -> Plan:
        scaling = Scaling.chosen(standardize=self.standardize, whiten=self.whiten)
        estimator = estimators.get(self.estimator)
        return Plan(self.comparison, kernels.for_views(self.kernel, views), estimator, scaling)

    def _diagnose(self, health: Health) -> dict[str, str]:
        return self._plan(len(tree.flatten(self.kernel))).problems(health)

    def _shards_spoil_update(self, rows: Tensor) -> Tensor:
        model = global_batch.running_model()
        if isinstance(model, global_batch.GlobalBatch):
            return False
        if not getattr(model, "compiled", False):
            warn(
                f"{self.name}: on several replicas, losses that layers outside "
                f"'{getattr(model, 'name', self.name)}' added before this one get a wrong "
                "gradient. Put all layers in one kmmd.Model, and call that."
            )
        return global_batch.shard_weight(rows) != 1

    def get_config(self) -> dict[str, Any]:
        several = isinstance(self.kernel, list | tuple)
        return {
            **super().get_config(),
            "weight": float(str(self._weight.numpy())),  # 0.1, not 0.10000000149
            "kernel": [*map(kernels.serialize, self.kernel)]
            if several
            else kernels.serialize(self.kernel),
            "estimator": estimators.serialize(self.estimator),
            "standardize": self.standardize,
            # Search folders know a model by its config, so a default adds no key.
            **({"whiten": True} if self.whiten else {}),
        }

    # The totals are no part of the model, and stay out of the file format.
    def save_own_variables(self, store: Any) -> None:
        store["weight"] = self._weight

    def load_own_variables(self, store: Any) -> None:
        self._weight.assign(store["weight"])


def penalties(model: keras.Layer) -> list[Penalty]:
    """The penalty layers of a model, nested ones included."""
    return [layer for layer in keras_private.all_layers(model) if isinstance(layer, Penalty)]
