"""`A` for equation 3.

With `u` a row's share of its group, `v` its share of the pool and `S` the number of groups,

    A_ij = [g_i = g_j] u_i u_j + p_i v_j + v_i p_j,    p = S v / 2 - u.

Equation 2 is twice that, with both groups counting the same in `v`. With labels, `A` is the mean
of one such matrix for each class.
"""

from typing import NamedTuple

from keras import ops

from kmmd.backend import Tensor, backend
from kmmd.engine.ids import totals
from kmmd.engine.pair_weights import Membership
from kmmd.kernels.distances import needs_light_steps, positions, ratio


class GroupFactors(NamedTuple):
    """The last four have a column for each soft class, or else one column."""

    cell: Tensor
    label: Tensor | None
    share_of_cell: Tensor  # u
    weight_in_cell: Tensor  # u, times the weight of the pairs within a cell
    share_of_pool: Tensor  # v
    weight_against_pool: Tensor  # p, times the weight of a class


class GroupWeights(NamedTuple):
    factors: GroupFactors
    unbiased: bool
    row_sums: Tensor
    compared: Tensor
    is_cheap: bool = False

    @property
    def diagonal(self) -> Tensor | None:
        return None if self.unbiased else self._diagonal_of_factors()

    def _diagonal_of_factors(self) -> Tensor:
        f = self.factors
        within = f.share_of_cell * f.weight_in_cell
        return ops.sum(within + 2 * f.weight_against_pool * f.share_of_pool, axis=1)

    def between(self, left: GroupFactors, right: GroupFactors) -> Tensor:
        same_cell = left.cell[:, None] == right.cell[None, :]
        ours = [left.weight_against_pool, left.share_of_pool]
        theirs = [right.share_of_pool, right.weight_against_pool]
        if needs_light_steps(same_cell.shape):
            ours, theirs = ([ops.concatenate(side, axis=1)] for side in (ours, theirs))
        entries = ops.where(same_cell, _outer(left.share_of_cell, right.weight_in_cell), 0)
        entries = sum(map(_outer, ours, theirs), entries)
        if left.label is None or right.label is None:
            return entries
        return ops.where(left.label[:, None] == right.label[None, :], entries, 0)

    def multiply(self, columns: Tensor) -> Tensor:
        """In time linear in the rows."""
        f = self.factors

        def add_class(c: Tensor, product: Tensor) -> Tensor:
            def times(left: Tensor, right: Tensor, ids: Tensor | None) -> Tensor:
                left, right = (ops.take(x, c, axis=1)[:, None] for x in (left, right))
                return left * totals(right * columns, ids)

            return (
                product
                + times(f.share_of_cell, f.weight_in_cell, f.cell)
                + times(f.weight_against_pool, f.share_of_pool, f.label)
                + times(f.share_of_pool, f.weight_against_pool, f.label)
            )

        start = ops.zeros_like(columns)
        if self.unbiased:
            start = -self._diagonal_of_factors()[:, None] * columns
        classes = f.share_of_cell.shape[1]
        return add_class(0, start) if classes == 1 else ops.fori_loop(0, classes, add_class, start)


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return a * ops.transpose(b) if a.shape[1] == 1 else backend.matmul(a, b, transpose_b=True)


def _count(share_of_cell: Tensor, cell_mass: Tensor, rows: Membership) -> tuple[Tensor, Tensor]:
    """The number of groups in each row's class, and the number of classes."""
    if rows.label is None:  # the shares of each group add up to 1
        groups = ops.round(totals(share_of_cell, None))
        return groups, ops.sum(ops.minimum(groups, 1))
    # Scattering adds in sequence, which would round the shares of many rows too much.
    cell, index = rows.cell, positions(rows.cell)
    leads_cell = backend.take(-ops.segment_max(-index, cell, ops.shape(cell)[0]), cell) == index
    present = ops.cast(leads_cell[:, None] & (cell_mass > 0), cell_mass.dtype)
    groups = totals(present, rows.label)
    return groups, ops.round(ops.sum(ratio(present, groups)))


def weigh(rows: Membership, *, unbiased: bool, two_sample: bool = False) -> GroupWeights:
    """`A` for equation 3, or for equation 2 with `two_sample`. The largest mass is about 1."""
    cell, label, mass = rows.cell, rows.label, rows.mass
    cell_mass = totals(mass, cell)
    share_of_cell = ratio(mass, cell_mass)
    if unbiased:
        # The weight of the pairs i != j within the cell. A cell without any is left out.
        pairs = 1 - ratio(totals(mass * mass, cell), cell_mass * cell_mass)
        pairs = ops.where(pairs > 1e-6, pairs, 0)
        mass, cell_mass, share_of_cell = (
            ops.where(pairs > 0, x, 0) for x in (mass, cell_mass, share_of_cell)
        )

    groups, classes = _count(share_of_cell, cell_mass, rows)
    if two_sample:
        cell_in_pool = ratio(ops.ones_like(share_of_cell), groups)
    else:
        cell_in_pool = ratio(cell_mass, totals(mass, label))
    class_weight = ratio(ops.cast(groups > 1.5, mass.dtype) * (2 if two_sample else 1), classes)

    share_of_pool = cell_in_pool * share_of_cell
    in_cell = class_weight * share_of_cell
    against_pool = class_weight * (groups * share_of_pool / 2 - share_of_cell)
    row_sums = ops.zeros_like(share_of_cell)
    if unbiased:
        # A cell's mean meets itself with the coefficient `own`. Without the pairs i = j, the
        # others must carry all of it.
        own = 1 - 2 * cell_in_pool + groups * cell_in_pool * cell_in_pool
        row_sums = in_cell * own * ratio(1 - pairs - share_of_cell, pairs)
        in_cell = in_cell * (1 + own * ratio(1 - pairs, pairs))
    factors = GroupFactors(cell, label, share_of_cell, in_cell, share_of_pool, against_pool)
    return GroupWeights(factors, unbiased, ops.sum(row_sums, axis=1), ops.any(groups > 1.5))
