"""The public names, what an import loads, and the installed command."""

import shutil
import subprocess

import pytest
from helpers import ROOT, python

import kmmd


def test_public_names():
    assert set(kmmd.__all__) >= {
        *("mmd", "group_mmd", "kernels", "estimators", "two_sample_test", "audit"),
        *("MMDRegularization", "MMDLoss", "MMDWarning", "Model", "GlobalBatch", "attach"),
        *("strip", "export", "feature_model", "balanced_batches"),
        *("callbacks", "metrics", "models", "workers"),
    }
    assert all(hasattr(kmmd, name) for name in kmmd.__all__)


def test_import_leaves_out_the_experiments():
    loaded = python("-c", "import kmmd, sys; print(*sys.modules)").stdout.split()
    assert not {"tensorflow_datasets", "keras_tuner", "kmmd.experiments"} & set(loaded)


@pytest.mark.parametrize("program", [["-m", "kmmd"], [ROOT / "trainers/yale_invariant.py"]])
def test_help_imports_no_framework(program):
    done = python("-X", "importtime", *program, "--help")
    assert "usage: kmmd" in done.stdout and "numpy" not in done.stderr


def test_the_wheel_holds_the_package_alone(tmp_path):
    source = tmp_path / "source"
    for name in ("kmmd", "trainers", "tuning"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    site = tmp_path / "site"
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        source,
    )
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"kmmd", "bin"}
    assert (site / "kmmd/evidence/page.html").exists()
    done = subprocess.run(
        [site / "bin/kmmd", "train", "yale", "--data", "nowhere"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "'nowhere' does not exist" in done.stderr
