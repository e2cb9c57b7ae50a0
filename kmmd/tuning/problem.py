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


class Problem(NamedTuple):
    """What a search needs. `evaluate` takes the values and the share of the full training."""

    space: Mapping[str, tuple[float, float]]
    evaluate: Callable[[dict[str, float], float], Score]
    identity: Mapping[str, Any]  # the data and settings, for which a folder is reserved
    task_name: str
    bias_name: str


class Best(NamedTuple):
    """The chosen trial."""

    values: dict[str, float]
    task: float
    bias: float

    def penalty(self, **options: Any) -> MMDRegularization:
        """A new layer with the chosen weight and bandwidth."""
        return penalty_for(self.values, **options)


def penalty_for(values: Mapping[str, float], **options: Any) -> MMDRegularization:
    scale = values["bandwidth"] * np.atleast_1d(kernels.Gaussian.default_scale)
    return MMDRegularization(values["weight"], kernels.Gaussian(scale=scale), **options)
