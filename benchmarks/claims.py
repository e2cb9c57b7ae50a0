"""How often the certificate, the intervals and the verdict are right, where the truth is known."""

import argparse
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import harness
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from populations import Population
from scipy import optimize, stats

import kmmd
from kmmd.evidence import counts, gaps, verdict
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.rows import Rows

TARGET = 0.05
SHARES = {
    "2 equal groups": [0.5, 0.5],
    "2 groups, one of 5%": [0.95, 0.05],
    "4 groups, two of 4%": [0.62, 0.3, 0.04, 0.04],
    "10 groups, down to 1%": [0.25, 0.2, 0.15, 0.12, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01],
}
#: No leak; twice the target, in every cell or in one; and a large leak.
LEAKS = ((0.0, "even"), (2 * TARGET, "even"), (2 * TARGET, "peaked"), (0.4, "even"))
GATE_TARGETS = (0.05, 0.2, 0.5)
#: Groups and rows.
GATE_SIZES = ((2, 300), (2, 1500), (5, 600), (20, 1100))
GATE_LEAKS = (
    "A shift in 4 features",
    "A shift in 32 features",
    "A spread in 32 features",
    "Decisions beside a code of noise",
)


class Setting(NamedTuple):
    groups: str
    cells: int
    rows: int
    related: bool


class Case(NamedTuple):
    """Two groups with no leak."""

    share: float = 0.5  # of the smaller
    cells: int = 4
    rows: int = 5000
    target: float = TARGET


#: Which claims are true of one draw.
Check = Callable[[np.ndarray, Rows, Population], dict[str, bool]]


def of_codes(codes: np.ndarray, judged: Rows, truth: Population) -> dict[str, bool]:
    bound = Certificate.of(codes, judged, judged.strata, 0.95)
    leak, scores = counts.largest(bound.comparisons), gaps.of_scores(codes, judged.strata)
    outcome = verdict.judge(leak, TARGET, len(codes)).verdict
    found = {
        "The certificate is at least the truth": bound.leak >= truth.leak,
        "So is the pairwise bound": bound.gap >= truth.pair_distance,
        "The leak's interval holds the truth": _holds(leak, truth.leak),
        "So does the score gap's": _holds(scores, truth.score_gap),
    }
    if np.isclose(truth.leak, 2 * TARGET):
        found['"Met" at a leak of 0.1'] = outcome == "met"
    if np.isclose(truth.leak, 0):
        found['"Missed" with no leak'] = outcome == "missed"
    return found


def of_decisions(codes: np.ndarray, judged: Rows, truth: Population) -> dict[str, bool]:
    parity = gaps.of_classes(codes % 2, judged.strata)
    return {"The parity gap's interval holds the truth": _holds(parity, truth.parity_gap)}


def _holds(interval: Any, truth: float) -> bool:
    return bool(interval.low - 1e-9 <= truth <= interval.high + 1e-9)


def shares_true(check: Check, setting: Setting, draws: int, seed: list[int]) -> pd.DataFrame:
    """A row for each leak. A draw of the groups and units serves all four, and is read once."""
    random, found = np.random.default_rng(seed), []
    for _ in range(draws):
        state, judged = random.integers(2**62), None
        for leak, shape in LEAKS:
            truth = Population.with_leak(SHARES[setting.groups], setting.cells, leak, shape)
            drawn = truth.draw(setting.rows, np.random.default_rng(state), related=setting.related)
            judged = judged or Rows.read(drawn.groups, len(drawn.groups), units=drawn.units)
            found.append({"truth": leak, "shape": shape, **check(drawn.codes, judged, truth)})
    return pd.DataFrame(found).groupby(["truth", "shape"]).mean().astype(float)


def in_every_setting(check: Check, draws: int, seed: int) -> None:
    settings = itertools.product(SHARES, (4, 16, 256), (500, 5000, 20_000), (False, True))
    runs = Parallel(-1, backend="multiprocessing")(
        delayed(shares_true)(check, Setting(*setting), draws, [seed, i])
        for i, setting in enumerate(settings)
    )
    rows = [
        [claim, x.count(), *(f"{f():.1%}" for f in (x.min, x.mean, x.max))]
        for claim, x in pd.concat(runs).items()
    ]
    harness.table([f"Claim, {draws} draws a setting", "Settings", "Least", "Mean", "Most"], rows)


def _met_with_no_leak(setting: Case, draws: int, seed: int) -> str:
    truth = Population.with_leak([1 - setting.share, setting.share], setting.cells, 0, "even")
    random, rows = np.random.default_rng(seed), setting.rows
    found = [kmmd.certify(*truth.draw(rows, random)[:2]).comparisons for _ in range(draws)]
    outcomes = [verdict.judge(counts.largest(each), setting.target, rows).verdict for each in found]
    return f"{outcomes.count('met') / draws:.1%}"


def decisiveness(draws: int, seed: int) -> None:
    rows = [
        [f"{share:.0%} of the rows"]
        + [_met_with_no_leak(Case(share, cells), draws, seed) for cells in (2, 4, 16)]
        for share in (0.5, 0.3, 0.2)
    ]
    harness.table(
        ['"Met" with no leak; the smaller group has', "2 cells", "4 cells", "16 cells"], rows
    )


def rows_for_targets(draws: int, seed: int) -> None:
    """The table of docs/choosing.md."""
    rows = [
        [target, count, _met_with_no_leak(Case(target=target, rows=count), draws, seed)]
        for target, count in ((0.1, 700), (0.05, 2500), (0.03, 7000), (0.01, 60_000))
    ]
    harness.table(["`max_leak`", "Rows", '"Met" with no leak'], rows)


def of_probes(groups: str, shift: float, related: bool, seed: list[int]) -> dict[str, Any]:
    """Three normal features. The truth is chance or, for a shift, what the best rule scores."""
    random = np.random.default_rng(seed)
    drawn = Population.with_leak(SHARES[groups], 2, 0, "even").draw(500, random, related=related)
    z = random.normal(size=(len(drawn.groups), 3))
    if drawn.units is not None:
        z = 0.8 * random.normal(size=(500, 3))[drawn.units] + 0.6 * z
    z[:, 0] += shift * drawn.groups
    result = kmmd.audit(z, drawn.groups, units=drawn.units, seed=seed[-1], max_rows=300)
    best = stats.norm.cdf(shift / 2) if shift else result.chance
    named = result.probes.by_name if not shift else {"linear": result.probes.linear}
    held = {f"{name} probe": _holds(probe, best) for name, probe in named.items()}
    leak = _holds(result.worst, 2 * stats.norm.cdf(shift / 2) - 1)
    return {"groups": groups, "shift": shift, "related": related, "leak": leak, **held}


def probes(draws: int, seed: int) -> None:
    kinds = [("2 equal groups", 0.0), ("2 equal groups", 1.0), ("2 groups, one of 5%", 0.0)]
    runs = []
    for index, ((groups, shift), related) in enumerate(itertools.product(kinds, (False, True))):
        seeds = ([seed, index, draw] for draw in range(draws))
        runs += Parallel(-1)(delayed(_if_probed)(groups, shift, related, each) for each in seeds)
    each = pd.DataFrame(filter(None, runs)).groupby(["groups", "shift", "related"]).mean()
    rows = [
        [*key, *(f"{x:.1%}" if x == x else "" for x in row)]
        for key, row in each.astype(float).iterrows()
    ]
    harness.table(["Groups", "Shift", "Units", *each.columns], rows)


def _if_probed(*arguments: Any) -> dict[str, Any] | None:
    try:
        return of_probes(*arguments)
    except ValueError:  # the small group came out under three rows, which the audit refuses
        return None


def _leaky(kind: str, leak: float, is_member: np.ndarray, seed: list[int]) -> dict[str, Any]:
    """The arguments of an audit in which one group differs from the others by exactly `leak`."""
    random, member = np.random.default_rng(seed), is_member[:, None]
    width = 32 if "32" in kind else 4
    z = random.normal(size=(len(member), width))
    if kind.startswith("A shift"):
        return {"features": z + member * 2 * stats.norm.ppf((1 + leak) / 2) / width**0.5}
    if kind.startswith("A spread"):

        def distance(spread: float) -> float:
            border = width * np.log(spread**2) / (1 - spread**-2)  # where the densities cross
            return stats.chi2.cdf(border, width) - stats.chi2.cdf(border / spread**2, width)

        spread = optimize.brentq(lambda x: distance(x) - leak, 1 + 1e-6, 50)
        return {"features": z * np.where(member, spread, 1)}
    said = (random.random(len(member)) < 0.3 + leak * is_member).astype(int)
    return {"features": z[:, :2] > 0, "predictions": said}


def gate_verdict(kind: str, groups: int, rows: int, target: float, seed: list[int]) -> str:
    """What `audit` says of a leak just past all that a verdict of "met" allows."""
    ids, leak = np.arange(rows) % groups, verdict.ceiling(target) + 0.001
    given = _leaky(kind, leak, ids == 0, seed)
    return kmmd.audit(**given, groups=ids, max_leak=target, seed=seed[-1], max_rows=600).verdict


def gate_row(index: int, draws: int, seed: int) -> list[str]:
    """How often one kind of leak is "met" at each size. The draws take the targets in turn."""
    row = [kind := GATE_LEAKS[index]]
    for groups, count in GATE_SIZES:
        verdicts = Parallel(-1)(
            delayed(gate_verdict)(kind, groups, count, GATE_TARGETS[i % 3], [seed, index, count, i])
            for i in range(draws)
        )
        row.append(f"{verdicts.count('met')} of {draws}")
    return row


def gate(draws: int, seed: int) -> None:
    header = ['"Met"', *(f"{groups} groups, {count} rows" for groups, count in GATE_SIZES)]
    harness.table(header, [gate_row(index, draws, seed) for index in range(len(GATE_LEAKS))])


def main() -> None:
    parts: dict[str, tuple[Callable[[int, int], None], int]] = {
        "codes": (functools.partial(in_every_setting, of_codes), 300),
        "decisions": (functools.partial(in_every_setting, of_decisions), 300),
        "decisiveness": (decisiveness, 500),
        "rows": (rows_for_targets, 200),
        "probes": (probes, 100),
        "gate": (gate, 9),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--draws", type=int, help="for each setting")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for name, (part, draws) in parts.items():
        if given.only in (None, name):
            part(given.draws or draws, given.seed)


if __name__ == "__main__":
    main()
