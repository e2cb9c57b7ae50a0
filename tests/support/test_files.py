"""No failure, kill or second run costs a user a file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kmmd import cli
from kmmd.support import files
from kmmd.support.outputs import OutputFiles

NAMES = ("a", "b", "c")


def outputs(folder, command="hide", overwrite=False):
    return OutputFiles(command, [folder / name for name in NAMES], overwrite)


def write(folder, text, **options):
    with outputs(folder, **options).writing(folder) as staged:
        for name in NAMES:
            (staged / name).write_text(text)


def texts(folder):
    assert not list(folder.glob(".kmmd-*"))
    return [(folder / name).read_text() for name in NAMES]


def test_a_second_run_leaves_a_live_run_alone(tmp_path):
    with files.replacing(tmp_path / "slow") as scratch:
        scratch.write_text("slow")
        write(tmp_path, "quick")
    assert (tmp_path / "slow").read_text() == "slow" and texts(tmp_path) == ["quick"] * 3
    with files.reserved(tmp_path), pytest.raises(OSError, match="Another run"):
        files.reserved(tmp_path).__enter__()


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_private_result_stays_private(tmp_path):
    write(tmp_path, "old")
    files.write_json(tmp_path / "d", 1)
    for name in "ad":
        (tmp_path / name).chmod(0o600)
    write(tmp_path, "new")
    files.write_json(tmp_path / "d", 2)
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in "ad"] == [0o600] * 2


@pytest.mark.parametrize("failing", range(12))
def test_a_swap_that_fails_half_way_is_undone(failing, tmp_path, monkeypatch):
    write(tmp_path, "old")
    rename, calls = Path.rename, iter(range(100))

    def unreliable(path, target):
        if next(calls) == failing:
            raise OSError("the disk is full")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", unreliable)
    with pytest.raises(OSError, match="disk is full"):
        write(tmp_path, "new")
    assert texts(tmp_path) == ["old"] * 3
    outputs(tmp_path).check()


#: It loads the module by its path, since importing the package takes seconds.
KILLED = """
import os, pathlib, runpy, sys
files, folder, left = runpy.run_path(sys.argv[1]), pathlib.Path(sys.argv[2]), int(sys.argv[3])
rename, calls = pathlib.Path.rename, iter(range(left, -1, -1))
pathlib.Path.rename = lambda *paths: rename(*paths) if next(calls) else os._exit(9)
with files["staging"](folder) as staged:
    for name in "abc":
        (staged / name).write_text("new")
    files["swap"](staged)
"""


@pytest.mark.parametrize("renames", [0, 3, 5])
def test_the_next_run_clears_up_after_a_kill(renames, tmp_path):
    write(tmp_path, "old")
    killed = subprocess.run([sys.executable, "-c", KILLED, files.__file__, tmp_path, str(renames)])
    assert killed.returncode == 9 and list(tmp_path.glob(".kmmd-partial-*"))
    outputs(tmp_path).check()
    assert texts(tmp_path) == ["old"] * 3


def test_files_reach_the_disk_before_they_replace_others(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino))
    write(tmp_path, "new")
    assert {(tmp_path / name).stat().st_ino for name in NAMES} <= set(flushed)


def test_only_a_commands_own_unchanged_files_are_replaced(tmp_path):
    write(tmp_path, "old")
    with pytest.raises(FileExistsError, match="`kmmd erase` did not write it"):
        write(tmp_path, "new", command="erase")
    (tmp_path / "b").write_text("mine")
    with pytest.raises(FileExistsError, match="--overwrite"):
        write(tmp_path, "new")
    assert texts(tmp_path) == ["old", "mine", "old"]
    write(tmp_path, "new", overwrite=True)
    assert texts(tmp_path) == ["new"] * 3


def test_a_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="is a URL"):
        files.write_json("ram://m", 1)
    assert not list(tmp_path.iterdir())


def test_train_keeps_a_users_page_beside_copied_metrics(tmp_path, monkeypatch, capsys):
    from kmmd.experiments import runner

    shutil.copy(Path(__file__).parents[1] / "released/format_1/metrics.json", tmp_path)
    (tmp_path / "report.html").write_text("mine")
    command = ["train", "yale", "--output", str(tmp_path)]
    assert cli.main(command) == 2 and "--overwrite" in capsys.readouterr().err

    def stop(folder):
        raise OSError("training began")

    monkeypatch.setattr(runner.files, "reserved", stop)
    assert cli.main([*command, "--overwrite"]) == 2 and "training began" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == "mine"


def test_staging_adds_little_to_a_path_however_often_it_is_nested(tmp_path):
    with files.staging(tmp_path) as staged, files.replacing(staged / "a/model") as scratch:
        assert len(str(scratch)) - len(str(tmp_path / "a/model")) <= 30


def test_no_folder_is_made_with_the_mode_that_windows_takes_for_private(tmp_path, monkeypatch):
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: modes.append(mode) or mkdir(path, mode))
    with files.staging(tmp_path) as staged:
        assert os.name != "posix" or staged.parent.stat().st_mode & 0o777 == 0o700
    assert set(modes) == {0o777}
