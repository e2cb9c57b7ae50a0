"""What every job must do. To put another job to these tests, add it to `JOBS`."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from helpers import tensorflow_only

import kmmd
from kmmd import cli
from kmmd.jobs.workflow import stored
from kmmd.support.warning import collected

pytestmark = [tensorflow_only, pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")]


class Job(NamedTuple):
    arguments: str  # after the command, for a table like `patients` in table.csv
    takes_text: bool = True
    hides: bool = True


JOBS = {
    "hide": Job("table.csv --label diagnosis --hide site --max-leak 0.5"),
    "erase": Job("table.csv --preserve diagnosis --hide site --max-leak 0.5", takes_text=False),
    "adapt": Job("table.csv target.csv --label diagnosis --domain site", hides=False),
}
LONE = 48213.0
#: Each is one patient's alone, though it fills that patient's ten rows.
SECRETS = ("Name", "Patient", "Rarisle", "Raritis", "Rarewood")


def patients(count, seed, visits=1):
    random, patient = np.random.default_rng(seed), np.repeat(np.arange(count), visits)
    site, is_ill = patient % 3, patient // 3 % 2 == 1
    rows = len(patient)
    return pd.DataFrame(
        {
            "patient": [f"Patient{seed}x{number}" for number in patient],
            "name": [f"Name{seed}x{number}" for number in patient],
            "site": np.array(["north", "south", "west"])[site],
            "diagnosis": np.where(is_ill, "ill", "well"),
            "town": random.choice(["Ayr", "Bree"], rows),
            "marker": 4 * is_ill + random.normal(size=rows),
            "level": 3 * (site == 0) + random.normal(size=rows),
            "noise": random.normal(size=rows),
            "dose": random.choice([0.1, 0.2, 0.7], rows),
            "gift": 0.0,
            "loan": 100.0 * random.integers(2, size=rows),
            "wealth": random.uniform(size=rows),
        }
    )


def with_secrets(frame, lone=LONE):
    frame = frame.copy()
    for place, column, value in (
        (0, "site", "Rarisle"),
        (1, "diagnosis", "Raritis"),
        (2, "town", "Rarewood"),
        *((place, column, lone) for place, column in enumerate(["gift", "wealth"], 3)),
        (5, "loan", lone / 1000),
    ):
        frame.loc[frame.patient == frame.patient.unique()[place], column] = value
    return frame


def run(command, *more):
    return cli.main([*command.split(), *map(str, more)])


def fit(name, folder, lone=LONE):
    """The result that the command saved in `folder / "model"`."""
    job, results, save = JOBS[name], [], kmmd.Result.save
    ignored = "" if job.takes_text else "--ignore name,town"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(kmmd.Result, "save", lambda x, *a, **k: results.append(x) or save(x, *a, **k))
        with_secrets(patients(300, 0, visits=10), lone).to_csv("table.csv", index=False)
        with_secrets(patients(200, 1, visits=10), lone).to_csv("target.csv", index=False)
        assert run(f"{name} {job.arguments} {ignored} --units patient --output model") in (0, 1, 3)
    return results[0]


class Fitted(NamedTuple):
    name: str
    job: Job
    folder: Path
    result: kmmd.Result


@pytest.fixture(scope="module", params=JOBS)
def fitted(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    result = fit(request.param, root)
    return Fitted(request.param, JOBS[request.param], root / "model", result)


@pytest.fixture
def copy(fitted, tmp_path, monkeypatch):
    shutil.copytree(fitted.folder.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def saved_bytes(fitted):
    """Those of the pickled result and of every file, with archives unpacked."""
    every = {"the pickle": pickle.dumps(fitted.result), **contents(fitted.folder)}
    for path in filter(zipfile.is_zipfile, contents(fitted.folder)):
        with zipfile.ZipFile(path) as archive:
            every |= {path / name: archive.read(name) for name in archive.namelist()}
    return every


def numbers_in(value):
    """All numbers in plain data, also those in the JSON text of a network's layers."""
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if isinstance(value, dict | list | tuple):
        parts = map(numbers_in, value.values() if isinstance(value, dict) else value)
        return np.concatenate([[], *parts])
    array = np.ravel(value)
    return array.astype(float) if array.dtype.kind in "iuf" else np.empty(0)


def saved_numbers(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    arrays = [stored.read(folder / name) for name in ("estimator.npz", "population.npz")]
    return numbers_in([*arrays, {**metrics, "seconds": 0}])


def test_no_saved_byte_names_a_person_or_a_small_group(fitted):
    for place, content in saved_bytes(fitted).items():
        text = content.split(b"base64,")[0] + b"".join(
            part.partition(b'"')[2] for part in content.split(b"base64,")[1:]
        )  # a picture's letters could spell anything
        for secret in SECRETS:
            # Keras has "Name" among its own words, but never before a digit.
            spelt = f"{secret}0x" if secret in ("Name", "Patient") else secret
            for encoding in ("utf-8", "utf-32-le"):
                assert spelt.encode(encoding) not in text, (secret, place)
    assert b"south" in saved_bytes(fitted)["the pickle"] or not fitted.job.hides


def test_small_groups_are_counted_and_no_pass(fitted):
    said = " ".join([fitted.result.reason or "", *fitted.result.metrics["warnings"]])
    assert "of under 8" in said and fitted.result.verdict != "met"


def test_no_saved_number_depends_on_a_lone_value(fitted, tmp_path, monkeypatch):
    """Rows are ordered by their hashes, so those must leave the planted columns out."""
    digests = kmmd.jobs.workflow.splitting.digests
    monkeypatch.setattr(kmmd.jobs.workflow.splitting, "digests", lambda x: digests(x[["noise"]]))
    numbers = []
    for lone in (LONE, 31337.0):
        (folder := tmp_path / str(lone)).mkdir()
        fit(fitted.name, folder, lone)
        numbers.append(saved_numbers(folder / "model"))
    np.testing.assert_allclose(*numbers, rtol=1e-6, atol=1e-9)


def test_a_check_of_unchanged_rows_passes_and_saves_no_name(fitted, tmp_path):
    new = patients(1500, 2)
    checked = kmmd.check(fitted.folder, new.assign(dose=new.dose + 1e-6))
    assert checked.verdict == ("met" if fitted.job.hides else None) and not checked.drift
    kmmd.check(fitted.folder, with_secrets(new)).save(tmp_path)
    assert not any(
        b"Rar" + end in page for page in contents(tmp_path).values() for end in (b"isle", b"itis")
    )


def test_an_absent_group_is_no_pass(fitted):
    new = patients(1500, 2)
    for rows in (new[new.site != "north"], new[new.site != "north"].replace("west", "under 25")):
        checked = kmmd.check(fitted.folder, rows)
        assert checked.verdict == "undecided"
        assert ("'north'" if fitted.job.hides else "have moved") in checked.reason


@pytest.mark.parametrize("rows", [1, 5, 19])
def test_a_few_rows_are_undecided(fitted, rows):
    assert kmmd.check(fitted.folder, patients(rows, 2)).verdict == "undecided"


@pytest.mark.parametrize(("column", "value"), [("noise", np.nan), ("town", None), ("town", "Cork")])
def test_a_blank_column_is_refused_flagged_and_no_pass(fitted, column, value, copy):
    if column == "town" and not fitted.job.takes_text:
        pytest.skip("this job takes numbers alone")
    new = patients(600, 2).assign(**{column: value})
    with pytest.raises(ValueError, match=f"'{column}' is blank"):
        kmmd.load("model").predict(new)
    new.to_csv("new.csv", index=False)
    assert run("predict model new.csv --output scored.csv") == 0
    assert pd.read_csv("scored.csv").blank_columns.eq(1).all()
    with collected(shown=False):
        checked = kmmd.check("model", new)
    assert checked.verdict == "undecided" and f"'{column}'" in repr(checked).splitlines()[0]


@pytest.mark.parametrize(
    "command",
    [
        "check model table.csv --output model",
        "predict model table.csv --output table.csv",
        "predict model model/population.npz --output model/population.npz",
        "check model table.csv --output s3://bucket/check",
    ],
)
def test_a_clashing_output_is_refused_and_loses_nothing(fitted, command, copy, capsys):
    before = contents(Path())
    try:
        status = run(command, "--overwrite")
    except SystemExit as stop:
        status = stop.code
    assert status == 2 and "error" in capsys.readouterr().err and contents(Path()) == before


def test_a_job_never_replaces_its_input(fitted, copy, capsys):
    Path("table.csv").replace("model/metrics.json")
    before, arguments = (
        contents(Path()),
        fitted.job.arguments.replace("table.csv", "model/metrics.json"),
    )
    assert run(f"{fitted.name} {arguments} --output model --overwrite") == 2
    assert "metrics.json" in capsys.readouterr().err and contents(Path()) == before


def test_a_replaced_result_leaves_nothing_of_the_old_one(fitted, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/format_4/hidden", tmp_path / "old")
    (tmp_path / "old/notes.txt").write_text("mine")
    fitted.result.save(tmp_path / "old", overwrite=True)
    now, fresh = (
        {x.relative_to(f) for x in contents(f)} for f in (tmp_path / "old", fitted.folder)
    )
    assert now == fresh | {Path("notes.txt")}


def test_a_broken_model_is_no_pass(fitted):
    new = patients(1500, 2)
    dead = new.assign(
        **{name: new[name][0] for name in new.columns.drop(["patient", "site", "diagnosis"])}
    )
    assert kmmd.check(fitted.folder, dead).verdict == "missed"
    if hasattr(fitted.result.model, "classes_"):
        inverted = new.assign(diagnosis=np.where(new.diagnosis == "ill", "well", "ill"))
        checked = kmmd.check(fitted.folder, inverted)
        assert checked.verdict in ("missed", "undecided") and "The accuracy" in checked.reason
