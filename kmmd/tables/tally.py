"""All that a fitted estimator keeps of its validation rows: how many had each code and group."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from kmmd.evidence import arrays, features, gauge
from kmmd.evidence.audit import auditing
from kmmd.evidence.audit.attack import Options
from kmmd.evidence.audit.result import Audit
from kmmd.evidence.leak import Leak
from kmmd.evidence.outputs import Outputs
from kmmd.tables.examples import Examples


class Tally(NamedTuple):
    kinds: Examples  # one for each combination of code, groups and class, with its mean weight
    counts: np.ndarray
    classes: list[Any] | None
    leak: Leak  # from the rows themselves, with their units

    @classmethod
    def of(cls, rows: Examples, classes: list[Any] | None) -> "Tally":
        """For rows whose matrix is their code. The classes are kept only if they are judged."""
        judged = rows.judged(classes)
        leak = gauge.check_cells(arrays.distinct_rows(rows.matrix), judged).leak
        kind = arrays.distinct_rows(np.column_stack([rows.matrix, judged.ids]))
        firsts, counts = np.unique(kind, return_index=True, return_counts=True)[1:]
        kinds = rows.take(firsts)._replace(units=None)
        if classes is None:
            kinds = kinds._replace(target=np.zeros(len(firsts), int))
        if rows.weights is not None:
            kinds = kinds._replace(weights=np.bincount(kind, rows.weights) / counts)
        return cls(kinds, counts, classes, leak)

    def audit(self) -> Audit:
        rows = self.kinds.take(np.repeat(np.arange(len(self.counts)), self.counts))
        table, judged = features.read("codes", rows.matrix), rows.judged(self.classes)
        found = dataclasses.replace(
            auditing.of_rows(table, judged, Outputs(), Options()), worst=self.leak
        )
        return found.without_certificate("These rows chose the model, so they certify nothing.")
