"""What a call from Python refuses, since it can see the values. A compiled step warns instead."""

from typing import Any

import numpy as np

from kmmd.backend import backend
from kmmd.engine.batch import Batch, Sample
from kmmd.engine.methods import Estimator
from kmmd.kernels import matrices
from kmmd.support import checks


def kept_rows(sample: Sample) -> np.ndarray | None:
    """Which rows take part, or None where that is not known yet."""
    rows = sample.known_rows
    if rows is None:
        return None
    kept = np.ones(rows, bool)
    for tensor in (sample.weight, sample.groups, sample.labels):
        if tensor is not None:
            values = backend.concrete(tensor)
            if values is None:
                return None
            values = values[:rows]
            are_ids = tensor is not sample.weight and values.ndim == 1
            kept &= values >= 0 if are_ids else values.reshape(rows, -1).max(axis=1) > 0
    return kept


def require_finite(named: dict[str, Any], sample: Sample) -> None:
    """Refuse NaN in an array. A tensor passes it on, as loss scaling expects."""
    kept = kept_rows(sample)
    for name, given in named.items():
        if not matrices.is_tensor(given) and kept is not None:
            values = checks.numeric(name, given).reshape(len(kept), -1)
            checks.every_row(name, np.isfinite(values) | ~kept[:, None], "finite numbers", values)


def require_both_samples(batch: Batch, estimator: Estimator) -> None:
    total = sum(sample.known_rows or 0 for sample in batch.samples)
    for name, sample in zip("xy", batch.samples, strict=True):
        if (kept := kept_rows(sample)) is not None:
            if not kept.any():
                raise ValueError(f"`{name}_weight` must have an entry above 0. Received: all 0")
            estimator.require_rows(f"`{name}`", int(kept.sum()), total)


def require_large_groups(sample: Sample, estimator: Estimator) -> None:
    if (kept := kept_rows(sample)) is None:
        return
    ids = np.asarray(sample.groups)[: len(kept)]
    sizes = np.bincount(ids[kept], minlength=1)
    if np.count_nonzero(sizes) > 1:
        smallest = np.where(sizes > 0, sizes, len(ids)).argmin()
        row = np.argmax(kept & (ids == smallest))
        estimator.require_rows(f"the group of row {row}", int(sizes[smallest]), len(ids))
