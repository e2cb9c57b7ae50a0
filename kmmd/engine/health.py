"""Signs that a penalty is doing nothing, measured on each batch."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import hardware
from kmmd.engine.comparisons import Arrangement
from kmmd.engine.scaling import Scaling
from kmmd.engine.terms import RadialTerm, Term
from kmmd.engine.views import View
from kmmd.kernels import Energy, distances
from kmmd.kernels.distances import SampledRows
from kmmd.support.collapse import coincide, has_collapsed

#: The rows whose pairs are looked at.
SAMPLE_ROWS = 48
#: A kernel is out of reach if the mean of |u f′(u)| over pairs is below this. At best it is 0.37.
LEAST_RESPONSE = 5e-4
#: Pairs among those rows, in no pattern that the order of a batch could follow.
_PAIRS = np.random.default_rng(0).integers(0, 2**20, (2, 64), "int32")
#: A first look takes this many pairs. It spares most batches the rest.
_GLANCED_PAIRS = 8
#: Out of reach, under one pair in 20 has this response. The default layer's usual pair has 0.04.
_PLAIN_RESPONSE = 20 * LEAST_RESPONSE


class Health(NamedTuple):
    """Each sign is 0 or 1 for a batch, and a share once averaged over batches."""

    one_group: Any
    collapsed: Any
    too_narrow: Any
    too_wide: Any
    invalid: Any
    distance: Any  # root mean square distance between rows
    too_few_rows: Any = 0.0  # to whiten


class _Faults(NamedTuple):
    """What the distances between some of the rows show."""

    collapsed: Tensor
    narrow: Tensor
    wide: Tensor
    mean_square: Tensor  # distance, in the view that is at fault


def measure(
    views: Sequence[View], arrangement: Arrangement, compared: Tensor, scaling: Scaling
) -> Tensor:
    """The fields of the batch's `Health`, as one vector."""
    share, never = arrangement.pool.share, ops.convert_to_tensor(False)
    every = [*views, *([arrangement.nuisance] if arrangement.nuisance else [])]
    none = _Faults(never, never, never, views[0].mean_square_distance)

    def search() -> _Faults:
        collapsed, narrow, wide, mean_square = none
        for view in every:
            sample = distances.sample_rows(view.centred, share, SAMPLE_ROWS)
            if view is not arrangement.nuisance:
                collapsed |= _collapsed(view, sample)
            is_narrow, is_wide = _out_of_reach(view, sample)
            mean_square = ops.where(is_narrow | is_wide, view.mean_square_distance, mean_square)
            narrow, wide = narrow | is_narrow, wide | is_wide
        return _Faults(collapsed, narrow, wide, mean_square)

    if (share.shape[0] or 0) > _GLANCED_PAIRS:
        sound = functools.reduce(operator.and_, [_plainly_sound(view, share) for view in every])
        faults = _unless(sound, search, none)
    else:
        faults = search()
    too_few = never
    if scaling is Scaling.WHITEN:
        # Each direction has a variance of 1. N rows that span N - 1 form a regular simplex.
        rows = ops.sum(ops.cast(share > 0, ops.dtype(share)))
        too_few = ops.any(ops.stack([v.mean_square_distance / 2 > rows - 1.5 for v in views]))
    signs = Health(
        one_group=~compared,
        collapsed=compared & faults.collapsed,
        too_narrow=compared & ~faults.collapsed & faults.narrow,
        too_wide=compared & ~faults.collapsed & faults.wide,
        invalid=arrangement.invalid,
        distance=ops.sqrt(faults.mean_square),
        too_few_rows=compared & too_few,
    )
    return hardware.vector(signs, ops.dtype(share))


def _unless(sound: Tensor, search: Callable[[], _Faults], none: _Faults) -> _Faults:
    """Search only where it is needed. Each result of a branch costs a step, so there is one."""
    dtype = ops.dtype(none.mean_square)
    faults = ops.cond(
        sound, lambda: ops.zeros((len(none),), dtype), lambda: hardware.vector(search(), dtype)
    )
    collapsed, narrow, wide = (faults[i] > 0 for i in range(3))
    return _Faults(collapsed, narrow, wide, ops.where(sound, none.mean_square, faults[3]))


def _plainly_sound(view: View, share: Tensor) -> Tensor:
    """Whether most of a few pairs, from all over the batch, are apart and well within reach."""
    step = (share.shape[0] - 1) // _GLANCED_PAIRS
    rows, shares = (x[: step * _GLANCED_PAIRS + 1 : step] for x in (view.centred, share))
    differences = rows[1:] - rows[:-1]
    squares = distances.squared_norms(
        ops.where(coincide(differences, view.last_places, ops), 0, differences)
    )
    sound = (squares > 0) & (shares[1:] > 0) & (shares[:-1] > 0)
    term = view.parts[0].term
    if _has_range(term):
        sound &= _response(term, squares) > _PLAIN_RESPONSE
    return 2 * ops.sum(ops.cast(sound, "int32")) > _GLANCED_PAIRS


def _has_range(term: Term) -> TypeGuard[RadialTerm]:
    return isinstance(term, RadialTerm) and not isinstance(term.kernel, Energy)


def _response(term: RadialTerm, squared_distances: Tensor) -> Tensor:
    u = squared_distances * term.inverse_bandwidth * term.inverse_bandwidth
    return ops.abs(u * term.kernel.value_and_slope(u)[1])


def _collapsed(view: View, sample: SampledRows) -> Tensor:
    first, second = (ops.convert_to_tensor(side) % ops.maximum(sample.count, 1) for side in _PAIRS)
    differences = backend.take(sample.rows, first) - backend.take(sample.rows, second)
    return has_collapsed(differences, view.last_places, first != second, ops)


def _out_of_reach(view: View, sample: SampledRows) -> tuple[Tensor, Tensor]:
    """Whether every term of the kernel is flat over the distances: too narrow, or too wide."""
    apart = ops.cast(sample.apart, ops.dtype(sample.rows))
    flat, never = ops.convert_to_tensor(True), ops.convert_to_tensor(False)
    for _, term, _ in view.parts:
        if not _has_range(term):
            return never, never
        u = sample.squared_distances * term.inverse_bandwidth * term.inverse_bandwidth
        response = _response(term, sample.squared_distances)
        counted = ops.stack([apart, apart * response, ops.where(u > 1, apart, 0)])
        pairs, responses, beyond = ops.unstack(
            hardware.row_sums(ops.reshape(counted, [3, -1]))[:, 0]
        )
        flat &= responses < LEAST_RESPONSE * pairs
        narrow = 2 * beyond > pairs
    return flat & narrow, flat & ~narrow
