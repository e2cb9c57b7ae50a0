"""From features and ids to the estimate and its gradient, as one compiled function."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from kmmd import backend
from kmmd.backend import Tensor
from kmmd.engine import geometry, health, linear_time, tiles, weights
from kmmd.engine.weights import Rows
from kmmd.kernels import Kernel, Radial


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a call that is fixed when it is compiled."""

    kernel: Kernel
    estimator: str
    size: int = 0  # rows in a block, or frequencies
    standardize: bool = False
    bandwidth_from_x: bool = False
    diagnose: bool = False


def estimate(plan: Plan, samples: Sequence[Tensor], data: dict[str, Tensor]) -> Tensor:
    """A vector that holds the estimate and, with `plan.diagnose`, the fields of `Health`.

    Args:
        samples: `[features]` for equation 3, or `[x, y]` for equation 2.
        data: `seed`, and those of `groups`, `labels`, `sample_weight`, `x_weight` and `y_weight`
            that are given. No gradient flows to them.
    """
    plan = copy.deepcopy(plan)  # it becomes a key of the cache, and the caller keeps the kernel

    def run(wanted: tuple[bool, ...], samples: Sequence[Tensor], data: Any) -> Any:
        return compiled(plan, wanted)(list(samples), data)

    return backend.with_gradient(run, samples, data)


@functools.lru_cache(maxsize=128)
def compiled(plan: Plan, wanted: tuple[bool, ...]) -> Callable[..., Any]:
    body = _equation_3 if len(wanted) == 1 else _equation_2
    return backend.compile_rows(functools.partial(body, plan, wanted))


def _weight(data: dict[str, Tensor], name: str, sample: Tensor) -> Tensor:
    return data[name] if name in data else ops.ones_like(sample[:, 0])


def _ids(values: Tensor) -> tuple[Tensor, Tensor]:
    """Integer ids, and whether any had to be truncated."""
    if "float" not in ops.dtype(values):
        return values, ops.convert_to_tensor(False)
    return ops.cast(values, "int32"), ops.any(values != ops.round(values))


def _equation_3(
    plan: Plan, wanted: tuple[bool, ...], samples: list[Tensor], data: dict[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    (features,) = samples
    weight = _weight(data, "sample_weight", features)
    groups, invalid = _ids(data["groups"])
    labels = data.get("labels")
    if labels is not None and len(labels.shape) == 1:
        labels, truncated = _ids(labels)
        invalid = invalid | truncated
    invalid = invalid | ~ops.all(weight >= 0)
    rows = weights.identify(groups, labels, weight)
    mass = ops.sum(rows.mass, axis=1)
    share = weights.ratio(mass, ops.sum(mass))
    live = None if wanted[0] else 0
    result, gradient = _solve(plan, features, rows, share, data["seed"], live, invalid, False)
    return result, [gradient]


def _equation_2(
    plan: Plan, wanted: tuple[bool, ...], samples: list[Tensor], data: dict[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    x, y = samples
    given = [_weight(data, "x_weight", x), _weight(data, "y_weight", y)]
    masses = [ops.where(weight > 0, weight, 0) for weight in given]
    shares = [weights.ratio(mass, ops.sum(mass)) for mass in masses]
    shares = [shares[0], 0 * shares[1]] if plan.bandwidth_from_x else [s / 2 for s in shares]
    masses = [weights.ratio(mass, ops.max(mass)) for mass in masses]

    # The tiled pass can skip the gradient of trailing rows, so the sample that needs one leads.
    step = -1 if wanted == (False, True) else 1
    lead = ops.shape(samples[::step][0])[0]
    features, mass, share = (ops.concatenate(part[::step]) for part in (samples, masses, shares))
    rows = Rows(ops.cast(weights.positions(mass) >= lead, "int32"), None, mass[:, None])
    # Rows that set the bandwidth feel the gradient of all the others through it.
    skips = plan.bandwidth_from_x and wanted == (False, True)
    live = lead if skips else None if any(wanted) else 0
    weighted = "x_weight" in data or "y_weight" in data
    invalid = ~ops.all(ops.concatenate(given) >= 0)
    result, gradient = _solve(
        plan, features, rows, share, data["seed"], live, invalid, True, weighted
    )
    return result, [gradient[:lead], gradient[lead:]][::step]


def _solve(
    plan: Plan,
    features: Tensor,
    rows: Rows,
    share: Tensor,
    seed: Tensor,
    live: Any,
    invalid: Tensor,
    two_sample: bool,
    leaves_out: bool = True,
) -> tuple[Tensor, Tensor]:
    """The result vector and the gradient. `share` weighs the rows for mean and spread."""
    terms = plan.kernel.terms()
    kept = ops.max(rows.mass, axis=1, keepdims=True) > 0
    gradient = not (isinstance(live, int) and live == 0)
    unbiased = plan.estimator in ("unbiased", "block")
    a = weights.weigh(rows, unbiased=unbiased, two_sample=two_sample)

    def masked(values: Tensor) -> Tensor:
        return ops.where(kept, values, 0) if leaves_out else values

    def prepare(features: Tensor) -> tuple[list[Tensor], Any]:
        """The rows as each term of the kernel sees them. Autodiff covers this part."""
        # Rows that are left out may hold anything, NaN included.
        features = masked(features)
        # Distances and their spread do not depend on the mean.
        pivot, rest = geometry.mean_parts(features, share, gradient=plan.standardize)
        centred, mean = masked(features - pivot - rest), pivot + rest
        if plan.standardize:
            centred = centred * geometry.inverse_root(geometry.variances(centred, share))
            features, mean = centred, ops.zeros_like(mean)
        inverses = [
            geometry.inverse_bandwidth(k, centred, share) if isinstance(k, Radial) else None
            for _, k in terms
        ]
        views = [features if inverse is None else centred * inverse for inverse in inverses]
        return views, (centred, mean, inverses)

    views, pullback, (centred, mean, inverses) = backend.vjp(prepare, features)
    norms = geometry.squared_norms(centred)
    spread = 2 * ops.sum(share * norms)

    total, gradients = 0.0, []
    for (factor, kernel), points, inverse in zip(terms, views, inverses, strict=True):
        if not isinstance(kernel, Radial):
            value, found = linear_time.linear_sum(centred, mean, a)
        elif plan.estimator == "fourier":
            value, found = linear_time.fourier_sum(
                points, a, kernel, frequencies=plan.size, seed=seed, gradient=gradient
            )
        else:
            level = geometry.evaluate(kernel, spread * inverse * inverse)[0]
            if plan.estimator == "block":
                options = {"seed": seed, "two_sample": two_sample, "gradient": gradient}
                value, found = linear_time.block_sum(
                    centred, rows, tiles.Reach(kernel, inverse, level), size=plan.size, **options
                )
            else:
                whole = tiles.Band(centred, norms, a.factors)
                value, found = tiles.tiled_sum(whole, a, tiles.Reach(kernel, inverse, level), live)
        total = total + factor * value
        gradients.append(factor * found)

    if not unbiased:
        total = ops.where(total < 0, 0, total)  # a squared norm, negative by rounding only
    result = ops.reshape(total, [1])
    if plan.diagnose:
        parts = [(kernel, inverse) for (_, kernel), inverse in zip(terms, inverses, strict=True)]
        signs = health.measure(centred, mean, share, parts, a.compared, invalid)
        result = ops.concatenate([result, signs])
    return result, pullback(gradients) if gradient else ops.zeros_like(features)
