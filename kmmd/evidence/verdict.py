"""Whether a leak met its target. Everything that says "met" asks here."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Literal

from kmmd.evidence.leak import Leak, Target, naming

#: An interval may end this far above the target at most. To rule out the target itself, a model
#: would have to stay far under it.
MOST_ALLOWANCE = 0.05
#: A fit aims this many standard errors under what would pass, so that about 9 in 10 samples do.
_MARGIN = 1.5
#: Its aim stays between these shares of the target.
_LOWEST_AIM, _HIGHEST_AIM = 0.5, 0.85


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What some rows say of a target.

    Attributes:
        verdict: `"met"`, `"missed"` or `"undecided"`.
        reason: Why, in plain words.
        rows_needed: If it is undecided for lack of rows, about how many would settle it.
    """

    verdict: Literal["met", "missed", "undecided"]
    reason: str
    rows_needed: int | None = None

    @property
    def is_met(self) -> bool:
        """Whether the verdict is "met". Nothing else is a pass."""
        return self.verdict == "met"


CONSTANT = Verdict(
    "missed",
    "The model has collapsed or predicted a constant, which hides the group by holding nothing.",
)
NOTHING_HIDDEN = Verdict("undecided", "Nothing is hidden.")


def ceiling(max_leak: float) -> float:
    """The leak that the rows must rule out, for a target to be met."""
    return max_leak + min(max_leak, MOST_ALLOWANCE)


def aim(max_leak: float, error: float) -> float:
    """The leak to train for, so that new rows with that standard error mostly give "met".

    Where the rows are too few for any aim to pass, a low one would only cost accuracy.
    """
    passing = min(max_leak, ceiling(max_leak) - 2 * error)
    if passing < _LOWEST_AIM * max_leak:
        return _HIGHEST_AIM * max_leak
    return min(max(passing - _MARGIN * error, _LOWEST_AIM * max_leak), _HIGHEST_AIM * max_leak)


def judge(leak: Leak, max_leak: float, rows: int, subject: str = "The leak") -> Verdict:
    """The verdict on one measured leak.

    It is missed if the interval lies above the target. It is met if the estimate is within the
    target and the interval ends within its `ceiling`.
    """
    measured = f"{subject} is {leak.value:.3f} ({leak.low:.3f} to {leak.high:.3f})"
    if leak.is_vague:
        measured = f"{subject} is somewhere from {leak.low:.3f} to {leak.high:.3f}"
    if leak.low > max_leak:
        return Verdict(
            "missed", f"{measured} for {leak.target}, which is above {max_leak:.3g} beyond doubt."
        )
    is_within, limit = leak.value <= max_leak, ceiling(max_leak)
    if is_within and leak.high <= limit:
        return Verdict("met", f"{measured}, which is within the target of {max_leak:.3g}.")
    if is_within:
        doubt = (
            f"but these {rows:,} rows cannot rule out a leak of {limit:.3g}, which is the most "
            f"that a target of {max_leak:.3g} allows for"
        )
        reach, room = leak.high - leak.value, limit - leak.value
    else:
        doubt = f"and on these {rows:,} rows chance could explain its excess over {max_leak:.3g}"
        # More rows may show it above the target, or show that most of it was noise.
        reach = max(leak.high - leak.value, leak.value - leak.low)
        room = max(leak.value - max_leak, max_leak / 4)
    needed = _rounded_up(rows * max(2 * (reach / max(room, 1e-3)) ** 2, 2))
    reason = f"{measured}, {doubt}. About {needed:,} rows like them would settle it."
    return Verdict("undecided", reason, needed)


def unjudged(groups: Sequence[Target]) -> list[Verdict]:
    """The verdict that groups with no rows to compare allow, if there are any."""
    reason = f"No rows could judge {naming(groups, most=4)}. Rows of each would settle it."
    return [Verdict("undecided", reason)] if groups else []


def warning(max_leak: float, outcome: str, reason: str) -> str:
    """What a fit says of a target that it did not meet. `outcome` is the verdict's word."""
    words = "is undecided" if outcome == "undecided" else "was missed"
    return f"max_leak={max_leak:g} {words}. {reason}".strip()


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The first that is missed, or else the first that is undecided, or else the first."""
    return max(verdicts, key=lambda each: ("met", "undecided", "missed").index(each.verdict))


def together(verdicts: Sequence[Verdict]) -> Verdict:
    """The worst, with the reasons of all that are not met."""
    first = worst(verdicts)
    others = [each.reason for each in verdicts if each is not first and not each.is_met]
    return dataclasses.replace(first, reason=" ".join([first.reason, *others]))


def _rounded_up(count: float) -> int:
    step = 10 ** max(int(math.log10(count)) - 1, 0)
    return step * math.ceil(count / step)
