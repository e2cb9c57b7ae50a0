"""What holds for every command: inputs are safe, old results go whole, and errors give 2."""

import io
import os
import shutil
import sys
from pathlib import Path

import fakes
import pandas as pd
import pytest
from helpers import ROOT

import kmmd
import kmmd_launcher
from kmmd import cli
from kmmd.cli import predict
from kmmd.jobs.workflow import folder
from kmmd.support import files

RELEASED = ROOT / "tests/released"
pytestmark = pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """An eraser in `m`, and rows for it in `new.csv`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED / "format_4/erased", "m")
    shutil.copy(RELEASED / "format_4/new_erased.csv", "new.csv")


def run(command):
    return cli.main(command.split())


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
@pytest.mark.parametrize("overwrite", ["", "--overwrite"])
@pytest.mark.parametrize(
    "command",
    [
        "check m new.csv --output m",
        "check link new.csv --output m/../m",
        "check m new.csv --output link",
        "erase link/population.npz --hide a --output m",
        "erase new.csv --rows m/metrics.json --hide a --output m",
        "hide new.csv --test m/saved_model/saved_model.pb --label a --hide b --output m",
        "adapt new.csv m/estimator.npz --label a --output link",
        "predict m new.csv --output same.csv",
        "predict m new.csv --output link/saved_model/variables/mine.csv",
        "audit hard.csv --json new.csv",
        "train yale --config own/metrics.json --output own",
    ],
)
def test_no_input_is_replaced(command, overwrite, tmp_path, capsys):
    Path("link").symlink_to("m")
    Path("same.csv").symlink_to("new.csv")
    Path("hard.csv").hardlink_to("new.csv")
    Path("m/saved_model/variables/mine.csv").write_text("mine")
    files.write_json("own/metrics.json", {})
    before = fakes.contents(tmp_path)
    assert run(f"{command} {overwrite}") == 2
    assert "which this command reads" in capsys.readouterr().err
    assert fakes.contents(tmp_path) == before


def test_a_new_flag_is_an_input_for_any_writer(monkeypatch):
    options = {"labelled": [Path("new.csv")], "output": Path("out.json")}
    with files.reading(cli._inputs(options)):
        for _ in range(2):
            files.write_json("out.json", 1)
        with pytest.raises(FileExistsError, match="reads"):
            files.write_json("new.csv", 1)


def test_a_result_may_lie_in_the_models_folder():
    assert [run("predict m new.csv --output m/codes.csv") for _ in range(2)] == [0, 0]


def test_no_part_of_a_model_is_replaced_alone(tmp_path, capsys):
    before = fakes.contents(tmp_path)
    with pytest.raises(FileExistsError, match="part of a saved model"):
        kmmd.check("m", pd.read_csv("new.csv")).save("m", overwrite=True)
    assert run("audit new.csv --json m/metrics.json --overwrite") == 2
    assert "part of a saved model" in capsys.readouterr().err
    assert fakes.contents(tmp_path) == before


def replace(place):
    with folder.output_files("adapt", place, overwrite=True).writing(Path(place)) as staged:
        (staged / "columns.json").write_text("{}")
        (staged / "saved_model").mkdir()
        (staged / "saved_model/saved_model.pb").write_text("new")
        for name in ("metrics.json", "report.html"):
            (staged / name).write_text("new")


@pytest.mark.parametrize("old", ["format_2/hidden", "format_3/erased", "format_4/hidden"])
def test_an_old_result_goes_whole_and_a_users_files_stay(old):
    shutil.copytree(RELEASED / old, "old")
    for name in ("notes.txt", "saved_model/notes.txt"):
        Path("old", name).write_text("mine")
    replace("old")
    replace("fresh")
    assert set(os.listdir("old")) == {*os.listdir("fresh"), "notes.txt"}
    assert Path("old/saved_model/notes.txt").read_text() == "mine"
    if old != "format_2/hidden":  # it has no record of its SavedModel's files
        assert not list(Path("old/saved_model").rglob("variables.*"))


def test_a_users_files_with_the_names_of_old_parts_stay():
    shutil.copytree(RELEASED / "format_4/hidden", "old")
    mine = [Path("old/model.keras"), Path("old/weights.npz")]
    for path in mine:
        path.write_text("mine")
    replace("old")
    assert [path.read_text() for path in mine] == ["mine"] * 2


def test_a_failed_swap_puts_back_what_it_had_removed(tmp_path, monkeypatch):
    before, rename = fakes.contents(tmp_path), Path.rename

    def unreliable(path, target):
        if path.parts[-2:] == ("new", "saved_model"):  # the last of all
            raise OSError("the disk is full")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", unreliable)
    with pytest.raises(OSError, match="disk is full"):
        replace("m")
    assert fakes.contents(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    [
        "predict m new.csv --output s3://b/o.csv",
        "predict m s3://b/i.csv --output o.csv",
        "audit new.csv --json gs://b/o.json",
        "tune yale --output gs://b/o",
    ],
)
def test_a_url_is_refused_as_one(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.parser().parse_args(command.split())
    assert "is a URL" in capsys.readouterr().err


def test_any_exception_gives_a_message_and_two(tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("no room")

    assert run("predict m new.csv --output o.csv") == 0
    before = fakes.contents(tmp_path)
    monkeypatch.setattr(predict.schema, "unknowns", fail)
    assert run("predict m new.csv --output o.csv --restore") == 2
    assert capsys.readouterr().err.endswith("kmmd: error: RuntimeError: no room\n")
    assert fakes.contents(tmp_path) == before

    monkeypatch.setattr(kmmd_launcher, "load_tensorflow_quietly", fail)
    assert kmmd_launcher.main(["train", "yale"]) == 2
    assert capsys.readouterr().err == "kmmd: error: no room\n"


def test_a_name_that_the_pipe_cannot_encode_is_no_error(monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run("predict m new.csv --output Łódź.csv") == 0
    pipe.seek(0)
    assert "\\u0141ód\\u017a.csv" in pipe.read()


@pytest.mark.parametrize("flag", ["", "--restore"])
def test_predictions_are_made_in_pieces_of_few_cells(flag, monkeypatch):
    pd.read_csv("new.csv").rename_axis("row").to_csv("rows.csv")
    assert run(f"predict m rows.csv --keep row --output whole.csv {flag}") == 0
    monkeypatch.setattr(predict, "PIECE_CELLS", 10)
    assert run(f"predict m rows.csv --keep row --output pieces.arrow {flag}") == 0
    whole, pieces = pd.read_csv("whole.csv"), pd.read_feather("pieces.arrow")
    pd.testing.assert_frame_equal(pieces.astype(float), whole.astype(float), atol=1e-5)
    with predict.pa.ipc.open_file("pieces.arrow") as file:
        assert len(file.get_batch(0)) == 1 + 10 // (whole.shape[1] - 1) < len(whole)
