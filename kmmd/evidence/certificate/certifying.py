"""`kmmd.certify`."""

from typing import Any

import numpy as np

from kmmd.engine.inputs import categories
from kmmd.evidence import features, nuisances
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.rows import Rows, WithinClass
from kmmd.frames.columns import to_pandas
from kmmd.support import checks


def certify(
    codes: Any,
    groups: Any,
    *,
    labels: Any = None,
    within_class: WithinClass = True,
    confidence: float = 0.95,
    continuous: nuisances.Continuous = None,
    units: Any = None,
    sample_weight: Any = None,
) -> Certificate:
    """Bound what any attacker at all can read of the group from discrete codes.

    Pass rows that played no part in training or in any choice.

    >>> codes, groups = np.random.default_rng(0).integers(0, 2, (2, 10_000))
    >>> kmmd.certify(codes, groups).leak < 0.05
    True

    Args:
        codes: One code in each row, as numbers, names or a frame.
        groups: As for `kmmd.audit`. The bound covers each nuisance and their intersection.
        labels: With the task's classes, the bound is for the leak within each class.
        within_class: With `labels`, the only classes to bound it within, or False for none.
        confidence: The chance that the bound holds.
        continuous: The nuisances to cut at their quartiles, as for `kmmd.audit`.
        units: An id for each row, where rows are related or copied. A unit counts once. Codes
            repeat by nature, so `certify` cannot find copies by itself.
        sample_weight: A weight for each row. The bound is then for the weighted rows.

    Returns:
        The bounds, with what they assume.

    Raises:
        ValueError: If the arguments differ in length or in their pandas index, or hold under two
            groups.
    """
    if not 0 < checks.number("confidence", confidence) < 1:
        raise ValueError(f"`confidence` must be above 0 and below 1. Received: {confidence!r}")
    codes = to_pandas(codes)
    beside = {"codes": codes}
    if np.ndim(codes) == 1 and np.asarray(codes).dtype.kind in "OUST":
        codes = categories.categories("codes", codes).ids
    count = features.row_count("codes", codes)
    judged = Rows.read(
        groups, count, continuous, labels, units, sample_weight, beside, within_class
    )
    judged.require_two_groups()
    cells = features.read("codes", codes, judged.kept).cells
    return Certificate.of(cells, judged, judged.strata, confidence)
