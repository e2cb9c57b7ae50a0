"""Writes the files of the fourth release, which `test_format_4.py` then opens for good.

git archive 3fb8fc1 --prefix=release/ | tar -x -C /tmp
PYTHONPATH=/tmp/release:tests python tests/released/write_format_4.py tests/released/format_4
"""

import contextlib
import json
import pickle
import sys
from pathlib import Path

import keras
import table_toys
import toys

import kmmd
from kmmd import cli


def run(command):
    assert cli.main(command.split()) == 0


def write_jobs():
    """For each job its folder, its pickled result and estimator, and what they predict."""
    expected = {}
    for name, job in table_toys.JOBS.items():
        result = job.run()
        result.save(name)
        Path(name, ".lock").unlink(missing_ok=True)
        Path(f"{name}.pickle").write_bytes(pickle.dumps(result))
        Path(f"{name}_model.pickle").write_bytes(pickle.dumps(result.model))
        job.rows(20, 1).to_csv(f"new_{name}.csv", index=False)
        run(f"predict {name} new_{name}.csv --output {name}.csv")
        expected[name] = {"metrics": result.metrics, "summary": result.summary}
    kmmd.check("erased", table_toys.embeddings(300, 1)).save("checked")
    for name, model in table_toys.estimators().items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected[name] = table_toys.observe_estimator(model)
    Path("models.json").write_text(json.dumps(expected) + "\n")


def write_layers():
    keras.utils.set_random_seed(0)
    model = table_toys.bottleneck()
    table_toys.steer(model, "leak_target.npz", 0, 3)
    model.save("bottleneck.keras")
    expected = {}
    for name, model in table_toys.with_default_penalties().items():
        model.save(f"{name}.keras")
        expected[name] = table_toys.observe_penalty(model)
    Path("penalties.json").write_text(json.dumps(expected) + "\n")


def write_interface():
    names = [*table_toys.DOCUMENTED, *table_toys.DOCUMENTED_IN_FORMAT_3]
    names += table_toys.DOCUMENTED_IN_FORMAT_4
    commands = [*table_toys.COMMANDS, ["erase"], ["adapt"], ["check"]]
    interface = {
        "registered": sorted(n for n in keras.saving.get_custom_objects() if n[:5] == "kmmd>"),
        "signatures": {name: toys.signature(name) for name in names},
        "commands": {" ".join(c): toys.flags(cli.parser(), c) for c in commands},
    }
    Path("interface.json").write_text(json.dumps(interface) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        write_interface()
        write_jobs()
        write_layers()
