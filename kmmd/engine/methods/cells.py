"""The exact sum for rows that take few distinct values, in time linear in the rows."""

import dataclasses
from typing import Any

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import tiles
from kmmd.engine.bands import pick, put
from kmmd.engine.methods import Estimator, PairSum
from kmmd.engine.methods.exact import Exact
from kmmd.engine.tiles import Sum

#: With more cells than this, the tiled pass is as fast at the usual batch sizes.
MOST_CELLS = 256


@dataclasses.dataclass(frozen=True)
class OverCells(Estimator):
    """`exact`, for features of at most `cells` values. If they take more, it tiles."""

    exact: Exact
    cells: int

    @property
    def unbiased(self) -> bool:
        return self.exact.unbiased

    def sum(self, problem: PairSum) -> Sum:
        cell, leaders = self._assign(problem)

        def over_cells() -> Any:
            member = cell[:, None] == ops.arange(self.cells, dtype="int32")
            member = ops.cast(member, ops.dtype(problem.points[0].rows))
            centres = pick(problem.points, leaders)
            found = tiles.merged_sum(problem.summand, problem.points, centres, member)
            return found.value, list(found.gradients)

        def over_tiles() -> Any:
            found = self.exact.sum(problem)
            return found.value, list(found.gradients)

        return Sum(*ops.cond(ops.all(cell >= 0), over_cells, over_tiles))

    def _assign(self, problem: PairSum) -> tuple[Tensor, Tensor]:
        """Each row's cell, or -1 if they have run out; and a row of each cell."""
        rows = ops.concatenate([view.rows for view in problem.points], axis=1)

        def fill(index: Tensor, state: Any) -> Any:
            cell, leaders = state
            leader = ops.cast(ops.argmin(cell), "int32")
            joins = (cell < 0) & ops.all(rows == backend.take(rows, leader), axis=1)
            return ops.where(joins, ops.cast(index, "int32"), cell), put(leaders, index, leader)

        # Rows that are left out have no weight, so any cell will do for them.
        start = ops.cast(ops.max(problem.rows.mass, axis=1) <= 0, "int32") - 1
        return ops.fori_loop(0, self.cells, fill, (start, ops.zeros((self.cells,), "int32")))
