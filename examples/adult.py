"""The Adult census data (Becker and Kohavi, 1996), and the tasks that the examples set on it."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
]


class People(NamedTuple):
    x: pd.DataFrame
    y: pd.Series


def folder(text: str) -> Path:
    """For argparse."""
    if not all(Path(text, name).is_file() for name in ("adult.data", "adult.test")):
        raise argparse.ArgumentTypeError(f"{text} must hold adult.data and adult.test")
    return Path(text)


def read_files(data: Path) -> list[pd.DataFrame]:
    """`adult.data`, which trains, and `adult.test`, which only scores."""
    options = {"names": COLUMNS, "skipinitialspace": True, "na_values": "?", "comment": "|"}
    tables = [pd.read_csv(data / name, **options) for name in ("adult.data", "adult.test")]
    # The test file's labels end in a full stop.
    return [table.assign(income=table["income"].str.rstrip(".")) for table in tables]


def prepared(table: pd.DataFrame) -> pd.DataFrame:
    """With race as white or not, and without the sampling weight, which is no feature."""
    race = table["race"].where(table["race"] == "White", "Other")
    return table.assign(race=race).drop(columns="fnlwgt")


def read(data: Path) -> list[pd.DataFrame]:
    return list(map(prepared, read_files(data)))


def with_sex_known(table: pd.DataFrame, share: float, seed: int) -> pd.DataFrame:
    """With the sex missing in all but a random share of the rows."""
    is_known = np.random.default_rng(seed).random(len(table)) < share
    return table.assign(sex=table["sex"].where(is_known))


def labelled(table: pd.DataFrame, label: str = "income") -> People:
    """Income is a feature of no task."""
    table = table[table[label].notna()]
    return People(table.drop(columns=list({label, "income"})), table[label])


def with_rare_positives(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """With a sixth of the high incomes, which leaves them 5% of the rows."""
    is_drawn = np.random.default_rng(seed).random(len(table)) < 1 / 6
    return table[(table["income"] == "<=50K") | is_drawn]
