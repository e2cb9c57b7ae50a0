"""Which tensors are discrete codes. A penalty on one adds up its cells, not its pairs of rows.

The mark is on the very tensor that a `Bottleneck` returned. Any operation on it makes another
tensor, which has none, so a marked one holds nothing but the code's values.
"""

import weakref
from typing import Any

from kmmd.backend import Tensor

#: By `id`, since tensors cannot be hashed. An entry goes when its tensor does.
_cells: dict[int, int] = {}


def marked(code: Tensor, cells: int) -> Tensor:
    """The same tensor, from now on known to take `cells` values."""
    _cells[id(code)] = cells
    weakref.finalize(code, _cells.pop, id(code), None)
    return code


def cells_of(features: Any) -> int | None:
    """How many values a row can take, or None if that is not known."""
    cells = _cells.get(id(features))
    return cells if cells and len(features.shape) == 2 else None
