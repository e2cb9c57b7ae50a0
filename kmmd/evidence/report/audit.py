"""An audit in words, as a page, and as JSON."""

import dataclasses
import math
from typing import Any

import pandas as pd

from kmmd.evidence.audit.distances import LISTED
from kmmd.evidence.audit.probes import Probes
from kmmd.evidence.audit.result import Findings
from kmmd.evidence.leak import Leak, listing
from kmmd.evidence.outputs import RATES, parity_ratio
from kmmd.evidence.rates import Probe
from kmmd.evidence.report import pages, plots
from kmmd.evidence.report.pages import Section, Table, percent
from kmmd.support import files
from kmmd.support.version import FORMAT

WHAT_A_LEAK_IS = (
    "A group's leak is the share of its rows that an attacker flags, less the share of all other "
    "rows that it flags: 0 is chance and 1 is certainty. Each group's 95% interval holds by "
    "itself, so among many groups one may lie above 0 by luck. The verdict allows for that."
)
WHAT_THE_GAPS_ARE = (
    "The parity gap is the largest difference between two groups in the rate of a prediction. The "
    "odds gap is the same among the rows of one true class, and the score gap is the parity gap at "
    "the worst threshold. The ratio is the lowest selection rate over the highest: where few are "
    "selected, a small gap can hide a large ratio."
)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit(Findings):
    """What `kmmd.audit` found. It prints as a summary, and a notebook displays it as a page.

    With several nuisances, the leak, the gaps and the certificate cover them all, and the other
    fields describe the leakiest, `name`. MMD values are unbiased, so they can fall below 0.
    """

    @classmethod
    def of(cls, findings: Findings, **changes: Any) -> "Audit":
        """The findings, with the same changes to them and to each of their parts."""
        parts = {name: cls.of(part, **changes) for name, part in findings.nuisances.items()}
        joint = findings.intersection and cls.of(findings.intersection, **changes)
        return cls(**{**vars(findings), **changes, "nuisances": parts, "intersection": joint})

    @property
    def summary(self) -> str:
        """What was found, in a few sentences."""
        return _summary(self)

    def to_dict(self) -> dict[str, Any]:
        """Gather the figures.

        Returns:
            A dict that JSON can hold.
        """
        return _record(self)

    def to_html(self, path: files.PathLike) -> None:
        """Write one self-contained page.

        Args:
            path: The file to write. It may be an earlier page of kmmd's.

        Raises:
            OSError: If it cannot be written, or is a file of another kind.
        """
        pages.write(path, _page(self))

    def __repr__(self) -> str:
        return _text(self)

    def _repr_html_(self) -> str:
        return pages.framed(_page(self))


def interval(leak: Leak) -> str:
    return f"{leak.value:.3f} ({leak.low:.3f} to {leak.high:.3f})"


def _summary(audit: Findings) -> str:
    worst = audit.worst
    if audit.collapsed:
        return "The features have collapsed, so this audit is no evidence of invariance."
    if worst.low > 0:
        size = "small" if worst.value < 0.1 else "moderate" if worst.value < 0.3 else "large"
        return (
            f"The features leak the group. The leak is {size}: {worst}, for {worst.target}, read "
            f"by the {worst.probe} probe."
        )
    if audit.test_found:
        return (
            f"The groups differ in distribution (p-value {audit.pvalue:.3g}), though no probe can "
            f"tell rows apart: their leak is {worst}."
        )
    where = "" if worst.target.within is None else " within classes"
    said = f"No leak was found{where}: the probes' leak is {worst}."
    if pooled := [part.pooled for part in audit.parts if where and part.pooled.low > 0]:
        most = max(pooled, key=lambda leak: leak.value)
        said += f" Over all rows the features do leak {most.target}, by {most}."
    if audit.unread_columns:
        said += f" The text in {listing(audit.unread_columns, repr)} was not judged."
    if audit.certificate:
        bound = audit.certificate.leak
        return f"{said} With 95% confidence, no attacker at all can exceed {bound:.3f}."
    return f"{said} A stronger probe, or more rows, may still find one."


def _lead(audit: Findings) -> str:
    gate = "" if audit.max_leak is None else f"Verdict: {audit.verdict}. {audit.reason} "
    return gate + _summary(audit)


def _text(audit: Findings) -> str:
    blocks = [_lead(audit)]
    if audit.certificate:
        blocks.append(f"Certificate: {audit.certificate}")
    tables = [_group_leaks(audit, 8), _probes(audit), _columns(audit, 5), *_gaps(audit)]
    blocks += [pages.as_text(table._replace(caption="")).rstrip() for table in tables if table.rows]
    lines = [f"MMD {audit.mmd:.3g}, p-value {audit.pvalue:.3g}"]
    lines += [f"Warning: {warning}" for warning in audit.warnings]
    return "\n\n".join([*blocks, "\n".join([*lines, *audit.notes])])


def _page(audit: Findings) -> str:
    return pages.render("Feature audit", _lead(audit), audit.warnings, _sections(audit))


def _sections(audit: Findings) -> list[Section]:
    if audit.certificate:
        certificate = repr(audit.certificate)
    else:
        certificate = (
            "There is none: a bound against every attacker needs discrete features, as "
            "kmmd.Bottleneck makes them, and rows that played no part in training."
        )
    sections = [
        Section("Leak of each group", WHAT_A_LEAK_IS, [_group_leaks(audit, LISTED), _chart(audit)]),
        Section("Certificate", certificate),
    ]
    if audit.column_leaks:
        about = (
            f"For {audit.worst.target}: the leak of each feature by itself, and how much of their "
            "leak the trees lose once that feature is shuffled. Dropping a feature is no cure if "
            "others stand in for it, so audit again afterwards."
        )
        sections.append(Section("Features that leak most", about, [_columns(audit, 10)]))
    if tables := [table for table in _gaps(audit) if table.rows]:
        sections.append(Section("Predictions", WHAT_THE_GAPS_ARE, tables))
    about = (
        "Balanced accuracy on rows that the probe was not fitted on. For a nuisance, near chance "
        "is good; for the task, high is good."
    )
    sections.append(Section("Probes", about, [_probes(audit)]))
    if audit.within_class:
        worst = sorted(audit.within_class.items(), key=lambda c: c[1].chance - c[1].best.score)
        table = _first(["Class", *_PROBE_HEADER], [_probe_row(*c) for c in worst], LISTED)
        about = f"How well {audit.name} can be read among the rows of one class."
        sections.append(Section("Leak within each class", about, [table]))
    scope = " ".join([*audit.notes, "Matching features is no guarantee of fairness or privacy."])
    return [*sections, *_distance_sections(audit), Section("Scope", scope)]


def _record(audit: Findings) -> dict[str, Any]:
    def own(part: Findings) -> dict[str, Any]:
        gaps, certificate = part.gaps, part.certificate
        return {
            "verdict": part.verdict,
            "reason": part.reason,
            "summary": _summary(part),
            "leak": part.leak,
            "leak_interval": list(part.leak_interval),
            "found": part.found,
            "nuisance": str(part.worst.target.nuisance),
            "group": str(part.worst.target.group),
            "pooled_leak": part.pooled.value,
            "certified_leak": certificate.leak if certificate else None,
            **{f"{name}_probe": each.score for name, each in part.probes.by_name.items()},
            "chance": part.chance,
            "mmd": part.mmd,
            "pvalue": part.pvalue,
            "collapsed": part.collapsed,
            "columns": [c if isinstance(c, int) else str(c) for c in part.columns[:LISTED]],
            "parity_gap": part.parity_gap,
            "parity_interval": list(gaps.parity[1:]) if gaps else None,
            "odds_gap": part.odds_gap,
            "odds_interval": list(gaps.odds[1:]) if gaps and gaps.odds else None,
            "score_gap": part.score_gap,
            "parity_ratio": part.parity_ratio,
            "positive": None if part.positive is None else str(part.positive),
            "certified_gap": certificate.gap if certificate else None,
            "by_group": _by_group(part.by_group),
            "group_accuracy": {str(g): each._asdict() for g, each in part.group_accuracy.items()},
            "sizes": {str(group): size for group, size in part.sizes.items()},
            "group_leaks": {
                str(group): {"leak": each.value, "low": each.low, "high": each.high}
                for group, each in part.group_leaks.items()
            },
        }

    return {
        "format": FORMAT,
        **own(audit),
        "max_leak": audit.max_leak,
        "target_met": audit.verdict == "met",
        "nuisances": {str(name): own(part) for name, part in audit.nuisances.items()},
        "intersection": own(audit.intersection) if audit.intersection else None,
        "warnings": audit.warnings,
        "notes": audit.notes,
    }


def _first(header: list[str], rows: list[list[Any]], most: int) -> Table:
    caption = f"The {most} largest of {len(rows):,}" if len(rows) > most else ""
    return Table(header, rows[:most], caption)


def _ranked_groups(audit: Findings) -> list[tuple[Findings, Any, Any]]:
    every = [(part, *entry) for part in audit.parts for entry in part.group_leaks.items()]
    return sorted(every, key=lambda entry: (-entry[2].low, -entry[2].value))


def _group_leaks(audit: Findings, most: int) -> Table:
    within = audit.worst.target.within is not None
    rows = [
        [group, part.name, part.sizes[group], str(leak), leak.probe] + [leak.target.within] * within
        for part, group, leak in _ranked_groups(audit)
    ]
    header = ["Group", "Nuisance", "Rows", "Leak", "Best probe"] + ["Worst class"] * within
    return _first(header, rows, most)


def _chart(audit: Findings) -> pages.Picture:
    leaks = [leak[:3] for _, _, leak in _ranked_groups(audit)[:LISTED]]
    return plots.intervals(leaks, "leak", "The table's rows, from the top")


_PROBE_HEADER = ["Linear probe", "RBF probe", "Trees", "Network", "Chance"]


def _interval(probe: Probe) -> str:
    return f"{percent(probe.score)} ({100 * probe.low:.1f} to {100 * probe.high:.1f})"


def _probe_row(name: Any, probes: Probes) -> list[Any]:
    return [name, *map(_interval, probes.by_name.values()), percent(probes.chance)]


def _probes(audit: Findings) -> Table:
    rows = [_probe_row(part.name, part.probes) for part in audit.parts]
    rows += [_probe_row("task label", audit.task)] if audit.task else []
    return Table(["Read from the features", *_PROBE_HEADER], rows)


def _columns(audit: Findings, most: int) -> Table:
    rows = [[name, *(f"{x:.2f}" for x in leaks)] for name, leaks in audit.column_leaks.items()]
    return _first(["Feature", "Leak alone", "Lost if shuffled"], rows, most)


def _gaps(audit: Findings) -> list[Table]:
    rows = [
        [
            part.name,
            part.gaps and str(part.gaps.parity),
            part.gaps and f"{parity_ratio([part.by_group]):.2f}",
            part.gaps and part.gaps.odds and str(part.gaps.odds),
            part.scores and str(part.scores),
        ]
        for part in audit.parts
        if part.gaps or part.scores
    ]
    header = [
        "Nuisance",
        "Parity gap",
        f"Parity ratio for {audit.positive}",
        "Odds gap",
        "Score gap",
    ]
    return [
        Table(header, rows).without_empty_columns(),
        rates_table(by_nuisance([p.by_group for p in audit.parts if p.gaps]), audit.positive),
    ]


def rates_table(records: dict[str, Any], positive: Any) -> Table:
    """For each nuisance in what `by_nuisance` gave, its largest groups."""

    def cell(own: dict[str, Any], rate: str) -> str | None:
        if own.get(rate) is None:
            return None
        return _interval(Probe(own[rate], own[f"{rate}_low"], own[f"{rate}_high"]))

    rows = [
        [group, nuisance, f"{own['rows']:,}", *(cell(own, rate) for rate in RATES)]
        for nuisance, groups in records.items()
        for group, own in sorted(groups.items(), key=lambda entry: -entry[1]["rows"])[:LISTED]
    ]
    header = ["Group", "Nuisance", "Rows", "Selected", "True positives", "False positives"]
    caption = (
        "" if positive is None else f"A row is selected if it is predicted to be {positive!r}."
    )
    if any(len(groups) > LISTED for groups in records.values()):
        caption += f" Each nuisance's {LISTED} largest groups are shown."
    return Table([*header, "Accuracy"], rows, caption).without_empty_columns()


def by_nuisance(tables: list[pd.DataFrame]) -> dict[str, Any]:
    """Each group's rows and rates, as JSON holds them."""
    return {str(table.index.name): _by_group(table) for table in tables}


def _by_group(by_group: pd.DataFrame) -> dict[str, Any]:
    return {
        str(group): {name: None if math.isnan(value) else value for name, value in own.items()}
        for group, own in by_group.to_dict("index").items()
    }


def _distance_sections(audit: Findings) -> list[Section]:
    def largest(header: list[str], rows: list[list[Any]]) -> Table:
        return _first(header, sorted(rows, key=lambda row: -row[-1]), LISTED)

    groups = [[name, audit.sizes[name], value] for name, value in audit.group_mmd.items()]
    pairs = [[*pair, value] for pair, value in audit.pair_mmd.items()]
    return [
        Section(
            "MMD",
            f"For {audit.name}, equation 3 is {audit.mmd:.3g}. If all groups had one distribution, "
            f"a difference this large would have the probability {audit.pvalue:.3g} (permutation "
            "test). Estimates are unbiased, so values near 0 can be negative.",
            [
                largest(["Group", "Rows", "MMD from the pool"], groups),
                largest(["Group", "Other group", "MMD"], pairs),
            ],
        ),
        Section(
            "Projection",
            "The first two principal components. Groups that overlap here can still differ.",
            [plots.groups(audit.projection, audit.projection_groups, list(audit.group_mmd))],
        ),
        Section(
            "Rows that differ most",
            "The witness function is a row's mean kernel value with its own group, less that "
            "with the other groups. Rows are numbered from 0, as they were passed.",
            [Table(["Group", "Row", "Witness"], [list(w) for w in audit.witnesses])],
        ),
    ]
