"""Choices that were made for speed. None of them changes a result beyond rounding."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.bands import Layout, add_at, ceil_div, put
from kmmd.kernels.distances import Points

#: Up to this width the rows are transposed for the columns' gradient, and above it the tile.
NARROW_ROWS = 256
#: With this many rows, a CPU takes a lone tile as a triangle of three smaller ones. Above that, XLA
#: shares the whole tile's products among cores, which gains more.
HALVED_ROWS = range(160, 384)
#: Up to this many rows, a CPU spends more time on starting XLA's steps than on their arithmetic.
FEW_ROWS = 128
#: The most rows in a tile on a GPU or a TPU. benchmarks/accelerator.py times others.
ACCELERATOR_TILE = 4096


def _largest_tile(rows: Any) -> tuple[Any, Any]:
    """The most rows in a tile, and the number that they are a multiple of."""
    if backend.on_accelerator():
        return ACCELERATOR_TILE, 128
    # Large tiles keep several cores busy, and small ones waste less work on the diagonal.
    large = int(rows > 6144) if isinstance(rows, int) else ops.cast(rows > 6144, "int32")
    return 512 + 512 * large, 16 + 48 * large


def fits_one_tile(rows: Any) -> bool:
    return isinstance(rows, int) and rows <= _largest_tile(0)[0]


def compares_all_ids(rows: Any) -> bool:
    """Whether comparing each row's id with every other's is faster than sorting and scattering."""
    return isinstance(rows, int) and rows <= FEW_ROWS


def layout(rows: Any, step: int = 1) -> Layout:
    """Bands for that many rows, in a number that is a multiple of `step`."""
    most, multiple = _largest_tile(rows)
    fewest = step * ceil_div(rows, step * most)
    options = [Layout(n, multiple * ceil_div(rows, n * multiple)) for n in (fewest, fewest + step)]
    return min(options, key=math.prod) if isinstance(rows, int) else options[0]  # least padding


def row_sums(tile: Tensor) -> Tensor:
    # On a CPU a product with a vector adds up a tile faster than a reduction does.
    return backend.matmul(tile, ops.ones_like(tile[0])[:, None])


def column_sums(tile: Tensor) -> Tensor:
    return ops.transpose(backend.matmul(ops.ones_like(tile[:, 0])[None], tile))


def stored(values: Tensor) -> Tensor:
    """The same matrix, worked out once. Infinity becomes NaN.

    XLA repeats cheap work in each step that uses its result, and then finds those steps large
    enough to wake other cores for. It never repeats a division, and cannot see that this is by 1.
    """
    return values / (1 + 0 * values) if fits_one_tile(values.shape[0]) else values


def vector(entries: Sequence[Any], dtype: str) -> Tensor:
    """Numbers and scalar tensors side by side. XLA would stack them with a step for each."""
    known = [0 if ops.is_tensor(entry) else entry for entry in entries]
    filled = ops.convert_to_tensor(np.array(known, dtype))
    places = ops.arange(len(entries), dtype="int32")
    for place, entry in enumerate(entries):
        if ops.is_tensor(entry):
            filled = ops.where(places == place, ops.cast(entry, dtype), filled)
    return filled


class GradientStore(NamedTuple):
    """For each band of one view: `P 1` and `P H` so far, and at last the gradient.

    A tile `P` above the diagonal also stands for its mirror image `Pᵀ` below it. Transposing a tile
    is slow, so for narrow rows `(Pᵀ H)ᵀ = Hᵀ P` is kept instead.
    """

    sums: Tensor
    products: Tensor  # a finished band's gradient takes the place of its product
    transposed_products: Tensor  # only a placeholder for wide rows

    @classmethod
    def empty(cls, bands: Points) -> "GradientStore":
        count, size, width = ops.shape(bands.rows)
        dtype = ops.dtype(bands.rows)
        # These are zeros. XLA now makes them after the norms, in the memory that those have used.
        products = ops.zeros((count, size, width), dtype) + ops.minimum(bands.norms, 0)[..., None]
        transposed = ops.zeros((count, width, size) if width <= NARROW_ROWS else (), dtype)
        return cls(ops.zeros((count, size, 1), dtype), products, transposed)

    def with_mirror_image(
        self, band: Tensor, tile: Tensor, rows: Tensor, transposed_rows: Tensor
    ) -> "GradientStore":
        """Add `tileᵀ 1` and `tileᵀ rows` to a band."""
        store = self._replace(sums=add_at(self.sums, band, column_sums(tile)))
        if self.products.shape[-1] > NARROW_ROWS:
            product = backend.matmul(backend.transpose(tile), rows)
            return store._replace(products=add_at(self.products, band, product))
        product = backend.matmul(transposed_rows, tile)
        return store._replace(transposed_products=add_at(self.transposed_products, band, product))

    def completed(self, band: Tensor, product: Tensor) -> Tensor:
        """A band's whole `P H`, given the part that began as its entry in `products`."""
        if self.products.shape[-1] > NARROW_ROWS:
            return product
        return product + ops.transpose(backend.take(self.transposed_products, band))

    def with_gradient(self, band: Tensor, gradient: Tensor) -> "GradientStore":
        return self._replace(products=put(self.products, band, gradient))
