"""Every public function has an example in its docstring, and every example runs."""

import doctest
import importlib
import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT

import kmmd

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "kmmd").rglob("*.py"))
    if ">>>" in path.read_text()
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"kmmd": kmmd, "keras": keras, "np": np, "tf": tf}
    module = importlib.import_module(name)
    # A class that is stored under the package's own name would seem to be defined elsewhere.
    stored = {
        key: each.__doc__
        for key, each in vars(module).items()
        if inspect.isclass(each) and f"class {key}(" in inspect.getsource(module)
        if each.__module__ == "kmmd"
    }
    monkeypatch.setattr(module, "__test__", stored, raising=False)
    failed, tried = doctest.testmod(module, globs=names, optionflags=doctest.ELLIPSIS)
    assert tried and not failed


def test_public_functions_have_examples():
    public = [getattr(kmmd, name) for name in kmmd.__all__] + [kmmd.tuning.search, kmmd.workers.fit]
    assert not [f.__name__ for f in public if inspect.isfunction(f) and ">>>" not in f.__doc__]
