"""What the fourth release wrote."""

import json
import pickle
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import table_toys
from helpers import tensorflow_only
from sklearn.base import clone
from test_format_3 import assert_same

import kmmd
from kmmd import cli
from kmmd.jobs.checking import result as check_result

FOLDER = Path(__file__).with_name("format_4")
MODELS = json.loads((FOLDER / "models.json").read_text())
PENALTIES = json.loads((FOLDER / "penalties.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")


@pytest.fixture
def copy(tmp_path, monkeypatch):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def both_pickles(name):
    """The object as it is opened, and after this release has stored it again."""
    opened = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    return opened, pickle.loads(pickle.dumps(opened))


@pytest.mark.parametrize("name", table_toys.JOBS)
def test_a_folder_and_its_pickles_predict_the_same(name, copy):
    expected, rows = pd.read_csv(f"{name}.csv"), table_toys.JOBS[name].rows(20, 1)
    assert cli.main(["predict", name, f"new_{name}.csv", "--output", f"{name}.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(f"{name}.csv"), expected, atol=1e-5)
    results = both_pickles(name)
    for model in (kmmd.load(name), *both_pickles(f"{name}_model"), *(x.model for x in results)):
        assert type(clone(model)) is type(model)
        if "prediction" in expected:
            assert model.predict(rows).tolist() == expected.prediction.tolist()
            chances = expected.filter(like="probability_")
            np.testing.assert_allclose(model.predict_proba(rows), chances, atol=1e-5)
        else:
            np.testing.assert_allclose(model.transform(rows), expected, atol=1e-5)
    for result in results:
        assert json.loads(json.dumps(result.metrics)) == MODELS[name]["metrics"]
        assert repr(result) == MODELS[name]["summary"]


@tensorflow_only
@pytest.mark.parametrize("name", ["hidden", "preserved", "adapted"])
def test_a_pickled_result_replaces_its_own_folder(name, copy):
    result, rows = both_pickles(name)[1], table_toys.JOBS[name].rows(20, 1)
    result.save(name)
    np.testing.assert_array_equal(kmmd.load(name).predict(rows), result.model.predict(rows))


@pytest.mark.parametrize(
    ("name", "verdict"), [("hidden", "met"), ("erased", "met"), ("adapted", None)]
)
def test_a_folder_is_checked(name, verdict):
    checked = kmmd.check(FOLDER / name, table_toys.JOBS[name].rows(1000, 5))
    assert checked.verdict == verdict and not checked.drift


def test_an_old_folders_rate_and_groups_are_checked(copy):
    rows = table_toys.banded(1000, 5)
    assert "The model flags" in kmmd.check("flagged", rows.assign(skill=rows.skill + 2)).reason
    assert "'f' of sex" in kmmd.check("hidden", rows.replace("f", "x")).reason
    check_result.output_files("checked", overwrite=False).check()


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_pickled_estimator_keeps_its_results(name):
    for model in both_pickles(name):
        assert_same(table_toys.observe_estimator(model), MODELS[name])
    assert model.audit_.leak == model.leak_


@pytest.mark.parametrize("name", PENALTIES)
def test_a_penalty_keeps_the_defaults_that_it_was_saved_with(name):
    found = table_toys.observe_penalty(keras.saving.load_model(FOLDER / f"{name}.keras"))
    assert found == pytest.approx(PENALTIES[name], rel=1e-4)


def test_a_leak_target_resumes(copy):
    with np.load("leak_target.npz") as saved:
        (weight,) = json.loads(str(saved["state"]))["weights"]
    model = keras.saving.load_model("bottleneck.keras")
    assert table_toys.steer(model, "leak_target.npz", 3, 4)["weight"] == pytest.approx([weight])
