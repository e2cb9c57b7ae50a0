"""Equations 2 and 3 of "Learning unbiased features" (Li, Swersky and Zemel), and their kin."""

from collections.abc import Sequence
from typing import Any

from kmmd import kernels
from kmmd.backend import Tensor, backend
from kmmd.engine import comparisons
from kmmd.engine.batch import Batch
from kmmd.engine.diagnosis import BANDWIDTH_SIGNS
from kmmd.engine.estimate import Plan
from kmmd.engine.health import Health
from kmmd.engine.inputs import eager, samples
from kmmd.engine.methods import Estimator
from kmmd.engine.methods.blocks import Block
from kmmd.engine.methods.exact import Exact
from kmmd.engine.methods.fourier import Fourier
from kmmd.engine.scaling import Scaling
from kmmd.kernels import Kernel
from kmmd.support import checks
from kmmd.support.warning import warn

__all__ = [
    "Block",
    "Estimator",
    "Exact",
    "Fourier",
    "get",
    "group_mmd",
    "hsic",
    "joint_mmd",
    "mmd",
    "serialize",
]

_BY_NAME: dict[str, Any] = {
    "biased": lambda: Exact.BIASED,
    "unbiased": lambda: Exact.UNBIASED,
    "block": Block,
    "fourier": Fourier,
}


def mmd(
    x: Any,
    y: Any,
    *,
    kernel: Kernel | str = "gaussian",
    estimator: Estimator | str = "biased",
    x_weight: Any = None,
    y_weight: Any = None,
    standardize: bool = False,
    whiten: bool = False,
) -> Tensor:
    """The squared MMD of two samples, `‖mean φ(x) - mean φ(y)‖²`: equation 2.

    >>> round(float(kmmd.mmd([0.0], [2.0], kernel=kmmd.kernels.Gaussian(3))), 5)
    0.71764

    Args:
        x: An array, a frame or a tensor with one sample in each row. Higher ranks are flattened.
        y: The second sample, with the same features and any number of rows.
        kernel: A name or an instance from `kmmd.kernels`.
        estimator: `"biased"`, `"unbiased"`, `"block"`, `"fourier"`, `Block(…)` or `Fourier(…)`.
        x_weight: A weight of 0 or more for each row of the first sample. It gets no gradient.
        y_weight: The same for the second sample.
        standardize: Bring each feature to unit variance over both samples first.
        whiten: Decorrelate the features too, so that no invertible linear map changes the value.

    Returns:
        A scalar tensor, with a gradient for both samples. It is float32, or float64 for float64
        input where the backend has that.

    Raises:
        ValueError: If a sample is empty or too small for the estimator, the widths differ, an array
            holds NaN or infinity, a weight is negative, or an option is unknown.
    """
    scaling = Scaling.chosen(standardize=standardize, whiten=whiten)
    plan = Plan(comparisons.TwoSamples(), (kernels.get(kernel),), get(estimator), scaling)
    return _between_samples(plan, {"x": x}, {"y": y}, {"x_weight": x_weight, "y_weight": y_weight})


def group_mmd(
    features: Any,
    groups: Any,
    *,
    kernel: Kernel | str = "gaussian",
    estimator: Estimator | str = "biased",
    sample_weight: Any = None,
    labels: Any = None,
    standardize: bool = False,
    whiten: bool = False,
) -> Tensor:
    """The sum over groups of `‖mean φ(group) - mean φ(all rows)‖²`: equation 3.

    >>> kernel = kmmd.kernels.Gaussian(2**0.5)
    >>> round(float(kmmd.group_mmd([0.0, 1, 2, 3], ["a", "a", "b", "b"], kernel=kernel)), 5)
    0.58119

    Args:
        features: An array, a frame or a tensor with one sample in each row. Higher ranks are
            flattened.
        groups: An integer id for each row, or one-hot rows. A negative id, or a row of zeros,
            leaves the row out. Outside a model, names work too. Fewer than two groups give 0.
        kernel: A name or an instance from `kmmd.kernels`.
        estimator: `"biased"`, `"unbiased"`, `"block"`, `"fourier"`, `Block(…)` or `Fourier(…)`.
        sample_weight: A weight of 0 or more for each row. It gets no gradient.
        labels: Class ids, or a row of class probabilities for each row. The result is then the mean
            over classes of the value within each. They get no gradient.
        standardize: Bring each feature to unit variance first.
        whiten: Decorrelate the features too, so that no invertible linear map changes the value.

    Returns:
        A scalar tensor, with a gradient for the features. It is float32, or float64 for float64
        input where the backend has that.

    Raises:
        ValueError: If the arguments differ in their rows, an id is not whole, a group is too small
            for the estimator, an array holds NaN or infinity, a weight is negative, or an option is
            unknown.
    """
    scaling = Scaling.chosen(standardize=standardize, whiten=whiten)
    plan = Plan(comparisons.Groups(), (kernels.get(kernel),), get(estimator), scaling)
    batch = samples.grouped({"features": features}, groups, labels, sample_weight)
    eager.require_finite({"features": features}, *batch.samples)
    eager.require_large_groups(batch.samples[0], plan.estimator)
    return _value(plan, batch)


def joint_mmd(
    xs: Sequence[Any],
    ys: Sequence[Any],
    *,
    kernel: Kernel | str | Sequence[Kernel | str] = "gaussian",
    estimator: Estimator | str = "biased",
    x_weight: Any = None,
    y_weight: Any = None,
    standardize: bool = False,
    whiten: bool = False,
) -> Tensor:
    """`mmd` under the product of one kernel for each view of the rows (Long and others, 2017).

    It tells samples apart whose views match one by one, but go together differently:

    >>> a, b = [0.0, 1.0], [1.0, 0.0]
    >>> round(float(kmmd.joint_mmd([a, a], [a, b], kernel=kmmd.kernels.Gaussian(1))), 4)
    0.3996

    Args:
        xs: A list with an array for each view of the first sample, such as the outputs of two
            layers.
        ys: The same views of the second sample.
        kernel: One for all views, or a list. Each view gets its own automatic bandwidth.
        estimator: `"biased"`, `"unbiased"`, `"block"`, `"fourier"`, `Block(…)` or `Fourier(…)`.
        x_weight: A weight of 0 or more for each row of the first sample. It gets no gradient.
        y_weight: The same for the second sample.
        standardize: As for `mmd`, for each view by itself.
        whiten: As for `mmd`, for each view by itself.

    Returns:
        A scalar tensor, with a gradient for every view. It is float32, or float64 for float64 input
        where the backend has that.

    Raises:
        ValueError: If the samples or the kernels differ in their number of views, a sample's views
            differ in their rows, or `mmd` would refuse a view.
    """
    first, second = samples.named_views("xs", xs), samples.named_views("ys", ys)
    scaling = Scaling.chosen(standardize=standardize, whiten=whiten)
    plan = Plan(
        comparisons.TwoSamples(), kernels.for_views(kernel, len(xs)), get(estimator), scaling
    )
    return _between_samples(plan, first, second, {"x_weight": x_weight, "y_weight": y_weight})


def hsic(
    features: Any,
    nuisance: Any,
    *,
    kernel: Kernel | str = "gaussian",
    nuisance_kernel: Kernel | str = "gaussian",
    estimator: Estimator | str = "biased",
    sample_weight: Any = None,
    standardize: bool = False,
    whiten: bool = False,
) -> Tensor:
    """How much the features depend on a continuous nuisance: `tr(K H L H) / N²`.

    This is the Hilbert-Schmidt independence criterion (Gretton and others, 2005). With linear
    kernels it is the squared covariance:

    >>> float(kmmd.hsic([0.0, 2.0], [0.0, 6.0], kernel="linear", nuisance_kernel="linear"))
    9.0

    Args:
        features: An array, a frame or a tensor with one sample in each row. Higher ranks are
            flattened.
        nuisance: Real numbers, one or several for each row. They get no gradient, and are not
            rescaled, so bring several columns to one scale.
        kernel: The kernel of `K`, on the features.
        nuisance_kernel: The kernel of `L`, on the nuisance.
        estimator: `"biased"`; `"unbiased"`, the U-statistic, which needs 4 rows; or its mean over
            blocks, `"block"` or `Block(…)`.
        sample_weight: A weight of 0 or more for each row. It gets no gradient.
        standardize: Bring each feature to unit variance first.
        whiten: Decorrelate the features too, so that no invertible linear map changes the value.

    Returns:
        A scalar tensor, with a gradient for the features. It is float32, or float64 for float64
        input where the backend has that.

    Raises:
        ValueError: If the arguments differ in their rows, there are too few for the estimator, an
            array holds NaN or infinity, a weight is negative, or an option is unknown or
            `"fourier"`.
    """
    comparison = comparisons.Nuisance(kernels.get(nuisance_kernel))
    scaling = Scaling.chosen(standardize=standardize, whiten=whiten)
    plan = Plan(comparison, (kernels.get(kernel),), for_hsic(estimator), scaling)
    batch = samples.with_nuisance({"features": features}, nuisance, sample_weight)
    eager.require_finite({"features": features, "nuisance": nuisance}, *batch.samples)
    if (kept := eager.kept_rows(*batch.samples)) is not None:
        plan.estimator.require_rows("`features`", int(kept.sum()), len(kept), least=4)
    return _value(plan, batch)


def get(estimator: Estimator | str | dict[str, Any]) -> Estimator:
    """The estimator for a name, an instance or a saved configuration.

    >>> kmmd.estimators.get("block")
    Block(size=512, seed=0)

    Args:
        estimator: `"biased"`, `"unbiased"`, `"block"` or `"fourier"`; an `Estimator`; or a result
            of `serialize`.

    Returns:
        The estimator. An instance is returned as it is.

    Raises:
        ValueError: If the name is unknown.
    """
    if isinstance(estimator, Estimator):
        return estimator
    options = dict(estimator) if isinstance(estimator, dict) else {"name": estimator}
    return _BY_NAME[checks.choice("estimator", options.pop("name"), _BY_NAME)](**options)


def for_hsic(estimator: Estimator | str | dict[str, Any]) -> Estimator:
    """`get`, which also refuses the estimator that HSIC cannot use."""
    instance = get(estimator)
    if isinstance(instance, Fourier):  # the nuisance's kernel would still take quadratic time
        raise ValueError(
            f'`estimator` must be "biased", "unbiased" or "block" for HSIC. Received: {estimator!r}'
        )
    return instance


def serialize(estimator: Estimator | str) -> str | dict[str, Any]:
    """What a saved file holds of an estimator.

    Args:
        estimator: A name or an instance.

    Returns:
        Its name or, if it has a size and a seed, a dict. `get` reads both.

    Raises:
        ValueError: If the name is unknown.
    """
    return get(estimator).get_config()


def warn_of_reach(source: str, plan: Plan, health: Health) -> None:
    """Warn if the kernel cannot tell the rows apart."""
    for sign, message in plan.problems(health).items():
        if sign in (*BANDWIDTH_SIGNS, "too_few_rows"):
            warn(f"{source}: {message}")


def _between_samples(
    plan: Plan, first: samples.Named, second: samples.Named, weights: samples.Named
) -> Tensor:
    batch = samples.two_samples(first, second, weights)
    for given, sample in zip((first, second), batch.samples, strict=True):
        eager.require_finite(given, sample)
    eager.require_both_samples(batch, plan.estimator)
    return _value(plan, batch)


def _value(plan: Plan, batch: Batch) -> Tensor:
    at_risk = plan.has_fixed_bandwidth or plan.scaling is Scaling.WHITEN
    value, health = plan.estimate(batch, diagnose=at_risk and not backend.tracing())
    if health and backend.concrete(health.distance) is not None:
        warn_of_reach("MMD", plan, health)
    return value
