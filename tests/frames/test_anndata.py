"""AnnData, in Python and as `.h5ad` files."""

import sys
import zipfile

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, python
from scipy import sparse

import kmmd
from kmmd import cli

PCA = [f"X_pca[{entry}]" for entry in range(4)]


@pytest.fixture(scope="module", autouse=True)
def text_that_anndata_writes():
    with pd.option_context("future.infer_string", False):
        yield


def cells(rows=900, seed=0):
    """The batch only shifts one column, which a linear code can drop."""
    random = np.random.default_rng(seed)
    batch, kind = random.integers(2, size=(2, rows))
    obs = pd.DataFrame(
        {"batch": np.array(["a", "b"])[batch], "type": np.array(["B", "T"])[kind]},
        [f"barcode{row}" for row in range(rows)],
    ).assign(depth=random.normal(size=rows), note="free text")
    x, pca, scvi = (random.normal(size=(rows, width)).astype("float32") for width in (5, 4, 3))
    for matrix in (x, pca, scvi):
        matrix[:, :2] += 4 * np.c_[batch, kind]
    genes = pd.DataFrame(index=[f"gene{place}" for place in range(5)])
    return anndata.AnnData(x, obs, genes, obsm={"X_pca": pca, "X_scvi": scvi})


def run(*arguments):
    with pd.option_context("future.infer_string", pd.__version__ >= "3"):  # as users have it
        return cli.main(list(map(str, arguments)))


def features(model):
    return [column.name for column in model.columns_]


@pytest.fixture(scope="module")
def erased(tmp_path_factory):
    """A file, and the folder of an eraser of its `X_scvi`."""
    root = tmp_path_factory.mktemp("anndata")
    file, folder = root / "cells.h5ad", root / "erased"
    cells().write_h5ad(file)
    flags = "--hide batch --preserve type --features X_scvi --max-leak 0.7"
    assert run("erase", file, *flags.split(), "--output", folder) == 0
    return file, folder


def test_an_eraser_reads_the_components_and_nothing_of_obs():
    adata = cells()
    adata.obs_names = [f"barcode{row // 2}" for row in range(len(adata))]  # as after a concat
    eraser = kmmd.Eraser("batch", 0.7, preserve="type", random_state=0)
    code = eraser.fit_transform(adata)
    assert features(eraser) == PCA and list(eraser.preserved_) == ["type"]
    assert eraser.hidden_ == ["batch"] and eraser.verdict_ == "met"
    np.testing.assert_array_equal(eraser.transform(adata.obsm["X_pca"]), code)
    np.testing.assert_allclose(eraser.transform(adata[:7]), code[:7], atol=1e-5)
    assert list(adata.obsm) == ["X_pca", "X_scvi"] and adata.obs.shape[1] == 4


def test_a_saved_result_has_no_names_of_cells(tmp_path):
    result = kmmd.erase(cells(), "batch", 0.7, preserve="type")
    result.save(tmp_path)
    assert features(result.model) == PCA and result.verdict == "met"
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        contents = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents = list(map(archive.read, archive.namelist()))
        for encoding in ("utf-8", "utf-32-le"):
            assert not any("barcode".encode(encoding) in content for content in contents)


def test_genes_go_by_name(tmp_path):
    adata, file, folder = cells(), tmp_path / "cells.h5ad", tmp_path / "erased"
    adata.write_h5ad(file)
    flags = "--hide batch --features X --max-leak 0.7"
    assert run("erase", file, *flags.split(), "--output", folder) == 0
    model = kmmd.load(folder)
    np.testing.assert_array_equal(model.transform(adata[:, ::-1].copy()), model.transform(adata.X))
    adata.var_names = [*adata.var_names[:4], "other"]
    with pytest.raises(ValueError, match="lacks the column 'gene4'"):
        model.transform(adata)


def test_an_audit_reads_the_components_or_else_x():
    adata = cells(100)
    assert sorted(kmmd.audit(adata, adata.obs.batch).columns)[0] == "X_pca[0]"
    del adata.obsm["X_pca"]
    assert set(kmmd.audit(adata, adata.obs.batch).columns) <= set(adata.var_names)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="adapt needs TensorFlow")
def test_a_classifier_writes_a_frame(erased, tmp_path):
    result = kmmd.adapt(cells(100), cells(100, 1), "type")
    assert features(result.model) == PCA
    result.save(tmp_path / "model")
    assert run("predict", tmp_path / "model", erased[0], "--output", tmp_path / "out.h5ad") == 0
    copy = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert list(copy.obsm["X_kmmd"].prediction) == list(result.model.predict(copy))


@pytest.mark.parametrize("flags", [[], ["--restore", "--keep", "depth"]])
def test_predict_writes_a_copy(erased, flags, tmp_path):
    (file, folder), output = erased, tmp_path / "out.h5ad"
    assert run("predict", folder, file, "--output", output, *flags) == 0
    model, adata, copy = kmmd.load(folder), anndata.read_h5ad(file), anndata.read_h5ad(output)
    code = model.transform(adata.obsm["X_scvi"])
    expected = model.inverse_transform(code) if flags else code
    np.testing.assert_allclose(copy.obsm["X_kmmd"], expected, atol=1e-5)
    np.testing.assert_array_equal(copy.X, adata.X)
    pd.testing.assert_frame_equal(copy.obs, adata.obs)


def test_predict_writes_a_table(erased, tmp_path):
    (file, folder), output = erased, tmp_path / "out.csv"
    assert run("predict", folder, file, "--output", output, "--keep", "type") == 0
    table = pd.read_csv(output)
    assert list(table.pop("type")) == list(cells().obs.type)
    np.testing.assert_allclose(table, kmmd.load(folder).transform(cells()), atol=1e-5)


def test_blanks_are_counted_in_obs(erased, tmp_path):
    adata, file, output = cells(), tmp_path / "new.h5ad", tmp_path / "out.h5ad"
    adata.obsm["X_scvi"][3, 0] = np.nan
    adata.write_h5ad(file)
    assert run("predict", erased[1], file, "--output", output) == 0
    copy = anndata.read_h5ad(output)
    assert np.flatnonzero(copy.obs.blank_columns).tolist() == [3]
    assert copy.obsm["X_kmmd"].shape == (900, kmmd.load(erased[1]).units_)


def test_check_reads_the_entry_of_the_fit(erased, tmp_path):
    file, folder = erased
    assert kmmd.check(folder, cells(seed=1)).verdict == "met"
    assert run("check", folder, file, "--output", tmp_path / "check") == 0


def test_a_failed_run_leaves_the_files_whole(erased, tmp_path, capsys, monkeypatch):
    (file, folder), output, other = erased, tmp_path / "out.h5ad", tmp_path / "other.h5ad"
    assert run("predict", folder, file, "--output", output) == 0
    before = file.read_bytes(), output.read_bytes()
    assert run("predict", folder, file, "--output", file, "--overwrite") == 2

    adata = cells()
    del adata.obsm["X_scvi"]
    adata.write_h5ad(other)
    assert run("predict", folder, other, "--output", output) == 2
    assert "no column 'X_scvi'" in capsys.readouterr().err

    def fill_the_disk(self, path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(anndata.AnnData, "write_h5ad", fill_the_disk)
    assert run("predict", folder, file, "--output", output) == 2
    assert (file.read_bytes(), output.read_bytes()) == before


@pytest.mark.parametrize("x", [sparse.eye(4, format="csr"), np.zeros((4, 5001)), None])
def test_a_sparse_or_wide_x_needs_pca(x, tmp_path, capsys):
    adata, file = anndata.AnnData(x, cells(4).obs), tmp_path / "cells.h5ad"
    with pytest.raises(ValueError, match="Run PCA first"):
        kmmd.erase(adata, "batch")
    adata.write_h5ad(file)
    assert run("erase", file, "--hide", "batch", "--output", tmp_path / "out") == 2
    assert "Run PCA first" in capsys.readouterr().err


def test_messages_say_what_to_do(erased, tmp_path, capsys, monkeypatch):
    def error(*arguments):
        assert run(*arguments, "--output", tmp_path / "out.h5ad") == 2
        return capsys.readouterr().err

    (file, folder), broken, table = erased, tmp_path / "broken.h5ad", tmp_path / "table.csv"
    broken.write_bytes(file.read_bytes()[:500])
    table.write_text("x\n1\n")
    assert "['X_pca', 'X_scvi']" in error("erase", file, "--hide", "batch", "--features", "X_umap")
    assert "cannot be read as AnnData" in error("predict", folder, broken)
    assert "copy of an .h5ad input" in error("predict", folder, table)
    monkeypatch.setitem(sys.modules, "anndata", None)
    assert 'pip install "kmmd[anndata]"' in error("predict", folder, file)


def test_other_tables_do_not_import_anndata():
    script = "from kmmd.frames import columns, reading; columns.to_pandas([1])"
    assert "'anndata'" not in python("-c", f"{script}; import sys; print([*sys.modules])").stdout
