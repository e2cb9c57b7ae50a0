"""The sum with `k(x, y)` as the mean of `cos(w · (x - y))` over random `w`, in linear time."""

import dataclasses
import math
from typing import Any

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.bands import ceil_div
from kmmd.engine.methods import PairSum, RandomEstimator
from kmmd.engine.terms import RadialTerm
from kmmd.engine.tiles import Summed
from kmmd.kernels import Radial
from kmmd.support import checks

#: Frequencies handled at a time, which bounds the memory.
CHUNK = 16


@dataclasses.dataclass(frozen=True)
class Fourier(RandomEstimator):
    """The biased estimate, with the kernel approximated by `size` random frequencies.

    Args:
        size: The number of frequencies, up to 65,536. The error falls with its square root.
        seed: Chooses the frequencies. A layer or a loss draws new ones for each batch.

    Raises:
        ValueError: If `size` is out of that range, or `seed` is not a whole number of 0 or more.
    """

    size: int = 256
    seed: int = 0

    def __post_init__(self) -> None:
        checks.count("size", self.size, 1, 2**16)
        checks.count("seed", self.seed, 0)

    @property
    def unbiased(self) -> bool:
        return False

    def sum(self, problem: PairSum) -> Summed:
        weights = problem.summand.weights
        terms = [term for term in problem.summand.terms if isinstance(term, RadialTerm)]
        if len(terms) < len(problem.points):
            raise ValueError(
                'estimator="fourier" needs the spectrum of each view\'s kernel, and Linear has '
                'none. Use estimator="block".'
            )
        # A product of kernels has the views' frequencies side by side.
        views = [p.rows * t.inverse_bandwidth for p, t in zip(problem.points, terms, strict=True)]
        points, widths = ops.concatenate(views, axis=1), [view.shape[1] for view in views]
        multiple = math.lcm(*(len(term.kernel.rates) for term in terms))
        total, dtype = multiple * ceil_div(self.size, multiple), ops.dtype(points)
        lengths = np.stack([_lengths(t.kernel, total, v) for v, t in enumerate(terms)], axis=1)
        # A frequency of 0 is a constant kernel, which adds nothing: the padding is free of effect.
        lengths = np.pad(lengths, [(0, -total % CHUNK), (0, 0)]).reshape(-1, CHUNK, len(terms))
        view_of_feature = np.repeat(np.arange(len(terms), dtype="int32"), widths)
        lengths = ops.take(ops.convert_to_tensor(lengths, dtype), view_of_feature, axis=2)
        spectrum = ops.cast(backend.draw("normal", lengths.shape, *problem.seed), dtype) * lengths

        def add_chunk(i: Tensor, state: Any) -> Any:
            value, gradient = state
            frequencies = backend.take(spectrum, i)
            phase = backend.matmul(points, frequencies, transpose_b=True)
            cos, sin = ops.cos(phase) - 1, ops.sin(phase)  # A ignores the shift; rounding gains
            a_cos, a_sin = weights.multiply(cos), weights.multiply(sin)
            if problem.work.gradient:
                gradient += backend.matmul((cos + 1) * a_sin - sin * a_cos, frequencies)
            return value + ops.sum(cos * a_cos + sin * a_sin), gradient

        start = ops.zeros((), dtype), ops.zeros_like(points)
        value, gradient = ops.fori_loop(0, lengths.shape[0], add_chunk, start)
        ends = np.cumsum(widths).tolist()
        parts = [gradient[:, end - width : end] for end, width in zip(ends, widths, strict=True)]
        return Summed(value / total, [2 / total * part for part in parts])


def _lengths(kernel: Radial, total: int, view: int) -> np.ndarray:
    """A factor on each normal frequency, spread evenly over the kernel's spectrum."""
    each, random = total // len(kernel.rates), np.random.default_rng(view)
    quantiles = (np.arange(each) + random.random(each)) / each
    lengths = np.sqrt(2 * np.outer(kernel.rates, kernel.precisions(quantiles))).ravel()
    return random.permutation(lengths) if view else lengths  # the views must be independent
