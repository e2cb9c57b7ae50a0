"""What the third release wrote."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import table_toys
from helpers import python, tensorflow_only
from sklearn.base import clone

import kmmd
from kmmd import cli
from kmmd.cli import jobs

FOLDER = Path(__file__).with_name("format_3")
INTERFACE = json.loads((FOLDER / "interface.json").read_text())
MODELS = json.loads((FOLDER / "models.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")


@pytest.fixture
def copy(tmp_path, monkeypatch):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def both_pickles(name):
    """The object as it is opened, and after this release has stored it again."""
    opened = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    return opened, pickle.loads(pickle.dumps(opened))


def assert_same(found, expected):
    for key, values in found.items():
        if isinstance(values, dict):
            np.testing.assert_equal(json.loads(json.dumps(values)), expected[key])
        else:
            np.testing.assert_allclose(values, expected[key], atol=1e-6)


def test_every_released_class_is_still_registered():
    assert all(map(keras.saving.get_registered_object, INTERFACE["registered"]))
    assert b"kmmd>TableEncoding" in zipfile.ZipFile(FOLDER / "hidden/model.keras").read(
        "config.json"
    )


@tensorflow_only  # these models take strings
@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_pickled_estimator_predicts_and_keeps_its_results(name):
    for model in both_pickles(name):
        assert_same(table_toys.observe_estimator(model), MODELS[name])
    assert type(model) is type(clone(model)) and model.verdict_ == "met"
    assert model.audit_.leak == model.leak_ and set(model.audit_.sizes) == {"f", "m"}
    assert model.candidates_.chosen.sum() == 1 and len(model.model_.inputs) == 4


@tensorflow_only
def test_a_pickled_result_keeps_its_evidence_and_can_be_saved(tmp_path):
    for result in both_pickles("result"):
        assert_same(table_toys.observe_estimator(result.model), MODELS["result"])
        assert json.loads(json.dumps(result.metrics)) == MODELS["result"]["metrics"]
    assert result.certificate.leak == result.metrics["certified_leak"]
    assert result.audit.leak == result.metrics["leak"] and result.verdict in ("met", "undecided")
    assert result.curve.table.max_leak.tolist() == [0.3, 1] and result.reason in repr(result)
    result.save(tmp_path)
    assert_same(table_toys.observe_estimator(kmmd.load(tmp_path)), MODELS["result"])


def test_a_pickled_eraser_gives_the_same_codes_in_a_fresh_process():
    for eraser in both_pickles("eraser"):
        assert_same(table_toys.observe_eraser(eraser), MODELS["eraser"])
    script = (
        f"import pickle; print(type(pickle.load(open({str(FOLDER / 'eraser.pickle')!r}, 'rb'))))"
    )
    assert "kmmd.Eraser" in python("-c", script).stdout


@pytest.mark.parametrize(
    ("folder", "new", "released", "flags"),
    [
        pytest.param("hidden", "new.csv", "scored.csv", ["--keep", "id"], marks=tensorflow_only),
        ("erased", "new_embeddings.csv", "codes.csv", []),
    ],
)
def test_a_folder_predicts_the_same_over_its_released_result(folder, new, released, flags, copy):
    expected = pd.read_csv(released)
    assert cli.main(["predict", folder, new, "--output", released, *flags]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(released), expected, atol=1e-6, check_dtype=False)
    rows = table_toys.table(20, 1)[0] if folder == "hidden" else table_toys.embeddings(20, 1)
    for model in (kmmd.load(folder), *both_pickles(f"loaded_{folder}")):
        np.testing.assert_allclose(model.transform(rows), expected.filter(like="code_"), atol=1e-6)
    jobs.require_room({"hidden": "hide", "erased": "erase"}[folder], Path(folder), overwrite=False)


@tensorflow_only
def test_a_folder_is_checked_without_the_drift():
    hidden = kmmd.check(FOLDER / "hidden", table_toys.table(2000, 5)[0])
    erased = kmmd.check(FOLDER / "erased", table_toys.embeddings(1000, 5))
    assert (hidden.verdict, hidden.drift, erased.verdict, erased.drift) == ("met", None) * 2


def test_a_bottleneck_loads_and_its_leak_target_resumes(copy):
    with np.load("leak_target.npz") as saved:
        (weight,) = json.loads(str(saved["state"]))["weights"]
    model = keras.saving.load_model("bottleneck.keras")
    assert table_toys.steer(model, "leak_target.npz", 3, 4)["weight"] == pytest.approx([weight])


def test_an_audit_keeps_its_keys():
    assert set(INTERFACE["audit_keys"]) <= set(table_toys.evidence()[0].to_dict())
