"""Finding the least change that meets a target on validation rows, and judging a code."""

import bisect
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from kmmd.evidence import gauge, verdict
from kmmd.evidence.audit.attackers import FAST
from kmmd.evidence.leak import Leak, listing
from kmmd.evidence.rows import Rows
from kmmd.jobs.erasing import autoencoder, preserving
from kmmd.jobs.erasing.autoencoder import Autoencoder
from kmmd.jobs.erasing.candidates import WIDEST, Candidates
from kmmd.jobs.erasing.preserving import Preserved
from kmmd.support import checks

WIDTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 18, 20, 24, 28, 32, 40, 48, WIDEST)
#: A trained code of over `ALWAYS_TRIED` columns needs this many validation rows of a typical group
#: for each of them, or the attackers would miss a leak that more rows show.
ROWS_FOR_A_COLUMN, ALWAYS_TRIED = 3, 16
#: A code has lost a preserved column if its score is this far under the input's.
MOST_LOSS = 0.1
#: A code that keeps less of the variance than this has changed the rows drastically.
LEAST_KEPT = 0.5
#: Boosted trees take most of the time, so only a code that is about to be kept faces them.
SCREENING = dataclasses.replace(
    gauge.THOROUGH,
    fast={name: FAST[name] for name in FAST if name != "trees"},
    most_rows=4000,
    most_folds=3,
    allows_for_width=False,
)
#: With three folds in place of five, each code that is tried takes half the time.
THOROUGH = dataclasses.replace(gauge.THOROUGH, most_rows=16_000, most_folds=3)
#: The restored rows are the code in other axes, which only trees can tell from it.
BY_TREES = dataclasses.replace(
    THOROUGH, fast={"trees": FAST["trees"]}, kernel_rows=0, allows_for_width=False
)


def measure(model: Autoencoder, rows: Rows, training: Rows | None) -> Leak:
    """The leak of the codes and the restored rows, to attackers who may have the training rows."""
    known = training and training.replace(features=model.encoder(training.features))
    code = model.encoder(rows.features)
    leak = gauge.measure(code, rows, THOROUGH, known)
    restored = gauge.measure(_rounded(model.decode(code)), rows, BY_TREES)
    if restored.value <= leak.value:
        return leak
    return restored._replace(low=max(restored.low, leak.low), high=max(restored.high, leak.high))


def _rounded(matrix: np.ndarray) -> np.ndarray:
    """Without the code's own rounding errors, so that values which were equal are so again."""
    steps = np.exp2(np.frexp(matrix.std(axis=0))[1] - 15)
    return (matrix / steps).round().astype("float32")


def judge(
    leak: Leak, max_leak: float, rows: Rows, training: Rows | None, lost: list[str], clusters: bool
) -> verdict.Verdict:
    """The verdict on a code, which misses its target too if it has `lost` a preserved column.

    If the rows' classes are `clusters`, one that a group has to itself may be the nuisance.
    """
    if lost:
        reason = f"The code has lost {listing(lost, repr)}, which it was to preserve."
        return verdict.Verdict("missed", reason)
    subject = "The leak among like rows" if rows.classes else "The leak"
    measured = verdict.judge(leak, max_leak, rows.judged_count, subject)
    verdicts = [measured, *verdict.unjudged(rows.unjudged(training))]
    if (
        clusters
        and rows.labels
        and (alone := preserving.only_in_one_group(rows, {"": rows.labels}))
    ):
        reason = (
            f"No other group matches {listing(alone, most=3)}, which so gives its group away with "
            "a leak of 1. If it is a real kind of row, use `preserve`."
        )
        verdicts.append(verdict.Verdict("undecided", reason))
    return verdict.together(verdicts)


@dataclasses.dataclass(eq=False)
class Trial:
    """One code, and what the validation rows say of it."""

    encoder: str  # "input", "linear", "correction" or "network"
    autoencoder: Autoencoder
    kept: float
    lost: list[str]  # the preserved columns that can no longer be read
    leak: Leak
    is_examined: bool = False  # by all attackers

    @property
    def width(self) -> int:
        return self.autoencoder.encoder.width


class Search:
    """Tries candidates on the validation rows.

    Args:
        rows: The validation rows, with the classes that the leak is to be taken within.
        known, truth: The preserved columns of the candidates' rows, and of these.
        tell: It is called with each new trial.
    """

    def __init__(
        self,
        candidates: Candidates,
        rows: Rows,
        known: Preserved,
        truth: Preserved,
        max_leak: float,
        tell: Callable[[Trial], object],
    ) -> None:
        self.candidates, self.training, self.rows = candidates, candidates.rows, rows
        self.known, self.truth, self.max_leak, self.tell = known, truth, max_leak, tell
        self.trials: list[Trial] = []
        error = max(each.errors.max() for each in rows.strata)
        self.aim = verdict.aim(max_leak, min(error, verdict.MOST_ALLOWANCE / 2))
        # A column may lose what only the groups told of it.
        both = [each.over_all_classes() for each in (self.training, rows)]
        given = self._scores(*(each.features for each in both))
        apart = self._scores(*(autoencoder.within(each.features, each) for each in both))
        self.least_scores = {name: min(given[name], apart[name]) - MOST_LOSS for name in given}

    def best(self, width: int | None = None) -> Trial:
        """The least change that the rows do not show to miss the aim.

        It is the first of the input, the linear code and the correction that passes. If none does,
        it is the widest narrow code that does, by bisection. If there is none either, it is the
        least change that leaks about as little as any.
        """
        candidates, whole = self.candidates, self.candidates.input.encoder.width
        if width:
            checks.count("units", width, most=whole)
        steps = ["input", "linear"]
        if candidates.widest_network and whole <= WIDEST:
            steps.append("correction")
        for name in steps:
            model = getattr(candidates, name)
            if (width or 0) <= model.encoder.width:
                trial = self._try(name, model.first(width) if width else model)
                if self._is_intact(trial) and self._passes(trial):
                    return trial
        if width and width <= candidates.widest_network:
            return self._examined(self._try("network", candidates.network(width)))
        if not width:
            bisect.bisect(self._widths(), False, key=self._is_too_wide)
        intact = [trial for trial in self.trials if self._is_intact(trial)] or self.trials
        if passing := [trial for trial in intact if self._passes(trial)]:
            # A code that is over the aim gives way to one that is known to meet the target.
            widest = max(passing, key=lambda trial: trial.width)
            met = [trial for trial in passing if self.verdict(trial).is_met]
            if met and widest.leak.value > self.aim:
                return max(met, key=lambda trial: trial.width)
            return widest
        # All attackers may read far more than the quick ones did, which changes the choice.
        while not (chosen := _mildest_of_the_best(intact)).is_examined:
            self._examined(chosen)
        return chosen

    def verdict(self, trial: Trial, clusters: bool = False) -> verdict.Verdict:
        return judge(trial.leak, self.max_leak, self.rows, self.training, trial.lost, clusters)

    def table(self, chosen: Trial) -> list[dict[str, Any]]:
        return [
            {
                "units": trial.width,
                "encoder": trial.encoder,
                "leak": trial.leak.value,
                "leak_low": trial.leak.low,
                "leak_high": trial.leak.high,
                "kept": trial.kept,
                "verdict": self.verdict(trial).verdict,
                "chosen": trial is chosen,
            }
            for trial in self.trials
        ]

    def _widths(self) -> list[int]:
        typical = min(np.median(stratum.independent) for stratum in self.rows.strata)
        judged = max(int(typical // ROWS_FOR_A_COLUMN), ALWAYS_TRIED)
        most = min(self.candidates.widest_network, judged, self.candidates.linear.encoder.width)
        return [each for each in WIDTHS if each < most] + ([most] if most else [])

    def _is_too_wide(self, width: int) -> bool:
        trial = self._try("network", self.candidates.network(width))
        return not trial.lost and not self._passes(trial)

    def _is_intact(self, trial: Trial) -> bool:
        """It has lost no preserved column, nor most of an input that may have met the target."""
        first = self.trials[0]
        if trial.kept < LEAST_KEPT * first.kept and first.leak.low <= self.max_leak:
            return not trial.lost and self._examined(first).leak.low > self.max_leak
        return not trial.lost

    def _passes(self, trial: Trial) -> bool:
        return self._meets_aim(trial) and self._meets_aim(self._examined(trial))

    def _meets_aim(self, trial: Trial) -> bool:
        """Whether the leak may be far enough under the target for new rows to pass.

        The more the next step destroys, the more evidence it takes. So a trained code may be over
        the aim by a standard error, and an estimate that is mostly noise leads to no training.
        """
        value, low = trial.leak.value, trial.leak.low
        if trial.encoder == "input":
            return (trial.leak.high if trial.leak.is_vague else value) <= self.max_leak
        if trial.encoder != "linear" and trial.leak.is_vague:  # the linear code's leak was real
            return value <= self.aim
        error = 0 if trial.encoder == "linear" else (value - low) / 2
        return value - error <= self.aim or low <= self.aim / 3

    def _try(self, name: str, model: Autoencoder) -> Trial:
        code, lost = model.encoder(self.rows.features), []
        if self.known and name != "input":
            scores = self._scores(model.encoder(self.training.features), code)
            lost = [column for column, least in self.least_scores.items() if scores[column] < least]
        # Attackers see more in few columns, so a wide code must pass at a network's width too.
        leak = gauge.measure(code[:, :WIDEST], self.rows, SCREENING)
        trial = Trial(name, model, model.kept(self.rows), lost, leak)
        if trial.width > WIDEST and self._meets_aim(trial):
            trial.leak = _larger(leak, gauge.measure(code, self.rows, SCREENING))
        self.trials.append(trial)
        self.tell(trial)
        return trial

    def _examined(self, trial: Trial) -> Trial:
        if not trial.is_examined:
            leak = measure(trial.autoencoder, self.rows, self.training)
            trial.leak = _larger(leak, trial.leak) if trial.width > WIDEST else leak
            trial.is_examined = True
        return trial

    def _scores(self, seen: np.ndarray, new: np.ndarray) -> dict[str, float]:
        return preserving.scores(seen, self.known, new, self.truth)


def _mildest_of_the_best(trials: list[Trial]) -> Trial:
    """Of those whose leak is within half a standard error of the least."""
    least = min((trial.leak for trial in trials), key=lambda leak: leak.value)
    bearable = least.value + (least.high - least.value) / 4
    return max((each for each in trials if each.leak.value <= bearable), key=lambda x: x.width)


def _larger(*leaks: Leak) -> Leak:
    return max(leaks, key=lambda leak: leak.value)
