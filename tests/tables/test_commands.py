"""`kmmd hide` and `kmmd predict`."""

import json

import fakes
import numpy as np
import pandas as pd
import pytest
from people import people

from kmmd import cli


def table(rows, seed):
    frame, pay = people(rows, seed)
    return frame.assign(id=np.arange(rows), band=np.where(pay > 0, "=high", "low"))


def run(*arguments):
    return cli.main(list(map(str, arguments)))


def test_hide_then_predict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table(3000, 0).to_csv("train.csv", sep=";", index=False)
    test = table(1500, 1)
    test.to_parquet("test.parquet")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    flags = ["--label", "Band", "--hide", "sex", "--ignore", "id", "--max-leak", 0.08]
    assert run("hide", "train.csv", *flags, "--test", "test.parquet", "--output", "out") == 0
    found = fakes.metrics(tmp_path / "out")
    assert found["target_met"] and found["plain_accuracy"] > found["accuracy"] > 0.8
    assert found["leak"] < found["certified_leak"] < 0.22 and found["plain_leak"] > 0.17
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

    before = fakes.contents(tmp_path)
    assert run("predict", "out", "new.csv", "--output", "train.csv") == 2
    assert run("predict", ".", "new.csv", "--output", "other.csv") == 2
    assert fakes.contents(tmp_path) == before
    about = json.loads((tmp_path / "out/columns.json").read_text())
    (tmp_path / "out/columns.json").write_text(json.dumps({**about, "format": 99}))
    assert run("predict", "out", "new.csv", "--output", "other.csv") == 2
    assert "Upgrade kmmd" in capsys.readouterr().err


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
        ({}, ["--hide", "town"], "'town' has no value"),
        ({}, ["--hide", "sex", "--test", "t.csv"], "can certify nothing"),
        ({}, ["--hide", "sex", "--output", "mine"], "did not write"),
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
