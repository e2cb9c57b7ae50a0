"""The command's flags. This imports nothing heavy, so that the launcher can run it by itself."""

import argparse
import datetime
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

#: For each experiment: what it is, what `--data` takes, and the method that `tune` searches.
EXPERIMENTS = {
    "yale": ("lighting-invariant faces", "CroppedYale (default: synthetic faces)", "gaussian"),
    "amazon": ("domain adaptation on reviews", "processed_acl (default: download)", "nn_mmd"),
    "autoencoder": ("noise-insensitive autoencoders", "four IDX files (default: MNIST)", "mmd"),
    "generator": ("a generator trained on MMD", "four IDX files (default: MNIST)", "mmd"),
}
_TABLE = "a CSV, Parquet or .h5ad table"
_FOLDER = "what `kmmd hide`, `erase` or `adapt` wrote"
_FEATURES = "the features, by name or by a pattern such as pc_* (default: all that no flag names)"
_OVERWRITE = "replace the output even if it was changed, or if this command did not write it"
#: The flags that name what is written. Every other path is read, and is never replaced.
OUTPUTS = ("output", "json")


def _number(kind: type, low: float, high: float) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if low <= kind(text) <= high:
                return kind(text)
        except ValueError:
            pass
        what = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {what} from {low} to {high}, not {text!r}")

    return parse


def _path(text: str) -> Path:
    if re.match(r"[A-Za-z][\w+.-]+:/", text):
        raise argparse.ArgumentTypeError(f"{text} is a URL, and kmmd uses local files only")
    return Path(os.path.expanduser(text))


def _existing(text: str) -> Path:
    if not text or not (text == "-" or os.path.exists(_path(text))):
        raise argparse.ArgumentTypeError(f"{text!r} does not exist")
    return _path(text)


def _experiment_options(parser: argparse.ArgumentParser, name: str, *, tune: bool) -> None:
    add, (_, data, tuned) = parser.add_argument, EXPERIMENTS[name]
    output = Path("saved_models", f"{name}_search" if tune else name)
    seeds = 10 if name == "amazon" and not tune else 1
    add("--data", type=_existing, metavar="PATH", help=f"an archive or a folder with {data}")
    add("--output", type=_path, default=output, metavar="DIR", help=f"default: {output}")
    add("--recipe", type=str.lower, choices=["paper", "best"], help="default: paper")
    add("--config", type=_existing, metavar="FILE", help="best.json, or a JSON object of settings")
    add(
        "--seeds",
        type=_number(int, 1, 1000),
        default=seeds,
        metavar="N",
        help=f"runs (default: {seeds})",
    )
    add("--seed", type=_number(int, 0, 10**7), default=0, metavar="N", help="the first run's seed")
    if tune:
        add("--method", dest="methods", default=tuned, metavar="NAME", help=f"default: {tuned}")
        add("--trials", type=_number(int, 1, 10_000), default=20, metavar="N", help="default: 20")
        algorithms = ["bayesian", "hyperband", "random"]
        add("--algorithm", type=str.lower, choices=algorithms, default=algorithms[0])
    else:
        add("--methods", metavar="A,B", help="default: all of the recipe's")
        add("--overwrite", action="store_true", help=_OVERWRITE)
    if name in ("yale", "autoencoder") and not tune:
        text = "run the probes, which are slow, on the first N seeds only (default: on all)"
        add("--probed-seeds", type=_number(int, 0, 1000), metavar="N", help=text)
    if name == "yale":
        add("--split", type=_existing, metavar="FILE", help="a CSV of file,split,lighting")
    if name == "amazon":
        add("--tasks", metavar="S:T,S:T", help="such as books:kitchen (default: all 12)")
    if (name, tune) == ("amazon", True):
        text = "reverse validation (the default) uses no target label; target is the paper's"
        add("--objective", type=str.lower, choices=["reverse", "target"], help=text)
    if (name, tune) in (("yale", False), ("amazon", True)):
        text = "paper chooses by the test rows, which flatters the result (default: clean)"
        add("--protocol", type=str.lower, choices=["clean", "paper"], default="clean", help=text)


def _date_format(text: str) -> str:
    try:
        if "%" in text:
            datetime.datetime.strptime(datetime.datetime.now(datetime.UTC).strftime(text), text)
            return text
    except (ValueError, re.error):
        pass
    raise argparse.ArgumentTypeError(f"must be a format such as %d/%m/%Y, not {text!r}")


def _cell_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "the decimal mark, a point or a comma, where a CSV file leaves it in doubt"
    add("--decimal", choices=[".", ","], metavar="MARK", help=text)
    text = "the format of its dates, such as %%d/%%m/%%Y"
    add("--date-format", type=_date_format, metavar="FORMAT", help=text)


def _audit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=_existing, help=f"{_TABLE}, or a .npz or .npy file")
    _rows_option(parser)
    add("--groups", metavar="A,B", help="the nuisances' columns or arrays (default: groups)")
    add("--features", metavar="A,B", help=_FEATURES)
    add("--labels", metavar="NAME", help="the task's classes: the leak is then taken within each")
    add("--predictions", metavar="NAME", help="a model's classes, for the parity and odds gaps")
    add("--scores", metavar="NAME", help="a model's real-valued outputs, for the gap in scores")
    _class_options(parser)
    add("--units", metavar="NAME", help="what ties rows together, such as a patient's id")
    add("--continuous", metavar="A,B", help="nuisances to cut at their quartiles")
    add("--ignore", metavar="A,B", help="columns that are no features")
    add("--output", type=_path, metavar="FILE", help="the page (default: FILE as .audit.html)")
    add("--json", type=_path, metavar="FILE", help="write the figures to this file too")
    text = "a target: exit with 0 if it is met, 1 if it is missed, and 3 if that is undecided"
    add("--max-leak", type=_number(float, 0, 1), metavar="L", help=text)
    text = "rows for the kernel probes and the MMD (default: 5000)"
    add("--max-rows", type=_number(int, 20, 20_000), default=5000, metavar="N", help=text)
    add("--seed", type=_number(int, 0, 10**7), default=0, metavar="N")


def _job_options(parser: argparse.ArgumentParser, folder: str) -> None:
    add, output = parser.add_argument, Path("saved_models", folder)
    add("--ignore", metavar="A,B", help="columns that are no features, or patterns such as id_*")
    add("--output", type=_path, default=output, metavar="DIR", help=f"default: {output}")
    add("--seed", type=_number(int, 0, 10**7), default=0, metavar="N")


def _nuisance_options(parser: argparse.ArgumentParser, max_leak: float) -> None:
    add = parser.add_argument
    add("--hide", metavar="A,B", help="the columns to hide")
    add("--continuous", metavar="A,B", help="hidden columns to cut at their quartiles")
    text = f"the target for the leak, where 0 is chance and 1 certainty (default: {max_leak})"
    add("--max-leak", type=_number(float, 1e-6, 1), default=max_leak, metavar="L", help=text)
    add("--units", metavar="NAME", help="what ties rows together, such as a patient's id")


def _class_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--positive", metavar="NAME", help="the favourable class, whose rates are compared")
    add("--within-classes", metavar="A,B", help="compare the groups within these classes alone")


def _rows_option(parser: argparse.ArgumentParser, flag: str = "--rows") -> None:
    text = "a table with the other columns of a .npy file, in the same order"
    parser.add_argument(flag, type=_existing, metavar="FILE", help=text)


def _hide_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=_existing, help=_TABLE)
    add("--label", required=True, metavar="NAME", help="the column to predict")
    _nuisance_options(parser, 0.05)
    text = "ranking gives scores for two classes, and regression a number (default: accuracy)"
    objectives = ["accuracy", "ranking", "regression"]
    add("--objective", type=str.lower, choices=objectives, default="accuracy", help=text)
    add("--rate", type=float, metavar="SHARE", help="flag this share of the rows, such as 0.1")
    add("--within-class", action="store_true", help="hide within each class, for equalized odds")
    _class_options(parser)
    add("--weights", metavar="NAME", help="a column with each row's weight")
    text = "the values that a unit of the code takes (default: 10 for scores and numbers)"
    add("--levels", type=_number(int, 2, 2**16), metavar="N", help=text)
    add("--curve", action="store_true", help="also fit at other targets, and report the trade-off")
    text = "the rows to report on (default: a fifth of the table, set aside first)"
    add("--test", type=_existing, metavar="FILE", help=text)
    _job_options(parser, "hidden")


def _erase_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=_existing, help=f"{_TABLE} of numbers, or a .npz or .npy file")
    _rows_option(parser)
    add("--features", metavar="A,B", help=_FEATURES)
    _nuisance_options(parser, 0.2)
    add("--preserve", metavar="A,B", help="columns that must stay readable, such as a cell type")
    text = (
        "keep the clusters that the groups share, and judge the leak within them, or let them merge"
    )
    add("--preserve-clusters", action=argparse.BooleanOptionalAction, help=text)
    text = "the code's width (default: the widest that meets the target)"
    add("--width", type=_number(int, 1, 5000), metavar="N", help=text)
    _job_options(parser, "erased")


def _adapt_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=_existing, help=f"the labelled rows: {_TABLE}, or a .npz or .npy file")
    add("target", type=_existing, help="the rows to adapt to, whose labels are never read")
    _rows_option(parser)
    add("--label", required=True, metavar="NAME", help="the column to predict")
    add("--domain", metavar="NAME", help="the column that tells several sources apart")
    add("--units", metavar="NAME", help="what ties rows together, such as a patient's id")
    add("--features", metavar="A,B", help=_FEATURES)
    text = "write the numbers of the N target rows most worth labelling, from 0, to to_label.csv"
    add("--suggest", type=_number(int, 1, 5000), metavar="N", help=text)
    add("--labelled", type=_existing, metavar="FILE", help="labelled target rows to learn from")
    text = "labelled rows of the target, which only score the model and its controls"
    add("--test", type=_existing, metavar="FILE", help=text)
    _job_options(parser, "adapted")


def _predict_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=_existing, help=_FOLDER)
    add("file", type=_existing, help=f"{_TABLE}, or a .npz or .npy file")
    _rows_option(parser)
    add(
        "--output", type=_path, required=True, metavar="FILE", help="a .csv, .parquet or .h5ad file"
    )
    add("--keep", metavar="A,B", help="columns to copy into the result, such as an id")
    text = "write an eraser's rows in the original columns, in place of its code"
    add("--restore", action="store_true", help=text)


def _check_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=_existing, help=_FOLDER)
    add("file", type=_existing, help=f"the new rows: {_TABLE}, or a .npz or .npy file")
    _rows_option(parser)
    add("--label", metavar="NAME", help="the true classes (default: the column that training had)")
    text = "the folder for the page and the JSON (default: FILE as .check)"
    add("--output", type=_path, metavar="DIR", help=text)


def parser(version: str) -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="kmmd", description="Learn unbiased features with MMD.")
    top.add_argument("--version", action="version", version=f"kmmd {version}")
    commands = top.add_subparsers(dest="command", required=True)
    for command, text in (("train", "run an experiment"), ("tune", "search weight and bandwidth")):
        names = commands.add_parser(command, help=text).add_subparsers(dest="name", required=True)
        for name, (about, _, _) in EXPERIMENTS.items():
            sub = names.add_parser(name, help=about, description=f"{text.capitalize()}: {about}.")
            _experiment_options(sub, name, tune=command == "tune")

    for command, text, add_options in (
        ("audit", "measure what features tell about a nuisance", _audit_options),
        ("hide", "train a model that hides columns of a table", _hide_options),
        ("erase", "remove a nuisance from embeddings, with no label", _erase_options),
        ("adapt", "adapt a classifier to rows that have no labels", _adapt_options),
        ("predict", "apply such a model or eraser to new rows", _predict_options),
        ("check", "see whether its verdict still holds on new rows", _check_options),
    ):
        sub = commands.add_parser(command, help=text, description=f"{text.capitalize()}.")
        add_options(sub)
        _cell_options(sub)
        sub.add_argument("--overwrite", action="store_true", help=_OVERWRITE)
    return top
