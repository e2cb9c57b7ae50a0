"""From a batch to the estimate and its gradient, as one compiled function."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from kmmd.backend import Differentiated, Tensor, backend
from kmmd.engine import diagnosis, hardware, health, sparsity, views, widths
from kmmd.engine.batch import Batch, Device, Sample, map_tensors
from kmmd.engine.comparisons import Arrangement, Comparison, Nuisance
from kmmd.engine.health import Health
from kmmd.engine.methods import Estimator, PairSum, Seed
from kmmd.engine.methods.exact import linear_sum
from kmmd.engine.pair_weights import PairWeights
from kmmd.engine.scaling import Scaling
from kmmd.engine.terms import LinearTerm
from kmmd.engine.tiles import Summand, Summed
from kmmd.engine.views import View
from kmmd.kernels import Kernel, has_fixed_bandwidth, matrices

#: A saturated `tanh` is exactly 1, whose inverse would be infinite.
_UNDER_ONE = 1 - 2**-20


class Estimate(NamedTuple):
    value: Tensor
    health: Health | None  # if it was asked for


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a call that is fixed when it is compiled."""

    comparison: Comparison
    kernels: tuple[Kernel, ...]  # one for each view
    estimator: Estimator
    scaling: Scaling = Scaling.NONE
    sparsity: float = 0.0  # the factor on each view's `sparsity.cost`
    undo_tanh: bool = False

    def estimate(
        self, batch: Batch, *, draw: Tensor = 0, diagnose: bool = False, shared: bool = False
    ) -> Estimate:
        """The estimate, which autodiff can follow.

        Args:
            draw: Another integer gives a random estimator other blocks or frequencies.
            diagnose: Measure the batch's `Health` too.
            shared: All devices of the step make this same call, so they may share its tiles.
        """
        # The copies become a key of the cache, while the caller may go on to change a kernel.
        shapes, narrowings = zip(*map(widths.separate, self.all_kernels), strict=True)
        plan = self.with_kernels(shapes)
        plan = dataclasses.replace(plan, estimator=copy.deepcopy(self.estimator.without_seed()))
        features = batch.features()
        base = ops.convert_to_tensor(self.estimator.random_seed or 0, "int32")
        settings = Settings(
            Seed(base, ops.cast(draw, "int32")),
            matrices.as_dtype(np.concatenate(narrowings), ops.dtype(features[0])),
        )
        devices = backend.sharing_devices() if shared and self._worth_sharing(batch) else 1

        def run(
            device: Tensor | None, wanted: tuple[bool, ...], features: Sequence[Tensor], rest: Any
        ) -> Differentiated:
            function = compiled(plan, Outputs(wanted, diagnose, devices))
            return function(rest[0].with_features(features), rest[1]._replace(device=device))

        constants = batch.with_features(itertools.repeat(None)), settings
        if devices == 1:
            value, signs = backend.with_gradient(functools.partial(run, None), features, constants)
        else:
            value, signs = backend.with_shared_gradient(run, features, constants)
            value += ops.stop_gradient(self.possible(value) - value)
        return Estimate(value, Health(*ops.unstack(signs)) if diagnose else None)

    def possible(self, value: Tensor) -> Tensor:
        """A biased estimate is a squared norm, and negative by rounding only."""
        return value if self.estimator.unbiased else ops.where(value < 0, 0, value)

    def _worth_sharing(self, batch: Batch) -> bool:
        rows = [sample.views[0].values.shape[0] for sample in batch.samples]
        small = None not in rows and hardware.fits_one_tile(sum(rows))
        return self.estimator.shares_tiles and not small

    @property
    def all_kernels(self) -> list[Kernel]:
        """Those of the views, and then the nuisance's if there is one."""
        more = [self.comparison.kernel] if isinstance(self.comparison, Nuisance) else []
        return [*self.kernels, *more]

    def with_kernels(self, kernels: Sequence[Kernel]) -> "Plan":
        """With others in the place of `all_kernels`."""
        views = len(self.kernels)
        comparison = Nuisance(kernels[views]) if len(kernels) > views else self.comparison
        return dataclasses.replace(self, comparison=comparison, kernels=tuple(kernels[:views]))

    @property
    def has_fixed_bandwidth(self) -> bool:
        """Whether rows of the wrong scale can put a kernel out of reach."""
        return any(map(has_fixed_bandwidth, self.all_kernels))

    def problems(self, health: Health) -> dict[str, str]:
        signs = Health(*map(float, health))
        return diagnosis.problems(signs, fixed_bandwidth=self.has_fixed_bandwidth)


class Outputs(NamedTuple):
    """What a compiled function works out beside the value."""

    gradients: tuple[bool, ...]  # for each of the batch's `features()`
    health: bool
    devices: int = 1  # with more, it works out only one device's part


class Settings(NamedTuple):
    """Tensors beside the batch, so that other values of them need no new compilation."""

    seed: Seed
    narrowings: Tensor  # one for each term of each kernel
    device: Tensor | None = None  # its number, where several share the tiles


@functools.lru_cache(maxsize=128)
def compiled(plan: Plan, outputs: Outputs) -> Callable[[Batch, Settings], Differentiated]:
    return backend.compile(functools.partial(_value_and_gradient, plan, outputs))


def _value_and_gradient(
    plan: Plan, outputs: Outputs, batch: Batch, settings: Settings
) -> Differentiated:
    narrowings = iter(ops.unstack(settings.narrowings))
    plan = plan.with_kernels([widths.join(shape, narrowings) for shape in plan.all_kernels])
    if plan.undo_tanh:
        batch = batch.with_features(ops.arctanh(_UNDER_ONE * h) for h in batch.features())
    arrangement = plan.comparison.arrange(
        Batch(tuple(map(Sample.with_all_rows, batch.samples))), outputs.gradients
    )
    if outputs.devices > 1:
        work = arrangement.work._replace(device=Device(settings.device, outputs.devices))
        arrangement = arrangement._replace(work=work)
    weights = arrangement.weigh(arrangement.rows, unbiased=plan.estimator.unbiased)
    prepared = [
        views.prepare(matrix, kernel, arrangement.pool, plan.scaling)
        for matrix, kernel in zip(arrangement.views, plan.kernels, strict=True)
    ]
    value, by_part = _sum_over_terms(plan.estimator, arrangement, weights, prepared, settings.seed)
    if outputs.devices == 1:
        value = plan.possible(value)

    factor = arrangement.work.once(plan.sparsity * ops.cast(weights.compared, ops.dtype(value)))
    costly = arrangement.views if plan.sparsity else []
    costs = [sparsity.cost(view.values, arrangement.pool, factor) for view in costly]
    value += sum(cost for cost, _ in costs)

    gradients = [ops.zeros_like(features) for features in batch.features()]
    if arrangement.work.gradient:
        pooled = [view.pullback(parts) for view, parts in zip(prepared, by_part, strict=True)]
        for view, (_, gradient) in enumerate(costs):
            pooled[view] += gradient
        each = zip(arrangement.split(pooled), batch.features(), strict=True)
        gradients = [gradient[: ops.shape(features)[0]] for gradient, features in each]
        if plan.undo_tanh:
            slopes = (_UNDER_ONE * ops.square(ops.cosh(h)) for h in batch.features())
            gradients = [gradient * next(slopes) for gradient in gradients]
    signs = None
    if outputs.health:
        signs = health.measure(prepared, arrangement, weights.compared, plan.scaling)
    return Differentiated(value, gradients, signs)


def _sum_over_terms(
    estimator: Estimator,
    arrangement: Arrangement,
    weights: PairWeights,
    prepared: Sequence[View],
    seed: Seed,
) -> tuple[Tensor, list[list[Tensor]]]:
    """The sum, and its gradient for each part of each view.

    A product of sums of kernels is a sum of products, with one pass for each.
    """
    total, gradients = 0.0, [[0.0] * len(view.parts) for view in prepared]
    for choice in itertools.product(*(range(len(view.parts)) for view in prepared)):
        parts = [view.parts[index] for view, index in zip(prepared, choice, strict=True)]
        coefficients, terms, points = zip(*parts, strict=True)
        summed: Summed
        if len(terms) == 1 and isinstance(terms[0], LinearTerm):
            summed = map_tensors(arrangement.work.once, linear_sum(terms[0], weights))
        else:
            rows, weigh, work = arrangement.rows, arrangement.weigh, arrangement.work
            summand, features = Summand(weights, terms), tuple(v.values for v in arrangement.views)
            summed = estimator.sum(PairSum(summand, points, rows, weigh, work, seed, features))
        total += math.prod(coefficients) * summed.value
        for view, index in enumerate(choice):
            gradients[view][index] += math.prod(coefficients) * summed.gradients[view]
    return total, gradients
