"""What a model's discrete code and its outputs show on test rows, with no attacker trained."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from kmmd.evidence import counts, gaps, verdict
from kmmd.evidence.gaps import Gap
from kmmd.evidence.leak import Leak
from kmmd.evidence.outputs import Outputs, parity_ratio
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import Verdict


@dataclasses.dataclass(frozen=True, eq=False)
class Assessment:
    """Each gap is the widest over the nuisances and their intersection."""

    scores: dict[str, float]  # such as the accuracy, by their keys in metrics.json
    leak: Leak | None  # None for a model with no code
    parity: Gap | None
    odds: Gap | None
    score_gap: Gap | None
    by_group: list[pd.DataFrame]  # for each nuisance

    @classmethod
    def of(
        cls, scores: dict[str, float], leak: Leak | None, outputs: Outputs, labelled: Rows
    ) -> Self:
        """`labelled` has the classes, if there are any, even where the leak is over all rows."""
        pooled = labelled.over_all_classes().strata
        found = [each for stratum in pooled if (each := outputs.gaps(stratum, labelled))]
        return cls(
            scores,
            leak,
            gaps.widest(each.parity for each in found),
            gaps.widest(each.odds for each in found),
            gaps.widest(map(outputs.score_gap, pooled)),
            [outputs.by_group(stratum, labelled.classes) for stratum in pooled],
        )

    @property
    def parity_ratio(self) -> float | None:
        ratios = [ratio for table in self.by_group if (ratio := parity_ratio(table)) is not None]
        return min(ratios, default=None)

    def judge(self, max_leak: float, judged: Rows) -> Verdict:
        """The outputs are an attacker too, and may refute a target that the cells leave open.

        A gap between two of several groups is at most twice the leak.
        """
        assert self.leak
        share = 1 if all(len(stratum.sizes) == 2 for stratum in judged.strata) else 0.5
        named = (
            {"odds": self.odds}
            if judged.classes
            else {"parity": self.parity, "score": self.score_gap}
        )
        for name, gap in named.items():
            if gap and share * gap.low > max_leak:
                return Verdict.missed(
                    f"The {name} gap is {gap}, which a leak of {max_leak:g} could not give."
                )
        return verdict.judge(self.leak, max_leak, len(judged))


def leaks_by_group(found: list[counts.Distance]) -> list[tuple[Any, int, Leak]]:
    """Each group's target, rows and leak by itself, worst first."""
    every = [(each.target, each.members, counts.largest([each])) for each in found]
    return sorted(every, key=lambda entry: (-entry[2].low, -entry[2].value))


def shares_by_group(levels: np.ndarray, judged: Rows, count: int) -> dict[Any, np.ndarray]:
    """For the groups of the first nuisance, largest first, the share of each of `count` levels."""
    stratum = judged.over_all_classes().strata[0]
    shares = {}
    for group in np.argsort(-stratum.totals, kind="stable"):
        rows = stratum.members[group]
        own = np.bincount(levels[stratum.rows[rows]], stratum.mass[rows], count)
        shares[stratum.groups.names[group]] = own / own.sum()
    return shares
