"""`kmmd erase`, and `kmmd predict` on its folder."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from embeddings import stretched, table

from kmmd import cli
from kmmd.erasing import saving


def run(*arguments):
    return cli.main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("erase")
    rows = table(1200).assign(id=np.arange(1200), patient=np.arange(1200) // 2)
    rows.to_csv(root / "table.csv", sep=";", decimal=",", index=False)
    flags = ["--hide", "Site", "--ignore", "id", "--units", "patient", "--max-leak", 0.25]
    assert run("erase", root / "table.csv", *flags, "--output", root / "out") == 0
    return root / "out"


def test_the_figures_and_the_page(folder):
    found = json.loads((folder / "metrics.json").read_text())
    assert (found["verdict"], found["units"], found["hidden"]) == ("met", 5, ["site"])
    assert found["leak"] < 0.2 and found["plain_leak"] > 0.85 and 0.75 < found["kept"] < 0.9
    page = (folder / "report.html").read_text()
    assert "no certificate" in page and page.count("<img") == 3
    assert "&lt;north&gt;" in page and "<north>" not in page


def test_predict_the_reader_and_the_saved_model_agree(folder, tmp_path):
    new, output = table(40, 1).drop(columns="site"), tmp_path / "erased.csv"
    new.assign(id="007").iloc[:, ::-1].to_parquet(tmp_path / "new.parquet")
    erasure = saving.read(folder)
    code = erasure.predict(new)
    assert run("predict", folder, tmp_path / "new.parquet", "--output", output, "--keep", "id") == 0
    written = pd.read_csv(output, dtype={"id": str})
    assert list(written) == ["id", *erasure.code_names] and set(written.id) == {"007"}
    np.testing.assert_allclose(written.iloc[:, 1:], code, atol=1e-6)

    assert run("predict", folder, tmp_path / "new.parquet", "--output", output, "--restore") == 0
    assert list(pd.read_csv(output)) == list(new)
    np.testing.assert_allclose(pd.read_csv(output), erasure.inverse_transform(code), atol=1e-5)

    served = tf.saved_model.load(folder / "saved_model")
    columns = {name: new[name].to_numpy("float32") for name in new}
    np.testing.assert_allclose(served.serve(columns), code, atol=1e-4)


def test_a_missed_target_exits_with_1(tmp_path, capsys):
    x, site, _ = stretched(330, 0)
    pd.DataFrame(x).add_prefix("e").assign(site=site).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--hide", "site", "--width", 3, "--max-leak", 0.05, "--output", tmp_path / "out"]
    assert run("erase", tmp_path / "t.csv", *flags) == 1
    found = json.loads((tmp_path / "out/metrics.json").read_text())
    assert found["verdict"] == "missed" and any("was not met" in text for text in found["warnings"])
    assert "Verdict: missed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, [], "--hide must name"),
        ({}, ["--hide", "site", "--ignore", "site"], "both hidden and ignored"),
        ({"site": "north"}, ["--hide", "site"], "one group only"),
        ({"note": "text"}, ["--hide", "site"], "'note' holds text"),
        ({"c": [0.5, None] * 100}, ["--hide", "site"], "'c' has a missing value (NaN) in line 3"),
    ],
)
def test_bad_input_is_named(change, flags, message, tmp_path, capsys):
    table(200).assign(**change).to_csv(tmp_path / "t.csv", index=False)
    assert run("erase", tmp_path / "t.csv", *flags, "--output", tmp_path / "out") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_users_file_is_not_overwritten(folder, tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine")
    assert run("erase", folder.parent / "table.csv", "--hide", "site", "--output", tmp_path) == 2
    assert "did not write it" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_damaged_folder_is_named(folder, tmp_path):
    with pytest.raises(ValueError, match="not a folder that `kmmd erase` wrote"):
        saving.read(tmp_path)
    shutil.copy(folder / "columns.json", tmp_path)
    (tmp_path / "weights.npz").write_bytes((folder / "weights.npz").read_bytes()[:200])
    with pytest.raises(ValueError, match="is damaged"):
        saving.read(tmp_path)
