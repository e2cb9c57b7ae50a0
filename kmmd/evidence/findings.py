"""The result of an audit, and its page."""

import dataclasses
import html
from typing import Any, NamedTuple

import numpy as np

from kmmd.evidence.probes import Probe, Probes
from kmmd.report import pages, plots
from kmmd.report.pages import Section, Table, percent
from kmmd.support import files

#: The page lists this many groups, pairs or classes. The result holds them all.
LISTED = 20


class Witness(NamedTuple):
    """A row that is more typical of its group than of the others."""

    group: Any
    row: int
    value: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `kmmd.audit` found. MMD values are unbiased estimates, so they can fall below 0."""

    sizes: dict[Any, int]
    mmd: float
    group_mmd: dict[Any, float]
    pair_mmd: dict[tuple[Any, Any], float]
    pvalue: float
    probes: Probes
    task: Probes | None
    within_class: dict[Any, Probes]
    accuracy_cost: float | None
    collapsed: bool
    warnings: list[str]
    notes: list[str]
    witnesses: list[Witness]
    projection: np.ndarray
    projection_groups: np.ndarray

    @property
    def linear_probe(self) -> float:
        return self.probes.linear.score

    @property
    def rbf_probe(self) -> float:
        return self.probes.rbf.score

    @property
    def chance(self) -> float:
        return self.probes.chance

    @property
    def verdict(self) -> str:
        if self.collapsed:
            return "The features have collapsed, so this audit is no evidence of invariance."
        if max(self.probes.linear.low, self.probes.rbf.low) > self.chance:
            best = percent(max(self.linear_probe, self.rbf_probe))
            chance = percent(self.chance)
            return f"The features leak the group: a probe reads it at {best}; chance is {chance}."
        if self.pvalue <= 0.05:
            return "The groups differ in distribution, though neither probe can tell rows apart."
        return "No leak was found. A stronger probe, or more rows, may still find one."

    def __repr__(self) -> str:
        lines = [self.verdict, f"MMD {self.mmd:.3g}, p-value {self.pvalue:.3g}"]
        for name, linear, rbf, chance, _ in self._probe_rows():
            lines.append(f"{name}: linear probe {linear}, RBF probe {rbf}, chance {chance}")
        return "\n".join([*lines, *(f"Warning: {text}" for text in self.warnings), *self.notes])

    def to_html(self, path: files.PathLike) -> None:
        """Write one self-contained page."""
        with files.replacing(path) as scratch:
            scratch.write_text(self._page(), "utf-8")

    def _repr_html_(self) -> str:
        page = html.escape(self._page())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'

    def _probe_rows(self) -> list[list[Any]]:
        named = [("Group", self.probes), ("Task label", self.task)]
        return [_probe_row(name, found) for name, found in named if found]

    def _page(self) -> str:
        header = ["Linear probe", "RBF probe", "Chance", "Rows"]
        groups = [[name, self.sizes[name], value] for name, value in self.group_mmd.items()]
        pairs = [[*pair, value] for pair, value in self.pair_mmd.items()]
        sections = [
            Section(
                "Probes",
                "Balanced accuracy on rows that the probe was not fitted on, with 95% intervals. "
                "For the group, near chance is good; for the task, high is good.",
                [Table(["Read from the features", *header], self._probe_rows())],
            ),
            Section(
                "MMD",
                f"Equation 3 is {self.mmd:.3g}. If all groups had one distribution, a difference "
                f"this large would have the probability {self.pvalue:.3g} (permutation test). "
                "Estimates are unbiased, so values near 0 can be negative.",
                [
                    _largest(["Group", "Rows", "MMD from the pool"], groups),
                    _largest(["Group", "Other group", "MMD"], pairs),
                ],
            ),
            Section(
                "Projection",
                "The first two principal components. Groups that overlap here can still differ.",
                [plots.groups(self.projection, self.projection_groups, list(self.sizes))],
            ),
            Section(
                "Rows that differ most",
                "The witness function is a row's mean kernel value with its own group, less that "
                "with the other groups. Rows are numbered from 0, as they were passed.",
                [Table(["Group", "Row", "Witness"], [list(w) for w in self.witnesses])],
            ),
        ]
        if self.within_class:
            worst = sorted(self.within_class.items(), key=lambda c: c[1].chance - c[1].rbf.score)
            rows = [_probe_row(*entry) for entry in worst[:LISTED]]
            caption = f"The {len(rows)} leakiest of {len(worst)}" if len(worst) > LISTED else ""
            text = "How well the group can be read among the rows of one class."
            table = Table(["Class", *header], rows, caption)
            sections.insert(1, Section("Leak within each class", text, [table]))
        limits = "Matching features is no guarantee of fairness or privacy."
        sections.append(Section("Scope", " ".join([*self.notes, limits])))
        return pages.render("Feature audit", self.verdict, self.warnings, sections)


def _probe_row(name: Any, found: Probes) -> list[Any]:
    def cell(probe: Probe) -> str:
        return f"{percent(probe.score)} ({100 * probe.low:.1f} to {100 * probe.high:.1f})"

    return [name, cell(found.linear), cell(found.rbf), percent(found.chance), found.rows]


def _largest(header: list[str], rows: list[list[Any]]) -> Table:
    caption = f"The {LISTED} largest of {len(rows):,}" if len(rows) > LISTED else ""
    return Table(header, sorted(rows, key=lambda row: -row[-1])[:LISTED], caption)
