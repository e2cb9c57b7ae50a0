"""The leak, and the rule for small groups that every measurement of it follows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

#: A smaller group counts in every interval and bound. It counts in an estimate only once chance
#: cannot explain it, and the result names it as too small to judge.
LEAST_TO_JUDGE = 20


class Target(NamedTuple):
    """A group that attackers try to tell from the others."""

    nuisance: Any
    group: Any  # None for one that is too small to be named
    within: Any = None  # a class, or None for all rows

    def __str__(self) -> str:
        of = "" if self.nuisance == "groups" else f" of {self.nuisance}"
        if self.group is None:
            return f"a small group{of}"
        within = "" if self.within is None else f" within the class {self.within!r}"
        return f"the group {self.group!r}{of}{within}"


class Leak(NamedTuple):
    """An estimate with its 95% interval. 0 is chance and 1 is certainty."""

    value: float
    low: float
    high: float
    target: Target
    probe: str  # the attacker that read it

    @classmethod
    def from_plain(cls, fields: Sequence[Any]) -> "Leak":
        value, low, high, target, probe = fields
        return cls(value, low, high, Target(*target), probe)

    def to_plain(self) -> list[Any]:
        return [*self[:3], list(self.target), self.probe]

    @property
    def is_vague(self) -> bool:
        """Whether the interval is so wide that the estimate means next to nothing."""
        return self.high - self.low > 0.7

    def __str__(self) -> str:
        if self.is_vague:
            return f"from {self.low:.2f} to {self.high:.2f}"
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def naming(targets: Sequence[Target], most: int = 10) -> str:
    """A list of the groups that may be named, and the number of the others."""
    from kmmd.support.anonymity import LEAST_UNITS  # `import kmmd` does not load pandas

    named = [target for target in targets if target.group is not None]
    parts = [listing(named, most=most)] if named else []
    if unnamed := len(targets) - len(named):
        parts.append(f"{unnamed:,} group(s) of under {LEAST_UNITS} rows or units")
    return ", and ".join(parts)


def listing(names: Sequence[Any], describe: Callable[[Any], str] = str, most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(describe, names[:most])) + more
