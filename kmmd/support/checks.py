"""Checks of options and arrays, with messages that name the argument."""

import math
import numbers
from typing import Any

import numpy as np


def number(name: str, value: Any, *, zero: bool = False) -> float:
    """`value` as a float, which must be finite and above 0, or may be 0 with `zero`."""
    if hasattr(value, "__array__") and np.ndim(value) == 0:
        value = np.asarray(value).item()
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and math.isfinite(value) and (value > 0 or (zero and value == 0))):
        bound = "of 0 or more" if zero else "above 0"
        raise ValueError(f"`{name}` must be a finite number {bound}. Received: {value!r}")
    return float(value)


def count(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and least <= value <= most):
        span = f"of {least} or more" if most == 2**31 - 1 else f"from {least} to {most:,}"
        raise ValueError(f"`{name}` must be a whole number {span}. Received: {value!r}")
    return int(value)


def rate(name: str, value: Any) -> float:
    if number(name, value, zero=True) >= 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1. Received: {value!r}")
    return float(value)


def share(name: str, value: Any) -> float:
    if number(name, value) > 1:
        raise ValueError(f"`{name}` must be above 0 and at most 1. Received: {value!r}")
    return float(value)


def choice(name: str, value: Any, options: Any) -> str:
    """The option that `value` names, in any letter case."""
    if not isinstance(value, str) or value.strip().lower() not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(options)}. Received: {value!r}")
    return value.strip().lower()


def every_row(name: str, good: np.ndarray, expected: str, values: np.ndarray) -> None:
    """Raise for the first entry of `values` that `good` does not mark."""
    if not good.all():
        first = np.unravel_index(np.argmin(good), good.shape)
        raise ValueError(
            f"`{name}` must hold {expected}. Received: {values[first]} in row {first[0]}"
        )


def numeric(name: str, values: Any) -> np.ndarray:
    """`values` as an array of real numbers."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0, 0]
        raise ValueError(
            f"`{name}` must have no masked entries. Received: one in row {row}. Fill them, or "
            "leave their rows out."
        )
    try:
        array = np.asarray(values)
        return array.astype(float) if array.dtype.kind in "OUST" else array
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must be a dense array of numbers. {error}") from None


def has_rows(name: str, shape: tuple[int | None, ...]) -> None:
    if not shape or 0 in shape:
        raise ValueError(
            f"`{name}` must have at least one row and one feature. Received: shape {shape}"
        )


def same_rows(name: str, received: int | None, expected: int | None) -> None:
    if None not in (received, expected) and received != expected:
        raise ValueError(
            f"`{name}` must have one entry for each of the {expected} rows. Received: {received}"
        )


def same_width(names: tuple[str, ...], first: int | None, second: int | None) -> None:
    if None not in (first, second) and first != second:
        raise ValueError(
            f"`{names[1]}` must have {first} features in a row, as `{names[0]}` has. "
            f"Received: {second}"
        )


def has_not_diverged(values: Any) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError("Training diverged. Lower the learning rate or the weight.")


def matched_columns(named: dict[str, Any]) -> dict[str, Any]:
    """Two frames with the same column names, in the first one's order. All else is unchanged."""
    if len(named) != 2 or not all(hasattr(x, "columns") for x in named.values()):
        return named
    (first_name, first), (second_name, second) = named.items()
    ours, theirs = list(first.columns), list(second.columns)
    if ours == theirs or not set(ours) & set(theirs):
        return named
    if set(ours) == set(theirs) and len(set(ours)) == len(ours) == len(theirs):
        return {first_name: first, second_name: second[ours]}
    if any(a != b and a in theirs for a, b in zip(ours, theirs, strict=False)):
        raise ValueError(
            f"`{second_name}` must have the columns of `{first_name}`, {ours[:20]}. "
            f"Received: {theirs[:20]}. To compare them by position, pass arrays."
        )
    return named
