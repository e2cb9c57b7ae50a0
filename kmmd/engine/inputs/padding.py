"""Calls from Python are padded to a few sizes, so that a new number of rows compiles nothing.

Padding comes before all else, since JAX would compile even a cast for each new shape.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend

SMALLEST = 64
#: Up to this many rows the sizes double, and the tiled pass skips the padding. Above it, memory
#: matters more, so there are four sizes to each doubling.
DOUBLING_ROWS = 2**15
#: Two samples of up to this many rows get one size, or each pair of sizes would be compiled.
SHARED_ROWS = 4096


class Room(NamedTuple):
    """The place that a sample's tensors get."""

    given: int | None  # rows; None where that is unknown while tracing
    padded: int | None  # None if they are not padded
    dtype: str

    def pad(self, values: Any) -> Any:
        return values if self.padded is None else resized(values, self.padded)

    def used(self) -> Tensor | None:
        return None if self.padded is None else ops.convert_to_tensor(np.int32(self.given or 0))


def rooms(counts: Sequence[Any], dtype: str) -> list[Room]:
    """For samples with these numbers of rows."""
    if backend.tracing() or backend.replica_count() > 1:
        return [Room(count, None, dtype) for count in counts]
    shared = min(padded_size(max(counts)), SHARED_ROWS)
    return [Room(count, max(padded_size(count), shared), dtype) for count in counts]


def padded_size(rows: int) -> int:
    power = max(1 << (rows - 1).bit_length(), SMALLEST)
    return power if power <= DOUBLING_ROWS else rows + -rows % (power // 8)


def resized(values: Any, rows: int) -> Any:
    """An array or a tensor with rows of zeros added."""
    if values.shape[0] == rows:
        return values
    if not isinstance(values, np.ndarray):
        return backend.resized(values, rows)
    return np.concatenate([values, np.zeros((rows - len(values), *values.shape[1:]), values.dtype)])
