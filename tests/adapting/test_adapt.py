"""`kmmd.adapt` and `kmmd adapt`, with the folder that they write."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import tensorflow_only
from shifts import table

import kmmd
from kmmd.cli import main

SOURCE, TARGET, TEST = table(), table(shift=0.7, seed=1), table(shift=0.7, seed=2)


@pytest.fixture(scope="module")
def result():
    return kmmd.adapt(SOURCE, TARGET.drop(columns="y"), label="y", test=TEST)


def test_the_metrics_and_the_page(result):
    metrics, page = result.metrics, result.page
    assert result.verdict is None and metrics["domains_differ"]
    assert {"a", "b", "c", "d"} >= set(metrics["columns_that_differ"]) != set()
    assert metrics["accuracy"] == result.model.score(TEST, TEST.y) > 0.9
    assert metrics["candidates"][0]["test_accuracy"] < metrics["accuracy"] - 0.1
    predicted = pd.Series(result.model.predict(TARGET)).value_counts(normalize=True)
    assert metrics["class_shares"]["target"] == pytest.approx(predicted.to_dict())
    assert "cannot be known without its labels" in page and page.count("<img") == 2
    assert f"{metrics['chosen']} (chosen)" in page and metrics["chosen"] in repr(result)
    assert "&lt;i&gt;eel" in page and "<i>" not in page


@tensorflow_only
def test_the_command_never_reads_the_targets_labels(result, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SOURCE.assign(site="one", serial=7).to_csv("source.csv", index=False)
    TARGET.assign(y=[None, "[1, 2", 5] * 100).iloc[:, ::-1].to_csv("target.csv", index=False)
    TEST.to_csv("test.csv", index=False)
    flags = "--label y --domain site --ignore serial --test test.csv --output out"
    assert main(f"adapt source.csv target.csv {flags}".split()) == 0
    assert "Test accuracy" in capsys.readouterr().out
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["candidates"] == [pytest.approx(row) for row in result.metrics["candidates"]]

    expected = result.model.predict_proba(TEST)
    np.testing.assert_allclose(kmmd.load("out").predict_proba(TEST), expected, atol=1e-3)
    assert main(["predict", "out", "test.csv", "--output", "scored.csv"]) == 0
    scored = pd.read_csv("scored.csv")
    assert (scored.prediction == result.model.predict(TEST)).all()
    np.testing.assert_allclose(scored.iloc[:, 1:], expected, atol=1e-3)
    raw = {name: tf.constant(TEST[name].tolist()) for name in TEST.columns.drop("y")}
    served = tf.saved_model.load("out/saved_model")
    np.testing.assert_allclose(served.serve(raw), expected, atol=1e-3)

    checked = kmmd.check("out", TEST)
    assert not checked.drift and checked.metrics["accuracy"] == metrics["accuracy"]
    assert kmmd.check("out", SOURCE).drift


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": TARGET.drop(columns="a")}, "target must have the source's columns.*'a'"),
        ({"target": TARGET[:0]}, "target has no rows"),
        ({"source": SOURCE.assign(y=None)}, "source has no labels"),
        ({"source": SOURCE.assign(y=SOURCE.y.mask(SOURCE.index == 4))}, "no value in row 4"),
        ({"source": SOURCE.drop(columns="y")}, "`label` must name"),
        ({"test": TEST.drop(columns="y")}, "test row must have a label"),
        ({"domain": "y"}, "is the label"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        kmmd.adapt(**{"source": SOURCE, "target": TARGET, "label": "y", **changes})
