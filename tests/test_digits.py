"""The domain adaptation example, on tiny files in the formats of MNIST and USPS."""

import gzip
import runpy
import sys

import fakes
import numpy as np
import pytest
from helpers import ROOT
from sklearn.datasets import load_digits


def write_domains(folder):
    digits = load_digits()
    for part, name, rows in (("train", "train", slice(600)), ("t10k", "test", slice(600, 800))):
        images, labels = digits.images[rows].repeat(2, 1).repeat(2, 2), digits.target[rows]
        large = 15 * images[:, np.arange(28) * 16 // 28][:, :, np.arange(28) * 16 // 28]
        for kind, array in (("images-idx3", large), ("labels-idx1", labels)):
            content = gzip.compress(fakes.idx(array.astype("uint8")))
            (folder / f"{part}-{kind}-ubyte.gz").write_bytes(content)
        np.savetxt(folder / f"zip.{name}.gz", np.c_[labels, images.reshape(-1, 256) / 8 - 1], "%g")


def run(monkeypatch, folder, *more):
    places = ["--mnist", folder, "--usps", folder, "--output", folder / "out"]
    monkeypatch.setattr(sys, "argv", ["digits.py", *map(str, [*places, *more])])
    runpy.run_path(str(ROOT / "examples/digits.py"), run_name="__main__")


def test_it_adapts_both_ways(tmp_path, monkeypatch):
    write_domains(tmp_path)
    run(monkeypatch, tmp_path, "--methods", "Best,", "--steps", 40, "--no-augmentation")
    best = fakes.metrics(tmp_path / "out")["methods"]["best"]
    assert list(best["directions"]) == ["MNIST to USPS", "USPS to MNIST"]
    assert best["accuracy"] == pytest.approx(np.mean([*best["directions"].values()]))
    assert best["accuracy"] > 0.7


@pytest.mark.parametrize(("more", "cause"), [(["--methods", "dann"], "'dann'"), ([], "--mnist")])
def test_bad_input_names_its_cause(more, cause, tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(monkeypatch, tmp_path, *more)
    assert cause in capsys.readouterr().err.splitlines()[-1]
