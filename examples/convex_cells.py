"""A rival that needs no network: boosted trees, and borders from a small convex dual.

Out of fold, trees give the chance of the class and the chance of the group. A row goes to the cell
with the least cost plus a price times its lean toward the group. It needs no group to predict.
"""

from typing import Self

import numpy as np
from scipy import optimize, special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict


class ConvexCells:
    """Two cells for a decision, or ten for ranking, within `slack` in total variation."""

    def __init__(self, slack: float, *, ranking: bool, seed: int) -> None:
        self.slack, self.ranking, self.seed = slack, ranking, seed

    def fit(self, x: np.ndarray, y: np.ndarray, group: np.ndarray) -> Self:
        self.trees = [HistGradientBoostingClassifier(random_state=self.seed) for _ in range(2)]
        chance, member = (
            cross_val_predict(trees, x, known, cv=4, method="predict_proba")[:, 1]
            for trees, known in zip(self.trees, (y, group), strict=True)
        )
        self.share = member.mean()  # so that the lean is centred
        self.centres = (
            np.quantile(chance, np.arange(0.05, 1, 0.1)) if self.ranking else np.arange(2)
        )
        costs, lean, self.prices = self._costs(chance), self._lean(member), 0.0 * self.centres
        for heat in (1e-2, 1e-3, 1e-4, 2e-5):
            found = optimize.minimize(
                self._dual, self.prices, (costs, lean, heat), "L-BFGS-B", jac=True, tol=1e-12
            )
            self.prices = found.x
        cells, count = np.argmin(costs + np.outer(lean, self.prices), axis=1), len(self.centres)
        self.rates = (np.bincount(cells, y, count) + self.centres) / (
            np.bincount(cells, None, count) + 1
        )
        for trees, known in zip(self.trees, (y, group), strict=True):
            trees.fit(x, known)
        return self

    def cells(self, x: np.ndarray) -> np.ndarray:
        chance, member = (trees.predict_proba(x)[:, 1] for trees in self.trees)
        return np.argmin(self._costs(chance) + np.outer(self._lean(member), self.prices), axis=1)

    def _costs(self, chance: np.ndarray) -> np.ndarray:
        return np.square(chance[:, None] - self.centres)

    def _lean(self, member: np.ndarray) -> np.ndarray:
        return member / self.share - (1 - member) / (1 - self.share)

    def _dual(
        self, prices: np.ndarray, costs: np.ndarray, lean: np.ndarray, heat: float
    ) -> tuple[float, np.ndarray]:
        gains = -(costs + np.outer(lean, prices)) / heat
        value = heat * special.logsumexp(gains, axis=1).mean()
        gradient = -lean @ special.softmax(gains, axis=1) / len(lean)
        for sign in (1, -1):  # the slack costs the range of the prices
            value += self.slack * heat * special.logsumexp(sign * prices / heat)
            gradient += sign * self.slack * special.softmax(sign * prices / heat)
        return value, gradient
