"""The census example, on the first rows of the real files."""

import json
import runpy
import sys

from helpers import ROOT


def test_ranking(real_data, tmp_path, monkeypatch):
    for name in ("adult.data", "adult.test"):
        lines = (real_data / "adult" / name).read_text().splitlines(keepends=True)
        (tmp_path / name).write_text("".join(lines[:8000]))
    monkeypatch.syspath_prepend(ROOT / "examples")
    flags = f"--data {tmp_path} --output {tmp_path} --tasks ranking --seeds 1"
    monkeypatch.setattr(sys, "argv", ["census.py", *flags.split()])
    runpy.run_path(ROOT / "examples/census.py", run_name="__main__")
    (found,) = json.loads((tmp_path / "metrics.json").read_text())["ranking"]
    assert found["score"] > 0.86 and found["certified"] < 0.11 and found["unhidden leak"] > 0.25
