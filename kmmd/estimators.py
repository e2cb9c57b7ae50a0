"""Equations 2 and 3 of "Learning unbiased features" (Li, Swersky and Zemel)."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from kmmd import backend, checks, inputs, kernels
from kmmd.backend import Tensor
from kmmd.engine import health, objective
from kmmd.kernels import Kernel

LARGEST_BLOCK = 8192


@dataclasses.dataclass(frozen=True)
class Block:
    """The unbiased estimate, averaged over blocks of `size` rows that each hold every group."""

    size: int = 512
    seed: int = 0

    def __post_init__(self) -> None:
        checks.count("size", self.size, 4, LARGEST_BLOCK)
        checks.count("seed", self.seed, 0)


@dataclasses.dataclass(frozen=True)
class Fourier:
    """The biased estimate, with the kernel approximated by `size` random frequencies."""

    size: int = 256
    seed: int = 0

    def __post_init__(self) -> None:
        checks.count("size", self.size, 1, 2**16)
        checks.count("seed", self.seed, 0)


Estimator = str | Block | Fourier
_RANDOM: dict[str, type[Block | Fourier]] = {"block": Block, "fourier": Fourier}


def get(estimator: Estimator | dict[str, Any]) -> Estimator:
    """The estimator for a name, an instance or a saved configuration."""
    if isinstance(estimator, Block | Fourier):
        return estimator
    if isinstance(estimator, dict):
        return _RANDOM[estimator["name"]](estimator["size"], estimator["seed"])
    name = checks.choice("estimator", estimator, ("biased", "unbiased", *_RANDOM))
    return _RANDOM[name]() if name in _RANDOM else name


def serialize(estimator: Estimator) -> str | dict[str, Any]:
    if isinstance(estimator, str):
        return estimator
    return {"name": type(estimator).__name__.lower(), **dataclasses.asdict(estimator)}


def mmd(
    x: Any,
    y: Any,
    *,
    kernel: Kernel | str = "gaussian",
    estimator: Estimator = "biased",
    x_weight: Any = None,
    y_weight: Any = None,
    standardize: bool = False,
) -> Tensor:
    """The squared MMD of two samples, `‖mean φ(x) - mean φ(y)‖²`: equation 2.

    >>> round(float(mmd([0.0], [2.0], kernel=kernels.Gaussian(3))), 5)
    0.71764

    Args:
        x, y: Arrays or tensors with one sample in each row. Higher ranks are flattened per row.
        kernel: A name or an instance from `kmmd.kernels`.
        estimator: `"biased"`, `"unbiased"`, `"block"`, `"fourier"`, `Block(…)` or `Fourier(…)`.
        x_weight, y_weight: A weight of 0 or more for each row. They get no gradient.
        standardize: Bring each feature to unit variance over both samples first.
    """
    kernel, estimator = kernels.get(kernel), get(estimator)
    samples, data = two_samples({"x": x, "y": y}, x_weight, y_weight)
    for name, given, sample in zip("xy", (x, y), samples, strict=True):
        kept = _kept(sample, data.get(f"{name}_weight"))
        inputs.require_finite(name, given, kept)
        if kept is not None:
            if not kept.any():
                raise ValueError(f"`{name}_weight` must have an entry above 0. Received: all 0")
            total = sum(s.shape[0] or 0 for s in samples)
            _require_pairs(estimator, f"`{name}`", int(kept.sum()), total)
    return _value(samples, data, kernel, estimator, standardize)


def group_mmd(
    features: Any,
    groups: Any,
    *,
    kernel: Kernel | str = "gaussian",
    estimator: Estimator = "biased",
    sample_weight: Any = None,
    labels: Any = None,
    standardize: bool = False,
) -> Tensor:
    """The sum over groups of `‖mean φ(group) - mean φ(all rows)‖²`: equation 3.

    >>> round(float(group_mmd([0.0, 1, 2, 3], [0, 0, 1, 1], kernel=kernels.Gaussian(2**0.5))), 5)
    0.58119

    Args:
        features: An array or a tensor with one sample in each row.
        groups: An integer id for each row, or one-hot rows. A negative id, or a row of zeros,
            leaves the row out. Outside a model, names work too. Fewer than two groups give 0.
        kernel, estimator: As for `mmd`.
        sample_weight: A weight of 0 or more for each row. It gets no gradient.
        labels: Class ids, or a row of class probabilities for each row. The result is then the
            mean over classes of the value within each. They get no gradient.
        standardize: Bring each feature to unit variance within the batch first.
    """
    kernel, estimator = kernels.get(kernel), get(estimator)
    samples, data = grouped(features, groups, labels, sample_weight)
    kept = _kept(samples[0], data.get("sample_weight"), data["groups"], data.get("labels"))
    inputs.require_finite("features", features, kept)
    if kept is not None:
        ids = np.asarray(data["groups"])
        sizes = np.bincount(ids[kept], minlength=1)
        if np.count_nonzero(sizes) > 1:
            smallest = np.where(sizes > 0, sizes, len(ids)).argmin()
            row = np.argmax(kept & (ids == smallest))
            _require_pairs(estimator, f"the group of row {row}", int(sizes[smallest]), len(ids))
    return _value(samples, data, kernel, estimator, standardize)


def two_samples(
    named: dict[str, Any], x_weight: Any, y_weight: Any
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The engine's inputs for equation 2."""
    samples = inputs.samples(named)
    given = zip(("x_weight", "y_weight"), (x_weight, y_weight), samples, strict=True)
    return samples, {name: inputs.weight(name, w, like) for name, w, like in given if w is not None}


def grouped(
    features: Any, groups: Any, labels: Any, sample_weight: Any
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The engine's inputs for equation 3."""
    (matrix,) = inputs.samples({"features": features})
    data = {"groups": inputs.ids("groups", groups, matrix)}
    if labels is not None:
        data["labels"] = inputs.ids("labels", labels, matrix, soft=True)
    if sample_weight is not None:
        data["sample_weight"] = inputs.weight("sample_weight", sample_weight, matrix)
    return [matrix], data


def run(
    samples: Sequence[Tensor],
    data: dict[str, Tensor],
    kernel: Kernel,
    estimator: Estimator,
    *,
    draw: Tensor = 0,
    **options: bool,
) -> Tensor:
    """The engine's result vector. Another `draw` gives other blocks or frequencies."""
    if isinstance(estimator, str):
        plan = objective.Plan(kernel, estimator, 0, **options)
        seed = ops.zeros((2,), "int32")
    else:
        plan = objective.Plan(kernel, type(estimator).__name__.lower(), estimator.size, **options)
        seed = ops.stack([ops.convert_to_tensor(estimator.seed, "int32"), ops.cast(draw, "int32")])
    return objective.estimate(plan, samples, {**data, "seed": seed})


def warn_of_bandwidth(source: str, result: np.ndarray) -> None:
    """Warn if a result vector says that the kernel is out of the features' reach."""
    found = health.problems(health.Health(*np.asarray(result)[1:]))
    for name in found.keys() & {"too_narrow", "too_wide"}:
        warnings.warn(f"{source}: {found[name]}", health.MMDWarning, stacklevel=4)


def _value(
    samples: list[Tensor],
    data: dict[str, Tensor],
    kernel: Kernel,
    estimator: Estimator,
    standardize: bool,
) -> Tensor:
    diagnose = kernels.has_fixed_bandwidth(kernel) and not backend.tracing()
    result = run(samples, data, kernel, estimator, standardize=standardize, diagnose=diagnose)
    if diagnose and (known := backend.concrete(result)) is not None:
        warn_of_bandwidth("MMD", known)
    return result[0]


def _kept(sample: Tensor, weight: Tensor | None, *ids: Tensor | None) -> np.ndarray | None:
    """Which rows take part, or None where that is not known yet."""
    if sample.shape[0] is None:
        return None
    kept = np.ones(sample.shape[0], bool)
    for tensor in (weight, *ids):
        if tensor is not None:
            known = backend.concrete(tensor)
            if known is None:
                return None
            positive = tensor is weight or known.ndim == 2
            kept &= known.reshape(len(kept), -1).max(axis=1) > (0 if positive else -1)
    return kept


def _require_pairs(estimator: Estimator, what: str, rows: int, total: int) -> None:
    if estimator == "biased" or isinstance(estimator, Fourier):
        return
    if rows < 2:
        raise ValueError(
            f"An unbiased estimate needs at least 2 rows in each sample, and {what} has one row. "
            'Use estimator="biased".'
        )
    if isinstance(estimator, Block) and rows < 2 * -(-total // estimator.size):
        needed = -(-total // (rows // 2))
        larger = f"kmmd.estimators.Block(size={needed}) or " if needed <= LARGEST_BLOCK else ""
        raise ValueError(
            f"Each block of {estimator.size} rows needs 2 rows of every group, and {what} has "
            f'only {rows} of the {total}. Use {larger}estimator="fourier".'
        )
