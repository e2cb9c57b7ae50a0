"""How the columns of a table, or a sparse matrix, become the inputs of a classifier.

An encoding is a dict of plain data, so that it can be stored. It may have these keys:

- `"kept"`: the columns of a sparse matrix that are used.
- `"roots"`: true for counts, where each row becomes the square roots of its shares.
- `"table"` and `"factors"`: the arguments of a `TableEncoding`, and a factor on each output.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops
from scipy import sparse
from sklearn.preprocessing import StandardScaler, normalize

from kmmd.backend import Tensor
from kmmd.frames.schema import Column
from kmmd.jobs.workflow.layers import TableEncoding
from kmmd.support import anonymity

#: A NumPy matrix, or a sparse one in rows.
Matrix = Any
Encoding = dict[str, Any]

#: Of a sparse matrix, this many of the most frequent columns are used.
MOST_KEPT = 20_000
#: Fewer columns than this are not taken for counts.
LEAST_COUNTED = 32
#: A number is cut off this many standard deviations from the means of both domains.
REACH = 6
#: On each side, up to this many different far values have no part in those.
MOST_CODES = 4
#: The rows that are handled at a time, which bounds the memory.
BLOCK = 4096


def encodings(
    columns: Sequence[Column], domains: Sequence[Matrix], units: np.ndarray | None = None
) -> list[Encoding]:
    """The encodings that may suit these rows, with the likeliest first. The source comes first."""
    source = domains[0]
    if sparse.issparse(source):
        frequency = sum(rows.getnnz(axis=0) for rows in domains)
        kept = np.sort(np.argsort(-frequency, kind="stable")[:MOST_KEPT])
        return [{"kept": kept, "roots": True}, {"kept": kept}]
    are_counts = (
        len(columns) >= LEAST_COUNTED
        and all(column.vocabulary is None for column in columns)
        and all(rows.min() >= 0 for rows in domains)
        and np.count_nonzero(source) < 0.75 * source.size
    )
    table = _for_table(columns, domains, units)
    return [{"roots": True}, table] if are_counts else [table]


def _for_table(
    columns: Sequence[Column], domains: Sequence[np.ndarray], units: np.ndarray | None
) -> Encoding:
    """Each number stays one straight ramp, so that a shift between the domains stays a shift."""
    ramps, factors, indicators, missing = [], [], [], []
    for index, column in enumerate(columns):
        if column.vocabulary is not None:
            indicators += [(index, place + 1) for place in range(len(column.vocabulary))]
            continue
        values = [rows[:, index].astype(float) for rows in domains]
        if np.isnan(values[0]).all():
            continue
        known = [each[~np.isnan(each)] for each in values if not np.isnan(each).all()]
        if anonymity.are_enough(np.isnan(values[0]), units):
            missing.append(index)
        if np.ptp(known[0]) == 0:
            continue
        ordinary = [_without_far_values(each) for each in known]
        low = min(each.mean() - REACH * each.std() for each in ordinary)
        high = max(each.mean() + REACH * each.std() for each in ordinary)
        seen = known[0].clip(low, high)
        is_far = ~np.isin(values[0], ordinary[0]) & ~np.isnan(values[0])
        if is_far.any():  # a code for "missing" needs an input of its own
            is_code = is_far & anonymity.is_shared(values[0], units)
            indicators += [(index, code) for code in np.unique(values[0][is_code])]
        ramps.append((index, low, high, (seen.mean() - low) / (high - low)))
        factors.append((high - low) / (2 * seen.std()))  # the spread of an even indicator
    factors += [1.0] * (len(indicators) + len(missing))
    if not factors:
        raise ValueError(
            "No feature varies in the source, so there is nothing to learn from. "
            f"Received: {len(domains[0])} sample(s) of {len(columns)} feature(s)"
        )
    table = {"ramps": ramps, "indicators": indicators, "missing": missing}
    return {
        "table": {name: np.array(entries) for name, entries in table.items()},
        "factors": np.array(factors, "float32"),
    }


def _without_far_values(values: np.ndarray) -> np.ndarray:
    """One like -999 would flatten the others. Each value counts once, however often it occurs."""
    distinct = np.unique(values)
    outer = min((len(distinct) + 1) // 4, MOST_CODES)
    low, high = distinct[[outer, -1 - outer]]
    reach = REACH * (high - low)
    return values[(values >= low - reach) & (values <= high + reach)] if reach else values


def encode(encoding: Encoding, matrix: Matrix) -> Matrix:
    """The inputs for rows, in float32. Sparse rows stay sparse."""
    if "table" in encoding:
        layer = TableEncoding(**encoding["table"])
        inputs = np.empty((len(matrix), len(encoding["factors"])), "float32")
        for rows in blocks(len(matrix)):
            inputs[rows] = np.asarray(layer(matrix[rows])) * encoding["factors"]
        return inputs
    matrix = matrix[:, encoding["kept"]] if "kept" in encoding else np.nan_to_num(matrix)
    if "roots" in encoding:
        matrix = normalize(matrix, "l1", copy=False)
        values = matrix.data if sparse.issparse(matrix) else matrix
        np.copysign(np.sqrt(np.abs(values)), values, out=values)
    return matrix


def encode_tensor(encoding: Encoding, matrix: Tensor) -> Tensor:
    """`encode` in Keras operations, for a SavedModel."""
    if "table" in encoding:
        return TableEncoding(**encoding["table"])(matrix) * encoding["factors"]
    if "kept" in encoding:
        matrix = ops.take(matrix, encoding["kept"].astype("int32"), axis=1)
    matrix = ops.nan_to_num(matrix)
    if "roots" in encoding:
        shares = ops.divide_no_nan(matrix, ops.sum(ops.abs(matrix), axis=1, keepdims=True))
        return ops.sign(shares) * ops.sqrt(ops.abs(shares))
    return matrix


def blocks(rows: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, rows, BLOCK)]


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def stacked(first: Matrix, second: Matrix) -> Matrix:
    return (sparse.vstack if sparse.issparse(first) else np.vstack)([first, second])


def moments(inputs: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance."""
    scaler = StandardScaler(with_mean=False)
    for rows in blocks(inputs.shape[0]):
        scaler.partial_fit(inputs[rows])
    return scaler.mean_.astype("float32"), scaler.var_.astype("float32")


def scales(variances: np.ndarray) -> np.ndarray:
    """Factors that nearly standardise the columns, but do not blow up those that hardly vary."""
    return (variances + 0.3 * variances.mean() + 1e-30) ** -0.5
