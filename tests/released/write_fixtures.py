"""Writes the files of a release, which `test_released.py` then opens for good.

Run it with that release on the path, and never again for the same format:

    git archive d0e2cb0 --prefix=release/ | tar -x -C /tmp
    PYTHONPATH=/tmp/release:tests python tests/released/write_fixtures.py tests/released/format_1
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import fakes
import keras
import numpy as np
import toys

import kmmd


def write_models(folder):
    expected = {}
    for name, make in toys.MODELS.items():
        keras.utils.set_random_seed(0)
        model = make()
        if model.compiled:
            toys.train(name, model)  # so that the optimizer has a state
        model.save(folder / f"{name}.keras")
        expected[name] = toys.observe(name, keras.saving.load_model(folder / f"{name}.keras"))
    (folder / "models.json").write_text(json.dumps(expected) + "\n")


def write_runs(folder, scratch):
    digits = fakes.write_digits(scratch / "digits")
    assert toys.run_command(scratch / "run", "train", digits) == 0
    shutil.copy(scratch / "run/metrics.json", folder)
    assert toys.run_command(scratch / "tuned", "tune", digits, "--trials", 2) == 0
    toys.search(scratch / "searched", trials=2)
    for name in ("tuned", "searched"):
        shutil.copytree(scratch / name, folder / name, ignore=shutil.ignore_patterns("*.png", ".*"))
    toys.fit_on_workers(folder / "workers", epochs=1)
    weights = toys.fit_on_workers(scratch / "workers", epochs=2)[1]
    np.save(folder / "workers/after_two_epochs.npy", weights)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    write_models(folder)
    with tempfile.TemporaryDirectory() as scratch:
        write_runs(folder, Path(scratch))
    interface = {
        "registered": sorted(n for n in keras.saving.get_custom_objects() if n[:5] == "kmmd>"),
        "signatures": {name: toys.signature(name) for name in toys.DOCUMENTED},
        "commands": {" ".join(c): toys.flags(kmmd.cli.parser(), c) for c in toys.COMMANDS},
    }
    (folder / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")
