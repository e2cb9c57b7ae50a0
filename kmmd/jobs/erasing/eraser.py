"""`Eraser`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import threadpoolctl
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from kmmd.engine.inputs import categories
from kmmd.evidence import nuisances, verdict
from kmmd.evidence.rows import Rows, require_one_order
from kmmd.frames import selecting
from kmmd.frames.columns import is_frame, to_pandas
from kmmd.jobs.erasing import fitting
from kmmd.jobs.erasing.autoencoder import Autoencoder
from kmmd.jobs.erasing.clusters import Clusters
from kmmd.jobs.erasing.preserving import Preserved
from kmmd.jobs.workflow import reading, serving
from kmmd.jobs.workflow.estimator import Estimator
from kmmd.jobs.workflow.reading import Layout
from kmmd.support import checks, files
from kmmd.support.warning import warn


class Eraser(TransformerMixin, Estimator):
    """Removes a nuisance from embeddings, and keeps as much else as it can.

    It changes the rows as little as `max_leak` needs on validation rows: not at all, by a linear
    map, by a small correction under the MMD penalty, or into a narrow code under that penalty. The
    code is continuous, so it has no certificate: its leak is what the audit's attackers found, and
    one with more rows or a better model may find more.

    >>> site = np.repeat(["north", "south"], 1000)
    >>> rows = np.random.default_rng(0).normal(size=(2000, 5))
    >>> rows[site == "south", 0] += 4
    >>> eraser = kmmd.Eraser(max_leak=0.2, random_state=0).fit(rows, nuisance=site)
    >>> eraser.verdict_, eraser.transform(rows).shape
    ('met', (2000, 4))

    Args:
        hide: The names or indices of the columns of X that are nuisances. They are no features.
            Several are hidden in their combinations too.
        max_leak: The ceiling on the leak, where 0 is chance and 1 is certainty.
        preserve: The columns of X that must stay readable, such as a cell type or an age. They are
            no features, and may be missing in some rows. The groups are then matched, and the leak
            is judged, among rows that are alike in them. No code learns to predict them.
        preserve_clusters: True finds the clusters that the groups share, and preserves those. By
            default no code may merge the main clusters, but the leak is judged over all rows. False
            lets the eraser merge them.
        continuous: The nuisances to cut at their quartiles, by name, or True for all. Fractional
            numbers of many values always are. A column that is named here is hidden.
        units: The code's width, in place of the search. The verdict still judges it.
        weight: That of the penalty, which also grows as the code narrows. At 0 the network is a
            plain autoencoder.
        validation_fraction: The share of rows that judges the codes, and trains none. By default
            it is 0.3, and 8000 rows at most.
        random_state: A seed or a `RandomState`, for the split and the training.
        verbose: Show the codes as they are tried.

    Attributes:
        leak_, leak_interval_: The leak on the validation rows, and its 95% interval.
        verdict_, reason_: `"met"`, `"missed"` or `"undecided"` on those rows, and why.
        target_met_: Whether the verdict is `"met"`.
        kept_: The share of the variance within groups and preserved classes that
            `inverse_transform` restores, on the validation rows.
        lost_: The preserved columns that the code could not keep readable.
        units_: The code's width.
        trials_: A DataFrame with the width, leak, share kept and verdict of each code tried.
        columns_, hidden_: The schema of the features, and the names of the nuisances.
        preserved_: For each preserved column, whether it was read as numbers or else as classes.
    """

    __module__ = "kmmd"
    __metadata_request__fit = {"nuisance": True, "preserve": True, "units": True}  # noqa: RUF012
    arrays_: dict[str, np.ndarray]
    preserved_: dict[str, bool]
    clusters_: Clusters | None
    trials_: pd.DataFrame
    lost_: list[str]
    units_: int
    leak_: float
    verdict_: str
    reason_: str
    advice_: str

    def __init__(
        self,
        hide: Sequence[str | int] | str | None = None,
        max_leak: float = 0.2,
        *,
        preserve: Sequence[str | int] | str | None = None,
        preserve_clusters: bool | None = None,
        continuous: Sequence[str | int] | str | bool | None = None,
        units: int | None = None,
        weight: float = 50.0,
        validation_fraction: float | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hide = hide
        self.max_leak = max_leak
        self.preserve = preserve
        self.preserve_clusters = preserve_clusters
        self.continuous = continuous
        self.units = units
        self.weight = weight
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        nuisance: Any = None,
        preserve: Any = None,
        units: Any = None,
    ) -> Self:
        """Find the code. Where the target is not met, it warns and keeps one that leaks little.

        Args:
            X: An array or a frame of numbers or vectors, with one embedding in each row. A missing
                value counts as its column's mean.
            y: Not used.
            nuisance: A group or a number for each row, or a frame or a dict of several nuisances.
                They are hidden beside those in `hide`.
            preserve: A class or a number for each row, or a frame or a dict of several.
            units: An id for each row, where rows are related, such as the translations of one
                sentence. A unit's rows stay on one side of the split, and count once.

        Returns:
            This eraser.

        Raises:
            ValueError: If X has text or an infinite value, or no more training rows than columns;
                if a nuisance has one group only; or if what is preserved gives a nuisance away.
        """
        hiding = {"hide": self.hide, "continuous": self.continuous, "nuisance": nuisance}
        rows, layout = reading.read(X, **hiding, units=units)
        columns = self._preserved_columns(to_pandas(X), preserve)
        self.fit_rows(rows.replace(features=rows.features.assign(**columns)), layout, list(columns))
        if not rows.named:
            warn("Nothing is hidden: name columns in `hide`, or call fit(X, nuisance=...).")
        elif self.verdict_ != "met":
            warn(verdict.warning(self.max_leak, self.verdict_, self.reason_))
        return self

    def fit_rows(self, rows: Rows, layout: Layout, preserved: list[str]) -> None:
        """The second half of `fit`, for rows whose frame holds the preserved columns too."""
        if both := [name for name in preserved if name in rows.named]:
            raise ValueError(f"The column {both[0]!r} cannot be both hidden and preserved.")
        # A sum that threads share is rounded in another way, which training would magnify.
        with threadpoolctl.threadpool_limits(1, "blas"):
            learnt = fitting.fit(self, rows, preserved, self._seed())
        self._set_fitted(layout, **learnt, hidden_=list(rows.named))

    def transform(self, X: Any) -> np.ndarray:
        """The code of each row. It needs neither a nuisance nor a preserved column.

        Args:
            X: A frame, whose columns go by name, or an array, with or without the hidden columns.

        Returns:
            A float32 array of `units_` columns. They are the principal components of what
            `inverse_transform` gives, largest first, so distances keep the scale of X.

        Raises:
            ValueError: If X has other columns than fitting had, or an infinite value.
        """
        matrix = self._matrix(X)
        return self.autoencoder().encoder(matrix)

    def predict(self, X: Any) -> np.ndarray:
        """The same as `transform`.

        Args:
            X: As for `transform`.

        Returns:
            The code of each row.
        """
        return self.transform(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Codes as rows in the original columns. They hold what the code holds, and no more.

        The columns that the nuisance moved come back mixed, so one may show another's effect.

        Args:
            X: What `transform` gave.

        Returns:
            An array with the columns of `columns_`: all but the hidden and the preserved ones.

        Raises:
            ValueError: If X is not of the code's width.
        """
        X, names = to_pandas(X), list(self.get_feature_names_out())
        code = check_array(X[names] if is_frame(X) and set(names) <= set(X) else X, input_name="X")
        if code.shape[1] != len(names):
            raise ValueError(
                f"X must be a code of {len(names)} units, as `transform` gives. "
                f"Received: {code.shape[1]} columns"
            )
        return self.autoencoder().decode(code) + [column.origin for column in self.columns_]

    def export(self, path: files.PathLike) -> None:
        """Write a SavedModel that loads without kmmd. Its endpoint `serve` gives the code.

        After fitting on an array it takes a float32 matrix without the hidden columns, and after
        fitting on a frame a dict of float32 columns by name.

        Args:
            path: The folder to write.

        Raises:
            FileExistsError: If `path` holds something other than a SavedModel.
        """
        network = self.autoencoder().encoder.as_keras()
        by_name = hasattr(self, "feature_names_in_") or any(c.origin for c in self.columns_)
        serving.export(path, {"serve": network}, self.columns_ if by_name else None)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the code's columns.

        Args:
            input_features: Not used.

        Returns:
            `code_0`, `code_1` and so on.
        """
        check_is_fitted(self)
        return np.array([f"code_{unit}" for unit in range(self.units_)], object)

    def autoencoder(self) -> Autoencoder:
        """The fitted encoder and decoder, which work on the matrix of `columns_`."""
        check_is_fitted(self)
        return Autoencoder.from_arrays(self.arrays_)

    def output_columns(self, matrix: np.ndarray) -> dict[str, Any]:
        code = self.autoencoder().encoder(matrix)
        return dict(zip(self.get_feature_names_out(), code.T, strict=True))

    def restored_columns(self, matrix: np.ndarray) -> dict[str, Any]:
        """What `kmmd predict --restore` writes."""
        rows = self.inverse_transform(self.autoencoder().encoder(matrix))
        return {column.name: values for column, values in zip(self.columns_, rows.T, strict=True)}

    def with_preserved(self, rows: Rows, frame: pd.DataFrame) -> tuple[Rows, Preserved]:
        """New rows with no missing value and with their classes, and their preserved columns."""
        centre = self.arrays_["centre"].astype("float32")
        rows = rows.replace(features=np.where(np.isnan(rows.features), centre, rows.features))
        return fitting.with_preserved(rows, frame, self.preserved_, self.clusters_)

    def among_like_rows(self, rows: Rows, frame: pd.DataFrame) -> Rows | None:
        """New rows with the classes that their leak is taken within; None if they lack those."""
        if not self.preserved_.keys() <= set(frame):
            return None
        like = self.with_preserved(rows, frame)[0]
        return like if self.preserved_ or self.preserve_clusters else like.over_all_classes()

    def _preserved_columns(self, X: Any, beside: Any) -> dict[str, Any]:
        """Those of X that `preserve` names, and those that came beside it."""
        frame = selecting.as_frame(X)
        columns = {n: frame[n].array for n in selecting.chosen("preserve", self.preserve, X, frame)}
        for name, values in (
            {} if beside is None else nuisances.by_name(beside, "preserve")
        ).items():
            require_one_order([("X", X), (name, values)])
            array = categories.as_array(values)
            array = nuisances.from_model_ids(array) if array.ndim > 1 < array.shape[1] else array
            checks.same_rows(str(name), array.size, len(frame))
            columns[str(name)] = values.array if isinstance(values, pd.Series) else array.ravel()
        return columns

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.input_tags.allow_nan = True
        return tags
