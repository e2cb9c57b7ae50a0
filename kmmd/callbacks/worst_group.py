"""Choosing the epoch by the accuracy of the worst pair of a class and a group."""

import math
from typing import Any

import keras
import numpy as np

from kmmd.callbacks.snapshots import Snapshot
from kmmd.callbacks.validation_rows import ValidationRows
from kmmd.engine.inputs import categories
from kmmd.evidence import predictions
from kmmd.evidence.leak import LEAST_TO_JUDGE, listing
from kmmd.support.warning import warn


class WorstGroup(keras.callbacks.Callback):
    """Logs `worst_group_accuracy`, and ends with the parameters for which it was highest.

    That is the lowest accuracy of any pair of a class and a group, on validation rows. A model that
    leans on a shortcut fails in the pairs that were rare in training. It needs no penalty.

    Args:
        x: The inputs of validation rows, without the groups.
        y: Their classes, as ids or as one-hot rows.
        groups: An id or a name for each row. A negative id leaves the row out.

    Attributes:
        best, best_epoch: The accuracy of the worst pair for those parameters, and their epoch.
        accuracies: That of every pair for those parameters, by `(class, group)`.

    Raises:
        ValueError: As training begins, if the rows lack a class or hold one group only. For a
            model from `attach`, also if they lack a group of the training rows.
    """

    def __init__(self, x: Any, y: Any, groups: Any) -> None:
        super().__init__()
        self.x, self.y, self.groups = x, y, groups

    def on_train_begin(self, logs: Any = None) -> None:
        self._rows = ValidationRows(self.model, self.x, self.groups, None, self.y)
        ids, names = categories.checked("groups", self.groups, self._rows.count)
        shape = self._probabilities().shape
        if (truth := predictions.classes(self.y, shape)) is None:
            raise ValueError(f"`y` must give {shape[0]:,} rows a class from 0 to {shape[1] - 1}.")
        every = {(c, name): (c, g) for c in range(shape[1]) for g, name in enumerate(names)}
        members = {key: np.flatnonzero((truth == c) & (ids == g)) for key, (c, g) in every.items()}
        lacking = [f"the class {c}" for c in np.setdiff1d(range(shape[1]), truth[ids >= 0])]
        lacking += self._rows.lacking("groups", names) if len(names) > 1 else ["a second group"]
        if lacking:
            raise ValueError(f"The validation rows lack {listing(lacking)}. Give rows of each.")
        if few := sum(len(rows) < LEAST_TO_JUDGE for rows in members.values()):
            warn(
                f"WorstGroup: {few:,} pair(s) of a class and a group have under {LEAST_TO_JUDGE} "
                "validation rows, so chance may choose the epoch. A pair with none is not watched."
            )
        self._truth, self._members = truth, {p: r for p, r in members.items() if len(r)}
        self._rank, self._best = (-math.inf, -math.inf), Snapshot.of(self.model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        shipped = Snapshot.shipped(self.model)
        with shipped.lent_to(self.model):
            chances = self._probabilities()
        is_right = (chances.argmax(axis=1) == self._truth) & np.isfinite(chances).all(axis=1)
        accuracies = {pair: float(is_right[rows].mean()) for pair, rows in self._members.items()}
        rank = min(accuracies.values()), sum(accuracies.values())
        logs["worst_group_accuracy"] = rank[0]
        if rank >= self._rank:
            self._rank, self._best = rank, shipped
            self.best, self.best_epoch, self.accuracies = rank[0], epoch, accuracies

    def on_train_end(self, logs: Any = None) -> None:
        self._best.restore(self.model)

    def on_fit_end(self) -> None:
        if not self._best.is_held_by(self.model):
            warn("WorstGroup: a later callback chose other parameters, so `best` is not theirs.")

    def _probabilities(self) -> np.ndarray:
        return predictions.as_probabilities(self._rows.run(self.model).predictions[0])
