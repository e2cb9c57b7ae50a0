"""`kmmd audit` on tables."""

import json

import fakes
import numpy as np
import pandas as pd
import pytest

from kmmd import cli
from kmmd.evidence import auditing


def test_the_audit_command(tmp_path, capsys):
    random = np.random.default_rng(0)
    wide = random.integers(0, 2, 300)
    table = pd.DataFrame(
        {
            "id": np.arange(300) + 1000 * wide,
            "<b>width</b>": random.normal(size=300) * (1 + 9 * wide),
            "gaps": np.where(random.random(300) < 0.2, np.nan, random.random(300)),
            "Site": 2 * wide - 1,
            "said": wide,
        }
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")

    def audit(name, *more):
        flags = ["--groups", "site", "--ignore", "id", "--predictions", "said"]
        return cli.main(["audit", str(tmp_path / name), *flags, *map(str, more)])

    assert audit("t.csv", "--max-leak", 0.6, "--json", tmp_path / "csv.json") == 1
    assert audit("t.parquet", "--max-leak", 0.3, "--json", tmp_path / "parquet.json") == 1
    assert audit("t.csv") == 0
    found, same = (json.loads((tmp_path / f"{n}.json").read_text()) for n in ("csv", "parquet"))
    assert found["leak"] == pytest.approx(same["leak"], abs=0.02) and 0.65 < found["leak"] < 0.9
    assert set(found["sizes"]) == {"-1", "1"} and found["parity_gap"] == 1
    assert found["columns"] == ["<b>width</b>", "gaps"]
    page = (tmp_path / "t.audit.html").read_text()
    assert "<b>" not in page and page.index("Leak of each") < page.index("Certif") < page.index(
        "Probes"
    )

    assert audit("t.csv", "--units", "idd") == audit("t.csv", "--labels", "gaps") == 2
    assert audit("t.csv", "--json", tmp_path / "t.csv") == 2
    errors = capsys.readouterr().err
    assert "Did you mean 'id'" in errors and "'gaps' has no value" in errors

    (tmp_path / "precious.csv").write_text("mine")
    with (tmp_path / "csv.json").open("a") as file:
        file.write(" ")
    before = fakes.contents(tmp_path)
    assert audit("t.csv", "--output", tmp_path / "precious.csv") == 2
    assert audit("t.csv", "--json", tmp_path / "csv.json") == 2
    assert fakes.contents(tmp_path) == before


def test_the_exit_status_is_the_verdict(tmp_path, capsys):
    random, path = np.random.default_rng(0), tmp_path / "t.csv"
    groups, labels, noise = random.integers(0, 2, (3, 3000))
    table = pd.DataFrame({"groups": groups, "y": labels, "noise": noise})

    def audit(table, *flags):
        table.to_csv(path)
        return cli.main(["audit", str(path), "--max-leak", "0.1", *map(str, flags)])

    assert audit(table, "--json", tmp_path / "t.json") == 0
    assert json.loads((tmp_path / "t.json").read_text())["target_met"] is True
    assert audit(table[:100]) == 3
    assert audit(table.assign(**{"": groups})) == 1
    assert audit(table.set_axis(table.index + 3000 * groups)[:100]) == 1
    assert audit(table.assign(emb=[f"[0.1, {group}]" for group in groups])) == 1
    assert audit(table.assign(id_1=groups, id_2=groups), "--ignore", "id_*") == 0

    decisions = table[["groups", "y"]].assign(said=np.where(labels, groups, noise))
    flags = ["--labels", "y", "--predictions", "said"]
    assert audit(decisions, *flags) == 1
    capsys.readouterr()
    assert audit(decisions, *flags, "--within-classes", 0, "--positive", 0) == 0
    assert "Parity ratio for 0" in capsys.readouterr().out

    (mine := tmp_path / "mine.html").write_text("mine")
    assert audit(table, "--output", mine) == 2 and mine.read_text() == "mine"
    assert audit(table, "--output", mine, "--overwrite") == 0 and "kmmd" in mine.read_text()


def test_arrays_are_judged_within_their_labels_only_when_asked(tmp_path):
    random = np.random.default_rng(0)
    labels, noise = random.integers(0, 2, (2, 6000))
    groups = np.where(random.random(6000) < 0.8, labels, 1 - labels)
    features = np.column_stack([labels, noise])
    np.savez(tmp_path / "t.npz", features=features, groups=np.eye(2)[groups], labels=labels)
    np.save(tmp_path / "t.npy", features)
    pd.DataFrame({"groups": groups, "labels": labels}).to_csv(tmp_path / "rows.csv")
    for given in (["t.npz"], ["t.npy", "--rows", "rows.csv"]):
        command = ["audit", *(x if x[0] == "-" else str(tmp_path / x) for x in given)]
        assert cli.main([*command, "--max-leak", "0.1"]) == 1
        assert cli.main([*command, "--max-leak", "0.1", "--labels", "labels"]) == 0


def test_no_data_escapes_the_gate_unless_a_flag_leaves_it_out(tmp_path):
    groups, noise, more = np.random.default_rng(0).integers(0, 2, (3, 3000))
    features, age = np.column_stack([noise, more]), 30 + 10 * groups
    np.savez(tmp_path / "vector.npz", features=features, groups=groups, age=age)
    np.savez(tmp_path / "matrix.npz", features=features, groups=groups, age=np.c_[age, age])
    np.save(tmp_path / "t.npy", features)
    pd.DataFrame({"groups": groups, "age": age}).to_csv(tmp_path / "rows.csv")
    for given in (["vector.npz"], ["matrix.npz"], ["t.npy", "--rows", "rows.csv"]):
        command = [
            "audit",
            "--max-leak=0.1",
            *(x if x[0] == "-" else str(tmp_path / x) for x in given),
        ]
        assert cli.main(command) == 1
        assert cli.main([*command, "--ignore", "age"]) == 0
    assert cli.main([*command, "--features", "features"]) == 0


def test_columns_reach_the_audit_with_their_types(tmp_path, monkeypatch):
    given = {}

    def audit(**arguments):
        given.update(arguments)
        raise ValueError

    monkeypatch.setattr(auditing, "audit", audit)
    (tmp_path / "t.csv").write_text(
        "x;dose;y;said;risk;who;pay;pay\n"
        "1.200;0,5;1;0;-1;9007199254740993;$1;$2\n950;1,5;0;1;2;9007199254740992;$3;$4\n"
    )
    flags = "--groups dose --labels y --predictions said --units who --ignore pay --decimal ,"
    cli.main(["audit", str(tmp_path / "t.csv"), *flags.split()])
    assert "scores" not in given and list(given["features"]) == ["x", "risk"]
    cli.main(["audit", str(tmp_path / "t.csv"), *flags.split(), "--scores", "risk"])
    assert given["features"].to_dict("list") == {"x": [1200, 950]}
    assert given["groups"]["dose"].tolist() == [0.5, 1.5] and given["units"].nunique() == 2
    found = [given[role].tolist() for role in ("labels", "predictions", "scores")]
    assert found == [[1, 0], [0, 1], [-1, 2]]
