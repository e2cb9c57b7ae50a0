"""A summary of the rows that a model expects, and a test of new rows against it.

The summary holds no row. It has counts of each column's ranges or categories, and the rows' mean
embedding under a wide Gaussian kernel and a fine one, in random Fourier features. The squared
distance between two such means is the squared MMD.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from kmmd.evidence import arrays, copies
from kmmd.frames import schema
from kmmd.frames.schema import Column
from kmmd.jobs.workflow.encoding import thinned
from kmmd.support import anonymity

#: The chance that unchanged rows seem to have moved. The MMD and the columns each get half of it.
FALSE_ALARMS = 0.02
_RANGES, _FREQUENCIES = 10, 128
#: The bandwidths of the wide kernel and of the fine one, over the usual distance between rows.
#: A finer one would see no more, since a number counts only by its range.
_BANDWIDTHS = np.array([[1, 1 / 2], [1 / 4, 1 / 8]])
_MOST_SUMMARISED = 10**7  # cells
_BATCH = 20_000
#: A value lies on a border if it is within this share of the way to the next one.
_ROUNDING = 1e-3


class Drift(NamedTuple):
    """Whether new rows differ from those that a model expects.

    Attributes:
        found: Whether chance cannot explain the MMD, or some column's change.
        mmd: The squared MMD between the two sets of rows, under a wide kernel.
        pvalue: The chance that like rows would seem to differ as much, at some scale.
        columns: The names of the columns that moved, with the largest change first.
        table: For every column, its `change`, `pvalue` and whether it `moved`. The change is the
            largest difference in the share of rows under a value, in a category, or with no value.
    """

    found: bool
    mmd: float
    pvalue: float
    columns: list[str]
    table: pd.DataFrame

    def __bool__(self) -> bool:
        return self.found


def sample(columns: Sequence[Column], features: pd.DataFrame) -> np.ndarray:
    """As many of the rows as a summary takes, as a matrix."""
    most = max(_MOST_SUMMARISED // len(columns), 1000)
    return schema.as_matrix(columns, features.sample(min(most, len(features)), random_state=0))


def summarise(columns: Sequence[Column], matrix: np.ndarray) -> dict[str, Any]:
    """For independent rows."""
    people = copies.people(matrix, allows_codes=False)  # a border need not be exact
    borders = [
        _borders(values, people) if column.vocabulary is None else None
        for column, values in zip(columns, matrix.T, strict=True)
    ]
    summary: dict[str, Any] = {"rows": len(matrix), "borders": borders}
    summary["counts"] = _counts(columns, borders, matrix)
    total, products = np.zeros((2, 2 * _FREQUENCIES)), np.zeros((2, *(2 * _FREQUENCIES,) * 2))
    for batch in _embedded(summary, matrix, len(_BANDWIDTHS)):
        batch = batch.astype(float)
        total, products = total + batch.sum(axis=1), products + batch.transpose(0, 2, 1) @ batch
    means = total / len(matrix)
    variances = np.linalg.eigvalsh(products / len(matrix) - means[:, None] * means[..., None])
    # A kernel under which a row has few neighbours would describe single rows, and see nothing.
    kernels = 2 if len(matrix) * np.square(means[1]).sum() >= anonymity.LEAST_UNITS else 1
    return summary | {"mean": means[:kernels], "variances": variances[:kernels].clip(0)}


def drift(columns: Sequence[Column], summary: dict[str, Any], matrix: np.ndarray) -> Drift:
    """For independent new rows, as `schema.as_matrix` gives them."""
    means, variances = summary["mean"], summary["variances"] + 1e-12
    total = sum(batch.sum(axis=1, dtype=float) for batch in _embedded(summary, matrix, len(means)))
    mmds = np.square(total / len(matrix) - means).sum(axis=1)
    # A few rare values make the new rows' mean vary far more than the old rows lead one to expect.
    spreads = 1 + mmds - np.square(total / len(matrix)).sum(axis=1)
    variances *= np.maximum(spreads / variances.sum(axis=1), 1)[:, None]
    chances = map(_chance_of, mmds, variances * (1 / summary["rows"] + 1 / len(matrix)))
    mmd, pvalue = float(mmds[0]), min(len(means) * min(chances), 1.0)

    counts = zip(summary["counts"], _counts(columns, summary["borders"], matrix), strict=True)
    changes = [_change(*each, column) for each, column in zip(counts, columns, strict=True)]
    names = pd.Index([column.name for column in columns], name="column")
    table = pd.DataFrame(changes, names, ["change", "pvalue"])
    table = table.assign(moved=table.pvalue < FALSE_ALARMS / 2 / len(columns))
    table = table.sort_values(["moved", "change"], ascending=False)
    moved = table.index[table.moved].tolist()
    return Drift(bool(moved) or pvalue < FALSE_ALARMS / 2, mmd, pvalue, moved, table)


def known_shares(columns: Sequence[Column], summary: dict[str, Any]) -> list[float]:
    """For each column, the share of the expected rows that had a number or a known category."""
    shares = []
    for column, counts in zip(columns, summary["counts"], strict=True):
        blanks = [0] if column.vocabulary is None else np.unique([0, int(column.places([""])[0])])
        shares.append(1 - counts[blanks].sum() / counts.sum())
    return shares


def _chance_of(mmd: float, variances: np.ndarray) -> float:
    """With no difference, the squared MMD is a sum of chi-squares that these variances weigh.

    One chi-square with the same mean, variance and skew stands for that sum (Pearson's rule).
    """
    mean, second, third = (np.sum(variances**power) for power in (1, 2, 3))
    degrees = second**3 / third**2
    return float(stats.chi2.sf((mmd - mean) * (degrees / second) ** 0.5 + degrees, degrees))


def _borders(values: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """Quantiles, of which those that are means are rounded to a fraction of the way to the next.

    The model holds means of nearly the same rows, and an exact difference would tell one's value.
    """
    shared = thinned(anonymity.shared_values(values, people), _RANGES)
    if not len(shared):
        return shared
    borders = np.unique(np.quantile(shared, np.linspace(0, 1, _RANGES + 1), method="nearest"))
    gaps = _gaps(borders) if len(borders) > 1 else np.abs(borders)
    is_exact = np.isin(borders, values[anonymity.is_shared(values, people)])
    return anonymity.rounded(borders, np.where(is_exact, 0, gaps / 2))


def _gaps(borders: np.ndarray) -> np.ndarray:
    """From each border to the nearest other."""
    gaps = np.diff(borders.astype(float), prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])


def _bins(values: np.ndarray, borders: np.ndarray | None) -> np.ndarray:
    """A category's place; or 0 for a missing number, and one bin at and between all borders."""
    if borders is None:
        return np.nan_to_num(values).astype(int)
    borders = borders.astype(float)
    reach = _ROUNDING * _gaps(borders) if len(borders) > 1 else 1e-5 * (1 + np.abs(borders))
    return np.where(np.isnan(values), 0, 1 + arrays.bins(values, borders, reach))


def _counts(columns: Sequence[Column], borders: list[Any], matrix: np.ndarray) -> list[np.ndarray]:
    counts = []
    for column, own, values in zip(columns, borders, matrix.T, strict=True):
        size = 1 + len(column.vocabulary or ()) if own is None else 2 + 2 * len(own)
        counts.append(np.bincount(_bins(values, own), minlength=size))
    return counts


def _embedded(summary: dict[str, Any], matrix: np.ndarray, kernels: int) -> Iterator[np.ndarray]:
    """For each batch of rows, their Fourier features under each kernel."""
    widths = np.tile(_BANDWIDTHS[:kernels, None], _FREQUENCIES // 2).astype("float32")
    for start in range(0, len(matrix), _BATCH):
        phases = _phases(summary, matrix[start : start + _BATCH]) / widths
        yield np.dstack([np.cos(phases), np.sin(phases)]) / np.float32(_FREQUENCIES**0.5)


def _phases(summary: dict[str, Any], matrix: np.ndarray) -> np.ndarray:
    """Random projections of each row, with a number as its rank and a category as one-hot."""
    random = np.random.RandomState(0)  # its numbers are the same in every release of NumPy
    columns = matrix.shape[1]
    ranks, phases = (
        np.zeros(matrix.shape, "float32", "F"),
        np.zeros((len(matrix), _FREQUENCIES), "float32"),
    )
    for index, (borders, counts) in enumerate(
        zip(summary["borders"], summary["counts"], strict=True)
    ):
        bins = _bins(matrix[:, index], borders)
        if borders is None:
            phases += random.normal(size=(len(counts), _FREQUENCIES)).astype("float32")[bins]
        else:
            middles = (np.cumsum(counts) - counts / 2) / counts.sum()
            ranks[:, index] = 12**0.5 * middles[bins]
    phases += ranks @ random.normal(size=(columns, _FREQUENCIES)).astype("float32")
    return phases / np.float32(2 * columns) ** 0.5


def _change(old: np.ndarray, new: np.ndarray, column: Column) -> tuple[float, float]:
    """The largest difference in a share, and the least of Fisher's p-values times their number."""
    rows, new_rows = old.sum(), new.sum()
    if column.vocabulary is None:  # missing, or under a border
        old, new = np.unique(np.cumsum([old, new], axis=1), axis=1)
    chance = stats.hypergeom(rows + new_rows, old + new, new_rows)
    least = np.minimum(chance.cdf(new), chance.sf(new - 1)).min()
    return float(np.abs(old / rows - new / new_rows).max()), min(float(2 * len(old) * least), 1.0)
