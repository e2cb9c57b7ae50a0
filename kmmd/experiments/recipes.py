"""Recipes as checked, frozen data, and the `--config` file that overrides them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self, dataclass_transform

import pydantic
from pydantic import BeforeValidator, Field

from kmmd import kernels
from kmmd.layers import MMDRegularization
from kmmd.support import files
from kmmd.support.version import FORMAT

#: JSON's 1e3 is a float, and its lists are no tuples.
_Integer = Annotated[
    int, BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)
]
_Tuple = BeforeValidator(lambda x: tuple(x) if isinstance(x, list) else x)

Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[_Integer, Field(ge=1, le=10**7)]
Whole = Annotated[_Integer, Field(ge=0, le=10**7)]
Width = Annotated[_Integer, Field(ge=1, le=8192)]
Sizes = Annotated[tuple[Width, ...], Field(max_length=8), _Tuple]


@dataclass_transform(frozen_default=True)
def settings(cls: type) -> Any:
    """Makes a class a frozen dataclass whose fields pydantic checks."""
    config = pydantic.ConfigDict(strict=True, allow_inf_nan=False, validate_default=True)
    return pydantic.dataclasses.dataclass(cls, frozen=True, config=config)


@settings
class Recipe:
    """The Gaussian kernel, which every experiment has.

    A method that is tuned by itself has settings `METHOD_NAME`, which take the place of `NAME`.
    Their default is None, with which the method shares `NAME`.
    """

    #: The methods that have settings of their own.
    TUNED_APART: ClassVar[tuple[str, ...]] = ("plain",)

    #: The widest bandwidth: with `relative`, in units of the batch's root mean square distance.
    bandwidth: Positive = 1.0
    relative: bool = True
    #: The number of bandwidths. Each has half the square of the one before.
    ladder: Annotated[_Integer, Field(ge=1, le=16)] = 1

    def with_settings(self, **changes: Any) -> Self:
        known = [field.name for field in dataclasses.fields(self)]
        if unknown := [name for name in changes if name not in known]:
            raise ValueError(f"{unknown[0]!r} is not a setting. The settings: {', '.join(known)}")
        # A setting that is given holds for every method that is not given its own.
        shared: dict[str, Any] = {
            own: None
            for method in self.TUNED_APART
            for name, own in self._own_names(method).items()
            if name in changes
        }
        try:
            return dataclasses.replace(self, **{**shared, **changes})
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            rule = first["msg"].partition("should ")[2].replace("a valid integer", "a whole number")
            raise ValueError(
                f"`{first['loc'][0]}` must {rule}. Received: {first['input']!r}"
            ) from None

    def for_method(self, method: str) -> Self:
        """The recipe with the method's own settings in place of the shared ones."""
        own = {name: getattr(self, key) for name, key in self._own_names(method).items()}
        return self.with_settings(**{name: v for name, v in own.items() if v is not None})

    def _own_names(self, method: str) -> dict[str, str]:
        """For each setting that the method may have its own value of, the name of that value."""
        defaults = vars(type(self)()) if method in self.TUNED_APART else {}
        names = {name: f"{method}_{name}" for name in defaults}
        return {name: own for name, own in names.items() if defaults.get(own, 0) is None}

    def kernel(self) -> kernels.Gaussian:
        widths = [self.bandwidth * 2 ** (-step / 2) for step in range(self.ladder)]
        return kernels.Gaussian(scale=widths) if self.relative else kernels.Gaussian(widths)

    def penalty(self, weight: float, **options: Any) -> MMDRegularization:
        return MMDRegularization(weight, **{"kernel": self.kernel(), "name": "mmd", **options})


#: What `best.json` and `metrics.json` hold.
_HEADER_KEYS = (
    *("format", "experiment", "recipe", "config", "trial", "notes"),
    *("protocol", "seeds", "data", "versions", "warnings", "seconds", "methods"),
    "settings_chosen",
)


class Overrides(NamedTuple):
    """What `--config` holds."""

    recipe: str | None = None  # that it is for, if it says
    changes: Mapping[str, Any] = {}
    from_run: bool = False  # whether kmmd wrote it, with every setting that it then had


def read_config(path: Path, experiment: str) -> Overrides:
    """The file is a `best.json`, a `metrics.json`, or a plain object of settings."""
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
    if stray := [name for name in header if name not in _HEADER_KEYS]:
        raise ValueError(f'{path} has {stray[0]!r} beside "config". Settings go inside "config".')
    changes = {name.strip().lower(): value for name, value in header["config"].items()}
    from_run = "experiment" in header and ("trial" in header or "versions" in header)
    return Overrides(header.get("recipe"), changes, from_run)
