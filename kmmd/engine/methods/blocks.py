"""The sum over the pairs within blocks, in time linear in the rows."""

import dataclasses
from typing import Any

import numpy as np
from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine import ids, tiles
from kmmd.engine.bands import add_at, ceil_div, pick
from kmmd.engine.methods import PairSum, RandomEstimator
from kmmd.engine.pair_weights import Membership
from kmmd.engine.tiles import Band, Summed
from kmmd.kernels.distances import positions
from kmmd.support import checks

LARGEST_BLOCK = 8192


@dataclasses.dataclass(frozen=True)
class Block(RandomEstimator):
    """The unbiased estimate, averaged over blocks of `size` rows that each hold every group.

    Rows are shuffled within their group and dealt out in turn, like cards, so each block holds
    every group in its proportion whatever order the rows came in.

    Args:
        size: The rows in a block, from 4 to 8192. Larger blocks take longer and err less.
        seed: Chooses the blocks. A layer or a loss draws new ones for each batch.

    Raises:
        ValueError: If `size` is out of that range, or `seed` is not a whole number of 0 or more.
    """

    size: int = 512
    seed: int = 0

    def __post_init__(self) -> None:
        checks.count("size", self.size, 4, LARGEST_BLOCK)
        checks.count("seed", self.seed, 0)

    @property
    def unbiased(self) -> bool:
        return True

    def require_rows(self, what: str, rows: int, total: int, least: int = 2) -> None:
        super().require_rows(what, rows, total, least)
        if rows < least * ceil_div(total, self.size):
            needed = ceil_div(total, rows // least)
            larger = f"kmmd.estimators.Block(size={needed}) or " if needed <= LARGEST_BLOCK else ""
            raise ValueError(
                f"Each block of {self.size} rows needs {least} rows of every group, and {what} has "
                f'only {rows} of the {total}. Use {larger}estimator="fourier".'
            )

    def sum(self, problem: PairSum) -> Summed:
        rows, needed, real = problem.rows, problem.work.gradient, problem.work.used
        total = ops.shape(rows.cell)[0]
        room = ceil_div(total, self.size)
        if real is None:
            real, count, length = total, room, ceil_div(total, room)
        else:  # the blocks are those that the rows would make without their padding
            count, length = ceil_div(real, self.size), min(self.size, total)
        shuffle = backend.draw("uniform", (total,), *problem.seed)
        kept, last = ops.max(rows.mass, axis=1) > 0, np.iinfo("int32").max
        order = ids.sort_order(ops.where(kept, rows.cell, last), shuffle)

        def add_block(i: Tensor, state: Any) -> Any:
            values, used, gradients = state
            places = i + count * ops.arange(length, dtype="int32")
            index = backend.take(order, ops.minimum(places, total - 1))
            weights = problem.weigh(_renumbered(pick(rows, index), places < real), unbiased=True)
            band = Band(pick(problem.points, index), weights.factors)
            tile = tiles.lone_tile(problem.summand._replace(weights=weights), band, problem.work)
            if needed:
                gradients = tuple(add_at(g, i, tile.gradients[v]) for v, g in enumerate(gradients))
            used += ops.cast(weights.compared, used.dtype)
            return add_at(values, i, tile.value), used, gradients

        views = [view.rows for view in problem.points]
        dtype = ops.dtype(views[0])
        empty = tuple(ops.zeros((room, length, h.shape[1]) if needed else (), dtype) for h in views)
        start = ops.zeros((room,), dtype), ops.zeros((), dtype), empty
        values, used, gradients = ops.fori_loop(0, count, add_block, start)
        share = 1 / ops.maximum(used, 1)
        if not needed:
            return Summed(share * ops.sum(values), [ops.zeros_like(h) for h in views])
        dealt = ids.unsort(positions(order), order)
        home = ops.where(dealt < real, dealt % count * length + dealt // count, 0)
        flat = [ops.reshape(g, [-1, h.shape[1]]) for g, h in zip(gradients, views, strict=True)]
        gradients = [ops.where((dealt < real)[:, None], backend.take(g, home), 0) for g in flat]
        return Summed(share * ops.sum(values), [share * gradient for gradient in gradients])


def _renumbered(block: Membership, real: Tensor) -> Membership:
    """The rows of a block, which are sorted by cell, with ids below the block's length."""
    return block._replace(
        cell=ids.number_runs(block.cell),
        label=None if block.label is None else ids.number_runs(block.label),
        mass=ops.where(real[:, None], block.mass, 0),
    )
