"""All that a model keeps of the rows that judged it: how many had each code, group and class."""

from typing import Any

import numpy as np

from kmmd.engine.inputs.categories import Categories
from kmmd.evidence import arrays
from kmmd.evidence.rows import Rows
from kmmd.support import anonymity


def count(codes: np.ndarray, rows: Rows) -> dict[str, Any] | None:
    """Plain data, with an entry for each combination that occurs and its rows' mean weight.

    Small groups are left out. It is None if some nuisance then has no two groups.
    """
    shown = np.flatnonzero(anonymity.is_shared(rows.ids, rows.units))
    codes, rows = codes[shown], rows.take(shown)
    if any(len(np.unique(ids[ids >= 0])) < 2 for ids, _ in rows.named.values()):
        return None
    kinds = arrays.distinct_rows(np.column_stack([codes, rows.ids]))
    firsts, sizes = np.unique(kinds, return_index=True, return_counts=True)[1:]
    return {
        "sizes": sizes,
        "codes": codes[firsts],
        "nuisances": [
            [name, *_present(groups.take(firsts))] for name, groups in rows.named.items()
        ],
        "classes": rows.classes and list(_present(rows.classes.take(firsts))),
        "weights": None if rows.weights is None else np.bincount(kinds, rows.weights) / sizes,
    }


def _present(every: Categories) -> Categories:
    present = np.unique(every.ids[every.ids >= 0])
    ids = np.where(every.ids >= 0, np.searchsorted(present, every.ids), -1)
    return Categories(ids, [every.names[number] for number in present])


def restore(counts: dict[str, Any]) -> Rows:
    """Rows that would give those counts, with their codes as their features."""
    kinds = Rows(
        {name: Categories(ids, names) for name, ids, names in counts["nuisances"]},
        counts["classes"] and Categories(*counts["classes"]),
        weights=counts["weights"],
        within_class=bool(counts["classes"]),
        features=counts["codes"],
    )
    return kinds.take(np.repeat(np.arange(len(counts["sizes"])), counts["sizes"]))
