"""The exact sum for rows that take few distinct values, in time linear in the rows."""

import dataclasses

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import tiles
from kmmd.engine.bands import pick
from kmmd.engine.methods import Estimator, PairSum
from kmmd.engine.methods.exact import Exact
from kmmd.engine.tiles import Summed
from kmmd.kernels.distances import positions

#: With more cells than this, the tiled pass is as fast at the usual batch sizes.
MOST_CELLS = 256


@dataclasses.dataclass(frozen=True)
class OverCells(Estimator):
    """`exact`, for a code of `cells` values: each feature is one of a few even steps from -1 to 1.

    Nothing checks that, so it is only for tensors that `inputs.codes` knows.
    """

    exact: Exact
    cells: int

    @property
    def unbiased(self) -> bool:
        return self.exact.unbiased

    def sum(self, problem: PairSum) -> Summed:
        (code,) = problem.features
        cell, kept = self._cell_of(code), ops.max(problem.rows.mass, axis=1) > 0
        # Any row of a cell can stand for it. An empty cell has no weight, and gets the first row.
        leaders = ops.segment_max(ops.where(kept, positions(cell), 0), cell, self.cells)
        centres = pick(problem.points, ops.maximum(leaders, 0))
        member = cell[:, None] == ops.arange(self.cells, dtype="int32")
        member = ops.cast(member, ops.dtype(code))
        # Whitening may round equal rows apart, and so each is replaced by its cell's.
        return tiles.merged_sum(problem.summand, pick(centres, cell), centres, member)

    def _cell_of(self, code: Tensor) -> Tensor:
        """The number whose digits are a row's levels."""
        units, dtype = code.shape[1], ops.dtype(code)
        levels = round(self.cells ** (1 / units))
        place_values = ops.convert_to_tensor(levels ** np.arange(units)[:, None], dtype)
        cell = backend.matmul(ops.round((code + 1) * ((levels - 1) / 2)), place_values)
        return ops.clip(ops.cast(cell[:, 0], "int32"), 0, self.cells - 1)  # for rows of NaN
