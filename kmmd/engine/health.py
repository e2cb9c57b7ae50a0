"""Signs that a penalty is doing nothing, measured on each batch and put into words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

from kmmd.backend import Tensor
from kmmd.engine import geometry
from kmmd.kernels import Energy, Radial

#: The rows whose pairs are looked at.
SAMPLE_ROWS = 48
#: A kernel is out of reach if the mean of |u f′(u)| over pairs is below this. At best it is 0.37.
LEAST_RESPONSE = 5e-4
#: Features have collapsed if this share of the pairs of rows coincide.
COINCIDENT = 0.95
#: A sign is reported once it has shown on this share of the rows seen.
OFTEN = 0.25


class MMDWarning(UserWarning):
    """A penalty has no effect, or not the one intended."""


class Health(NamedTuple):
    """Each sign is 0 or 1 for a batch, and a share once averaged over batches."""

    one_group: Any
    collapsed: Any
    too_narrow: Any
    too_wide: Any
    invalid: Any
    distance: Any  # root mean square distance between rows


def measure(
    centred: Tensor,
    mean: Tensor,
    share: Tensor,
    terms: Sequence[tuple[Any, Tensor]],
    compared: Tensor,
    invalid: Tensor,
) -> Tensor:
    """`Health` as a vector. `terms` pairs each part of the kernel with its inverse bandwidth."""
    dtype = ops.dtype(centred)
    spread = geometry.mean_square_distance(centred, share)
    _, distances, pairs = geometry.sample_pairs(centred, share, SAMPLE_ROWS)
    apart = ops.cast(pairs & (distances > 0), dtype)
    rounding = 1e-13 * geometry.squared_norms(mean) + geometry.NO_SPREAD
    coincide = ops.sum(apart) < (1 - COINCIDENT) * ops.sum(ops.cast(pairs, dtype))
    collapsed = compared & ((spread <= rounding) | coincide)

    dead = compared & ~collapsed
    narrow = compared
    for kernel, inverse in terms:
        if not isinstance(kernel, Radial) or isinstance(kernel, Energy):
            dead = ops.zeros_like(dead)  # these have no range to fall out of
            break
        u = distances * inverse * inverse
        response = ops.abs(u * geometry.evaluate(kernel, u)[1])
        dead = dead & (ops.sum(apart * response) < LEAST_RESPONSE * ops.sum(apart))
        narrow = 2 * ops.sum(ops.where(u > 1, apart, 0)) > ops.sum(apart)
    signs = [~compared, collapsed, dead & narrow, dead & ~narrow, invalid, ops.sqrt(spread)]
    return ops.stack([ops.cast(sign, dtype) for sign in signs])


def problems(health: Health) -> dict[str, str]:
    """What to tell the user, by the name of the sign."""
    advice = (
        "so the penalty has no effect. Rows lie about "
        f'{health.distance:.3g} apart: set a bandwidth near that, or use bandwidth="auto" '
        "with its default scale."
    )
    messages = {
        "one_group": (
            f"{health.one_group:.0%} of the batches held one group only (or one group in each "
            "class, or single rows with an unbiased estimator), and the penalty is 0 there. "
            "Shuffle the rows, or make the batches with kmmd.balanced_batches."
        ),
        "collapsed": (
            "the features have collapsed: nearly all rows are the same. A low MMD then says "
            "nothing about invariance. Lower the weight or the learning rate, or warm the weight "
            "up with kmmd.callbacks.WarmUp."
        ),
        "too_narrow": f"the bandwidth is far too small for the features, {advice}",
        "too_wide": f"the bandwidth is far too large for the features, {advice}",
        "invalid": (
            "some group ids or labels are not whole numbers and were truncated, or some sample "
            "weights are negative or NaN and their rows were left out. Put a continuous nuisance "
            "into bins, and give soft labels as one column for each class."
        ),
    }
    return {name: text for name, text in messages.items() if getattr(health, name) > OFTEN}
