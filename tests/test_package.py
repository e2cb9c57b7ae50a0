"""The public names, what an import loads, and the installed command."""

import inspect
import re
import shutil
import subprocess

from helpers import ROOT, python

import kmmd


def test_public_names():
    assert set(kmmd.__all__) >= {
        *("mmd", "group_mmd", "kernels", "estimators", "two_sample_test", "audit"),
        *("MMDRegularization", "MMDLoss", "MMDWarning", "Model", "GlobalBatch", "attach"),
        *("strip", "export", "feature_model", "balanced_batches"),
        *("callbacks", "metrics", "models", "workers"),
    }
    for module in filter(inspect.ismodule, [kmmd, *(getattr(kmmd, name) for name in dir(kmmd))]):
        assert all(hasattr(module, name) for name in getattr(module, "__all__", ())), module


def test_import_needs_no_heavy_library_and_registers_every_saved_class(tmp_path):
    script = tmp_path / "kmmd.sh"  # the name of a user's program changes nothing
    script.write_text("""
import builtins, importlib, pkgutil
original, heavy = builtins.__import__, []
def watching(name, globals=None, *more, **named):
    if (globals or {}).get("__name__", "").startswith("kmmd"):
        heavy.append(name.partition(".")[0])
    return original(name, globals, *more, **named)
builtins.__import__ = watching
import keras, kmmd
print(kmmd.mmd.__name__, *set(heavy))
registered = set(keras.saving.get_custom_objects())
for module in pkgutil.walk_packages(kmmd.__path__, "kmmd."):
    if not module.name.endswith(("__main__", "backend.jax")):
        importlib.import_module(module.name)
assert {n for n in keras.saving.get_custom_objects() if n[:5] == "kmmd>"} <= registered
""")
    name, *loaded = python(script).stdout.split()
    heavy = {"sklearn", "pandas", "matplotlib", "jinja2", "tensorflow_datasets", "keras_tuner"}
    assert name == "mmd" and "keras" in loaded and not heavy & set(loaded)


def test_only_the_backend_package_uses_private_names_or_asks_which_backend_runs():
    private = r"(?<!self)\._(?!_|replace|fields|asdict)\w|keras\.src|tensorflow\.(python|compiler)"
    asks = r"backend\.backend\(|backend\.name\s*(==|!=|in\b)"
    for path in (ROOT / "kmmd").rglob("*.py"):
        if path.parent.name != "backend":
            assert not re.search(f"{private}|{asks}", path.read_text()), path


def test_help_imports_no_framework():
    done = python("-X", "importtime", ROOT / "trainers/yale_invariant.py", "--help")
    assert "usage: kmmd" in done.stdout and "numpy" not in done.stderr


def test_the_wheel_holds_the_package_alone(tmp_path):
    source = tmp_path / "source"
    for name in ("kmmd", "trainers", "tuning"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "kmmd_launcher.py"):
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
    names = {path.name.split("-")[0] for path in site.iterdir()} - {"__pycache__"}
    assert names == {"kmmd", "kmmd_launcher.py", "bin"}
    assert (site / "kmmd/evidence/report/page.html").exists()
    done = subprocess.run(
        [site / "bin/kmmd", "train", "yale", "--data", "nowhere"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "'nowhere' does not exist" in done.stderr


def test_a_command_says_only_its_own_words(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    released = ROOT / "tests/released/format_3"
    flags = released / "erased", released / "new_embeddings.csv", "--output", tmp_path / "o.csv"
    told = python("-m", "kmmd", "predict", *flags, TF_ENABLE_ONEDNN_OPTS="1").stderr
    assert all(line.startswith("predicting") for line in told.splitlines() if line.strip()), told
