"""Signs that a penalty is doing nothing, measured on each batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.comparisons import Arrangement
from kmmd.engine.scaling import Scaling
from kmmd.engine.terms import RadialTerm
from kmmd.engine.views import View
from kmmd.geometry import distances
from kmmd.geometry.distances import SampledRows
from kmmd.kernels import Energy
from kmmd.support.collapse import has_collapsed

#: The rows whose pairs are looked at.
SAMPLE_ROWS = 48
#: A kernel is out of reach if the mean of |u f′(u)| over pairs is below this. At best it is 0.37.
LEAST_RESPONSE = 5e-4
#: Pairs among those rows, in no pattern that the order of a batch could follow.
_PAIRS = np.random.default_rng(0).integers(0, 2**20, (2, 64), "int32")


class Health(NamedTuple):
    """Each sign is 0 or 1 for a batch, and a share once averaged over batches."""

    one_group: Any
    collapsed: Any
    too_narrow: Any
    too_wide: Any
    invalid: Any
    distance: Any  # root mean square distance between rows
    too_few_rows: Any = 0.0  # to whiten


def measure(
    views: Sequence[View], arrangement: Arrangement, compared: Tensor, scaling: Scaling
) -> Health:
    share = arrangement.pool.share
    rows = ops.sum(ops.cast(share > 0, ops.dtype(share)))
    collapsed = narrow = wide = too_few = ops.convert_to_tensor(False)
    mean_square = views[0].mean_square_distance
    for view in [*views, *([arrangement.nuisance] if arrangement.nuisance else [])]:
        sample = distances.sample_rows(view.centred, share, SAMPLE_ROWS)
        if view is not arrangement.nuisance:
            collapsed |= _collapsed(view, sample)
            if scaling is Scaling.WHITEN:
                # Each direction has a variance of 1. N rows that span N - 1 form a regular simplex.
                too_few |= view.mean_square_distance / 2 > rows - 1.5
        is_narrow, is_wide = _out_of_reach(view, sample)
        mean_square = ops.where(is_narrow | is_wide, view.mean_square_distance, mean_square)
        narrow, wide = narrow | is_narrow, wide | is_wide
    found = Health(
        one_group=~compared,
        collapsed=compared & collapsed,
        too_narrow=compared & ~collapsed & narrow,
        too_wide=compared & ~collapsed & wide,
        invalid=arrangement.invalid,
        distance=ops.sqrt(mean_square),
        too_few_rows=compared & too_few,
    )
    return Health(*(ops.cast(sign, ops.dtype(share)) for sign in found))


def _collapsed(view: View, sample: SampledRows) -> Tensor:
    first, second = (ops.convert_to_tensor(side) % ops.maximum(sample.count, 1) for side in _PAIRS)
    differences = backend.take(sample.rows, first) - backend.take(sample.rows, second)
    return has_collapsed(differences, view.last_places, first != second, ops)


def _out_of_reach(view: View, sample: SampledRows) -> tuple[Tensor, Tensor]:
    """Whether every term of the kernel is flat over the distances: too narrow, or too wide."""
    apart = ops.cast(sample.apart, ops.dtype(sample.rows))
    flat, never = ops.convert_to_tensor(True), ops.convert_to_tensor(False)
    for _, term, _ in view.parts:
        if not isinstance(term, RadialTerm) or isinstance(term.kernel, Energy):
            return never, never  # these have no range to fall out of
        u = sample.squared_distances * term.inverse_bandwidth * term.inverse_bandwidth
        response = ops.abs(u * term.kernel.value_and_slope(u)[1])
        flat &= ops.sum(apart * response) < LEAST_RESPONSE * ops.sum(apart)
        narrow = 2 * ops.sum(ops.where(u > 1, apart, 0)) > ops.sum(apart)
    return flat & narrow, flat & ~narrow
