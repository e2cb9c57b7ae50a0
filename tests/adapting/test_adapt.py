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


@pytest.mark.filterwarnings("ignore:There are no target rows")
def test_the_metrics_and_the_page(result):
    metrics, page = result.metrics, result.page
    assert result.verdict is None and metrics["domains_differ"]
    assert {"a", "b", "c", "d"} >= set(metrics["columns_that_differ"]) != set()
    assert metrics["accuracy"] == result.model.score(TEST, TEST.y) > 0.9
    assert metrics["candidates"][0]["test_accuracy"] < metrics["accuracy"] - 0.1
    predicted = pd.Series(result.model.predict(TARGET)).value_counts(normalize=True)
    assert metrics["class_shares"]["target"] == pytest.approx(predicted.to_dict())
    assert repr(result).startswith("The features have shifted") and page.count("<img") == 2
    alone = pd.Series(
        kmmd.AdaptiveClassifier(random_state=0)
        .fit(SOURCE.drop(columns="y"), SOURCE.y)
        .predict(TARGET)
    )
    assert metrics["disagreement"] == pytest.approx(
        np.mean(alone != result.model.predict(TARGET)), abs=0.01
    )
    recalls = (TEST.y == result.model.predict(TEST)).groupby(TEST.y).mean()
    assert metrics["recall"] == pytest.approx(recalls.to_dict()) and "Test recall" in page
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
        ({"suggest": 301}, "301 rows cannot be suggested from 300"),
        ({"labelled": TEST[:20].assign(y="fox")}, "one of the source's classes.*'fox'"),
        ({"source": SOURCE.assign(y=SOURCE.a)}, "only classifies"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        kmmd.adapt(**{"source": SOURCE, "target": TARGET, "label": "y", **changes})


@tensorflow_only
def test_suggested_rows_are_labelled_and_learnt_from(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SOURCE.to_csv("source.csv", index=False)
    TARGET.drop(columns="y").to_csv("target.csv", index=False)
    command = "adapt source.csv target.csv --label y --output out"
    assert main(f"{command} --suggest 30".split()) == 0
    assert "cannot be known without its labels" in " ".join(capsys.readouterr().out.split())
    rows = pd.read_csv("out/to_label.csv").row
    assert rows.tolist() == kmmd.load("out").suggest(TARGET, 30).tolist() and rows.is_unique
    TARGET.iloc[rows].to_csv("few.csv", index=False)
    TARGET.to_csv("test.csv", index=False)
    assert main(f"{command} --labelled few.csv --test test.csv".split()) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    low, high = metrics["labelled_interval"]
    assert low < metrics["accuracy"] <= high and metrics["rows"]["test"] == 270
    assert not (tmp_path / "out/to_label.csv").exists()


def test_a_model_that_is_not_adapted_shows_no_mixed_domains():
    result = kmmd.adapt(SOURCE, table(seed=3), label="y")
    assert (result.metrics["shift"], result.metrics["chosen"]) == ("none", "source only")
    assert result.metrics["disagreement"] == 0 and result.page.count("<img") == 1


def test_suggestions_count_empty_rows_and_pass_over_labelled_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = kmmd.adapt(SOURCE, TARGET, label="y", suggest=20).metrics["to_label"]
    SOURCE.to_csv("source.csv", index=False)
    TARGET.reindex([-1, *TARGET.index]).to_csv("target.csv", index=False)
    TARGET.iloc[first[:10]].to_csv("few.csv", index=False)
    flags = "--label y --labelled few.csv --suggest 10 --output out"
    assert main(f"adapt source.csv target.csv {flags}".split()) == 0
    assert (pd.read_csv("out/to_label.csv").row - 1).tolist() == first[10:]


def test_a_move_toward_one_class_with_no_gap_keeps_the_source_model_and_says_so():
    x = np.random.default_rng(0).normal(size=(2000, 4)) + np.outer(
        np.arange(2000) // 1000, [1, 0, 0, 0]
    )
    rows = pd.DataFrame(x, columns=[*"abcd"]).assign(y=x[:, 0] > 0)
    result = kmmd.adapt(rows[:1000], rows[1000:], label="y", test=rows[1000:])
    assert (result.metrics["shift"], result.metrics["chosen"]) == ("features", "source only")
    assert result.metrics["accuracy"] > 0.97 and "a drift or a real change" in result.page
