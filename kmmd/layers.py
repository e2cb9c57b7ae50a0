"""The penalties as Keras layers."""

from collections.abc import Sequence
from typing import Any

from kmmd import estimators, kernels
from kmmd.backend import Tensor
from kmmd.engine import comparisons
from kmmd.inputs import samples
from kmmd.kernels import Kernel
from kmmd.support.registry import register
from kmmd.training.penalty import Penalty, penalties

__all__ = ["HSICRegularization", "MMDRegularization", "Penalty", "penalties"]


@register
class MMDRegularization(Penalty):
    """Passes features through, and adds `weight * group_mmd(features, groups)` to the loss.

    Call it as `(features, groups, labels=None, sample_weight=None)`; `kmmd.group_mmd` describes
    these and the options. A list of features gives the joint penalty, under the product of a
    kernel for each; `kernel` may then be a list too. `fit` logs the unweighted value under the
    layer's name, and gives an `MMDWarning` after an epoch in which the penalty could not work.

    >>> layer = kmmd.MMDRegularization(weight=2.0, kernel="linear")
    >>> features = layer(np.float32([[0], [0], [1], [1]]), np.array([0, 0, 1, 1]))
    >>> float(layer.losses[0])
    1.0
    """

    def __init__(
        self,
        weight: float = 1.0,
        kernel: Kernel | str | Sequence[Kernel | str] = "gaussian",
        estimator: estimators.Estimator | str = "biased",
        standardize: bool = False,
        whiten: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            weight, kernel, estimator, standardize=standardize, whiten=whiten, **kwargs
        )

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
        return self.passed_through(features, groups=_required("groups", groups), labels=labels)

    def call(
        self,
        features: Tensor,
        groups: Tensor,
        labels: Tensor | None = None,
        sample_weight: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        groups = _required("groups", groups)
        batch = samples.grouped(self.views(features), groups, labels, sample_weight)
        self.penalise(batch, training=training)
        return features


@register
class HSICRegularization(Penalty):
    """Passes features through, and adds `weight * hsic(features, nuisance)` to the loss.

    Call it as `(features, nuisance, sample_weight=None)`; `kmmd.hsic` describes these and the
    options. It logs and warns as `MMDRegularization` does, and takes a list of features too.

    >>> layer = kmmd.HSICRegularization(2.0, "linear", "linear")
    >>> features = layer(np.float32([[0], [2]]), np.float32([0, 6]))
    >>> float(layer.losses[0])
    18.0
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
        nuisance = _required("nuisance", nuisance)
        batch = samples.with_nuisance(self.views(features), nuisance, sample_weight)
        self.penalise(batch, training=training)
        return features

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "nuisance_kernel": kernels.serialize(self.nuisance_kernel)}


def _required(name: str, value: Tensor | None) -> Tensor:
    if value is None:
        raise ValueError(
            f"`{name}` must hold an entry for each row. Received: None. To predict without it, "
            "use kmmd.strip(model)."
        )
    return value
