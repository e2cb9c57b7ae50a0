"""The penalties and the bottleneck, as Keras layers."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from kmmd import estimators, kernels
from kmmd.backend import Tensor
from kmmd.engine import comparisons
from kmmd.engine.inputs import codes, per_row, samples
from kmmd.kernels import Kernel
from kmmd.support import checks
from kmmd.support.registry import register
from kmmd.training.penalty import Observation, Penalty

__all__ = ["Bottleneck", "HSICRegularization", "MMDRegularization", "Penalty"]

MOST_LEVELS = 2**16
#: Those of the default penalty. docs/penalty.md gives the reasons.
_DEFAULT_SCALE, _DEFAULT_SPARSITY = 0.2, 0.012


@register
class MMDRegularization(Penalty):
    """Passes features through, and adds `weight` times the groups' MMD to the loss.

    Call it as `(features, groups, labels=None, sample_weight=None)`. `fit` logs the unweighted
    value under the layer's name, and gives an `MMDWarning` after an epoch in which the penalty
    could not work.

    As it comes, it is set up to hide the groups: it has the unbiased estimator, the kernel
    `RationalQuadratic(scale=0.2)`, `standardize="soft"` and `sparsity=0.012`. Name a `kernel`, and
    it is the paper's equation 3, as `group_mmd` gives it: biased, unscaled and with no sparsity.

    >>> layer = kmmd.MMDRegularization(weight=2.0, kernel="linear")
    >>> features = layer(np.float32([[0], [0], [1], [1]]), np.array([0, 0, 1, 1]))
    >>> float(layer.losses[0])
    1.0

    Args:
        weight: The factor on the penalty, 0 or more. The attribute `weight` can be set during
            training.
        kernel: A name or an instance from `kmmd.kernels`; for a list of features, perhaps a list.
        estimator: `"biased"`, `"unbiased"`, `"block"`, `"fourier"`, `Block(…)` or `Fourier(…)`.
        standardize: Bring each feature to unit variance first. `"soft"` stops short of that for
            features of under a tenth of the usual spread, whose gradient would be huge.
        whiten: Decorrelate the features too, so that no invertible linear map changes the value.
        sparsity: The factor on a second term, which grows with the active units in each row and
            with the rows in which each unit is active. It drives units to exactly 0 where the task
            can spare them, and then they leak nothing. It counts only where the batch's least
            feature is 0, as after a ReLU.
        undo_tanh: For the output of a `tanh`, compare what went into it. Saturated units differ by
            too little for a kernel to see, and yet trees can read them.
        within_class: The ids of the only classes within which the groups are compared, or True
            for all. The layer must then be called with `labels`.
        **kwargs: Those of every Keras layer, such as `name`.

    Raises:
        ValueError: If the weight or the sparsity is negative, a name is unknown, or
            `within_class` holds anything but class ids.
    """

    def __init__(
        self,
        weight: float = 1.0,
        kernel: Kernel | str | Sequence[Kernel | str] | None = None,
        estimator: estimators.Estimator | str | None = None,
        standardize: bool | str | None = None,
        whiten: bool = False,
        *,
        sparsity: float | None = None,
        undo_tanh: bool = False,
        within_class: bool | Sequence[int] = False,
        **kwargs: Any,
    ) -> None:
        has_default_sparsity = sparsity is None
        if kernel is None:
            kernel = kernels.RationalQuadratic(scale=_DEFAULT_SCALE)
            estimator = "unbiased" if estimator is None else estimator
            standardize = "soft" if standardize is None else standardize
            sparsity = _DEFAULT_SPARSITY if sparsity is None else sparsity
        estimator, standardize = "biased" if estimator is None else estimator, standardize or False
        super().__init__(
            weight, kernel, estimator, standardize=standardize, whiten=whiten, **kwargs
        )
        self.sparsity = checks.number("sparsity", sparsity or 0, zero=True)
        self.has_default_sparsity, self.undo_tanh = has_default_sparsity, bool(undo_tanh)
        self.within_class = per_row.class_ids("within_class", within_class)

    @property
    def comparison(self) -> comparisons.Groups:
        return comparisons.Groups()

    def compute_output_spec(
        self,
        features: Tensor,
        groups: Tensor,
        labels: Tensor | None = None,
        sample_weight: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        if self.within_class:
            _required("labels", labels)
        return self.passed_through(features, groups=_required("groups", groups), labels=labels)

    def call(
        self,
        features: Tensor,
        groups: Tensor,
        labels: Tensor | None = None,
        sample_weight: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """Add the batch's penalty to the loss.

        Args:
            features: A tensor with one sample in each row. A list of them gives the joint penalty,
                under the product of a kernel for each.
            groups: An integer id for each row, or one-hot rows. A negative id, or a row of zeros,
                leaves the row out.
            labels: Class ids, or a row of class probabilities for each row. The groups are then
                compared within each class.
            sample_weight: A weight of 0 or more for each row. It gets no gradient.
            training: Whether a batch with nothing to compare counts towards a warning. The loss is
                added either way.

        Returns:
            `features`, unchanged.

        Raises:
            ValueError: If `groups` is None, or the arguments differ in their rows. Called from
                Python, also if an id is not whole or a weight is negative; a compiled step warns of
                those.
        """
        groups = _required("groups", groups)
        if not self.observed(Observation(features, groups, labels)):
            if self.within_class:
                labels = per_row.within(self.within_class, _required("labels", labels))
            batch = samples.grouped(self.views(features), groups, labels, sample_weight)
            self.penalise(batch, training=training, cells=codes.cells_of(features))
        return features

    def get_config(self) -> dict[str, Any]:
        # Search folders know a model by its config, so a setting that is off adds no key.
        settings = {name: getattr(self, name) for name in ("sparsity", "undo_tanh", "within_class")}
        return super().get_config() | {name: value for name, value in settings.items() if value}


@register
class HSICRegularization(Penalty):
    """Passes features through, and adds `weight * hsic(features, nuisance)` to the loss.

    Call it as `(features, nuisance, sample_weight=None)`. It logs and warns as `MMDRegularization`
    does.

    >>> layer = kmmd.HSICRegularization(2.0, "linear", "linear")
    >>> features = layer(np.float32([[0], [2]]), np.float32([0, 6]))
    >>> float(layer.losses[0])
    18.0

    Args:
        weight: The factor on the penalty, 0 or more. The attribute `weight` can be set during
            training.
        kernel: A name or an instance from `kmmd.kernels`; for a list of features, perhaps a list.
        nuisance_kernel: The kernel on the nuisance.
        estimator: `"biased"`, `"unbiased"`, `"block"` or `Block(…)`.
        standardize: Bring each feature to unit variance first.
        whiten: Decorrelate the features too, so that no invertible linear map changes the value.
        **kwargs: Those of every Keras layer, such as `name`.

    Raises:
        ValueError: If the weight is negative, a name is unknown, or the estimator is `"fourier"`.
    """

    def __init__(
        self,
        weight: float = 1.0,
        kernel: Kernel | str | Sequence[Kernel | str] = "gaussian",
        nuisance_kernel: Kernel | str = "gaussian",
        estimator: estimators.Estimator | str = "biased",
        standardize: bool = False,
        whiten: bool = False,
        **kwargs: Any,
    ) -> None:
        estimator = estimators.for_hsic(estimator)
        super().__init__(
            weight, kernel, estimator, standardize=standardize, whiten=whiten, **kwargs
        )
        self.nuisance_kernel = kernels.get(nuisance_kernel)

    @property
    def comparison(self) -> comparisons.Nuisance:
        return comparisons.Nuisance(self.nuisance_kernel)

    def compute_output_spec(
        self,
        features: Tensor,
        nuisance: Tensor,
        sample_weight: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        return self.passed_through(features, nuisance=_required("nuisance", nuisance))

    def call(
        self,
        features: Tensor,
        nuisance: Tensor,
        sample_weight: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """Add the batch's penalty to the loss.

        Args:
            features: A tensor with one sample in each row. A list of them gives the joint penalty,
                under the product of a kernel for each.
            nuisance: Real numbers, one or several for each row. They get no gradient.
            sample_weight: A weight of 0 or more for each row. It gets no gradient.
            training: Whether a batch with nothing to compare counts towards a warning. The loss is
                added either way.

        Returns:
            `features`, unchanged.

        Raises:
            ValueError: If `nuisance` is None, or the arguments differ in their rows. Called from
                Python, also if a weight is negative; a compiled step warns of that.
        """
        nuisance = _required("nuisance", nuisance)
        if not self.observed(Observation(features, nuisance)):
            batch = samples.with_nuisance(self.views(features), nuisance, sample_weight)
            self.penalise(batch, training=training)
        return features

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "nuisance_kernel": kernels.serialize(self.nuisance_kernel)}


@register
class Bottleneck(keras.layers.Layer):
    """Squeezes features into one of `levels ** units` codes.

    Free features can dodge a penalty, and hide a nuisance in their fine detail. A small discrete
    code cannot, and `kmmd.certify` can bound what it leaks to any attacker.

    It is a dense layer with a `tanh`, rounded to `values`: `levels` evenly spaced numbers from -1
    to 1. The gradient passes through the rounding as if it were not there. It computes in float32
    under every dtype policy, so that its output is exactly those values.

    >>> code = kmmd.Bottleneck(units=2, levels=3)(np.random.default_rng(0).normal(size=(99, 5)))
    >>> np.unique(code).tolist()
    [-1.0, 0.0, 1.0]

    Args:
        units: The number of features in the code.
        levels: How many values each can take, from 2 to 65,536.
        saturation_cost: The weight of a loss on the mean square of what the `tanh` takes. A row far
            out on its flat ends gets no gradient, and the penalty can no longer move it. Try 0.01.
        kernel_initializer: As for `keras.layers.Dense`.
        kernel_regularizer: As for `keras.layers.Dense`.
        **kwargs: Those of every Keras layer, such as `name`.

    Raises:
        ValueError: If `units` or `levels` is out of range, or `saturation_cost` is negative.
    """

    def __init__(
        self,
        units: int = 2,
        levels: int = 4,
        *,
        saturation_cost: float = 0.0,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.supports_masking = True
        self.units = checks.count("units", units)
        self.levels = checks.count("levels", levels, 2, MOST_LEVELS)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.saturation_cost = checks.number("saturation_cost", saturation_cost, zero=True)

    @classmethod
    def for_classes(cls, classes: int, **kwargs: Any) -> Self:
        """A bottleneck with room for every class of a task.

        It has units of two levels, which train best, and as few of them as leave a quarter of the
        cells spare. A code that the classes nearly fill tends to lose some of them in training.

        >>> code = kmmd.Bottleneck.for_classes(10, name="code")
        >>> code.units, code.levels, code.cells
        (4, 2, 16)

        Args:
            classes: How many classes the layers after it must tell apart.
            **kwargs: Any argument of `Bottleneck` but `units`. Here `levels` is 2 and
                `saturation_cost` is 0.01 unless they are given.

        Returns:
            A new layer.

        Raises:
            ValueError: If `classes` is not a whole number of 2 or more, or `units` is given.
        """
        classes = checks.count("classes", classes, 2)
        if "units" in kwargs:
            raise ValueError(
                "`for_classes` chooses `units` itself. To set it, use Bottleneck(units, levels). "
                f"Received: units={kwargs['units']!r}"
            )
        levels = checks.count("levels", kwargs.pop("levels", 2), 2, MOST_LEVELS)
        units = next(n for n in itertools.count(1) if classes <= 0.75 * levels**n)
        return cls(units, levels, **{"saturation_cost": 0.01, **kwargs})

    @property
    def cells(self) -> int:
        """The number of codes, `levels ** units`."""
        return self.levels**self.units

    @property
    def values(self) -> np.ndarray:
        """The numbers that a unit can take, in rising order."""
        return np.linspace(-1, 1, self.levels).astype("float32")

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        shape = (input_shape[-1], self.units)
        self.kernel = self.add_weight(
            shape, self.kernel_initializer, regularizer=self.kernel_regularizer, name="kernel"
        )
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def call(self, features: Tensor) -> Tensor:
        """Give each row its code. A penalty that takes this very tensor adds it up by cells.

        Args:
            features: A tensor with the features on its last axis.

        Returns:
            A float32 tensor with `units` of the `values` on its last axis.
        """
        unbounded = ops.matmul(ops.cast(features, "float32"), self.kernel) + self.bias
        if self.saturation_cost:
            self.add_loss(self.saturation_cost * ops.mean(ops.square(unbounded)))
        smooth = ops.tanh(unbounded)
        level = ops.cast(ops.round((smooth + 1) * ((self.levels - 1) / 2)), "int32")
        code = ops.take(ops.convert_to_tensor(self.values), ops.clip(level, 0, self.levels - 1))
        code += smooth - ops.stop_gradient(smooth)  # adds exactly 0, or NaN for NaN
        # A subclass may have other values, from which the penalty could not tell the cells.
        return codes.marked(code, self.cells) if type(self) is Bottleneck else code

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "levels": self.levels,
            "saturation_cost": self.saturation_cost,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
        }


def _required(name: str, value: Tensor | None) -> Tensor:
    if value is None:
        raise ValueError(
            f"`{name}` must hold an entry for each row. Received: None. To predict without it, "
            "use kmmd.strip(model)."
        )
    return value
