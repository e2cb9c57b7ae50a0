"""The rule by which one penalty's weight follows its leak."""

import dataclasses
import math

#: The weight aims at this share of `max_leak`, so that many checks fall under the ceiling.
AIM = 0.95
#: The largest factors by which one check moves the weight.
MOST_UP, MOST_DOWN = 3.0, 1.6
LEAST_WEIGHT, MOST_WEIGHT = 1e-3, 1e6
#: Once a leak is within its own noise, the weight may grow by only this factor more.
ROOM_IN_NOISE = 3.0


@dataclasses.dataclass
class Steering:
    """The logarithm of the weight follows that of the leak over its aim."""

    gain: float = 0.6
    last_error: float = 0.0
    ceiling: float = MOST_WEIGHT  # lowered by a collapse
    ceiling_in_noise: float = MOST_WEIGHT

    def next_weight(
        self, weight: float, leak: float, max_leak: float, *, within_noise: bool
    ) -> float:
        error = math.log(max(leak, max_leak / 3) / (AIM * max_leak))
        # Crossing the aim calls for smaller steps, and staying on one side of it for larger ones.
        crossed = error * self.last_error < 0
        self.gain = max(0.7 * self.gain, 0.25) if crossed else min(1.15 * self.gain, 1.0)
        # A leak that is falling by itself needs less of a push, or the weight would overshoot.
        push = max(error - max(self.last_error - error, 0), 0) if error > 0 else error
        self.last_error = error
        factor = min(max(math.exp(self.gain * push), 1 / MOST_DOWN), MOST_UP)
        if weight == 0:
            return 1.0 if error > 0 else 0.0
        wanted = max(weight * factor, LEAST_WEIGHT)
        if within_noise:
            self.ceiling_in_noise = min(self.ceiling_in_noise, ROOM_IN_NOISE * weight)
            wanted = min(wanted, self.ceiling_in_noise)
        else:
            self.ceiling_in_noise = min(1.2 * self.ceiling_in_noise, MOST_WEIGHT)
        # A weight that collapsed an untrained network may suit it later.
        self.ceiling = min(1.25 * self.ceiling, MOST_WEIGHT)
        return min(wanted, self.ceiling)

    def after_collapse(self, weight: float, last_healthy: float | None) -> float:
        """A lower weight. With no healthy check behind it, the first may be far too large."""
        self.ceiling, self.last_error = weight / 2, 0.0
        return weight / 10 if last_healthy is None else min(weight / 3, last_healthy)
