"""From a batch to the estimate and its gradient, as one compiled function."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops

from kmmd.backend import Differentiated, Tensor, backend
from kmmd.engine import diagnosis, health, views
from kmmd.engine.batch import Batch, Sample
from kmmd.engine.comparisons import Arrangement, Comparison, Nuisance
from kmmd.engine.health import Health
from kmmd.engine.methods import Estimator, PairSum, Seed
from kmmd.engine.methods.exact import linear_sum
from kmmd.engine.scaling import Scaling
from kmmd.engine.terms import LinearTerm
from kmmd.engine.tiles import Sum, Summand
from kmmd.engine.views import View
from kmmd.engine.weights import PairWeights
from kmmd.kernels import Kernel, has_fixed_bandwidth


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

    def estimate(self, batch: Batch, *, draw: Tensor = 0, diagnose: bool = False) -> Estimate:
        """The estimate, which autodiff can follow.

        Args:
            draw: Another integer gives a random estimator other blocks or frequencies.
            diagnose: Measure the batch's `Health` too.
        """
        # The copy becomes a key of the cache, while the caller may go on to change a kernel.
        plan = copy.deepcopy(dataclasses.replace(self, estimator=self.estimator.without_seed()))
        base = ops.convert_to_tensor(self.estimator.random_seed or 0, "int32")
        seed = Seed(base, ops.cast(draw, "int32"))

        def run(wanted: tuple[bool, ...], features: Sequence[Tensor], rest: Any) -> Differentiated:
            function = compiled(plan, Outputs(wanted, health=diagnose))
            return function(rest[0].with_features(features), rest[1])

        constants = batch.with_features(itertools.repeat(None)), seed
        return Estimate(*backend.with_gradient(run, batch.features(), constants))

    @property
    def has_fixed_bandwidth(self) -> bool:
        """Whether rows of the wrong scale can put a kernel out of reach."""
        more = [self.comparison.kernel] if isinstance(self.comparison, Nuisance) else []
        return any(map(has_fixed_bandwidth, [*self.kernels, *more]))

    def problems(self, found: Health) -> dict[str, str]:
        signs = Health(*map(float, found))
        return diagnosis.problems(signs, fixed_bandwidth=self.has_fixed_bandwidth)


class Outputs(NamedTuple):
    """What a compiled function works out beside the value."""

    gradients: tuple[bool, ...]  # for each of the batch's `features()`
    health: bool


@functools.lru_cache(maxsize=128)
def compiled(plan: Plan, outputs: Outputs) -> Callable[[Batch, Seed], Differentiated]:
    return backend.compile(functools.partial(_value_and_gradient, plan, outputs))


def _value_and_gradient(plan: Plan, outputs: Outputs, batch: Batch, seed: Seed) -> Differentiated:
    arrangement = plan.comparison.arrange(
        Batch(tuple(map(Sample.with_all_rows, batch.samples))), outputs.gradients
    )
    weights = arrangement.weigh(arrangement.rows, unbiased=plan.estimator.unbiased)
    prepared = [
        views.prepare(matrix, kernel, arrangement.pool, plan.scaling)
        for matrix, kernel in zip(arrangement.views, plan.kernels, strict=True)
    ]
    value, by_part = _sum_over_terms(plan.estimator, arrangement, weights, prepared, seed)
    if not plan.estimator.unbiased:
        value = ops.where(value < 0, 0, value)  # a squared norm, negative by rounding only

    gradients = [ops.zeros_like(features) for features in batch.features()]
    if arrangement.gradient.needed:
        pooled = [view.pullback(parts) for view, parts in zip(prepared, by_part, strict=True)]
        each = zip(arrangement.split(pooled), batch.features(), strict=True)
        gradients = [gradient[: ops.shape(features)[0]] for gradient, features in each]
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
        found: Sum
        if len(terms) == 1 and isinstance(terms[0], LinearTerm):
            found = linear_sum(terms[0], weights)
        else:
            rows, weigh, gradient = arrangement.rows, arrangement.weigh, arrangement.gradient
            found = estimator.sum(
                PairSum(Summand(weights, terms), points, rows, weigh, gradient, seed)
            )
        total += math.prod(coefficients) * found.value
        for view, index in enumerate(choice):
            gradients[view][index] += math.prod(coefficients) * found.gradients[view]
    return total, gradients
