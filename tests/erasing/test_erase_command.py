"""`kmmd erase`, and `kmmd predict` on its folder."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from embeddings import shifted, stretched, table

import kmmd
from kmmd import cli
from kmmd.jobs.workflow import splitting


def run(*arguments):
    return cli.main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("erase")
    rows = table(2000).assign(id=np.arange(2000), patient=np.arange(2000) // 2)
    rows.to_csv(root / "table.csv", sep=";", decimal=",", index=False)
    flags = ["--hide", "Site", "--ignore", "id", "--units", "patient", "--max-leak", 0.3]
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
    eraser = kmmd.load(folder)
    code = eraser.predict(new)
    assert run("predict", folder, tmp_path / "new.parquet", "--output", output, "--keep", "id") == 0
    written = pd.read_csv(output, dtype={"id": str})
    assert list(written) == ["id", *eraser.get_feature_names_out()] and set(written.id) == {"007"}
    np.testing.assert_allclose(written.iloc[:, 1:], code, atol=1e-6)

    assert run("predict", folder, tmp_path / "new.parquet", "--output", output, "--restore") == 0
    assert list(pd.read_csv(output)) == list(new)
    np.testing.assert_allclose(pd.read_csv(output), eraser.inverse_transform(code), atol=1e-5)

    served = tf.saved_model.load(folder / "saved_model")
    columns = {name: new[name].to_numpy("float32") for name in new}
    np.testing.assert_allclose(served.serve(columns), code, atol=1e-4)


def test_check_judges_new_rows_against_the_target(folder):
    new = table(600, 5).assign(patient=np.arange(600))
    assert kmmd.check(folder, new).verdict == "met"
    assert kmmd.check(folder, new.assign(c=new.c + 3 * (new.site == "south"))).verdict == "missed"


def test_the_test_rows_decide(monkeypatch):
    set_aside = splitting.set_aside

    def with_a_leak_in_the_test_rows(*arguments):
        training, test = set_aside(*arguments)
        features = test.features.assign(c=test.features.c + 3 * test.named["site"].ids)
        return training, test.replace(features=features)

    monkeypatch.setattr(splitting, "set_aside", with_a_leak_in_the_test_rows)
    result = kmmd.erase(table(1200), "site", 0.35)
    assert (result.model.verdict_, result.verdict) == ("met", "missed")


def test_vectors_and_numpy_files_give_one_eraser(tmp_path, capsys):
    x, site = shifted(300)
    about = pd.DataFrame({"site": site, "note": "text"})
    about.assign(e=list(x)).to_parquet(tmp_path / "t.parquet")
    about.to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "t.npy", x)
    np.savez(tmp_path / "t.npz", x=x, site=site)
    flags, codes = ["--hide", "site", "--max-leak", 0.5, "--output", tmp_path / "out"], []
    for name, *more in (
        ["parquet", "--features", "e"],
        ["npz"],
        ["npy", "--rows", tmp_path / "rows.csv"],
    ):
        assert run("erase", tmp_path / f"t.{name}", *more, *flags) == 3  # on 60 test rows
        codes.append(kmmd.load(tmp_path / "out").transform(x))
    np.testing.assert_allclose(codes[1:], [codes[0]] * 2, atol=1e-6)
    assert codes[0].shape == (300, 5)
    about[1:].to_csv(tmp_path / "rows.csv", index=False)
    assert run("erase", tmp_path / "t.npy", *more, *flags) == 2
    assert "one row for each of the 300 rows" in capsys.readouterr().err


def test_a_missed_target_exits_with_1(tmp_path, capsys):
    x, site, _ = stretched(330, 0)
    pd.DataFrame(x).add_prefix("e").assign(site=site).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--hide", "site", "--width", 3, "--max-leak", 0.05, "--output", tmp_path / "out"]
    assert run("erase", tmp_path / "t.csv", *flags) == 1
    found = json.loads((tmp_path / "out/metrics.json").read_text())
    assert found["verdict"] == "missed" and not found["target_met"]
    assert "Verdict: missed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, [], "--hide must name"),
        ({}, ["--hide", "site", "--ignore", "site"], "cannot be ignored too"),
        ({"site": "north"}, ["--hide", "site"], "one group, 'north'"),
        ({"note": "text"}, ["--hide", "site"], "'note' holds text"),
        ({}, ["--hide", "site", "--preserve", "site"], "both hidden and preserved"),
        ({"lab": lambda t: t.site}, ["--hide", "site", "--preserve", "lab"], "To keep the one"),
        ({"e": ["[1, 2]"] * 199 + ["[3]"]}, ["--hide", "site"], "must have one length"),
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
    with pytest.raises(ValueError, match="not a folder that"):
        kmmd.load(tmp_path)
    shutil.copy(folder / "columns.json", tmp_path)
    (tmp_path / "estimator.npz").write_bytes((folder / "estimator.npz").read_bytes()[:200])
    with pytest.raises(ValueError, match="is damaged"):
        kmmd.load(tmp_path)


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
def test_the_restored_columns_are_judged_too():
    """One site rounds some columns, which no attacker sees once the rows are rotated."""
    x, site = np.random.default_rng(0).normal(size=(3000, 8)), np.arange(3000) % 2
    x[site == 1, :3] = (2 * x[site == 1, :3]).round() / 2
    eraser = kmmd.Eraser(units=8, random_state=0).fit(x[:2000], nuisance=site[:2000])
    rotation = eraser.trials_.iloc[0]
    assert (rotation.encoder, rotation.verdict, rotation.chosen) == ("input", "missed", False)
    restored = eraser.inverse_transform(eraser.transform(x[2000:]))
    assert kmmd.audit(restored, site[2000:]).leak < 0.25 < 0.9 < rotation.leak


def test_values_that_few_test_rows_have_count_in_the_leak():
    """Each tag belongs to one site, and has about four test rows."""
    random = np.random.default_rng(0)
    site = random.integers(2, size=1200)
    tags = np.eye(60)[2 * random.integers(30, size=1200) + site]
    rows = pd.DataFrame(np.c_[tags, random.normal(size=1200)]).add_prefix("x").assign(site=site)
    assert kmmd.erase(rows, "site", 1).metrics["plain_leak"] > 0.8
