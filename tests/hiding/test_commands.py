"""`kmmd hide` and `kmmd predict`."""

import json
from pathlib import Path

import fakes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from people import people

import kmmd
from kmmd import cli
from kmmd.cli import jobs


def table(rows, seed):
    frame, pay = people(rows, seed)
    return frame.assign(id=np.arange(rows), band=np.where(pay > 0, "=high", "low"))


def run(*arguments):
    return cli.main(list(map(str, arguments)))


def test_hide_then_predict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table(3000, 0).to_csv("train.csv", sep=";", index=False)
    test = table(6000, 1)
    test.to_parquet("test.parquet")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    flags = ["--label", "Band", "--hide", "sex", "--ignore", "id", "--max-leak", 0.08]
    assert run("hide", "train.csv", *flags, "--test", "test.parquet", "--output", "out") == 0
    found = fakes.metrics(tmp_path / "out")
    assert found["target_met"] and found["plain_accuracy"] > found["accuracy"] > 0.8
    assert found["leak"] < found["certified_leak"] < 0.18 and found["plain_leak"] > 0.17
    assert found["leak"] < 0.1 and found["baseline"]["auc"] > found["auc"] > 0.85
    assert (
        tmp_path / "out/notes.txt"
    ).read_text() == "mine" and "hiding" in capsys.readouterr().err

    new = test.drop(columns=["sex", "band"]).assign(job=test.job.str.upper())
    new.iloc[:, ::-1].to_csv("new.csv", index=False)
    for _ in range(2):  # it may replace its own result
        assert run("predict", "out", "new.csv", "--output", "scored.csv", "--keep", "id") == 0
    scored = pd.read_csv("scored.csv")
    assert list(scored) == ["id", "prediction", "probability_=high", "probability_low", "code_0"]
    assert set(scored.prediction) == {"'=high", "low"}
    assert np.mean(scored.prediction.str.lstrip("'") == test.band) == found["accuracy"]

    new.assign(**{"past pay": new["past pay"].where(new.index % 3 > 0)}).to_csv("blank.csv")
    assert run("predict", "out", "blank.csv", "--output", "blank.tsv") == 0
    assert "In 2,000 of the 6,000 rows" in capsys.readouterr().err
    flags = pd.read_csv("blank.tsv", sep="\t").blank_columns
    assert flags.tolist() == [1, 0, 0] * 2000
    scored.to_csv("copy.csv", index=False)  # as another model's predictions would look
    assert run("predict", "out", "new.csv", "--output", "copy.csv") == 2
    assert run("predict", "out", "new.csv", "--output", "copy.csv", "--overwrite") == 0

    assert run("check", "out", "test.parquet", "--output", "checked") == 0
    checked = fakes.metrics(tmp_path / "checked")
    assert checked["accuracy"] == found["accuracy"] and not checked["drift"]["found"]
    assert checked["leak"] == found["leak"] and checked["max_leak"] == found["max_leak"]
    assert run("check", "out", "new.csv") == 3 and "leak" not in fakes.metrics(Path("new.check"))

    before = fakes.contents(tmp_path)
    assert run("check", "out", "test.parquet", "--output", "out") == 2
    assert run("predict", "out", "new.csv", "--output", "train.csv") == 2
    assert run("predict", ".", "new.csv", "--output", "other.csv") == 2
    assert fakes.contents(tmp_path) == before
    about = json.loads((tmp_path / "out/columns.json").read_text())
    (tmp_path / "out/columns.json").write_text(json.dumps({**about, "format": 99}))
    assert run("predict", "out", "new.csv", "--output", "other.csv") == 2
    assert "Upgrade kmmd" in capsys.readouterr().err


def test_every_door_obeys_the_stored_schema(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    random, rows = np.random.default_rng(0), 500
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 360, rows), "D")
    typed = pd.DataFrame(
        {
            "class": random.random(rows) < 0.5,
            "self": random.integers(1000, 9000, rows) + random.choice([0, 0.5], rows),
            "cast": days,
            "stack": random.choice(["Köln", "Bonn"], rows),
            "string_lookup": random.choice(["a", None], rows),
        }
    )
    votes = [typed["class"], typed["self"] > 5000, days.month > 6, typed["stack"] == "Köln"]
    band = np.sum(votes, axis=0) >= 2
    train = typed.assign(band=band, sex=random.choice(["f", "m"], rows), salary="$2458.35")
    train.loc[::2, "salary"] = [f"${i}.35" for i in range(rows // 2)]
    saved = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "index": False}
    train.to_csv("train.csv", **saved)
    hide = ["hide", "train.csv", "--label", "band", "--hide", "sex", "--ignore", "salary"]
    assert run(*hide, "--max-leak", 1, "--output", "out") == 0
    columns = json.loads(Path("out/columns.json").read_text())["columns"]
    assert [(column["kind"], column["format"]) for column in columns[:3]] == [
        ("boolean", None),
        ("number", ","),
        ("date", "%d/%m/%Y"),
    ]

    # By themselves, these rows' dates and numbers would be ambiguous.
    new = typed[days.day <= 12].round({"self": 0})
    new["stack"] = new["stack"].str.upper().str.normalize("NFD")
    new.iloc[:7, 3] = "Paris"
    written = new.copy()
    written["self"] = new["self"].map("{:,.0f}".format).str.replace(",", ".")
    lines = written.to_csv(**saved).splitlines()
    Path("new.csv").write_text("\n".join([*lines[:-1], ";;;;", "", lines[-1]]), "utf-8")
    capsys.readouterr()
    assert run("predict", "out", "new.csv", "--output", "scored.csv") == 0
    told = capsys.readouterr().err
    assert f"In 8 of the {len(new) + 1} rows" in told and "In 1 of the" in told
    scored = pd.read_csv("scored.csv").drop(len(new) - 1)
    assert np.mean(scored.prediction == band[new.index]) > 0.8

    model = kmmd.load("out")
    for frame in (new, pl.from_pandas(new.iloc[:, ::-1]), pa.table(new)):
        np.testing.assert_allclose(model.transform(frame)[:, 0], scored.code_0, atol=1e-6)
    raw = new.assign(cast=(new.cast - pd.Timestamp(0)).dt.total_seconds()).fillna("")
    tensors = {
        c["name"]: tf.constant(raw[c["name"]].to_numpy(object if c["vocabulary"] else "float32"))
        for c in columns
    }
    served = tf.saved_model.load("out/saved_model")
    by_served_name = {c["served_name"]: tensors[c["name"]] for c in columns}
    (signed,) = served.signatures["serving_default"](**by_served_name).values()
    for found in (served.serve(tensors), signed):
        np.testing.assert_allclose(found[:, 1], scored.probability_True, atol=1e-5)

    jobs.require_room("hide", Path("out"), overwrite=False)
    pd.read_csv("scored.csv").assign(note="mine").to_csv("scored.csv", index=False)
    Path("out/saved_model/saved_model.pb").write_text("mine")
    train.assign(prediction=1).to_csv("clash.csv", **saved)
    before = fakes.contents(tmp_path)
    assert run("predict", "out", "new.csv", "--output", "scored.csv") == 2
    assert run("predict", "out", "clash.csv", "--output", "o.csv", "--keep", "prediction") == 2
    assert run("audit", "train.csv", "--groups", "sex", "--json", "out/columns.json") == 2
    assert run(*hide, "--output", "out") == 2
    assert capsys.readouterr().err.count("has been changed since") == 3
    assert fakes.contents(tmp_path) == before


def test_a_target_that_only_a_constant_meets_exits_with_1(tmp_path):
    frame = table(600, 0)
    frame.assign(band=frame.sex, copy=frame.sex)[["sex", "band", "copy"]].to_csv(
        tmp_path / "t.csv", index=False
    )
    assert (
        run(
            "hide",
            tmp_path / "t.csv",
            "--label",
            "band",
            "--hide",
            "sex",
            "--output",
            tmp_path / "out",
        )
        == 1
    )
    found = fakes.metrics(tmp_path / "out")
    assert not found["target_met"] and found["rows"] == {"training": 480, "test": 120}
    assert "copy of the label" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, ["--hide", "sexx"], "Did you mean 'sex'?"),
        ({}, ["--hide", "band"], "is the label"),
        ({}, [], "--hide must name"),
        ({"band": "low"}, ["--hide", "sex"], "one class"),
        ({"band": np.linspace(0, 1, 300)}, ["--hide", "sex"], "InvariantRegressor"),
        ({"sex": "f"}, ["--hide", "sex"], "two groups"),
        ({"band": [None, *"ab" * 149, "a"]}, ["--hide", "sex"], "'band' has no value"),
        ({}, ["--hide", "sex", "--test", "t.csv"], "can certify nothing"),
        ({}, ["--hide", "sex", "--output", "mine"], "did not write"),
        ({}, ["--hide", "sex", "--output", "t.csv/in"], "is a file"),
        ({}, ["--hide", "sex", "--objective", "regression"], "must hold numbers"),
        ({"band": np.arange(300) % 3}, ["--hide", "sex", "--objective", "ranking"], "two classes"),
        ({"w": -1.0}, ["--hide", "sex", "--weights", "w"], "not negative"),
        ({"w": 0}, ["--hide", "sex", "--weights", "w"], "all are zero"),
    ],
)
def test_bad_input_is_refused_before_training(
    change, flags, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    table(300, 0).assign(**change).to_csv("t.csv", index=False)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/report.html").write_text("mine")
    before = fakes.contents(tmp_path)
    assert run("hide", "t.csv", "--label", "band", *flags) == 2
    assert message in capsys.readouterr().err and fakes.contents(tmp_path) == before
