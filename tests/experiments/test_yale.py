import json

import fakes
import keras
import numpy as np
import pytest
import tensorflow as tf

from kmmd import cli
from kmmd.experiments import results, runner
from kmmd.experiments.datasets import yale_splits
from kmmd.experiments.yale import recipes, study
from kmmd.experiments.yale.trial import TrainedNetwork, relative_spread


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
    settings = {"steps": 50, "centred": True, "equal_spread": True}
    assert fakes.command(output, *arguments, "--seeds", 2, **settings) == 0
    runs = fakes.metrics(output)["methods"]["linear"]["runs"]
    assert (
        "centred, equal_spread, which came from --config"
        in fakes.metrics(output)["settings_chosen"]
    )
    assert runs[1]["best_test_accuracy"] == runs[1]["accuracy"] and "leak" in runs[1]
    test = yale_splits.read(output / "split.csv", faces).test
    images = faces.images[test].astype("float32")
    served = tf.saved_model.load(output / "linear/saved_model")
    assert np.mean(np.argmax(served.serve(images), 1) == test // 64) == runs[0]["accuracy"]
    assert served.features(images).shape == (len(test), 64)
    model = keras.saving.load_model(output / "linear/model.keras")
    np.testing.assert_allclose(model(images), served.serve(images), atol=1e-5)

    (output / "linear/thesis.txt").write_text("mine")
    # A run that reuses a compiled model equals the same run on its own.
    assert fakes.command(output, *arguments, "--seed", 1, **settings) == 0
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


def test_the_best_test_accuracy_is_where_the_papers_protocol_stops(tmp_path):
    fakes.write_faces(tmp_path / "faces")
    options = {"data": tmp_path / "faces", "protocol": "paper", "probed_seeds": 0}
    job = runner.make_job("yale", output=tmp_path, **options)
    faces = study.Study(job)
    trial = TrainedNetwork(faces, faces.method(job.config.with_settings(steps=200), "gaussian"), 0)
    weights, assign = [], trial.learner.penalty.ramp
    trial.learner.penalty.ramp = lambda share, full, **more: (
        weights.append(share * full) or assign(share, full, **more)
    )
    found = trial.figures(trial.train_and_watch(), None)
    assert found["best_test_accuracy"] == found["accuracy"] and "leak" not in found
    assert trial.figures({"accuracy": [0.2, 0.9, 0.4]}, None)["best_test_accuracy"] == 0.9
    assert weights[:3] == [0, job.config.weight / 2, job.config.weight]  # over half of 4 rounds


def test_runs_without_probes_leave_the_mean_alone_and_still_show_a_collapse():
    probed = {"accuracy": 0.5, "linear_probe": 0.25, "collapsed": False}
    found = results.summary([probed, {"accuracy": 0.7, **results.unprobed(np.zeros((30, 4)))}])
    assert results.cell(found, "linear_probe") == "25.0" and found["collapsed"]
    assert results.cell(found, "accuracy") == "60.0 ± 14.1"


def test_equal_spread_keeps_the_overall_scale_and_spares_a_constant_pixel():
    x = np.float32([[0, 0, 5], [2, 4, 5]])
    np.testing.assert_allclose(relative_spread(x), [1, 2, 0.1])
    assert np.all(relative_spread(x * 0) > 0)


def test_label_smoothing_against_its_formula():
    probabilities = np.float32([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4]])
    wanted = 0.9 * np.eye(3)[[0, 2]] + 0.1 / 3
    found = study.smoothed_cross_entropy(0.1)(np.array([0, 2]), probabilities)
    np.testing.assert_allclose(found, -np.sum(wanted * np.log(probabilities), axis=1), rtol=1e-5)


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
