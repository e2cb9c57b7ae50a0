"""What hiding a group must cost, where the groups differ in their classes."""

import numpy as np
from scipy import stats

from kmmd.evidence import counts
from kmmd.evidence.rows import Rows


def accuracy_cost(groups: np.ndarray, classes: np.ndarray) -> float:
    """A lower bound on the error of any classifier whose features hide the group.

    Its predictions have one distribution in all groups, so in each it errs at least by the total
    variation distance between that and the group's labels. 0 if chance explains the spread.
    """
    kept = (groups >= 0) & (classes >= 0)
    table = stats.contingency.crosstab(groups[kept], classes[kept]).count
    if min(table.shape) < 2 or stats.chi2_contingency(table).pvalue > 0.01:
        return 0.0
    sizes = table.sum(axis=1)
    shares = table / sizes[:, None]
    best = np.quantile(shares, 0.5, axis=0, weights=sizes, method="inverted_cdf")
    return float(sizes @ np.abs(shares - best).sum(axis=1) / (2 * sizes.sum()))


def cost_at(max_leak: float, classes: np.ndarray, judged: Rows) -> float:
    """About the same, where the features may leak `max_leak`. `classes` are numbered from 0."""
    costs = [0.0]
    for stratum in judged.over_all_classes().strata:
        spread = counts.largest(counts.distances(classes, [stratum])).value
        whole = accuracy_cost(stratum.groups.ids, classes[stratum.rows])
        costs.append(whole * (1 - max_leak / max(spread, max_leak)))
    return max(costs)
