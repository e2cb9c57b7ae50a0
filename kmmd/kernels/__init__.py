"""Kernels. A radial kernel is a profile of `u = d² / bandwidth²`, with Euclidean `d`."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import stats

from kmmd.backend import Tensor, backend
from kmmd.kernels import distances, matrices
from kmmd.kernels.distances import Points
from kmmd.support import checks
from kmmd.support.fingerprints import fingerprint
from kmmd.support.registry import register

Bandwidth = str | float | Sequence[float]


class Kernel:
    """Base of all kernels. They add (`a + b`) and scale (`0.5 * a`)."""

    __array_ufunc__ = None  # so that a NumPy scalar times a kernel reaches `__rmul__`

    def terms(self) -> list[tuple[float, "Kernel"]]:
        """The kernel as a weighted sum of linear and radial kernels.

        Returns:
            A weight and a kernel for each term.
        """
        return [(1.0, self)]

    def __call__(self, x: Any, y: Any = None) -> Tensor:
        """The dense matrix of the kernel between each row of `x` and each row of `y`, or of `x`.

        An automatic bandwidth comes from both samples with equal say, as in `kmmd.mmd`. The matrix
        is made of ordinary operations, so it has derivatives of every order.

        >>> np.asarray(kmmd.kernels.Gaussian(2.0)([0.0, 2.0], [0.0]), float).round(4).tolist()
        [[1.0], [0.3679]]

        Args:
            x: An array, a frame or a tensor with one sample in each row.
            y: Rows with the same features. By default they are those of `x`.

        Returns:
            A tensor with a row for each row of `x`, and a column for each row of `y`.

        Raises:
            ValueError: If a sample is empty or holds no numbers, or the widths differ.
        """
        both = matrices.matching({"x": x, "y": x if y is None else y})
        return sum(weight * term.dense(*both) for weight, term in self.terms())

    def dense(self, x: matrices.Matrix, y: matrices.Matrix) -> Tensor:
        """The matrix of one term."""
        raise NotImplementedError(f"{type(self).__name__} must be a subclass of Radial.")

    def __add__(self, other: "Kernel") -> "Kernel":
        if not isinstance(other, Kernel):
            return NotImplemented
        weights, kernels = zip(*self.terms(), *other.terms(), strict=True)
        return Sum(kernels, weights)

    def __radd__(self, other: int) -> "Kernel":
        return self if other == 0 else NotImplemented  # `sum` starts from 0

    def __mul__(self, factor: float) -> "Kernel":
        return Sum([self], [checks.number("factor", factor)])

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Kernel":
        return self * (1 / checks.number("divisor", divisor))

    def get_config(self) -> dict[str, Any]:
        """The arguments of `__init__`, each read from the attribute of the same name."""
        names = [
            name
            for cls in type(self).__mro__[:-1]
            if "__init__" in vars(cls)
            for name in inspect.getfullargspec(cls).args[1:]
        ]
        spec = inspect.getfullargspec(type(self))
        own = [*spec.args[1:], *spec.kwonlyargs]
        return {name: getattr(self, name) for name in ([*own, *names] if spec.varkw else own)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Kernel":
        """The kernel that `get_config` described.

        Args:
            config: The arguments of `__init__`.

        Returns:
            A new kernel.
        """
        return cls(**config)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and fingerprint(vars(self)) == fingerprint(vars(other))

    def __hash__(self) -> int:
        return hash((type(self), fingerprint(vars(self))))


@register
class Sum(Kernel):
    """A weighted sum of kernels, as `+` and `*` make it.

    Args:
        kernels: Names or instances.
        weights: A number above 0 for each.

    Raises:
        ValueError: If there is no kernel, a name is unknown, or a weight is missing or not above 0.
    """

    def __init__(self, kernels: Sequence["Kernel | str"], weights: Sequence[float]) -> None:
        self.kernels = [get(kernel) for kernel in kernels]
        self.weights = [checks.number("weights", weight) for weight in weights]
        if not self.kernels or len(self.kernels) != len(self.weights):
            raise ValueError(
                "`Sum` needs at least one kernel and a weight for each. "
                f"Received: {len(self.kernels)} kernels and {len(self.weights)} weights"
            )

    def terms(self) -> list[tuple[float, Kernel]]:
        return [
            (outer * inner, term)
            for outer, kernel in zip(self.weights, self.kernels, strict=True)
            for inner, term in kernel.terms()
        ]

    def get_config(self) -> dict[str, Any]:
        return {"kernels": [serialize(k) for k in self.kernels], "weights": self.weights}


@register
class Linear(Kernel):
    """`x · y`, which compares means only and takes O(N d)."""

    def __init__(self) -> None:
        pass

    def dense(self, x: matrices.Matrix, y: matrices.Matrix) -> Tensor:
        return backend.differentiable_matmul(x.values, ops.transpose(y.values))


def _one_or_more(name: str, value: Any) -> float | list[float]:
    if np.ndim(value) == 0:
        return checks.number(name, value)
    if not len(value):
        raise ValueError(f"`{name}` must hold at least one number. Received: {value!r}")
    return [checks.number(name, entry) for entry in value]


class Radial(Kernel):
    """A kernel of the distance alone. A subclass defines `profile`, in `keras.ops`.

    Args:
        bandwidth: A number; a list, for the mean of those kernels; `"auto"`, the root mean square
            distance between the batch's rows; or `"median"`, their median distance.
        scale: A factor on `"auto"` or `"median"`, or a list of factors.

    Raises:
        ValueError: If a bandwidth or a scale is not above 0, or `scale` comes with a fixed
            bandwidth.
    """

    #: Whether the profile has a finite slope at 0. If not, coincident rows get no gradient.
    smooth = False
    #: The factors on `"auto"` where `scale` is not given.
    default_scale: float | Sequence[float] = 1.0
    #: All bandwidths are divided by this. The engine sets it to a tensor, on its own copy.
    narrowing: Tensor = 1.0

    def __init__(
        self, bandwidth: Bandwidth = "auto", scale: float | Sequence[float] | None = None
    ) -> None:
        self.bandwidth: str | float | list[float]
        self.scale: float | list[float] | None = None
        if isinstance(bandwidth, str):
            self.bandwidth = checks.choice("bandwidth", bandwidth, ("auto", "median"))
            default = self.default_scale if self.bandwidth == "auto" else 1.0
            self.scale = _one_or_more("scale", default if scale is None else scale)
        elif scale is None:
            self.bandwidth = _one_or_more("bandwidth", bandwidth)
        else:
            raise ValueError(
                '`scale` goes with bandwidth="auto" or "median". '
                f"Received: bandwidth={bandwidth!r}, scale={scale!r}"
            )

    def profile(self, u: Tensor) -> Tensor:
        """The kernel at `u = d² / bandwidth²`, entry by entry.

        Args:
            u: Squared distances over the squared bandwidth.

        Returns:
            A tensor of the same shape.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `profile(self, u)`.")

    def slope(self, u: Tensor) -> Tensor:
        """The profile's derivative. Unless a subclass gives it, autodiff finds it.

        Args:
            u: Squared distances over the squared bandwidth.

        Returns:
            A tensor of the same shape.
        """
        return backend.vjp(lambda u: (self.profile(u), None), u)[0](ops.ones_like(u))

    def precisions(self, quantiles: np.ndarray) -> np.ndarray:
        """Quantiles of the `t` for which the profile is the mean of `exp(-t u)`.

        Args:
            quantiles: Numbers between 0 and 1.

        Returns:
            The `t` at each, from which `Fourier` makes its frequencies.

        Raises:
            ValueError: If the kernel is no such mean, or the subclass does not define it.
        """
        raise ValueError(
            f'estimator="fourier" needs the spectrum of the kernel, and {type(self).__name__} '
            'has none. Use estimator="block".'
        )

    @property
    def widths(self) -> list[float]:
        """The bandwidths, or the factors on the batch's own, widest first."""
        return sorted(np.atleast_1d(self.scale or self.bandwidth).tolist(), reverse=True)

    @property
    def rates(self) -> list[float]:
        """Each bandwidth's `u` over the widest one's."""
        return [(self.widths[0] / width) ** 2 for width in self.widths]

    def mixture(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Value and slope of the mean over bandwidths, with `u` in units of the widest."""
        share = 1 / len(self.rates)
        value = sum(self.profile(rate * u) for rate in self.rates)
        slope = sum(rate * self.slope(rate * u) for rate in self.rates)
        return share * value, share * slope

    def value_and_slope(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """`mixture`, with both results finite at a distance of 0."""
        if self.smooth:
            return self.mixture(u)
        value, slope = self.mixture(ops.where(u == 0, 1, u))
        at_zero = self.profile(ops.zeros((), ops.dtype(u)))
        return ops.where(u == 0, at_zero, value), ops.where(u == 0, 0, slope)

    def inverse_bandwidth(self, centred: Tensor, share: Tensor) -> Tensor:
        """One over the widest bandwidth, for rows that count by `share`."""
        if self.scale is None:
            return ops.convert_to_tensor(1 / self.widths[0], ops.dtype(centred)) * self.narrowing
        measure = distances.median_square_distance
        if self.bandwidth == "auto":
            measure = distances.mean_square_distance
        return distances.inverse_root(measure(centred, share)) * self.narrowing / self.widths[0]

    def dense(self, x: matrices.Matrix, y: matrices.Matrix) -> Tensor:
        ones = [ops.ones_like(sample.values[:, 0]) for sample in (x, y)]
        share = ops.concatenate([part / (2 * ops.sum(part)) for part in ones])
        offsets = matrices.stacked([x, y]).less_row(0)
        centred = offsets - ops.sum(share[:, None] * offsets, axis=0)
        scaled, border = centred * self.inverse_bandwidth(centred, share), ops.shape(x.values)[0]
        a, b = Points.of(scaled[:border]), Points.of(scaled[border:])
        products = backend.differentiable_matmul(a.rows, ops.transpose(b.rows))
        u = distances.squared_distances(a, b, snap=not self.smooth, products=products)
        singular = (u == 0) & (not self.smooth)
        values = [self.profile(rate * ops.where(singular, 1, u)) for rate in self.rates]
        at_zero = self.profile(ops.zeros((), ops.dtype(u)))
        return ops.where(singular, at_zero, sum(values) / len(values))


@register
class Gaussian(Radial):
    """`exp(-d² / bandwidth²)`. Bandwidths whose squares halve share one `exp`.

    Args:
        bandwidth: A number; a list, for the mean of those kernels; `"auto"`, the root mean square
            distance between the batch's rows; or `"median"`, their median distance.
        scale: A factor on `"auto"` or `"median"`, or a list of factors. For `"auto"` the default is
            five factors from 1 to 1/4.

    Raises:
        ValueError: If a bandwidth or a scale is not above 0, or `scale` comes with a fixed
            bandwidth.
    """

    smooth = True
    default_scale = tuple(2 ** (-step / 2) for step in range(5))

    def profile(self, u: Tensor) -> Tensor:
        return ops.exp(-u)

    def precisions(self, quantiles: np.ndarray) -> np.ndarray:
        return np.ones_like(quantiles)

    def mixture(self, u: Tensor) -> tuple[Tensor, Tensor]:
        if distances.needs_light_steps(u.shape):
            rates = np.reshape(self.rates, [-1] + [1] * len(u.shape))
            values = ops.unstack(ops.exp(ops.convert_to_tensor(-rates, ops.dtype(u)) * u))
        else:
            values = self._by_squaring(u)
        share = 1 / len(values)
        slope = sum(rate * value for rate, value in zip(self.rates, values, strict=True))
        return share * sum(values), -share * slope

    def _by_squaring(self, u: Tensor) -> list[Tensor]:
        """The profile at each bandwidth, from as few calls of `exp` as can be."""
        values: list[Tensor] = []
        root = previous = math.nan
        for rate in self.rates:
            halvings = math.log2(rate / previous)
            # Each squaring doubles the rounding error, so a long ladder starts afresh.
            if rate <= 300 * root and abs(halvings - round(halvings)) < 1e-9:
                value = values[-1]
                for _ in range(round(halvings)):
                    value = value * value
            else:
                # The `minimum` keeps XLA from rewriting exp(a) * exp(a) as a second exp.
                root, value = rate, ops.minimum(ops.exp(-rate * u), 1)
            values.append(value)
            previous = rate
        return values


@register
class Laplacian(Radial):
    """`exp(-d / bandwidth)`.

    Args:
        bandwidth: A number; a list, for the mean of those kernels; `"auto"`, the root mean square
            distance between the batch's rows; or `"median"`, their median distance.
        scale: A factor on `"auto"` or `"median"`, or a list of factors.

    Raises:
        ValueError: If a bandwidth or a scale is not above 0, or `scale` comes with a fixed
            bandwidth.
    """

    def profile(self, u: Tensor) -> Tensor:
        return ops.exp(-ops.sqrt(u))

    def precisions(self, quantiles: np.ndarray) -> np.ndarray:
        return 0.5 / stats.chi2.ppf(quantiles, 1)


@register
class InverseMultiquadric(Radial):
    """`(1 + d² / bandwidth²) ** -0.5`.

    Args:
        bandwidth: A number; a list, for the mean of those kernels; `"auto"`, the root mean square
            distance between the batch's rows; or `"median"`, their median distance.
        scale: A factor on `"auto"` or `"median"`, or a list of factors.

    Raises:
        ValueError: If a bandwidth or a scale is not above 0, or `scale` comes with a fixed
            bandwidth.
    """

    smooth = True

    def profile(self, u: Tensor) -> Tensor:
        return ops.rsqrt(1 + u)

    def precisions(self, quantiles: np.ndarray) -> np.ndarray:
        return stats.gamma.ppf(quantiles, 0.5)


@register
class RationalQuadratic(Radial):
    """`(1 + d² / (alpha bandwidth²)) ** -alpha`, which nears `Gaussian` as `alpha` grows.

    Args:
        bandwidth: A number; a list, for the mean of those kernels; `"auto"`, the root mean square
            distance between the batch's rows; or `"median"`, their median distance.
        alpha: A number above 0. The smaller it is, the heavier the tail.
        scale: A factor on `"auto"` or `"median"`, or a list of factors.

    Raises:
        ValueError: If `alpha`, a bandwidth or a scale is not above 0, or `scale` comes with a fixed
            bandwidth.
    """

    smooth = True

    def __init__(
        self,
        bandwidth: Bandwidth = "auto",
        alpha: float = 1.0,
        scale: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__(bandwidth, scale)
        self.alpha = checks.number("alpha", alpha)

    def profile(self, u: Tensor) -> Tensor:
        if self.alpha == 1:
            return 1 / (1 + u)
        return ops.exp(-self.alpha * ops.log1p(u / self.alpha))

    def slope(self, u: Tensor) -> Tensor:
        return -self.profile(u) * (1 / (1 + u / self.alpha))

    def precisions(self, quantiles: np.ndarray) -> np.ndarray:
        return stats.gamma.ppf(quantiles, self.alpha) / self.alpha


@register
class Matern(Radial):
    """The Matérn kernel of smoothness `nu` (0.5, 1.5 or 2.5) and length scale `bandwidth`.

    Args:
        bandwidth: A number; a list, for the mean of those kernels; `"auto"`, the root mean square
            distance between the batch's rows; or `"median"`, their median distance.
        nu: The smoothness. With 0.5 it is `Laplacian`.
        scale: A factor on `"auto"` or `"median"`, or a list of factors.

    Raises:
        ValueError: If `nu` is none of the three, a bandwidth or a scale is not above 0, or `scale`
            comes with a fixed bandwidth.
    """

    def __init__(
        self,
        bandwidth: Bandwidth = "auto",
        nu: float = 1.5,
        scale: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__(bandwidth, scale)
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"`nu` must be 0.5, 1.5 or 2.5. Received: {nu!r}")
        self.nu = float(nu)

    def profile(self, u: Tensor) -> Tensor:
        r = ops.sqrt(2 * self.nu * u)
        return {0.5: 1.0, 1.5: 1 + r, 2.5: 1 + r + r * r / 3}[self.nu] * ops.exp(-r)

    def slope(self, u: Tensor) -> Tensor:
        # Autodiff would subtract two nearly equal terms at small distances.
        r = ops.sqrt(2 * self.nu * u)
        return -self.nu * {0.5: 1 / r, 1.5: 1.0, 2.5: (1 + r) / 3}[self.nu] * ops.exp(-r)

    def precisions(self, quantiles: np.ndarray) -> np.ndarray:
        return self.nu / stats.chi2.ppf(quantiles, 2 * self.nu)


@register
class Energy(Radial):
    """`-d / bandwidth`. With the default bandwidth of 1, `mmd` is the energy distance.

    Args:
        bandwidth: A number; a list, for the mean of those kernels; `"auto"`, the root mean square
            distance between the batch's rows; or `"median"`, their median distance.
        scale: A factor on `"auto"` or `"median"`, or a list of factors.

    Raises:
        ValueError: If a bandwidth or a scale is not above 0, or `scale` comes with a fixed
            bandwidth.
    """

    def __init__(
        self, bandwidth: Bandwidth = 1.0, scale: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(bandwidth, scale)

    def profile(self, u: Tensor) -> Tensor:
        return -ops.sqrt(u)


_BY_NAME: dict[str, type[Kernel]] = {
    "gaussian": Gaussian,
    "linear": Linear,
    "laplacian": Laplacian,
    "inverse_multiquadric": InverseMultiquadric,
    "rational_quadratic": RationalQuadratic,
    "matern": Matern,
    "energy": Energy,
}


def get(kernel: Kernel | str | dict[str, Any]) -> Kernel:
    """The kernel for a name, an instance or a saved configuration.

    >>> kmmd.kernels.get("Laplacian")
    Laplacian(scale=1.0, bandwidth='auto')

    Args:
        kernel: `"gaussian"`, `"linear"`, `"laplacian"`, `"inverse_multiquadric"`,
            `"rational_quadratic"`, `"matern"` or `"energy"`; a `Kernel`; or a result of
            `serialize`.

    Returns:
        The kernel. A name gives its defaults, and an instance is returned as it is.

    Raises:
        ValueError: If the name is unknown.
    """
    if isinstance(kernel, dict):
        kernel = keras.saving.deserialize_keras_object(kernel)
    if isinstance(kernel, Kernel):
        return kernel
    return _BY_NAME[checks.choice("kernel", kernel, _BY_NAME)]()


def for_views(kernel: "Kernel | str | Sequence[Kernel | str]", views: int) -> tuple[Kernel, ...]:
    """A kernel for each of `views`, from one for all of them or from a list.

    Args:
        kernel: A name or an instance, or a list of them.
        views: The number of views.

    Returns:
        That many kernels.

    Raises:
        ValueError: If a name is unknown, or the list has another length.
    """
    if not isinstance(kernel, list | tuple):
        return (get(kernel),) * views  # type: ignore[arg-type]
    if len(kernel) != views:
        raise ValueError(
            f"`kernel` must be one kernel, or a list with one for each of the {views} views. "
            f"Received: {len(kernel)}"
        )
    return tuple(map(get, kernel))


def serialize(kernel: Kernel) -> dict[str, Any]:
    """What a saved file holds of a kernel.

    Args:
        kernel: An instance.

    Returns:
        Its class and its arguments in Keras's format, which `get` reads.
    """
    return keras.saving.serialize_keras_object(kernel)


def has_fixed_bandwidth(kernel: Kernel) -> bool:
    """Whether features of the wrong scale can put the kernel out of reach.

    Args:
        kernel: An instance.

    Returns:
        True if any of its terms has a number for a bandwidth.
    """
    return any(isinstance(term, Radial) and term.scale is None for _, term in kernel.terms())
