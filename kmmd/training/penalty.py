"""What all penalty layers do: weigh an estimate, add it to the loss, log it and watch over it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from kmmd import estimators, kernels
from kmmd.backend import Tensor, backend, keras_private
from kmmd.engine.batch import Batch
from kmmd.engine.comparisons import Comparison
from kmmd.engine.estimate import Plan
from kmmd.engine.health import Health
from kmmd.engine.inputs import samples
from kmmd.engine.methods.cells import MOST_CELLS, OverCells
from kmmd.engine.scaling import Scaling
from kmmd.kernels import Kernel
from kmmd.support import checks
from kmmd.support.warning import warn
from kmmd.training import global_batch
from kmmd.training.totals import Readout, RunningTotals


@dataclasses.dataclass(frozen=True)
class _Ramp:
    full_weight: float
    ended: bool = False


class Observation(NamedTuple):
    """What a penalty was called with."""

    features: Any
    nuisance: Tensor
    labels: Tensor | None = None


class Penalty(keras.layers.Layer):
    """The base of the penalty layers.

    A subclass gives its `comparison`, and a `call` that makes a batch for `penalise`.

    Args:
        weight: The factor on the penalty, 0 or more.
        kernel: A name or an instance from `kmmd.kernels`; for a list of features, perhaps a list.
        estimator: A name or an instance from `kmmd.estimators`.
        standardize: Bring each feature to unit variance first.
        whiten: Decorrelate the features too, so that no invertible linear map changes the value.
        **kwargs: Those of every Keras layer, such as `name`.

    Raises:
        ValueError: If the weight is negative, or a name is unknown.
    """

    #: The factor on the cost of features that are seldom 0.
    sparsity = 0.0
    #: Whether the user left it open, so that `attach` may choose.
    has_default_sparsity = False
    #: Whether the features are compared as they were before a `tanh`.
    undo_tanh = False
    #: True, or some class ids, if the groups are compared only within classes.
    within_class: bool | tuple[int, ...] = False

    def __init__(
        self,
        weight: float,
        kernel: Kernel | str | Sequence[Kernel | str],
        estimator: estimators.Estimator | str,
        *,
        standardize: bool | str,
        whiten: bool,
        **kwargs: Any,
    ) -> None:
        # Autocasting would round the features, and float ids above 256.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        several = isinstance(kernel, list | tuple)
        self.kernel: Any = [*map(kernels.get, kernel)] if several else kernels.get(kernel)  # type: ignore[arg-type]
        self.estimator = estimators.get(estimator)
        is_named = isinstance(standardize, str)
        self.standardize = (
            checks.choice("standardize", standardize, ["soft"]) if is_named else bool(standardize)
        )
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
        self._readout = Readout(self._totals, self._settle_ramp)
        self._ramp: _Ramp | None = None
        self._observer: Callable[[Observation], None] | None = None
        self._is_blanked = False
        # Fresh blocks or frequencies at each step, or the network would learn to dodge them.
        self._draws = None if self.estimator.random_seed is None else keras.random.SeedGenerator(0)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def convert(x: Any) -> Any:  # before Keras does, which on JAX compiles for each new shape
            return backend.tensor(x) if type(x) is np.ndarray and x.dtype.kind in "biuf" else x

        args, kwargs = tree.map_structure(convert, (args, kwargs))
        features = super().__call__(*args, **kwargs)
        return tree.map_structure(ops.zeros_like, features) if self._is_blanked else features

    @property
    def comparison(self) -> Comparison:
        """What the penalty compares with what."""
        raise NotImplementedError

    @property
    def weight(self) -> keras.Variable:
        """The penalty's weight. Setting it during training causes no retrace."""
        self._settle_ramp()
        return self._weight

    @weight.setter
    def weight(self, value: float) -> None:
        self._weight.assign(checks.number("weight", value, zero=True))
        self._ramp = None

    @property
    def full_weight(self) -> float:
        """The weight, or the one that a ramp in progress leads to."""
        return self._ramp.full_weight if self._ramp else float(self._weight.numpy())

    def ramp(self, share: float, full_weight: float, *, ended: bool = False) -> None:
        """Take a share of a weight. A checkpoint keeps the full one too.

        Args:
            share: From 0 to 1.
            full_weight: The weight that the ramp leads to.
            ended: Whether training is over, so that the full weight comes back at its next use.
        """
        self._weight.assign(share * full_weight)
        self._ramp = _Ramp(full_weight, ended)

    def _settle_ramp(self) -> None:
        # After a ramp has ended, early stopping may still restore a weight from inside it.
        if self._ramp and self._ramp.ended and not backend.tracing():
            self._weight.assign(self._ramp.full_weight)
            self._ramp = None

    @contextlib.contextmanager
    def observing(self, observer: Callable[[Observation], None]) -> Iterator[None]:
        """Within the block, a call hands its arguments to `observer`, and adds no loss."""
        self._observer = observer
        try:
            yield
        finally:
            self._observer = None

    @contextlib.contextmanager
    def blanked(self) -> Iterator[None]:
        """Within the block, a call returns zeros, which shows what else the outputs depend on."""
        self._is_blanked = True
        try:
            yield
        finally:
            self._is_blanked = False

    def observed(self, observation: Observation) -> bool:
        """Hand a call to the observer, and say whether there is one."""
        if (
            self._observer and not backend.tracing()
        ):  # a model's first call also traces, to build it
            self._observer(observation)
        return self._observer is not None

    def problems(self) -> dict[str, str]:
        """What was wrong since the metrics were last reset.

        Returns:
            A message for each sign that showed, by its name, such as `"collapsed"`.
        """
        return self._totals.problems()

    def penalise(self, batch: Batch, *, training: bool | None, cells: int | None = None) -> None:
        """Add a batch's weighted estimate to the loss, and its figures to the totals.

        Args:
            batch: This replica's rows.
            training: Whether a batch with nothing to compare counts towards a warning.
            cells: The size of the code, if the features are known to be one.
        """
        rows, uneven = batch.samples[0].rows, False
        if backend.replica_count() > 1:
            uneven = self._shards_spoil_update(rows)
        estimate = global_batch.estimate(
            self._plan(len(batch.samples[0].views), cells),
            global_batch.whole(batch),
            draw=0 if self._draws is None else self._draws.next()[1],
            diagnose=True,
        )
        dtype = "float64" if keras.config.floatx() == "float64" else "float32"
        loss = ops.cast(self._weight, dtype) * ops.cast(estimate.value, dtype)
        self.add_loss(loss)
        self._totals.recent_losses.append(loss)
        self._totals.add(estimate, rows, uneven=uneven, training=bool(training))
        if not backend.tracing():
            self._totals.warn_of_problems()

    def added(self, loss: Tensor) -> bool:
        """Whether one of a model's `losses` is this layer's. On JAX, only the model has them."""
        return any(loss is own for own in self._totals.recent_losses)

    def report_invalid(self, invalid: Tensor) -> None:
        """For a model that has seen the ids before Keras made whole numbers of them."""
        self._totals.add_invalid(invalid)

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

    def _plan(self, views: int, cells: int | None = None) -> Plan:
        scaling = Scaling.chosen(standardize=self.standardize, whiten=self.whiten)
        estimator = estimators.get(self.estimator)
        if cells and cells <= MOST_CELLS and isinstance(estimator, estimators.Exact):
            estimator = OverCells(estimator, cells)
        chosen = kernels.for_views(self.kernel, views)
        sparsity = 0.0 if cells else self.sparsity
        return Plan(self.comparison, chosen, estimator, scaling, sparsity, self.undo_tanh)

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
            "weight": float(str(self.weight.numpy())),  # 0.1, not 0.10000000149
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
        store["weight"] = self.weight
        if self._ramp:
            store["full_weight"] = np.float64(self._ramp.full_weight)

    def load_own_variables(self, store: Any) -> None:
        self._weight.assign(store["weight"])
        mid_ramp = "full_weight" in store.keys()  # noqa: SIM118
        self._ramp = _Ramp(float(np.asarray(store["full_weight"]))) if mid_ramp else None


def penalties(model: keras.Layer) -> list[Penalty]:
    """The penalty layers of a model, nested ones included.

    Args:
        model: A model, or any layer.

    Returns:
        A list, which is empty if it has none.
    """
    return [layer for layer in keras_private.all_layers(model) if isinstance(layer, Penalty)]


def chosen_penalties(model: keras.Layer, name: str | None, asker: str) -> list[Penalty]:
    """The penalty of that name, or with None all of them."""
    matches = [penalty for penalty in penalties(model) if name in (None, penalty.name)]
    if not matches:
        known = [penalty.name for penalty in penalties(model)]
        named = f" named {name!r}" if name else ""
        raise ValueError(f"{asker} found no penalty layer{named}. The model has: {known}")
    return matches
