"""What was written with a release, or against it, goes on working."""

import json
import shutil
import zipfile
from pathlib import Path

import fakes
import keras
import numpy as np
import pytest
import toys
from helpers import tensorflow_only

from kmmd import cli
from kmmd.experiments.autoencoder.recipes import Config

FOLDER = Path(__file__).with_name("format_1")
INTERFACE = json.loads((FOLDER / "interface.json").read_text())
LATER = [
    json.loads((FOLDER.with_name(f"format_{n}") / "interface.json").read_text()) for n in "234"
]
#: With `kernel="gaussian"`, the upgrade step in CHANGELOG.md, these are as they were released.
NEW_DEFAULTS = {("MMDRegularization", name) for name in ("kernel", "estimator", "standardize")}
NEW_DEFAULTS |= {("tuning.search", "weight"), ("tuning.search", "estimator")}
NEW_DEFAULTS |= {("MMDLoss", "kernel"), ("models.Generator", "redraw_every")}
#: These were removed on purpose, and CHANGELOG.md gives the upgrade step for each.
REMOVED_FLAGS = {"audit": {"--max-probe"}}
MODELS = json.loads((FOLDER / "models.json").read_text())


def read(path):
    return json.loads(path.read_text())


def test_the_files_cover_every_released_class():
    configs = "".join(
        zipfile.ZipFile(path).read("config.json").decode() for path in FOLDER.glob("*.keras")
    )
    for name in INTERFACE["registered"]:
        assert f'"{name}"' in configs and keras.saving.get_registered_object(name)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_loads_predicts_and_trains_on(name):
    found = toys.observe(name, keras.saving.load_model(FOLDER / f"{name}.keras"))
    expected = MODELS[name]
    assert found["variables"] == expected["variables"]
    np.testing.assert_allclose(found["predictions"], expected["predictions"], atol=1e-5)
    if name == "autoencoder" and keras.backend.backend() != "tensorflow":  # it draws other noise
        assert found["logs"]["loss"] == pytest.approx(expected["logs"]["loss"], rel=0.02)
        return
    for key, values in expected.get("logs", {}).items():
        assert found["logs"][key] == pytest.approx(values, rel=1e-3, abs=1e-6), key


def of_each_release(part):
    return [
        pytest.param(name, released, id=f"{number}-{name}")
        for number, interface in enumerate((INTERFACE, *LATER), 1)
        for name, released in interface[part].items()
    ]


@pytest.mark.parametrize(("name", "released"), of_each_release("signatures"))
def test_a_released_call_means_the_same(name, released):
    now = toys.signature(name)
    for place, (parameter, kind, default) in enumerate(released):
        if kind == "POSITIONAL_OR_KEYWORD":
            assert now[place][:2] == [parameter, kind]
        is_changed = (name, parameter) in NEW_DEFAULTS
        assert default is None or is_changed or [parameter, kind, default] in now
        assert parameter in [entry[0] for entry in now]
    known = [entry[0] for entry in released]
    assert all(default is not None for parameter, _, default in now if parameter not in known)


@pytest.mark.parametrize(("command", "released"), of_each_release("commands"))
def test_released_flags_keep_their_defaults(command, released):
    now = toys.flags(cli.parser(), command.split())
    removed = REMOVED_FLAGS.get(command, set())
    kept = {flag: default for flag, default in released.items() if flag not in removed}
    assert kept.items() <= now.items() and not removed & now.keys()


@tensorflow_only
def test_a_released_run_repeats_from_its_metrics_and_its_search_resumes(tmp_path):
    digits = fakes.write_digits(tmp_path / "digits")
    for file in ("metrics.json", "tuned/best.json"):
        arguments = ["train", "autoencoder", "--data", digits, "--methods", "mmd"]
        arguments += ["--config", FOLDER / file, "--output", tmp_path / Path(file).stem]
        assert cli.main(list(map(str, arguments))) == 0
        config = fakes.metrics(tmp_path / Path(file).stem)["config"]
        # The settings added since take the values that give the released method.
        names = ("code", "optimizer", "scoring_noise", "dae_noise", "mmd_dae_noise")
        added = {name: getattr(Config(), name) for name in names}
        assert (added["code"], added["optimizer"]) == ("sigmoid", "sgd")
        assert config == json.loads(json.dumps(added)) | read(FOLDER / file)["config"]
    released, now = read(FOLDER / "metrics.json"), fakes.metrics(tmp_path / "metrics")
    assert released.keys() <= now.keys()
    assert released["methods"]["mmd"].keys() <= now["methods"]["mmd"].keys()
    assert now["methods"]["mmd"]["denoising_loss"] == pytest.approx(
        released["methods"]["mmd"]["denoising_loss"], rel=1e-4
    )

    shutil.copytree(FOLDER / "tuned", tmp_path / "tuned")
    assert toys.run_command(tmp_path / "tuned", "tune", digits, "--trials", 3) == 0
    trials = read(tmp_path / "tuned/search.json")["trials"]
    assert len(trials) == 3 and trials[:2] == read(FOLDER / "tuned/search.json")["trials"]


@tensorflow_only  # a search belongs to its backend, whose defaults are part of `compile`
def test_a_released_search_of_a_users_model_resumes(tmp_path):
    shutil.copytree(FOLDER / "searched", tmp_path / "searched")
    best = toys.search(tmp_path / "searched", trials=2)
    assert best.values == read(FOLDER / "searched/best.json")["config"]
    toys.search(tmp_path / "searched", trials=3)
    trials = read(tmp_path / "searched/search.json")["trials"]
    assert len(trials) == 3 and trials[:2] == read(FOLDER / "searched/search.json")["trials"]


@tensorflow_only
def test_a_released_checkpoint_of_workers_resumes(tmp_path):
    shutil.copytree(FOLDER / "workers", tmp_path / "workers")
    history, weights = toys.fit_on_workers(tmp_path / "workers", epochs=2)
    assert len(history) == 1
    np.testing.assert_allclose(weights, np.load(FOLDER / "workers/after_two_epochs.npy"), atol=1e-6)
