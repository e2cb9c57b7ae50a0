"""What the second release wrote, and the results that it documented."""

import json
import operator
import pickle
import shutil
import zipfile
from pathlib import Path

import fakes
import keras
import numpy as np
import pandas as pd
import pytest
import table_toys
import toys
from helpers import tensorflow_only

import kmmd
from kmmd import cli
from kmmd.cli import jobs

FOLDER = Path(__file__).with_name("format_2")
INTERFACE = json.loads((FOLDER / "interface.json").read_text())
MODELS = json.loads((FOLDER / "models.json").read_text())
PREDICT = ["predict", "hidden", "new.csv", "--keep", "id", "--output", "scored.csv"]


@pytest.fixture
def copy(tmp_path, monkeypatch):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_files_cover_every_released_class():
    paths = FOLDER.parent.rglob("*.keras")
    configs = "".join(zipfile.ZipFile(path).read("config.json").decode() for path in paths)
    for name in INTERFACE["registered"]:
        assert f'"{name}"' in configs and keras.saving.get_registered_object(name)


@tensorflow_only  # these models take strings
@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_pickled_estimator_predicts_and_keeps_its_results(name):
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    for each in (model, pickle.loads(pickle.dumps(model))):
        found, expected = table_toys.observe_estimator(each), MODELS[name]
        np.testing.assert_allclose(found["outputs"], expected["outputs"], atol=1e-6)
        np.testing.assert_allclose(found["codes"], expected["codes"], atol=1e-6)
        np.testing.assert_equal(found["attributes"], expected["attributes"])
    audit = model.audit_
    assert audit.leak_interval[0] <= model.leak_ + 0.1 and audit.certificate is None
    assert set(audit.sizes) == {"f", "m"} and "sex" in repr(audit) and audit.to_dict()


def test_a_bottleneck_with_hsic_predicts_and_trains_on():
    found = table_toys.observe_bottleneck(keras.saving.load_model(FOLDER / "bottleneck.keras"))
    expected = MODELS["bottleneck"]
    assert found["variables"] == expected["variables"]
    np.testing.assert_allclose(found["predictions"], expected["predictions"], atol=1e-5)
    for key, values in expected["logs"].items():
        assert found["logs"][key] == pytest.approx(values, rel=1e-3, abs=1e-6), key


def test_a_penalty_within_predicted_classes_loads_and_predicts():
    model = keras.saving.load_model(FOLDER / "predicted_classes.keras")
    expected = np.load(FOLDER / "predicted_classes.npy")
    np.testing.assert_allclose(model([toys.X, toys.GROUPS]), expected, atol=1e-5)


def test_a_checkpoint_of_leak_target_resumes(copy):
    with np.load("leak_target.npz") as saved:
        (weight,) = json.loads(str(saved["state"]))["weights"]
    model = keras.saving.load_model("bottleneck.keras")
    assert float(model.get_layer("hsic").weight.numpy()) != pytest.approx(weight)
    assert table_toys.steer(model, "leak_target.npz", 3, 4)["weight"] == pytest.approx([weight])


@tensorflow_only
def test_a_hide_folder_predicts_the_same(copy):
    released = pd.read_csv("scored.csv")
    assert cli.main([*PREDICT, "--overwrite"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("scored.csv"), released, atol=1e-6)
    codes = kmmd.load("hidden").transform(table_toys.table(20, 1)[0])
    np.testing.assert_allclose(codes[:, 0], released.code_0, atol=1e-6)


@tensorflow_only
@pytest.mark.parametrize(
    "change",
    [
        lambda old: old,
        lambda old: old.assign(note="mine"),
        lambda old: old.assign(note="mine")[["note", *old]],
        lambda old: old.assign(prediction=["unsure", *old.prediction[1:]]),
    ],
)
def test_a_result_with_no_record_is_kept(change, copy):
    change(pd.read_csv("scored.csv")).to_csv("scored.csv", index=False)
    before = fakes.contents(copy)
    assert cli.main(PREDICT) == 2 and fakes.contents(copy) == before


def test_released_reports_are_replaced_only_when_asked(copy):
    table_toys.table(100, 0)[0].to_csv("t.csv", index=False)
    audit = ["audit", "t.csv", "--groups", "sex", "--features", "member", "--output"]
    assert cli.main([*audit, "hidden/report.html"]) == 2
    assert cli.main([*audit, "new.html", "--json", "hidden/metrics.json"]) == 2
    assert cli.main([*audit, "audit.html", "--json", "audit.json"]) == 2
    assert cli.main([*audit, "audit.html", "--json", "audit.json", "--overwrite"]) == 0
    with pytest.raises(FileExistsError, match="--overwrite"):
        jobs.require_room("hide", Path("hidden"), overwrite=False)


def test_the_documented_attributes_of_an_audit_and_a_certificate():
    audit, certificate = table_toys.evidence()
    operator.attrgetter(*table_toys.AUDIT)(audit)
    operator.attrgetter(*table_toys.CERTIFICATE)(certificate)
    assert set(INTERFACE["audit_keys"]) <= set(audit.to_dict())
    assert audit.leak_interval[0] <= audit.leak <= audit.leak_interval[1]
    assert certificate.accuracy == (1 + certificate.leak) / 2
