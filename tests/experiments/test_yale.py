import json

import fakes
import keras
import numpy as np
import pytest
import tensorflow as tf

from kmmd import cli
from kmmd.datasets import yale_splits
from kmmd.experiments import results
from kmmd.experiments.yale import recipes, study
from kmmd.support import files


def test_export_rerun_and_failure(tmp_path, monkeypatch, capsys):
    faces, output = fakes.write_faces(tmp_path / "faces"), tmp_path / "out"
    arguments = [
        "train",
        "yale",
        "--data",
        tmp_path / "faces",
        "--methods",
        "Linear",
        "--recipe",
        "best",
    ]
    assert fakes.command(output, *arguments, "--seeds", 2, steps=50, centred=True) == 0
    runs = fakes.metrics(output)["methods"]["linear"]["runs"]
    assert "steps, centred, which came from --config" in fakes.metrics(output)["settings_chosen"]
    test = yale_splits.read(output / "split.csv", faces).test
    images = faces.images[test].astype("float32")
    served = tf.saved_model.load(output / "linear/saved_model")
    assert np.mean(np.argmax(served.serve(images), 1) == test // 64) == runs[0]["accuracy"]
    assert served.features(images).shape == (len(test), 64)
    model = keras.saving.load_model(output / "linear/model.keras")
    np.testing.assert_allclose(model(images), served.serve(images), atol=1e-5)

    (output / "linear/thesis.txt").write_text("mine")
    # A run that reuses a compiled model equals the same run on its own.
    assert fakes.command(output, *arguments, "--seed", 1, steps=50, centred=True) == 0
    assert fakes.metrics(output)["methods"]["linear"]["runs"] == runs[1:]

    assert (output / "linear/thesis.txt").read_text() == "mine"
    before = fakes.contents(output)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(results, "summary", interrupt)
    assert fakes.command(output, *arguments, steps=50) == 130
    assert fakes.command(output, *arguments, stepz=50) == 2
    assert "'stepz' is not a setting" in capsys.readouterr().err
    assert fakes.contents(output) == before


def test_label_smoothing_against_its_formula():
    probabilities = np.float32([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4]])
    wanted = 0.9 * np.eye(3)[[0, 2]] + 0.1 / 3
    found = study.smoothed_cross_entropy(0.1)(np.array([0, 2]), probabilities)
    np.testing.assert_allclose(found, -np.sum(wanted * np.log(probabilities), axis=1), rtol=1e-5)


def test_a_swap_that_fails_half_way_is_undone(tmp_path):
    (tmp_path / "new").mkdir()
    for path in ("a", "b", "new/a"):
        (tmp_path / path).write_text(path)
    before = fakes.contents(tmp_path)
    with pytest.raises(FileNotFoundError):
        files.swap([tmp_path / "new/a", tmp_path / "new/b"], tmp_path)
    assert fakes.contents(tmp_path) == before


def test_whole_numbers_may_be_written_as_floats():
    config = recipes.RECIPES["paper"].with_settings(steps=1e3, weight=2)
    assert json.dumps([config.steps, config.weight]) == "[1000, 2.0]"


def test_collapsed_features_get_no_probe_figures():
    found = results.summary([results.leak(np.zeros((30, 4)), np.arange(30) % 2)])
    assert found["linear_probe"] is None and results.cell(found, "linear_probe") == "collapsed"
    assert "not invariance" in results.warnings_of({"gaussian": found})[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"weight": -1}', "`weight` must be"),
        ('{"dropout": "0.5"}', "`dropout` must be"),
        ('{"steps": 1.5}', "`steps` must be a whole number"),
        ('{"config": {}, "weight": 7}', "'weight' beside"),
        ('{"steps": true}', "`steps` must be a whole number"),
        ('{"weight": NaN}', "`weight` must be a finite number"),
        ("[1]", "object of settings"),
        ("{", "not valid JSON"),
        ('{"experiment": "amazon", "config": {}}', "is for the experiment amazon"),
        ('{"format": 99, "config": {}}', "Upgrade kmmd"),
    ],
)
def test_bad_configurations(content, message, tmp_path, capsys):
    (tmp_path / "c.json").write_text(content)
    assert cli.main(["train", "yale", "--config", str(tmp_path / "c.json")]) == 2
    assert message in capsys.readouterr().err
