"""Features with a planted leak, and features with none. Each case takes a random generator."""

from collections.abc import Callable
from typing import Any

import numpy as np

Random = np.random.Generator
#: Features and groups. Group 1 is the one that the leak exposes.
Case = tuple[np.ndarray, np.ndarray]
PLANTED: dict[str, Callable[[Random], Case]] = {}


def noise(random: Random, rows: int = 2000, width: int = 66, share: float = 0.5) -> Case:
    return random.normal(size=(rows, width)), (random.random(rows) < share).astype(int)


def in_first_column(name: str, column: Callable[..., Any], **shape: Any) -> None:
    """`column(z, g, random)` takes the place of the first of many normal columns."""

    def case(random: Random) -> Case:
        z, g = noise(random, **shape)
        z[:, 0] = column(z[:, 0], g, random)
        return z, g

    PLANTED[name] = case


def in_rule(name: str, rule: Callable[[np.ndarray], np.ndarray], width: int) -> None:
    """The group is a function of normal features."""

    def case(random: Random) -> Case:
        z = random.normal(size=(2000, width))
        return z, rule(z).astype(int)

    PLANTED[name] = case


def planted(function: Callable[[Random], Case]) -> None:
    PLANTED[str(function.__doc__)] = function


def spoilt(value: float, cells: int) -> Callable[..., np.ndarray]:
    return lambda z, g, _: np.where(np.arange(len(z)) < cells, value, z + 6 * g)


in_first_column("Shift, with one cell of 9999", spoilt(9999, 1), rows=600, width=8)
in_first_column("Shift, with 12 cells of -999", spoilt(-999, 12), rows=600, width=8)
in_first_column("Shift, with 60% of cells -999", spoilt(-999, 1200), width=8)
in_first_column("Heavy tails", lambda z, g, _: np.exp(4 * z + 8 * g))
in_first_column("One column ten times wider", lambda z, g, _: z * (1 + 9 * g))
in_first_column("One column ±1 in one group", lambda z, g, _: np.where(g, np.sign(z), z))
in_first_column(
    "Cauchy noise, shifted", lambda z, g, r: r.standard_cauchy(len(z)) + 2 * g, width=20
)
in_first_column("Shift at a scale of 1e-6", lambda z, g, _: 1e-6 * (z + 1.5 * g), width=20)
in_first_column("Shift on top of 1.7e9", lambda z, g, _: 1.7e9 + 10 * (z + 1.5 * g), width=20)
in_first_column("Rounded in one group", lambda z, g, _: np.where(g, z.round(), z), width=10)
in_first_column(
    "Skewed, with equal moments",
    lambda z, g, r: np.where(g, r.exponential(size=len(z)) - 1, z),
    width=10,
)
in_first_column(
    "A quarter of one group stands out",
    lambda z, g, r: z + 8 * g * (r.random(len(z)) < 0.25),
    width=20,
)
in_first_column(
    "A group of 3%, shifted", lambda z, g, _: z + 2 * g, rows=4000, width=10, share=0.03
)
in_first_column(
    "More often exactly 0", lambda z, g, r: z * (r.random(len(z)) > 0.2 + 0.3 * g), width=20
)
in_rule("XOR of two signs", lambda z: z[:, 0] * z[:, 1] > 0, 66)
in_rule("Parity of three signs", lambda z: z[:, :3].prod(axis=1) > 0, 6)
in_rule("Inside a sphere", lambda z: np.square(z).sum(axis=1) < 9.34, 10)
in_rule("Stripes along a diagonal", lambda z: np.sin(1.5 * z.sum(axis=1)) > 0, 4)
in_rule("Checkerboard", lambda z: np.floor(2 * z).sum(axis=1) % 2, 2)
in_rule("Spiral", lambda z: np.sin(np.arctan2(*z.T) + 6 * np.hypot(*z.T)) > 0, 2)


@planted
def _exposed(random: Random) -> Case:
    """One of 20 groups shifted by 12"""
    z, g = random.normal(size=(2000, 8)), random.integers(0, 20, 2000)
    z[:, 0] += 12 * (g == 1)
    return z, g


@planted
def _narrow(random: Random) -> Case:
    """One of 5 groups narrower"""
    z, g = random.normal(size=(2000, 10)), random.integers(0, 5, 2000)
    return z * np.where(g == 1, 0.7, 1)[:, None], g


@planted
def _faint(random: Random) -> Case:
    """A faint shift in every column"""
    z, g = noise(random)
    return z + 0.09 * g[:, None], g


@planted
def _correlated(random: Random) -> Case:
    """Correlated in one group"""
    z, g = noise(random, width=12)
    z[:, 1] = np.where(g, 0.9 * z[:, 0] + 0.19**0.5 * z[:, 1], z[:, 1])
    return z, g


@planted
def _difference(random: Random) -> Case:
    """In the small difference of two columns"""
    z, g = noise(random, width=12)
    z[:, 1] = z[:, 0] + 0.01 * (z[:, 1] + 2 * g)
    return z, g


@planted
def _rotated(random: Random) -> Case:
    """XOR, rotated through 16 columns"""
    z = random.normal(size=(2000, 16))
    return z @ np.linalg.qr(random.normal(size=(16, 16)))[0], (z[:, 0] * z[:, 1] > 0).astype(int)


@planted
def _codes(random: Random) -> Case:
    """64 discrete codes, each with its own mix"""
    codes = random.integers(0, 8, (2000, 2))
    return codes, (random.random(2000) < random.random((8, 8))[tuple(codes.T)]).astype(int)


@planted
def _relu(random: Random) -> Case:
    """A random ReLU layer over a shift"""
    z, g = noise(random, width=10)
    return np.maximum((z + 0.4 * g[:, None]) @ random.normal(size=(10, 40)) - 2, 0), g


def unrelated(rows: int, width: int, shares: list[float], levels: int = 0) -> Callable[..., Any]:
    """Arguments for an audit of normal features, or of whole numbers below `levels`."""

    def case(random: Random) -> dict[str, Any]:
        z = (
            random.integers(0, levels, (rows, width))
            if levels
            else random.normal(size=(rows, width))
        )
        return {"features": z, "groups": random.choice(len(shares), rows, p=shares)}

    return case


def _two_nuisances(random: Random) -> dict[str, Any]:
    groups = {"sex": random.integers(0, 2, 200), "age": random.normal(size=200)}
    return {"features": random.normal(size=(200, 3)), "groups": groups}


def _label_shift(random: Random) -> dict[str, Any]:
    labels = random.integers(0, 2, 300)
    groups = random.random(300) < 0.3 + 0.4 * labels
    return {
        "features": random.normal(size=(300, 3)) + labels[:, None],
        "groups": groups,
        "labels": labels,
    }


def _patients(random: Random) -> dict[str, Any]:
    units = np.repeat(np.arange(50), 4)
    z = random.normal(size=(50, 4))[units] + 0.3 * random.normal(size=(200, 4))
    return {"features": z, "groups": random.integers(0, 2, 50)[units], "units": units}


#: With the number of audits of each, which add up to 1000.
WITHOUT_LEAK = {
    "60 × 3, two groups": (unrelated(60, 3, [0.5, 0.5]), 400),
    "200 × 8, two groups": (unrelated(200, 8, [0.5, 0.5]), 200),
    "300 × 4, a group of 4%": (unrelated(300, 4, [0.96, 0.04]), 100),
    "200 × 4, five groups": (unrelated(200, 4, [0.4, 0.3, 0.15, 0.1, 0.05]), 50),
    "300 rows of 16 codes": (unrelated(300, 2, [0.7, 0.3], levels=4), 150),
    "200 × 4, four rows for each unit": (_patients, 50),
    "200 × 3, two nuisances, one continuous": (_two_nuisances, 18),
    "300 × 3, within classes under label shift": (_label_shift, 18),
    "3000 × 8, a group of 5%": (unrelated(3000, 8, [0.95, 0.05]), 10),
    "20,000 rows of 16 codes": (unrelated(20_000, 2, [0.5, 0.5], levels=4), 2),
    "20,000 × 8, two groups": (unrelated(20_000, 8, [0.5, 0.5]), 2),
}
