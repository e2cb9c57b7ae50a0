"""What it means that features have collapsed, for the penalty and for the audit alike."""

from typing import Any

#: Features have collapsed if this share of the pairs of rows coincide.
COINCIDENT = 0.95
#: Two values coincide if they differ by no more than this many units in their last place.
_ROUNDING_STEPS = 4
#: Smaller differences count as none, since their squares vanish in float32.
_LEAST_DIFFERENCE = 1e-12


def coincide(differences: Any, last_places: Any, numeric: Any) -> Any:
    """For each of the differences, whether it is rounding only."""
    return numeric.abs(differences) <= _ROUNDING_STEPS * last_places + _LEAST_DIFFERENCE


def has_collapsed(differences: Any, last_places: Any, counted: Any, numeric: Any) -> Any:
    """Whether nearly all pairs of rows differ by rounding only, in every feature.

    Args:
        differences: For each pair, one row less the other.
        last_places: The rounding error of each feature. Each is judged at its own size, so a large
            constant column hides no other.
        counted: Which pairs count.
        numeric: `numpy` for arrays, or `keras.ops` for tensors.
    """
    small = coincide(differences, last_places, numeric)
    same = numeric.where(counted & numeric.all(small, axis=1), 1.0, 0.0)
    pairs = numeric.sum(numeric.where(counted, 1.0, 0.0))
    return (pairs > 0) & (numeric.sum(same) >= COINCIDENT * pairs)
