"""The README's first command, whole."""

import fakes
from helpers import ROOT, python


def test_the_demo_lowers_the_probe_and_says_that_it_is_synthetic(tmp_path):
    assert "python trainers/yale_invariant.py\n" in (ROOT / "README.md").read_text()
    # With XLA's own settings, as a user has them.
    done = python(ROOT / "trainers/yale_invariant.py", cwd=tmp_path, XLA_FLAGS="")
    output = tmp_path / "saved_models/yale"
    plain, gaussian = (fakes.metrics(output)["methods"][name] for name in ("plain", "gaussian"))
    assert gaussian["linear_probe"] <= plain["linear_probe"] - 0.2
    assert gaussian["accuracy"] > plain["accuracy"] - 0.02
    for text in (done.stdout, *((output / f).read_text() for f in ("report.html", "metrics.json"))):
        assert "synthetic" in text and "--data CroppedYale.zip" in text
