"""Choosing among the candidates with no target label."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from kmmd.evidence.two_sample import two_sample_test
from kmmd.jobs.adapting import embedding, inputs
from kmmd.jobs.adapting.embedding import Embedding
from kmmd.jobs.adapting.inputs import Matrix

#: The domains differ if the two-sample test's p-value is under this.
LEVEL = 0.01
#: That test takes this many rows of each domain at most, and this many principal components.
MOST_COMPARED, COMPARED_COMPONENTS = 1000, 64
#: The weight of lost cohesion. Images, texts and embeddings cluster by class. A table's rows may
#: not, and its shift is often a real change in the population, which adapting would wrongly undo.
COHESION_WEIGHT, COHESION_WEIGHT_IN_TABLES = 2.0, 0.25
#: So in a table an adapted candidate must also win by this much, beyond a standard error.
MARGIN_IN_TABLES = 0.03
BY_SHIFT = "its reverse accuracy and the cohesion that it keeps"
BY_SOURCE = "its accuracy on held-out source rows, since the target is like the source"


class Comparison(NamedTuple):
    """The two-sample test between the domains, and the points of each that it took."""

    statistic: float
    pvalue: float
    points: list[np.ndarray]

    @property
    def differ(self) -> bool:
        return self.pvalue < LEVEL


class Trial(NamedTuple):
    """A candidate's classes for held-out source rows, for them on the way back, and the target."""

    mmd_weight: float
    held_out: np.ndarray
    returned: np.ndarray
    target: np.ndarray


def sample(rows: int, most: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def compare(source: Matrix, target: Matrix, seed: int) -> Comparison:
    """The components do not depend on which row is in which domain, so the level stays exact."""
    parts = [inputs.dense(x[sample(x.shape[0], MOST_COMPARED, seed)]) for x in (source, target)]
    pooled = np.concatenate(parts)
    pooled -= pooled.mean(axis=0)
    pooled *= inputs.scales(pooled.var(axis=0))
    axes = randomized_svd(pooled, COMPARED_COMPONENTS, n_iter=2, random_state=seed)[2]
    points = np.split(pooled @ axes.T, [len(parts[0])])
    return Comparison(*two_sample_test(*points, permutations=255, seed=seed), points)


def judge(
    trials: Mapping[str, Trial],
    truth: np.ndarray,
    embedded: Embedding,
    differ: bool,
    is_table: bool,
) -> pd.DataFrame:
    """A row of measures for each candidate. The first is the source-only model.

    Reverse validation alone favours a rigid model, whose errors are undone on the way back. Such a
    model cuts through the target's clusters, so its loss of cohesion counts too.
    """
    links = [embedding.neighbours(x, embedded.slack) for x in (embedded.source, embedded.target)]
    table = pd.DataFrame(
        {
            "name": name,
            "mmd_weight": trial.mmd_weight,
            "source_accuracy": np.mean(trial.held_out == truth),
            "reverse_accuracy": np.mean(trial.returned == truth),
            "cohesion_lost": max(
                cohesion(links[0], trial.held_out) - cohesion(links[1], trial.target), 0.0
            ),
        }
        for name, trial in trials.items()
    )
    accuracy = table.reverse_accuracy if differ else table.source_accuracy
    weight = COHESION_WEIGHT_IN_TABLES if is_table else COHESION_WEIGHT
    table["score"] = accuracy - differ * weight * table.cohesion_lost
    error = np.sqrt(accuracy[0] * (1 - accuracy[0]) / len(truth))
    margin = error + is_table * MARGIN_IN_TABLES if differ else 2 * error
    table["score_to_beat"] = table.score[0] + margin
    # The penalty helps more often than not, so a control must be clearly better to be preferred.
    table["merit"] = accuracy + differ * 2 * error * (table.mmd_weight > 0)
    return table.assign(chosen=table.name == best(table))


def best(table: pd.DataFrame) -> str:
    """Of the candidates whose score beats the source-only model's, the one of the most merit."""
    better = table[table.score > table.score_to_beat]
    return table.name[better.merit.idxmax() if len(better) else 0]


def cohesion(links: sparse.csr_matrix, classes: np.ndarray) -> float:
    """Cohen's kappa between the classes of neighbours: 0 by chance, and 1 if all agree."""
    first, second = links.nonzero()
    chance = np.square(np.bincount(classes[first]) / len(first)).sum()
    return float((np.mean(classes[first] == classes[second]) - chance) / (1 - chance + 1e-9))


def gain(is_right: np.ndarray, is_right_before: np.ndarray) -> tuple[float, float]:
    """The difference between two accuracies on the same rows, and its standard error."""
    differences = is_right.astype(float) - is_right_before
    return differences.mean(), differences.std() / len(differences) ** 0.5
