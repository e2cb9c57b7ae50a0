"""Whether a leak met its target. Everything that says "met" asks here."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from kmmd.evidence.leak import Leak

#: A target is met only if the rows rule out this multiple of it. To rule out the target itself, a
#: model would have to stay far under it.
RULED_OUT = 2


class Verdict(NamedTuple):
    outcome: Literal["met", "missed", "undecided"]
    reason: str
    #: Whether the estimate is within the target and nothing refutes it. Exit statuses and
    #: `target_met` follow this, so too few rows to prove a target do not fail a run.
    passes: bool
    #: If undecided, about how many rows like these would settle it.
    rows_needed: int | None = None

    @classmethod
    def missed(cls, reason: str) -> "Verdict":
        return cls("missed", reason, passes=False)


CONSTANT = Verdict.missed(
    "The model has collapsed or predicted a constant, which hides the group by holding nothing."
)


def judge(leak: Leak, max_leak: float, rows: int) -> Verdict:
    """Missed if the interval lies above the target, and met if the estimate is within the target
    and the interval under twice the target."""
    found = f"The leak is {leak.value:.3f} ({leak.low:.3f} to {leak.high:.3f})"
    if leak.low > max_leak:
        return Verdict.missed(
            f"{found} for {leak.target}, which is above {max_leak:g} beyond doubt."
        )
    within, ceiling = leak.value <= max_leak, RULED_OUT * max_leak
    if within and leak.high <= ceiling:
        return Verdict("met", f"{found}, which is within the target of {max_leak:g}.", passes=True)
    if within:
        doubt = f"but these {rows:,} rows cannot rule out twice the target of {max_leak:g}"
        reach, room = leak.high - leak.value, ceiling - leak.value
    else:
        doubt = f"and on these {rows:,} rows chance could explain its excess over {max_leak:g}"
        # More rows may show it above the target, or show that most of it was noise.
        reach = max(leak.high - leak.value, leak.value - leak.low)
        room = max(leak.value - max_leak, max_leak / 4)
    needed = _rounded_up(rows * max(2 * (reach / max(room, 1e-3)) ** 2, 2))
    reason = f"{found}, {doubt}. About {needed:,} rows like them would settle it."
    return Verdict("undecided", reason, within, needed)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda v: (v.outcome == "missed", not v.passes, v.outcome != "met"))


def _rounded_up(count: float) -> int:
    step = 10 ** max(int(math.log10(count)) - 1, 0)
    return step * math.ceil(count / step)
