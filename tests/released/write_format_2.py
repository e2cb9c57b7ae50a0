"""Writes the files of the second release, which `test_format_2.py` then opens for good.

git archive aa1bbfd --prefix=release/ | tar -x -C /tmp
PYTHONPATH=/tmp/release:tests python tests/released/write_format_2.py tests/released/format_2
"""

import contextlib
import json
import operator
import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import table_toys
import toys

from kmmd import cli


def write_commands():
    frame, pay = table_toys.table(500, 0)
    frame.assign(band=np.where(pay > 0, "high", "low")).to_csv("train.csv", index=False)
    table_toys.table(20, 1)[0].to_csv("new.csv", index_label="id")
    hide = "hide train.csv --label band --hide sex --max-leak 0.3 --output hidden"
    assert cli.main(hide.split()) == 0
    assert cli.main(["predict", "hidden", "new.csv", "--keep", "id", "--output", "scored.csv"]) == 0
    audit = "audit train.csv --groups sex --features member --json audit.json --output audit.html"
    assert cli.main(audit.split()) == 0
    Path("train.csv").unlink()
    Path("hidden/.lock").unlink(missing_ok=True)


def write_models():
    expected = {}
    for name, model in table_toys.estimators().items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected[name] = table_toys.observe_estimator(model)
    keras.utils.set_random_seed(0)
    model = table_toys.bottleneck()
    table_toys.steer(model, "leak_target.npz", 0, 3)
    model.save("bottleneck.keras")
    expected["bottleneck"] = table_toys.observe_bottleneck(
        keras.saving.load_model("bottleneck.keras")
    )
    Path("models.json").write_text(json.dumps(expected) + "\n")


def write_predicted_classes():
    keras.utils.set_random_seed(0)
    model = table_toys.predicted_classes()
    model.save("predicted_classes.keras")
    np.save("predicted_classes.npy", model([toys.X, toys.GROUPS]))


def write_interface():
    audit, certificate = table_toys.evidence()
    operator.attrgetter(*table_toys.AUDIT)(audit)
    operator.attrgetter(*table_toys.CERTIFICATE)(certificate)
    interface = {
        "registered": sorted(n for n in keras.saving.get_custom_objects() if n[:5] == "kmmd>"),
        "signatures": {name: toys.signature(name) for name in table_toys.DOCUMENTED},
        "commands": {" ".join(c): toys.flags(cli.parser(), c) for c in table_toys.COMMANDS},
        "audit_keys": list(audit.to_dict()),
    }
    Path("interface.json").write_text(json.dumps(interface) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        write_interface()
        write_models()
        write_predicted_classes()
        write_commands()
