"""Kernels taken apart into a shape and a width, so that another bandwidth compiles nothing."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

from kmmd import kernels
from kmmd.backend import Tensor
from kmmd.kernels import Kernel, Radial, Sum


class Separated(NamedTuple):
    shape: Kernel  # a copy, in which each term's widest bandwidth is 1
    narrowings: list[float]  # for each term, 1 over its widest bandwidth


def separate(kernel: Kernel) -> Separated:
    weights, terms = zip(*kernel.terms(), strict=True)
    shapes, narrowings = [copy.deepcopy(term) for term in terms], []
    for term in shapes:
        widest = 1.0
        # A user's own profile may read its bandwidth, so that stays as it is.
        if isinstance(term, Radial) and type(term).__module__ == kernels.__name__:
            widest = term.widths[0]
            relative = [float(f"{width / widest:.12g}") for width in term.widths]
            setattr(term, "bandwidth" if term.scale is None else "scale", relative)
        narrowings.append(1 / widest)
    return Separated(Sum(shapes, weights), narrowings)


def join(shape: Kernel, narrowings: Iterator[Tensor]) -> Kernel:
    """Inside a compiled function: the kernel again, taking one narrowing for each term."""
    joined = copy.deepcopy(shape)
    for (_, term), narrowing in zip(joined.terms(), narrowings, strict=False):
        if isinstance(term, Radial):
            term.narrowing = narrowing
    return joined
