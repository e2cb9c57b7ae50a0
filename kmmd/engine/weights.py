"""The matrix `A` of every estimator, held as a few short vectors.

With `u` a row's share of its group, `v` its share of the batch and `S` the number of groups,
equation 3 is `Σ_ij A_ij k_ij` for

    A_ij = [g_i = g_j] u_i u_j + p_i v_j + v_i p_j,    p = S v / 2 - u.

Equation 2 is twice that, with both groups counting the same in `v`. With labels, `A` is the mean
of one such matrix for each class. A *cell* is the rows of one group in one class.
"""

from typing import Any, NamedTuple

from keras import ops

from kmmd.backend import Tensor, matmul, take


class Rows(NamedTuple):
    """Who each row is. Ids run from 0 and stay below the number of rows."""

    cell: Tensor  # (N,)
    label: Tensor | None  # (N,) hard classes
    mass: Tensor  # (N, 1) weights, or (N, C) weights times soft labels; 0 leaves a row out


class Factors(NamedTuple):
    """Off the diagonal, `A_ij = [cell_i = cell_j] u_i·b_j + [label_i = label_j] (p_i·v_j + ..)`."""

    cell: Tensor
    label: Tensor | None
    u: Tensor
    b: Tensor
    p: Tensor
    v: Tensor


class Signs(NamedTuple):
    """For the biased equation 2, `A_ij = s_i s_j`, which takes a tile less work."""

    s: Tensor


class Weights(NamedTuple):
    factors: Factors | Signs
    diagonal: Tensor  # (N,) what the factors give for A_ii
    unbiased: bool  # if so, A_ii is 0 instead
    row_sums: Tensor  # (N,) of A, which are 0 but for unequal weights in the unbiased estimator
    compared: Tensor  # whether any class holds two groups


def ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """`top / bottom`, and 0 where `bottom` is 0."""
    return ops.where(bottom > 0, top / ops.where(bottom > 0, bottom, 1), 0)


def positions(like: Tensor) -> Tensor:
    return ops.arange(ops.shape(like)[0], dtype="int32")


def sort_order(*keys: Tensor) -> Tensor:
    """The order that sorts by the first key, then by the second, and so on."""
    order = ops.argsort(keys[-1])
    for key in reversed(keys[:-1]):
        order = take(order, ops.argsort(take(key, order)))
    return order


def number_runs(*keys: Tensor) -> Tensor:
    """Number the runs of equal keys from 0."""
    changes = sum(ops.cast(key[1:] != key[:-1], "int32") for key in keys)
    return ops.cumsum(ops.pad(ops.minimum(changes, 1), [[1, 0]]), axis=0)


def unsort(values: Tensor, order: Tensor) -> Tensor:
    return ops.segment_sum(values, order, ops.shape(order)[0])


def identify(groups: Tensor, labels: Tensor | None, weight: Tensor) -> Rows:
    """Rows for ids of any size, in any order. `labels` are ids, or a matrix of soft labels."""
    mass = ops.where((groups >= 0) & (weight > 0), weight, 0)[:, None]
    if labels is None or len(labels.shape) == 2:
        order = sort_order(groups)
        if labels is not None:
            mass = ops.where(mass > 0, mass * ops.maximum(labels, 0), 0)
        return Rows(unsort(number_runs(take(groups, order)), order), None, mass)
    order = sort_order(labels, groups)
    cell = number_runs(take(labels, order), take(groups, order))
    label = number_runs(take(labels, order))
    return Rows(unsort(cell, order), unsort(label, order), ops.where(labels[:, None] < 0, 0, mass))


def totals(values: Tensor, ids: Tensor | None) -> Tensor:
    """For each row, the sum of `values` over the rows that share its id (None: over all)."""
    if ids is None:
        return ops.sum(values, axis=0, keepdims=True)
    return take(ops.segment_sum(values, ids, ops.shape(ids)[0]), ids)


def weigh(rows: Rows, *, unbiased: bool, two_sample: bool) -> Weights:
    """`A` for equation 3, or for equation 2 with `two_sample`."""
    cell, label, mass = rows
    if two_sample and not unbiased:
        first, second = (ops.sum(ops.where(cell == side, mass[:, 0], 0)) for side in (0, 1))
        compared = (first > 0) & (second > 0)
        s = mass[:, 0] * ops.where(cell == 0, ratio(1.0, first), -ratio(1.0, second))
        s = ops.where(compared, s, 0)
        return Weights(Signs(s), s * s, False, ops.zeros_like(s), compared)

    # Equal weights become ones, which add up without rounding.
    mass = ratio(mass, ops.max(mass, axis=0, keepdims=True))
    cell_mass = totals(mass, cell)
    u = ratio(mass, cell_mass)
    if unbiased:
        # The weight of the pairs i != j within the cell. A cell without any is left out.
        pairs = 1 - ratio(totals(mass * mass, cell), cell_mass * cell_mass)
        pairs = ops.where(pairs > 1e-6, pairs, 0)
        mass, cell_mass, u = (ops.where(pairs > 0, x, 0) for x in (mass, cell_mass, u))

    index = positions(cell)
    first = take(-ops.segment_max(-index, cell, ops.shape(cell)[0]), cell) == index
    present = ops.cast(first[:, None] & (cell_mass > 0), mass.dtype)
    groups = totals(present, label)
    classes = ops.round(ops.sum(ratio(present, groups)))
    share = ratio(ops.ones_like(u), groups) if two_sample else ratio(cell_mass, totals(mass, label))
    factor = ratio(ops.cast(groups > 1.5, mass.dtype) * (2 if two_sample else 1), classes)

    v = share * u
    b = factor * u
    p = factor * (groups * v / 2 - u)
    row_sums = ops.zeros_like(u)
    if unbiased:
        # A cell's mean meets itself with the coefficient `own`. Without the pairs i = j, the
        # others must carry all of it.
        own = 1 - 2 * share + groups * share * share
        row_sums = b * own * ratio(1 - pairs - u, pairs)
        b = b * (1 + own * ratio(1 - pairs, pairs))
    return Weights(
        Factors(cell, label, u, b, p, v),
        ops.sum(u * b + 2 * p * v, axis=1),
        unbiased,
        ops.sum(row_sums, axis=1),
        ops.any(groups > 1.5),
    )


def tile(left: Any, right: Any) -> Tensor:
    """The entries of `A` between two sets of rows, given their `Factors` or their `Signs`."""
    if isinstance(left, Signs):
        return left.s[:, None] * right.s

    def outer(a: Tensor, b: Tensor) -> Tensor:
        return a * ops.transpose(b) if a.shape[1] == 1 else matmul(a, b, transpose_b=True)

    within = ops.where(left.cell[:, None] == right.cell[None, :], outer(left.u, right.b), 0)
    entries = within + outer(left.p, right.v) + outer(left.v, right.p)
    if left.label is None or right.label is None:
        return entries
    return ops.where(left.label[:, None] == right.label[None, :], entries, 0)


def multiply(weights: Weights, columns: Tensor) -> Tensor:
    """`A @ columns`, in time linear in the rows."""
    f = weights.factors
    if isinstance(f, Signs):
        return f.s[:, None] * matmul(f.s[None], columns)

    def add_class(c: Tensor, product: Tensor) -> Tensor:
        u, b, p, v = (ops.take(x, c, axis=1)[:, None] for x in (f.u, f.b, f.p, f.v))
        within = u * totals(b * columns, f.cell)
        return (
            product + within + p * totals(v * columns, f.label) + v * totals(p * columns, f.label)
        )

    start = -weights.diagonal[:, None] * columns if weights.unbiased else ops.zeros_like(columns)
    classes = f.u.shape[1]
    return add_class(0, start) if classes == 1 else ops.fori_loop(0, classes, add_class, start)
