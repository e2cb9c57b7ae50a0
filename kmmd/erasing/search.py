"""Finding the widest code that meets a target on validation rows."""

import bisect
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from kmmd.erasing.candidates import Candidates, group_ids
from kmmd.erasing.coding import Autoencoder
from kmmd.erasing.training import WIDEST
from kmmd.evidence import gauge
from kmmd.evidence.leak import Leak
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict, judge
from kmmd.support import checks

WIDTHS = (*range(1, 11), 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, WIDEST)
#: A trained code of over `ALWAYS_TRIED` columns needs this many validation rows of a typical group
#: for each of them.
ROWS_FOR_A_COLUMN, ALWAYS_TRIED = 3, 16
#: Boosted trees take most of the time of a thorough measurement.
SCREENING = gauge.THOROUGH._replace(
    attackers={name: fit for name, fit in gauge.THOROUGH.attackers.items() if name != "trees"}
)

Rule = Callable[[Verdict], bool]


class Code(NamedTuple):
    encoder: Literal["linear", "network"]
    width: int


class Trial(NamedTuple):
    """One code, and what the validation rows say of it."""

    code: Code
    autoencoder: Autoencoder
    effort: gauge.Effort
    leak: Leak
    verdict: Verdict
    kept: float

    @property
    def width(self) -> int:
        return self.autoencoder.encoder.width

    def figures(self) -> dict[str, str | float]:
        return {
            "units": self.width,
            "encoder": self.code.encoder,
            "leak": self.leak.value,
            "leak_low": self.leak.low,
            "leak_high": self.leak.high,
            "kept": self.kept,
            "verdict": self.verdict.outcome,
        }


class Search:
    """Tries candidates on the validation rows.

    A few quick attackers are enough to refuse a code. The code that is kept has faced them all.
    """

    def __init__(
        self,
        candidates: Candidates,
        matrix: np.ndarray,
        judged: Rows,
        max_leak: float,
        tell: Callable[[Trial], object],
    ) -> None:
        self.candidates, self.matrix, self.judged = candidates, matrix, judged
        self.max_leak, self.tell = max_leak, tell
        self.trials: dict[Code, Trial] = {}

    def widest(self) -> Trial:
        """The widest code that meets the target, or else that passes it, or else leaks least."""
        whole = self.candidates.linear.encoder.width
        # Attackers see more in few columns, so a linear code must first pass at a network's width.
        if first := self._accepted(Code("linear", min(whole, WIDEST)), _passes):
            as_good = _is_met if _is_met(first.verdict) else _passes
            halves = [whole >> times for times in range(whole.bit_length())]
            wider = (self._accepted(Code("linear", n), as_good) for n in halves if n > WIDEST)
            return next(filter(None, wider), first)
        if trainer := self.candidates.trainer:
            widths = [width for width in WIDTHS if width < trainer.widest] + [trainer.widest]
            codes = [Code("network", w) for w in widths if w <= widest_to_judge(self.judged)]
            if found := self._last_accepted(codes, _passes):
                if _is_met(found.verdict) or gauge.resolution_warning(self.judged, self.max_leak):
                    return found
                return self._last_accepted(codes[: codes.index(found.code)], _is_met) or found
        return self._examined(min(self.trials.values(), key=lambda trial: trial.leak.value).code)

    def at(self, width: int) -> Trial:
        """The code of that width: a linear one if that passes, or if no network is as wide."""
        linear, whole = Code("linear", width), self.candidates.linear.encoder.width
        if width <= whole and (found := self._accepted(linear, _passes)):
            return found
        trainer = self.candidates.trainer
        if trainer and width <= trainer.widest:
            return self._examined(Code("network", width))
        checks.count("units", width, most=max(whole, trainer.widest if trainer else 0))
        return self._examined(linear)

    def _last_accepted(self, codes: Sequence[Code], accepts: Rule) -> Trial | None:
        """By bisection, since a wider code leaks more."""
        count = bisect.bisect(codes, False, key=lambda c: not accepts(self._screened(c).verdict))
        if count and not self._accepted(codes[count - 1], accepts):
            narrower = codes[: count - 1]
            count = bisect.bisect(narrower, False, key=lambda c: not self._accepted(c, accepts))
        return self.trials[codes[count - 1]] if count else None

    def _accepted(self, code: Code, accepts: Rule) -> Trial | None:
        is_accepted = accepts(self._screened(code).verdict) and accepts(
            self._examined(code).verdict
        )
        return self.trials[code] if is_accepted else None

    def _screened(self, code: Code) -> Trial:
        return self.trials.get(code) or self._try(code, SCREENING)

    def _examined(self, code: Code) -> Trial:
        trial = self.trials.get(code)
        return (
            trial if trial and trial.effort is gauge.THOROUGH else self._try(code, gauge.THOROUGH)
        )

    def _try(self, code: Code, effort: gauge.Effort) -> Trial:
        if code in self.trials:
            autoencoder = self.trials[code].autoencoder
        elif code.encoder == "linear":
            autoencoder = self.candidates.linear.first(code.width)
        else:
            autoencoder = self.candidates.trained(code.width)
        leak = gauge.measure(autoencoder.encoder(self.matrix), self.judged, effort)
        verdict = judge(leak, self.max_leak, len(self.matrix))
        kept = autoencoder.kept(self.matrix, group_ids(self.judged))
        self.trials[code] = Trial(code, autoencoder, effort, leak, verdict, kept)
        self.tell(self.trials[code])
        return self.trials[code]


def widest_to_judge(judged: Rows) -> float:
    """Attackers with few rows for each column would miss a leak that more rows show."""
    typical = min(np.median(stratum.independent) for stratum in judged.strata)
    return max(typical / ROWS_FOR_A_COLUMN, ALWAYS_TRIED)


def _passes(verdict: Verdict) -> bool:
    return verdict.passes


def _is_met(verdict: Verdict) -> bool:
    return verdict.outcome == "met"
