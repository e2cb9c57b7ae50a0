"""Writes the files of the third release, which `test_format_3.py` then opens for good.

git archive d82670f --prefix=release/ | tar -x -C /tmp
PYTHONPATH=/tmp/release:tests python tests/released/write_format_3.py tests/released/format_3
"""

import contextlib
import json
import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import table_toys
import toys

import kmmd
from kmmd import cli


def run(command):
    assert cli.main(command.split()) == 0


def write_commands():
    frame, pay = table_toys.table(500, 0)
    frame.assign(band=np.where(pay > 0, "high", "low")).to_csv("train.csv", index=False)
    table_toys.table(20, 1)[0].to_csv("new.csv", index_label="id")
    run("hide train.csv --label band --hide sex --max-leak 0.3 --output hidden")
    run("predict hidden new.csv --keep id --output scored.csv")
    run("audit train.csv --groups sex --features member --json audit.json --output audit.html")
    table_toys.embeddings(600, 0).to_csv("train.csv", index=False)
    table_toys.embeddings(20, 1).to_csv("new_embeddings.csv", index=False)
    run("erase train.csv --hide site --max-leak 0.3 --output erased")
    run("predict erased new_embeddings.csv --output codes.csv")
    for name in ("train.csv", "hidden/.lock", "erased/.lock"):
        Path(name).unlink(missing_ok=True)


def write_pickles():
    expected = {}
    for name, model in table_toys.estimators().items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected[name] = table_toys.observe_estimator(model)
    rows = table_toys.embeddings(600, 0)
    eraser = kmmd.Eraser(["site"], 0.3, random_state=0).fit(rows)
    Path("eraser.pickle").write_bytes(pickle.dumps(eraser))
    expected["eraser"] = table_toys.observe_eraser(eraser)

    frame, pay = table_toys.table(300, 0)
    result = kmmd.hide(frame.assign(high=pay > 0), "high", ["sex"], 0.3, curve=[1])
    Path("result.pickle").write_bytes(pickle.dumps(result))
    expected["result"] = {**table_toys.observe_estimator(result.model), "metrics": result.metrics}
    for name in ("hidden", "erased"):
        Path(f"loaded_{name}.pickle").write_bytes(pickle.dumps(kmmd.load(name)))

    keras.utils.set_random_seed(0)
    model = table_toys.bottleneck()
    table_toys.steer(model, "leak_target.npz", 0, 3)
    model.save("bottleneck.keras")
    Path("models.json").write_text(json.dumps(expected) + "\n")


def write_interface():
    names = [*table_toys.DOCUMENTED, *table_toys.DOCUMENTED_IN_FORMAT_3]
    commands = [*table_toys.COMMANDS, ["erase"]]
    interface = {
        "registered": sorted(n for n in keras.saving.get_custom_objects() if n[:5] == "kmmd>"),
        "signatures": {name: toys.signature(name) for name in names},
        "commands": {" ".join(c): toys.flags(cli.parser(), c) for c in commands},
        "audit_keys": list(table_toys.evidence()[0].to_dict()),
    }
    Path("interface.json").write_text(json.dumps(interface) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        write_interface()
        write_commands()
        write_pickles()
