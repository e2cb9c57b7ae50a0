"""What a search is given, and what it returns."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kmmd import kernels
from kmmd.layers import MMDRegularization


class Score(NamedTuple):
    """One trial of a search."""

    objective: float  # higher is better
    task: float
    bias: float
    extra: Mapping[str, float] = {}
    #: The same by the linear and the RBF probe alone. A folder whose earlier trials knew only those
    #: goes on with them, since its trials could not be compared otherwise.
    by_two_probes: "Score | None" = None


class SearchProblem(NamedTuple):
    """What a search needs. `evaluate` takes the values and the share of the full training."""

    space: Mapping[str, tuple[float, float]]
    evaluate: Callable[[dict[str, float], float], Score]
    identity: Mapping[str, Any]  # the data and settings, for which a folder is reserved
    task_name: str
    bias_name: str
    #: Scores the same training at a penalty weight of 0. Its `extra` holds the `"noise"`.
    control: Callable[[], Score] | None = None


class Trial(NamedTuple):
    """The settings of a trial, its validation score, and how well a probe reads the groups."""

    values: dict[str, float]
    task: float
    bias: float


class Best(Trial):
    """The chosen trial, as the tuple `(values, task, bias)`.

    Attributes:
        values: Its `"weight"` and `"bandwidth"`.
        task: Its validation score.
        bias: The balanced accuracy of the best probe on its features.
        control: The same three for the control, which is trained at a weight of 0.
        noise: The standard error of a trial's objective, from the seed and the validation rows.
        model: The trained winner, if the search was asked for it.
        estimator: The search's.
        is_gaussian: Whether the folder was begun by a release that searched the paper's penalty.
    """

    control: Trial | None = None
    noise: float | None = None
    model: Any = None
    estimator: Any = "unbiased"
    is_gaussian: bool = False

    def penalty(self, **options: Any) -> MMDRegularization:
        """A new layer with the chosen weight and bandwidth, and the search's estimator.

        Args:
            **options: Others of `kmmd.MMDRegularization`, such as `name`.

        Returns:
            The penalty.
        """
        return penalty_for(
            self.values, self.is_gaussian, **{"estimator": self.estimator, **options}
        )


def penalty_for(
    values: Mapping[str, float], is_gaussian: bool, **options: Any
) -> MMDRegularization:
    """The default layer, or else the paper's, with that weight and that factor on its bandwidth."""
    if is_gaussian:
        scale = values["bandwidth"] * np.atleast_1d(kernels.Gaussian.default_scale)
        return MMDRegularization(values["weight"], kernels.Gaussian(scale=scale), **options)
    layer = MMDRegularization(values["weight"], **options)
    layer.kernel.scale *= values["bandwidth"]
    return layer
