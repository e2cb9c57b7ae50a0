"""Recipes as checked, frozen data, and the `--config` file that overrides them."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Any, Self, get_type_hints

from kmmd import checks, files, kernels
from kmmd.layers import MMDRegularization

#: The version of `metrics.json`, `best.json` and the tuner's folder.
FORMAT = 1


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"`{name}` must be true or false. Received: {value!r}")
    return value


def _sizes(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or len(value) > 8:
        raise ValueError(f"`{name}` must be a list of up to 8 layer sizes. Received: {value!r}")
    return tuple(checks.count(name, size, most=8192) for size in value)


Positive = Annotated[float, checks.number]
Amount = Annotated[float, functools.partial(checks.number, zero=True)]
Rate = Annotated[float, checks.rate]
Count = Annotated[int, functools.partial(checks.count, most=10**7)]
Whole = Annotated[int, functools.partial(checks.count, least=0, most=10**7)]
Width = Annotated[int, functools.partial(checks.count, most=8192)]
Flag = Annotated[bool, _flag]
Sizes = Annotated[tuple[int, ...], _sizes]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The Gaussian kernel, which every experiment has."""

    #: The widest bandwidth: with `relative`, in units of the batch's root mean square distance.
    bandwidth: Positive = 1.0
    relative: Flag = True
    #: The number of bandwidths. Each has half the square of the one before.
    ladder: Annotated[int, functools.partial(checks.count, most=16)] = 1

    def __post_init__(self) -> None:
        for name, hint in get_type_hints(type(self), include_extras=True).items():
            object.__setattr__(self, name, hint.__metadata__[0](name, getattr(self, name)))

    def but(self, **changes: Any) -> Self:
        known = [field.name for field in dataclasses.fields(self)]
        if unknown := [name for name in changes if name not in known]:
            raise ValueError(f"{unknown[0]!r} is not a setting. The settings: {', '.join(known)}")
        return dataclasses.replace(self, **changes)

    def kernel(self) -> kernels.Gaussian:
        widths = [self.bandwidth * 2 ** (-step / 2) for step in range(self.ladder)]
        return kernels.Gaussian(scale=widths) if self.relative else kernels.Gaussian(widths)

    def penalty(self, weight: float, **options: Any) -> MMDRegularization:
        return MMDRegularization(weight, **{"kernel": self.kernel(), "name": "mmd", **options})


def read_config(path: Path, experiment: str) -> tuple[str | None, dict[str, Any]]:
    """The recipe that a file is for, if it says, and its settings.

    The file is a `best.json`, a `metrics.json`, or a plain object of settings.
    """
    if path.stat().st_size > 2**24:
        raise ValueError(f"{path} is over the limit of 16 MiB for a configuration.")
    content = files.read_json(path)
    header = content if isinstance(content, dict) and "config" in content else {"config": content}
    if not isinstance(header["config"], dict):
        raise ValueError(f'{path} must hold an object of settings, such as {{"weight": 1.0}}.')
    if header.get("format", FORMAT) != FORMAT:
        raise ValueError(f"{path} has format {header['format']!r}. Upgrade kmmd to read it.")
    if header.get("experiment", experiment) != experiment:
        raise ValueError(f"{path} is for the experiment {header['experiment']}, not {experiment}.")
    settings = {name.strip().lower(): value for name, value in header["config"].items()}
    return header.get("recipe"), settings
