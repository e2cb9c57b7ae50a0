"""Shares of rows, with their intervals."""

from typing import Any, NamedTuple

import numpy as np


def wilson(rate: Any, rows: Any, z: float = 1.96) -> tuple[Any, Any]:
    """The ends of Wilson's interval."""
    centre = (rate * rows + z * z / 2) / (rows + z * z)
    half = z * np.sqrt(np.maximum(rows * rate * (1 - rate), 0) + z * z / 4) / (rows + z * z)
    return np.clip(centre - half, 0, rate), np.clip(centre + half, rate, 1)


class Probe(NamedTuple):
    """A share of rows, with its 95% interval."""

    score: float
    low: float
    high: float

    @classmethod
    def of(cls, score: float, rows: float) -> "Probe":
        score = min(float(score), 1.0)
        return cls(score, *map(float, wilson(score, rows)))

    @classmethod
    def among(cls, hits: np.ndarray, mass: np.ndarray, units: np.ndarray) -> "Probe":
        """The share of the mass that `hits` marks, where rows of one unit count once."""
        independent = mass.sum() ** 2 / np.sum(np.bincount(units, mass) ** 2)
        return cls.of(np.average(hits, weights=mass), independent)
