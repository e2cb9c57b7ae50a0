"""The rule by which one penalty's weight follows its leak.

The weight is a multiple of the task's loss, so the loss's units do not matter. Each check
multiplies it by the leak over its aim, less the progress that the leak is making anyway.
"""

import dataclasses
import math

#: The weight aims at this share of the leak asked for, so that many checks fall under it.
AIM = 0.95
#: One check moves the weight by these factors at most.
MOST_UP, MOST_DOWN = 2.5, 1.6
#: The range of the weight and its start, as multiples of the scale of the task's loss.
LEAST_MULTIPLE, FIRST_MULTIPLE, MOST_MULTIPLE = 1e-3, 10.0, 3000.0


@dataclasses.dataclass
class Steering:
    last_error: float = 0.0  # the logarithm of the leak over its aim

    def factor(self, leak: float, aim: float, ahead: float = 1, *, within_noise: bool) -> float:
        """The factor on the weight. It is 1 at most for a leak that chance could explain.

        Args:
            ahead: For how many more checks a leak that is falling is left to fall.
        """
        error = math.log(max(leak, aim / 3) / (AIM * aim))
        push = max(error - ahead * max(self.last_error - error, 0), 0) if error > 0 else error
        self.last_error = error
        return min(max(math.exp(push), 1 / MOST_DOWN), 1 if within_noise else MOST_UP)


def moved(weight: float, factor: float, scale: float) -> float:
    """The weight times the factor, within its range."""
    return min(max(weight * factor, LEAST_MULTIPLE * scale), MOST_MULTIPLE * scale)
