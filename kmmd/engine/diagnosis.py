"""The signs of `Health` in words: the cause, and what to change."""

import math

from kmmd.engine.health import Health

#: A sign is reported once it has shown on this share of the rows seen.
OFTEN = 0.25
BANDWIDTH_SIGNS = ("too_narrow", "too_wide")


def problems(health: Health, *, fixed_bandwidth: bool) -> dict[str, str]:
    """What to tell the user, by the name of the sign."""
    if not math.isfinite(health.distance):
        return {
            "not_finite": (
                "the features hold NaN or infinity. Look for missing values in the inputs; if "
                "there are none, training has diverged, so lower the learning rate."
            )
        }
    if fixed_bandwidth:
        narrow = wide = (
            f"Rows lie about {health.distance:.3g} apart: set a bandwidth near that, or use "
            'bandwidth="auto" with its default scale.'
        )
    else:
        narrow = "Raise the kernel's `scale`."
        wide = (
            "Either a few outlying rows set the automatic bandwidth, so clip the inputs or use "
            'bandwidth="median"; or the kernel\'s `scale` is too large.'
        )
    messages = {
        "one_group": (
            f"{health.one_group:.0%} of the batches held one group only (or one group in each "
            "class, one value of the nuisance, or too few rows for an unbiased estimator), and the "
            "penalty is 0 there. Shuffle the rows, or make the batches with kmmd.balanced_batches."
        ),
        "collapsed": (
            "the features have collapsed: nearly all rows are the same. A low MMD then says "
            "nothing about invariance. Lower the learning rate, or start from a smaller weight. If "
            "LeakTarget steers the weight, allow a larger `max_leak`; if nothing does, "
            "kmmd.callbacks.WarmUp can raise it slowly."
        ),
        "too_narrow": f"the bandwidth is far too small, so the penalty has no effect. {narrow}",
        "too_wide": f"the bandwidth is far too large, so the penalty has no effect. {wide}",
        "too_few_rows": (
            "there are no more rows than features. Whitened, all rows then lie equally far apart, "
            "so the penalty has no effect. Use several times as many rows as features, or "
            "standardize=True in place of whiten."
        ),
    }
    problems = {name: text for name, text in messages.items() if getattr(health, name) > OFTEN}
    if health.invalid > 0:
        problems["invalid"] = (
            "some group ids or labels are not whole numbers and were truncated, some rows of "
            "groups are not one-hot, or some sample weights or soft labels are negative or NaN. "
            "Use HSICRegularization for a continuous nuisance, and one penalty for each nuisance. "
            "Give soft labels as probabilities, with one column for each class."
        )
    return problems
