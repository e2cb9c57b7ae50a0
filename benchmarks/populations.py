"""Simulated populations of codes, whose true leak and gaps are known exactly."""

import dataclasses
from typing import NamedTuple

import numpy as np


class Draw(NamedTuple):
    codes: np.ndarray
    groups: np.ndarray
    units: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Population:
    shares: np.ndarray  # of the groups
    histograms: np.ndarray  # (groups, cells)

    @classmethod
    def with_leak(cls, shares: list[float], cells: int, leak: float, shape: str) -> "Population":
        """The last group, which is the smallest, differs from the others by exactly `leak`.

        With the shape "even", all cells are alike and each differs a little. With "peaked", the
        cells follow Zipf's law, and the group has more rows in the rarest one alone.
        """
        base = np.ones(cells) if shape == "even" else 1 / np.arange(1, cells + 1)
        base /= base.sum()
        away = 2 * base * (np.arange(cells) % 2) if shape == "even" else np.eye(cells)[-1]
        step = leak / (np.abs(away - base).sum() / 2)
        histograms = np.tile(base, (len(shares), 1))
        histograms[-1] += step * (away - base)
        return cls(np.array(shares), histograms)

    @property
    def leak(self) -> float:
        own = self.shares[:, None] * self.histograms
        rests = (own.sum(axis=0) - own) / (1 - self.shares[:, None])
        return float(np.abs(self.histograms - rests).sum(axis=1).max() / 2)

    @property
    def pair_distance(self) -> float:
        return float(np.abs(self.histograms[:, None] - self.histograms).sum(axis=2).max() / 2)

    @property
    def parity_gap(self) -> float:
        """Of a model that flags the odd cells."""
        return float(np.ptp(self.histograms[:, 1::2].sum(axis=1)))

    @property
    def score_gap(self) -> float:
        """Of a model whose score is the cell's number."""
        return float(np.ptp(self.histograms.cumsum(axis=1), axis=0).max())

    def draw(self, rows: int, random: np.random.Generator, *, related: bool = False) -> Draw:
        """A unit has 1 to 9 rows of one group, four in five of which have the unit's code.

        Every group occurs, since no claim is made for a group that does not.
        """
        sizes = random.integers(1, 10, rows // 5) if related else np.ones(rows, int)
        groups = random.choice(len(self.shares), len(sizes), p=self.shares)
        groups[: len(self.shares)] = np.arange(len(self.shares))
        units = np.repeat(np.arange(len(sizes)), sizes)
        own, fresh = self._codes(groups, random)[units], self._codes(groups[units], random)
        codes = np.where(random.random(len(units)) < 0.8, own, fresh)
        return Draw(codes, groups[units], units if related else None)

    def _codes(self, groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
        steps = (self.histograms.cumsum(axis=1) + np.arange(len(self.shares))[:, None]).ravel()
        return (
            np.searchsorted(steps, groups + random.random(len(groups))) % self.histograms.shape[1]
        )
