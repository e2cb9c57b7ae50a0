"""The rule by which one penalty's weight follows its leak."""

import dataclasses
import math
from typing import NamedTuple

#: The weight aims at this share of `max_leak`, so that many checks fall under the ceiling.
AIM = 0.95
#: The largest factors by which one check moves the weight.
MOST_UP, MOST_DOWN = 3.0, 1.6
#: Continuous features lose units to a sudden rise, and do not get them back.
MOST_UP_IF_CONTINUOUS = 2.2
LEAST_WEIGHT, MOST_WEIGHT = 1e-3, 1e6
#: The weight may grow by these factors beyond the last one that helped: while the leak stays where
#: it was, and while chance could explain it.
ROOM_IN_STALL, ROOM_IN_NOISE = 30.0, 3.0


class Signs(NamedTuple):
    """What one check saw of a penalty."""

    leak: float
    within_noise: bool
    #: Whether the penalty is still too small a part of the loss for the network to heed it.
    unheeded: bool = False
    #: Whether chance could explain the leak's excess over the target, and so its changes too.
    is_near: bool = False
    #: Whether the training rows show no difference, so that more weight would only add noise.
    is_spent: bool = False
    is_code: bool = True


@dataclasses.dataclass
class Steering:
    """The logarithm of the weight follows that of the leak over its aim."""

    gain: float = 0.6
    last_error: float = 0.0
    ceiling: float = MOST_WEIGHT  # lowered by a collapse, or by harm
    ceiling_in_noise: float = MOST_WEIGHT
    ceiling_in_stall: float = MOST_WEIGHT
    lowest_leak: float = math.inf  # since the target was last met

    def next_weight(self, weight: float, signs: Signs, max_leak: float) -> float:
        error = math.log(max(signs.leak, max_leak / 3) / (AIM * max_leak))
        # Crossing the aim calls for smaller steps, and staying on one side of it for larger ones.
        crossed = error * self.last_error < 0
        self.gain = max(0.7 * self.gain, 0.25) if crossed else min(1.15 * self.gain, 1.0)
        # Continuous features are checked under an average, which trails the parameters.
        lag, most_up = (1, MOST_UP) if signs.is_code else (2, MOST_UP_IF_CONTINUOUS)
        # A leak that is falling by itself needs less of a push, or the weight would overshoot.
        push = max(error - lag * max(self.last_error - error, 0), 0) if error > 0 else error
        self.last_error = error
        factor = min(max(math.exp(self.gain * push), 1 / MOST_DOWN), most_up)
        if weight == 0:
            return 1.0 if error > 0 else 0.0
        if error <= 0 or signs.leak < 0.9 * self.lowest_leak or signs.unheeded:
            self.lowest_leak = math.inf if error <= 0 else signs.leak
            if signs.is_near and self.ceiling_in_stall < MOST_WEIGHT:
                self.ceiling_in_stall = max(self.ceiling_in_stall, ROOM_IN_NOISE * weight)
            else:
                self.ceiling_in_stall = ROOM_IN_STALL * max(weight, 1.0)
        factor = min(factor, 1.0) if signs.is_spent else factor
        wanted = min(max(weight * factor, LEAST_WEIGHT), self.ceiling_in_stall)
        if signs.within_noise:
            self.ceiling_in_noise = min(self.ceiling_in_noise, ROOM_IN_NOISE * max(weight, 1.0))
            wanted = min(wanted, self.ceiling_in_noise)
        else:
            self.ceiling_in_noise = min(max(self.ceiling_in_noise, weight), MOST_WEIGHT)
        # A weight that collapsed an untrained network may suit it later.
        self.ceiling = min(1.25 * self.ceiling, MOST_WEIGHT)
        return min(wanted, self.ceiling)

    def after_harm(self, weight: float) -> float:
        """A lower weight, where this one cost more accuracy than it took off the leak."""
        self.ceiling, self.last_error = weight / MOST_DOWN, 0.0
        return self.ceiling

    def after_collapse(self, weight: float, last_healthy: float | None) -> float:
        """A lower weight. With no healthy check behind it, the first may be far too large."""
        self.ceiling, self.last_error = weight / 2, 0.0
        return weight / 10 if last_healthy is None else min(weight / 3, last_healthy)
