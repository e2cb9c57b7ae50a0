"""One term of a kernel, once its bandwidth is known: what a tile needs of it."""

from typing import NamedTuple

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.kernels import Radial
from kmmd.kernels.distances import Points, squared_distances


class RadialTerm(NamedTuple):
    """`f(d² / bandwidth²)`. Its gradient is the one for the rows divided by the bandwidth."""

    kernel: Radial
    inverse_bandwidth: Tensor
    #: A typical value of the kernel. The entries of `A` add up to 0, so taking it off changes
    #: nothing but the rounding error, which it makes much smaller.
    typical: Tensor

    @classmethod
    def of(cls, kernel: Radial, inverse_bandwidth: Tensor, mean_square: Tensor) -> "RadialTerm":
        """For rows whose squared distance is `mean_square` on average."""
        u = mean_square * inverse_bandwidth * inverse_bandwidth
        return cls(kernel, inverse_bandwidth, kernel.value_and_slope(u)[0])

    def between(self, left: Points, right: Points) -> tuple[Tensor, Tensor]:
        """The value and the slope for each pair."""
        squares = squared_distances(left, right, snap=not self.kernel.smooth)
        return self.kernel.value_and_slope(
            squares * (self.inverse_bandwidth * self.inverse_bandwidth)
        )

    def with_itself(self, points: Points) -> Tensor:
        """The value for the pairs `i = j`, whose distance is known to be 0."""
        return self.kernel.value_and_slope(ops.zeros_like(self.typical))[0]

    def gradient(self, rows: Tensor, sums: Tensor, products: Tensor) -> Tensor:
        """From `P 1` and `P H`, where `P` is the slope times all else that multiplies the term."""
        return 4 * self.inverse_bandwidth * (sums * rows - products)

    def gradient_with_itself(self, rows: Tensor, weight: Tensor) -> Tensor:
        return 0.0


class LinearTerm(NamedTuple):
    """`x · y`, for the rows `centred + mean`."""

    centred: Tensor
    mean: Tensor
    typical: float = 0.0

    def between(self, left: Points, right: Points) -> tuple[Tensor, Tensor]:
        return backend.matmul(left.rows, right.rows, transpose_b=True), 1.0

    def with_itself(self, points: Points) -> Tensor:
        return points.norms

    def gradient(self, rows: Tensor, sums: Tensor, products: Tensor) -> Tensor:
        return 2 * products

    def gradient_with_itself(self, rows: Tensor, weight: Tensor) -> Tensor:
        return 2 * weight[:, None] * rows


Term = RadialTerm | LinearTerm
