"""AnnData as a table, in memory and as an `.h5ad` file. Only a file makes kmmd import anndata."""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kmmd.frames import naming, vectors
from kmmd.frames.binary_files import as_column

SUFFIX = ".h5ad"
_ANNOTATIONS = "kmmd.annotations"


def is_anndata(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("anndata"), "AnnData", ()))


def to_frame(adata: Any, wanted: Collection[str] = ()) -> pd.DataFrame:
    """The columns of `obs`, the default features, and the `wanted` parts of `obsm` and `X`.

    An entry of `obsm` is a column of vectors. `X` has a column for each variable, so that a model
    finds its genes by name.
    """
    obs = adata.obs.rename(columns=str)
    asked = {vectors.column_of(name) for name in wanted if name not in obs}
    spelt = set(map(naming.key, asked))
    keys = [key for key in adata.obsm if key == "X_pca" or naming.key(key) in spelt]
    entries = {key: pd.arrays.ArrowExtensionArray(as_column(_dense(adata, key))) for key in keys}
    parts, genes = [obs, pd.DataFrame(entries, obs.index)], list(adata.var_names)
    if not keys or asked & {"X", *genes}:
        parts.append(pd.DataFrame(_dense(adata, None, asked - {"X", *genes}), obs.index, genes))
    frame = pd.concat(parts, axis=1)
    features = {"X_pca"} if "X_pca" in keys else set(genes)
    frame.attrs = {_ANNOTATIONS: tuple(name for name in frame if name not in features)}
    return frame


def annotations(x: Any) -> list[str]:
    """The columns of a frame from `to_frame` that are no features by default. Others have none."""
    names = x.attrs.get(_ANNOTATIONS, ()) if isinstance(x, pd.DataFrame) else ()
    return [name for name in names if name in x]


def without_annotations(x: Any) -> Any:
    return x.drop(columns=names) if (names := annotations(x)) else x


class AnnDataFile:
    """A file with a `header` and `tables`, like those of `binary_files`."""

    def __init__(self, path: Path, name: str, wanted: Collection[str]) -> None:
        self.path, self.name = path, name
        adata = _read(path, backed="r")  # X stays on the disk unless it is the features
        with contextlib.closing(adata.file):
            self.frame = to_frame(adata, wanted)
        self.header, self.size = list(self.frame), self.frame.memory_usage().sum()
        self.genes, self.advice = list(adata.var_names), _choices(adata)

    def tables(self, places: Sequence[int], whole: bool) -> Iterator[pa.Table]:
        arrays = [pa.array(self.frame.iloc[:, place]) for place in places]
        yield pa.table(arrays, [self.header[place] for place in places])


@contextlib.contextmanager
def writer(original: Path, path: Path, in_obs: str) -> Iterator[Callable[[pa.Table], None]]:
    """A function that adds rows to `obsm["X_kmmd"]` of a copy. The column `in_obs` joins `obs`."""
    import anndata

    pieces: list[pa.Table] = []
    yield pieces.append
    if not pieces:  # the caller gave up, and starts again
        return
    # Not every release of anndata can write the text of pandas 3, which is held in Arrow.
    with pd.option_context("future.infer_string", False, "mode.string_storage", "python"):
        adata = _read(original)
        result = pa.concat_tables(pieces).to_pandas().set_axis(adata.obs_names)
        if in_obs in result:
            adata.obs[in_obs] = result.pop(in_obs).to_numpy()
        is_matrix = all(dtype.kind == "f" for dtype in result.dtypes)
        adata.obsm["X_kmmd"] = result.to_numpy() if is_matrix else result
        with anndata.settings.override(allow_write_nullable_strings=True):
            adata.write_h5ad(path)


def _read(path: Path, backed: Any = None) -> Any:
    try:
        import anndata
    except ImportError:
        raise ImportError(f'To read {path}, run: pip install "kmmd[anndata]"') from None
    try:
        return anndata.read_h5ad(path, backed)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as AnnData: {error}") from None


def _dense(adata: Any, key: str | None, asked: Collection[str] = ()) -> np.ndarray:
    """An entry of `obsm`, or `X` for None."""
    has_x = not adata.isbacked or "X" in adata.file
    matrix: Any = adata.obsm[key] if key else adata.X if has_x else None
    if not hasattr(matrix, "__array__") or matrix.shape[-1] > vectors.MOST_COLUMNS:
        raise ValueError(
            f"The features in {key or 'X'} must be a dense matrix of {vectors.MOST_COLUMNS:,} "
            f"columns at most. Run PCA first, as scanpy.pp.pca does. {_choices(adata, asked)}"
        )
    return np.asarray(matrix)


def _choices(adata: Any, asked: Collection[str] = ()) -> str:
    lacking = f"It has no entry {min(asked)!r}. " if asked else ""
    return f"{lacking}The entries of obsm, which --features may name, are {list(adata.obsm)}."
