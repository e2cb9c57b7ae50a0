"""Columns such as postcodes, whose many values mean something one by one and nothing in order."""

from collections.abc import Mapping

import numpy as np

from kmmd.evidence.audit.attackers import MOST_BOOSTED

#: The attackers get the mixes of this many columns at most.
MOST_READ = 4
_FOLDS = 5


def mixes(
    columns: Mapping[int, np.ndarray],
    target: np.ndarray,
    seen: np.ndarray,
    units: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the shares of the targets among the `seen` rows that have its value.

    A seen row gets them from other folds, so that its own target is no part of them. Only columns
    whose mixes tell the target are kept. The second result names the column behind each mix.
    """
    count = target.max() + 1
    telling: list[tuple[float, int, np.ndarray]] = []
    if columns and count <= MOST_BOOSTED and len(seen) >= 20:
        members = np.eye(count)[target[seen]][:, int(count == 2) :]
        members -= members.mean(axis=0)
        owners = seen if units is None else units[seen]
        folds = np.random.default_rng(0).integers(0, _FOLDS, owners.max() + 1)[owners]
        for index, values in columns.items():
            mix = np.column_stack([_mix(values, seen, folds, member) for member in members.T])
            mix /= mix[seen].std(axis=0) + 1e-6
            z = np.max((mix[seen] * members).sum(axis=0) / (members.std(axis=0) + 1e-6))
            if (z := z / len(seen) ** 0.5) > 3:
                telling = sorted([*telling, (-z, index, mix)], key=lambda each: each[:2])[
                    :MOST_READ
                ]
    read = np.array([index for _, index, mix in telling for _ in mix.T], int)
    every = [np.zeros((len(target), 0)), *(mix for _, _, mix in telling)]
    return np.hstack(every, dtype="float32"), read


def _mix(values: np.ndarray, seen: np.ndarray, folds: np.ndarray, member: np.ndarray) -> np.ndarray:
    # The TargetEncoder of scikit-learn 1.7 draws its own folds, which would split a unit's rows.
    places, size = values[seen] * _FOLDS + folds, (values.max() + 1) * _FOLDS
    sums, rows = (np.bincount(places, w, size).reshape(-1, _FOLDS) for w in (member, None))
    mix = (sums.sum(axis=1) / (rows.sum(axis=1) + 1))[values]
    others = (sums.sum(axis=1)[:, None] - sums) / (rows.sum(axis=1)[:, None] - rows + 1)
    mix[seen] = others.ravel()[places]
    return mix
