"""How large the encoder is, and how much detail its code must restore."""

from collections.abc import Mapping
from typing import NamedTuple

#: Under this target the code is narrow, and its penalty heavy.
LOW_TARGET = 0.2


class Design(NamedTuple):
    hidden_units: int
    #: The network reads this many principal components at most, so that it has less to memorise.
    components: int
    decay: float | None
    #: What a walk's mean counts for in the squared error, after each number of steps. At 0 it is
    #: the row itself. See `targets`.
    shares: Mapping[int, float]

    @staticmethod
    def for_target(max_leak: float) -> "Design":
        """Under a heavy penalty, a large network would hide the group on its own rows alone."""
        return SMALL if max_leak < LOW_TARGET else LARGE


SMALL = Design(hidden_units=128, components=96, decay=None, shares={0: 0.2, 10: 0.8})
LARGE = Design(hidden_units=256, components=160, decay=0.3, shares={0: 0.15, 1: 0.35, 10: 0.5})
