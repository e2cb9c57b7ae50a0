"""The leak of any features on the judged rows, quickly enough to steer training by."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kmmd.evidence import arrays, counts
from kmmd.evidence import features as feature_matrix
from kmmd.evidence.audit import attackers, scores
from kmmd.evidence.audit.attack import Options, attack
from kmmd.evidence.audit.attackers import Attacker
from kmmd.evidence.leak import Leak, listing
from kmmd.evidence.rows import JudgedRows
from kmmd.evidence.verdict import RULED_OUT


class Effort(NamedTuple):
    """How hard continuous features are attacked. A discrete code is simply counted."""

    attackers: Mapping[str, Attacker]
    rows: int
    kernel_rows: int
    folds: int


QUICK = Effort(attackers.BRIEF, 8000, kernel_rows=0, folds=2)
THOROUGH = Effort(attackers.FAST, 30_000, kernel_rows=3000, folds=5)


class Check(NamedTuple):
    leak: Leak
    #: Whether chance could explain all of it, so that more weight might only chase noise.
    within_noise: bool


def measure(features: np.ndarray, judged: JudgedRows, effort: Effort = QUICK) -> Leak:
    return check(features, judged, effort).leak


def check(features: np.ndarray, judged: JudgedRows, effort: Effort = QUICK) -> Check:
    judged.require_two_groups()
    table = feature_matrix.read("features", features, judged.kept)
    if arrays.is_code(table.cells[judged.kept]):
        return check_cells(table.cells, judged)
    options = Options(
        kernel_rows=effort.kernel_rows,
        units=judged.units,
        mass=judged.mass,
        fast=effort.attackers,
        most_rows=effort.rows,
        most_folds=effort.folds,
    )
    every, unread = [], []
    for stratum in judged.strata:
        ids = np.full(len(judged), -1)
        ids[stratum.rows] = stratum.groups.ids
        targets, found = [*map(stratum.target, range(ids.max() + 1))], attack(table, ids, options)
        every += scores.of_attack(found, targets) if found else []
        unread += [t for i, t in enumerate(targets) if not found or i not in found.categories]
    leak = scores.largest(every) if every else Leak(0.0, 0.0, 1.0, unread[0], "none")
    return Check(leak._replace(high=1.0) if unread else leak, within_noise=leak.low == 0)


def check_cells(cells: np.ndarray, judged: JudgedRows) -> Check:
    """For a code whose cells are numbered from 0."""
    found = counts.distances(cells, judged.strata)
    return Check(counts.largest(found), within_noise=not counts.beyond_chance(found))


def resolution_warning(judged: JudgedRows, max_leak: float) -> str | None:
    """Names the groups that could not meet the target even if their rows showed no leak at all."""
    blank = counts.distances(np.zeros(len(judged), int), judged.strata)
    finest = {d.target: d.high / RULED_OUT for d in blank}
    coarse = sorted((t for t in finest if finest[t] > max_leak), key=lambda t: -finest[t])
    if not coarse:
        return None
    return (
        f"max_leak={max_leak:g} is finer than the validation rows can resolve, which is about "
        f"{finest[coarse[0]]:.3f} at best, for {listing(coarse, most=4)}. These are too small to "
        "judge at that target, so a larger leak may remain there. Give more rows, or raise "
        "max_leak."
    )
