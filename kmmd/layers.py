"""The penalty as a Keras layer."""

import warnings
from typing import Any

import keras
from keras import ops

from kmmd import backend, checks, estimators, kernels, monitor, replicas
from kmmd.backend import Tensor
from kmmd.engine.health import MMDWarning


@kernels.register
class MMDRegularization(keras.layers.Layer):
    """Passes features through, and adds `weight * group_mmd(features, groups)` to the loss.

    Call it as `(features, groups, labels=None, sample_weight=None)`; `kmmd.group_mmd` describes
    these and the options. `fit` logs the unweighted value under the layer's name, and gives an
    `MMDWarning` after an epoch in which the penalty could not work.
    """

    def __init__(
        self,
        weight: float = 1.0,
        kernel: kernels.Kernel | str = "gaussian",
        estimator: estimators.Estimator = "biased",
        standardize: bool = False,
        **kwargs: Any,
    ) -> None:
        # Autocasting would round the features, and float ids above 256.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        self.kernel = kernels.get(kernel)
        self.estimator = estimators.get(estimator)
        self.standardize = bool(standardize)
        self._weight = self.add_weight(
            shape=(),
            initializer=keras.initializers.Constant(checks.number("weight", weight, zero=True)),
            dtype="float32",
            trainable=False,
            autocast=False,
            name="weight",
        )
        self._tally = monitor.Tally(self.name)
        self._sums = self._tally.sums
        self._readout = monitor.Readout(self._tally)
        # Fresh blocks or frequencies at each step, or the network would learn to dodge them.
        self._draws = None if isinstance(self.estimator, str) else keras.random.SeedGenerator(0)

    @property
    def weight(self) -> keras.Variable:
        """The penalty's weight. Setting it during training causes no retrace."""
        return self._weight

    @weight.setter
    def weight(self, value: float) -> None:
        self._weight.assign(checks.number("weight", value, zero=True))

    def problems(self) -> dict[str, str]:
        """What was wrong since the metrics were last reset, as `{sign: message}`."""
        return self._tally.problems()

    def compute_output_spec(
        self,
        features: Tensor,
        groups: Tensor,
        labels: Tensor | None = None,
        sample_weight: Tensor | None = None,
        training: bool | None = None,
    ) -> keras.KerasTensor:
        _require_groups(groups)
        for name, given in (("groups", groups), ("labels", labels)):
            if given is not None and not isinstance(given, keras.KerasTensor):
                raise ValueError(f"`{name}` must come from a keras.Input. Received: {type(given)}")
        return keras.KerasTensor(features.shape, features.dtype)

    def compute_output_shape(self, features_shape: Any) -> Any:
        return features_shape

    def build(self, features_shape: Any) -> None:
        """There is nothing to build: no variable depends on the features."""

    def call(
        self,
        features: Tensor,
        groups: Tensor,
        labels: Tensor | None = None,
        sample_weight: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        _require_groups(groups)
        samples, data = estimators.grouped(features, groups, labels, sample_weight)
        rows, uneven = ops.shape(samples[0])[0], False
        if replicas.count() > 1:
            uneven = self._shards_spoil_update(rows)
            samples, data = replicas.gather((samples, data))
        result = estimators.run(
            samples,
            data,
            self.kernel,
            self.estimator,
            draw=0 if self._draws is None else self._draws.next()[1],
            standardize=self.standardize,
            diagnose=True,
        )
        dtype = "float64" if keras.config.floatx() == "float64" else "float32"
        self.add_loss(ops.cast(self._weight, dtype) * ops.cast(result[0], dtype))
        self._tally.add(rows, ops.convert_to_tensor(uneven), result, training=bool(training))
        if not backend.tracing():
            self._tally.tell()
        return features

    def _shards_spoil_update(self, rows: Tensor) -> Tensor:
        model = replicas.running_model()
        if getattr(model, "weighs_shards", False):
            return False
        if not getattr(model, "compiled", False):
            warnings.warn(
                f"{self.name}: on several replicas, losses that layers outside "
                f"'{getattr(model, 'name', self.name)}' added before this one get a wrong "
                "gradient. Put all layers in one kmmd.Model, and call that.",
                MMDWarning,
                stacklevel=2,
            )
        return replicas.shard_weight(rows) != 1

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "weight": float(str(self._weight.numpy())),  # 0.1, not 0.10000000149
            "kernel": kernels.serialize(self.kernel),
            "estimator": estimators.serialize(self.estimator),
            "standardize": self.standardize,
        }

    # The tally is no part of the model, and stays out of the file format.
    def save_own_variables(self, store: Any) -> None:
        store["weight"] = self._weight

    def load_own_variables(self, store: Any) -> None:
        self._weight.assign(store["weight"])


def _require_groups(groups: Tensor | None) -> None:
    if groups is None:
        raise ValueError(
            "`groups` must hold an id for each row. Received: None. To predict without groups, "
            "use kmmd.strip(model)."
        )


@kernels.register
class Tie(keras.layers.Layer):
    """Returns its first input. The second comes along so that Keras does not prune it."""

    def __init__(self, add_loss: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        self.adds_loss = add_loss

    def compute_output_spec(self, output: Tensor, tied: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(output.shape, output.dtype)

    def call(self, output: Tensor, tied: Tensor) -> Tensor:
        if self.adds_loss:
            self.add_loss(ops.cast(tied, keras.config.floatx()))
        return output

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "add_loss": self.adds_loss}


def penalties(model: keras.Layer) -> list[MMDRegularization]:
    """The penalty layers of a model, nested ones included."""
    return [layer for layer in model._flatten_layers() if isinstance(layer, MMDRegularization)]
