"""`Eraser`."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from kmmd.erasing.candidates import LEAST_ROWS, Candidates
from kmmd.erasing.coding import Autoencoder
from kmmd.erasing.design import Design
from kmmd.erasing.erasure import Erasure, as_finite_matrix, numeric_schema
from kmmd.erasing.search import Search, Trial
from kmmd.evidence import nuisances, splitting
from kmmd.evidence.rows import Rows
from kmmd.frames import schema, selecting
from kmmd.frames.columns import to_pandas
from kmmd.support import checks, files
from kmmd.support.progress import progress
from kmmd.support.warning import warn

#: Attackers learn from the validation rows alone, so they need a large share of a small table.
VALIDATION_SHARE, MOST_VALIDATION_ROWS = 0.3, 8000
MOST_GROUPS = 1000


class Eraser(TransformerMixin, BaseEstimator):
    """Removes a nuisance from embeddings, with no label, and keeps as much else as it can.

    It is an autoencoder with the MMD penalty on its code. It keeps the widest code that meets
    `max_leak` on validation rows. The code is continuous, so it has no certificate: its leak is
    what the audit's attackers found, and one with more rows or a better model may find more.

    >>> site = np.repeat(["north", "south"], 400)
    >>> rows = np.random.default_rng(0).normal(size=(800, 5))
    >>> rows[site == "south", 0] += 4
    >>> eraser = kmmd.Eraser(max_leak=0.2, random_state=0).fit(rows, nuisance=site)
    >>> eraser.verdict_, eraser.transform(rows).shape
    ('met', (800, 4))

    Args:
        hide: The names or indices of the columns of X that are nuisances. They are no features.
            Several are hidden in their combinations too.
        max_leak: The ceiling on the leak, where 0 is chance and 1 is certainty.
        continuous: The nuisances to cut at their quartiles, by name, or True for all. Fractional
            numbers of many values always are. A column that is named here is hidden.
        units: The code's width, in place of the search. The verdict still judges it.
        weight: That of the penalty. At 0 the network is a plain autoencoder.
        validation_fraction: The share of rows that judges the codes, and trains none. By default
            it is 0.3, and 8000 rows at most.
        random_state: A seed or a `RandomState`, for the split and the training.
        verbose: Show the codes as they are tried.

    Attributes:
        leak_, leak_interval_: The leak on the validation rows, and its 95% interval.
        verdict_, reason_: `"met"`, `"missed"` or `"undecided"`, and why, in plain words.
        target_met_: Whether the leak is within the target, and nothing refutes that.
        kept_: The share of the variance within groups that `inverse_transform` restores, on the
            validation rows.
        units_: The code's width.
        trials_: A DataFrame with the width, leak, share kept and verdict of each code tried.
        columns_, hidden_: The schema of the features, and the names of the nuisances.
    """

    __metadata_request__fit = {"nuisance": True, "units": True}  # noqa: RUF012

    def __init__(
        self,
        hide: Sequence[str | int] | str | None = None,
        max_leak: float = 0.2,
        *,
        continuous: Sequence[str | int] | str | bool | None = None,
        units: int | None = None,
        weight: float = 50.0,
        validation_fraction: float | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hide = hide
        self.max_leak = max_leak
        self.continuous = continuous
        self.units = units
        self.weight = weight
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, *, nuisance: Any = None, units: Any = None) -> Self:
        """Find the code. Where none meets the target, it warns and keeps the one that leaks least.

        Args:
            X: An array or a frame of numbers, with one embedding in each row.
            y: Not used.
            nuisance: A group or a number for each row, or a frame or a dict of several nuisances.
                They are hidden beside those in `hide`.
            units: An id for each row, where rows are related, such as the translations of one
                sentence. A unit's rows stay on one side of the split, and count once.

        Returns:
            This eraser.

        Raises:
            ValueError: If X has text, or a missing or infinite value, or no more training rows than
                columns, or if a nuisance has one group only.
        """
        checks.share("max_leak", self.max_leak)
        weight = checks.number("weight", self.weight, zero=True)
        width = None if self.units is None else checks.count("units", self.units)
        seed = int(check_random_state(self.random_state).randint(2**24))
        X = to_pandas(X)
        frame = selecting.as_frame(X)
        beside = {} if nuisance is None else nuisances.by_name(nuisance)
        hidden, cut = self._hidden_columns(X, frame, beside)
        features = frame.drop(columns=hidden)
        columns = numeric_schema(features)
        matrix = as_finite_matrix(columns, features)
        _require_rows(len(matrix), matrix.shape)
        _warn_of_scale(matrix, columns)
        groups = {
            n: frame[n] if n in cut else nuisances.as_names(frame[n]) for n in hidden
        } | beside

        if groups:
            judged = Rows.read(groups, len(matrix), cut, units=units, beside={"X": X})
            check_groups(judged)
            autoencoder = self._erase(matrix, judged.with_copies(matrix), width, weight, seed)
        else:
            warn("Nothing is hidden: name columns in `hide`, or call fit(X, nuisance=...).")
            autoencoder = self._compress(matrix, width, seed)

        by_name = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X)
        self.erasure_ = Erasure(autoencoder, columns, list(frame), by_name)
        self.units_, self.columns_, self.hidden_ = autoencoder.encoder.width, columns, list(groups)
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if by_name:
            self.feature_names_in_ = np.asarray(X.columns, object)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The code of each row. It needs no nuisance.

        Args:
            X: A frame, whose columns go by name, or an array, with or without the hidden columns.

        Returns:
            A float32 array of `units_` columns. They are the principal components of what
            `inverse_transform` gives, largest first, so distances keep the scale of X.

        Raises:
            ValueError: If X has other columns than fitting had, or a missing or infinite value.
        """
        check_is_fitted(self)
        return self.erasure_.transform(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Codes as rows in the original columns. They hold what the code holds, and no more.

        Args:
            X: What `transform` gave.

        Returns:
            An array with the columns of `columns_`: all but the hidden ones.

        Raises:
            ValueError: If X is not of the code's width.
        """
        check_is_fitted(self)
        return self.erasure_.inverse_transform(X)

    def export(self, path: files.PathLike) -> None:
        """Write a SavedModel that loads without kmmd. Its endpoint `serve` gives the code.

        After fitting on an array it takes a float32 matrix without the hidden columns, and after
        fitting on a frame a dict of float32 columns by name.

        Args:
            path: The folder to write.

        Raises:
            FileExistsError: If `path` holds something other than a SavedModel.
        """
        check_is_fitted(self)
        self.erasure_.export(path)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the code's columns.

        Args:
            input_features: Not used.

        Returns:
            `code_0`, `code_1` and so on.
        """
        check_is_fitted(self)
        return np.array(self.erasure_.code_names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "erasure_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _hidden_columns(
        self, X: Any, frame: pd.DataFrame, beside: dict[Any, Any]
    ) -> tuple[list[str], list[Any]]:
        """The columns that are nuisances, and the nuisances of either kind that are to be cut."""
        hidden, given = selecting.chosen("hide", self.hide, X, frame), self.continuous
        if isinstance(given, bool | None):
            cut = [*hidden, *beside] if given else []
        else:
            named = np.atleast_1d(np.array(given, object)).tolist()
            cut = selecting.chosen("continuous", [n for n in named if n not in beside], X, frame)
            hidden = list(dict.fromkeys(hidden + cut))
            cut += [name for name in named if name in beside]
        if twice := [name for name in hidden if name in beside]:
            raise ValueError(f"{twice[0]!r} is named in both `hide` and `nuisance`. Give it once.")
        if len(hidden) == frame.shape[1]:
            raise ValueError(
                f"X must have a column beside the hidden ones. It has {len(hidden)} feature(s)."
            )
        return hidden, cut

    def _erase(
        self, matrix: np.ndarray, judged: Rows, width: int | None, weight: float, seed: int
    ) -> Autoencoder:
        train, held = splitting.split(judged, self._validation_share(len(matrix)), seed)
        _require_rows(len(train), matrix.shape)
        validation = judged.take(held)
        if not validation.strata:
            raise ValueError(
                f"The {len(held):,} validation rows hold one group only, so they can show no leak. "
                "Give more rows, or more units, of the small groups."
            )
        for text in validation.small_groups():
            warn(text)
        design = Design.for_target(self.max_leak)
        candidates = Candidates(matrix[train], judged.take(train), weight, seed, design)
        with progress(0, "leaks measured", shown=self.verbose) as bar:
            bar.bar_format = "{desc}: {n} in {elapsed}{postfix}"

            def tell(trial: Trial) -> None:
                bar.set_postfix_str(f"{trial.width} units leak {trial.leak.value:.2f}", False)
                bar.update()

            search = Search(candidates, matrix[held], validation, self.max_leak, tell)
            chosen = search.widest() if width is None else search.at(width)

        leak, verdict = chosen.leak, chosen.verdict
        self.leak_, self.leak_interval_, self.kept_ = leak.value, (leak.low, leak.high), chosen.kept
        self.verdict_, self.reason_, self.target_met_ = (
            verdict.outcome,
            verdict.reason,
            verdict.passes,
        )
        self.trials_ = pd.DataFrame(
            [trial.figures() | {"chosen": trial is chosen} for trial in search.trials.values()]
        )
        if not verdict.passes:
            kept = f"{chosen.width} units, which keeps {chosen.kept:.0%} of the variance"
            if width is None:
                text = f"No width met max_leak={self.max_leak:g}. The least leak was with {kept}."
            else:
                text = f"max_leak={self.max_leak:g} was not met by the code of {kept}."
            few = f" A network needs {LEAST_ROWS} training rows." * (len(train) < LEAST_ROWS)
            warn(f"{text} {verdict.reason}{few}")
        elif verdict.outcome != "met":
            warn(verdict.reason)
        return chosen.autoencoder

    def _compress(self, matrix: np.ndarray, width: int | None, seed: int) -> Autoencoder:
        """With nothing to hide, the code is the principal components."""
        whole = Candidates(matrix, None, 0, seed).linear
        most = whole.encoder.width
        autoencoder = whole.first(checks.count("units", width or most, most=most))
        self.leak_, self.leak_interval_ = math.nan, (math.nan, math.nan)
        self.verdict_, self.reason_, self.target_met_ = "undecided", "Nothing is hidden.", False
        self.kept_, self.trials_ = autoencoder.kept(matrix, []), pd.DataFrame()
        return autoencoder

    def _validation_share(self, rows: int) -> float:
        if self.validation_fraction is None:
            return min(VALIDATION_SHARE, MOST_VALIDATION_ROWS / rows)
        if checks.rate("validation_fraction", self.validation_fraction) == 0:
            raise ValueError("`validation_fraction` must be above 0. Received: 0")
        return self.validation_fraction


def _require_rows(training_rows: int, shape: tuple[int, ...]) -> None:
    rows, columns = shape
    if training_rows <= columns:
        raise ValueError(
            f"X has too few rows for its {columns:,} columns: {rows:,} sample{'s' * (rows > 1)}. "
            "Unless the training rows outnumber the columns, any code can hide a group on those "
            "rows alone. Give more rows, or reduce the columns first, as with PCA."
        )


def _warn_of_scale(matrix: np.ndarray, columns: Sequence[schema.Column]) -> None:
    variances = matrix[:: len(matrix) // 5000 + 1].var(axis=0, dtype=float)
    if len(columns) > 4 and variances.max() > 0.95 * variances.sum():
        warn(
            f"The column {columns[variances.argmax()].name!r} holds nearly all the variance, so a "
            "narrow code will keep little else. Leave it out if it is an id, or scale the columns."
        )


def check_groups(judged: Rows) -> None:
    for name, found in judged.named.items():
        count = len(np.unique(found.ids[found.ids >= 0]))
        if not 2 <= count <= MOST_GROUPS:
            which = "`nuisance`" if name == "groups" else f"The nuisance {name!r}"
            received = "one group only" if count == 1 else f"{count:,} groups"
            advice = ". Name a quantity as continuous." * (count > 2)
            raise ValueError(
                f"{which} must hold at least two groups, and {MOST_GROUPS:,} at most. "
                f"Received: {received}{advice}"
            )
