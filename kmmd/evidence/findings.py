"""The result of an audit."""

import dataclasses
import html
from typing import Any

import numpy as np

from kmmd.evidence import presentation
from kmmd.evidence.certificate import Certificate
from kmmd.evidence.columns import ColumnLeak
from kmmd.evidence.distances import Witness
from kmmd.evidence.gaps import Gaps
from kmmd.evidence.leak import Leak
from kmmd.evidence.probes import Probe, Probes
from kmmd.support import files


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `kmmd.audit` found.

    With several nuisances, the leak, the gaps and the certificate cover them all, and the other
    fields describe the leakiest, `name`. MMD values are unbiased, so they can fall below 0.
    """

    name: Any
    sizes: dict[Any, int]
    worst: Leak  # within classes, if there are labels
    pooled: Leak  # over all rows
    group_leaks: dict[Any, Leak]
    test_found: bool  # whether the permutation test counts as a finding
    certificate: Certificate | None
    column_leaks: dict[Any, ColumnLeak]
    gaps: Gaps | None
    probes: Probes
    within_class: dict[Any, Probes]
    accuracy_cost: float | None
    collapsed: bool
    warnings: list[str]
    notes: list[str]
    mmd: float
    group_mmd: dict[Any, float]
    pair_mmd: dict[tuple[Any, Any], float]
    pvalue: float
    witnesses: list[Witness]
    projection: np.ndarray
    projection_groups: np.ndarray
    task: Probes | None = None
    nuisances: dict[Any, "Audit"] = dataclasses.field(default_factory=dict)
    intersection: "Audit | None" = None

    @property
    def leak(self) -> float:
        return self.worst.value

    @property
    def leak_interval(self) -> tuple[float, float]:
        return self.worst.low, self.worst.high

    @property
    def found(self) -> bool:
        return bool(self.worst.low > 0 or self.test_found)

    @property
    def columns(self) -> list[Any]:
        """The features that leak most, worst first. It is empty if no probe found a leak."""
        return list(self.column_leaks)

    @property
    def parity_gap(self) -> float | None:
        return self.gaps.parity.value if self.gaps else None

    @property
    def odds_gap(self) -> float | None:
        return self.gaps.odds.value if self.gaps and self.gaps.odds else None

    @property
    def group_accuracy(self) -> dict[Any, Probe]:
        return self.gaps.accuracy if self.gaps else {}

    @property
    def linear_probe(self) -> float:
        return self.probes.linear.score

    @property
    def rbf_probe(self) -> float:
        return self.probes.rbf.score

    @property
    def tree_probe(self) -> float:
        return self.probes.tree.score

    @property
    def mlp_probe(self) -> float:
        return self.probes.mlp.score

    @property
    def chance(self) -> float:
        return self.probes.chance

    @property
    def parts(self) -> list["Audit"]:
        """The audit of each nuisance, and then of their intersection."""
        return [*self.nuisances.values(), *([self.intersection] if self.intersection else [])] or [
            self
        ]

    @property
    def verdict(self) -> str:
        return presentation.verdict(self)

    def __repr__(self) -> str:
        return presentation.text(self)

    def without_certificate(self, why: str) -> "Audit":
        """For rows that do not meet the certificate's assumptions."""
        return dataclasses.replace(
            self,
            certificate=None,
            notes=[*self.notes, why],
            nuisances={
                name: part.without_certificate(why) for name, part in self.nuisances.items()
            },
            intersection=self.intersection and self.intersection.without_certificate(why),
        )

    def to_dict(self) -> dict[str, Any]:
        """The figures, as JSON can hold them."""
        return presentation.record(self)

    def to_html(self, path: files.PathLike) -> None:
        """Write one self-contained page."""
        with files.replacing(path) as scratch:
            scratch.write_text(presentation.page(self), "utf-8")

    def _repr_html_(self) -> str:
        page = html.escape(presentation.page(self))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'
