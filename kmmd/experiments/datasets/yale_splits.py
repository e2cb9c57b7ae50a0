"""Which faces are trained on: one for each person and lighting group, drawn or read from a file."""

import csv
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmmd.experiments.datasets import yale
from kmmd.experiments.datasets.yale import GROUPS, Faces
from kmmd.frames.csv_files import CsvFile
from kmmd.frames.naming import key

MOST_BYTES = 10 * 2**20
_COLUMNS = ("file", "split", "lighting")
_PARTS = {"train": True, "training": True, "test": False, "testing": False}


class Split(NamedTuple):
    train: np.ndarray  # indices into the faces
    test: np.ndarray
    lighting: np.ndarray  # for every face, an index into GROUPS or -1


def in_validation(names: np.ndarray) -> np.ndarray:
    """A third of all images, the same under every split. Settings are chosen on these alone."""
    return np.array([zlib.crc32(name.lower()[:-4].encode()) % 3 == 0 for name in names])


def draw(faces: Faces, seed: int) -> Split:
    """The light is drawn for each person: if all share one, it hardly counts as a nuisance."""
    lighting = np.array([yale.lighting_group(name) for name in faces.names])
    people, random = faces.people, np.random.default_rng(seed)
    train, missing = [], []
    for person in np.unique(people):
        for group, name in enumerate(GROUPS):
            options = np.flatnonzero((people == person) & (lighting == group))
            if len(options):
                train.append(random.choice(options))
            else:
                missing.append(f"{person} has no image in the lighting group {name}")
    if missing:
        raise ValueError(f"Images are missing:{yale.listing(missing)}")
    return _checked(faces, Split(np.sort(train), np.setdiff1d(range(len(people)), train), lighting))


def read(path: str | Path, faces: Faces) -> Split:
    """A table with the columns `file` and `split`, and optionally `lighting`."""
    index = {name: i for i, name in enumerate(faces.names)}
    lighting = np.array([yale.lighting_group(name) for name in faces.names])
    listed: dict[int, tuple[bool, int]] = {}
    missing = []
    for line, row in _rows(Path(path)):
        where = f"{path}, line {line}"
        name = yale.standard_name(row["file"])
        if name is None:
            example = yale.file_name(1, 70, -35)
            raise ValueError(f"{where}: {row['file']!r} is not an image name like {example}.")
        if row["split"].lower() not in _PARTS:
            raise ValueError(f"{where}: split must be train or test, not {row['split']!r}.")
        if name not in index:
            missing.append(f"{name} (line {line})")
            continue
        group = re.sub(r"[\s-]+", "_", row.get("lighting", "").lower())
        if group not in (*GROUPS, "other", ""):
            known = ", ".join(GROUPS)
            raise ValueError(f"{where}: lighting must be {known} or other, not {group!r}.")
        if group:
            lighting[index[name]] = -1 if group == "other" else GROUPS.index(group)
        entry = _PARTS[row["split"].lower()], lighting[index[name]]
        if entry[0] and entry[1] < 0:
            raise ValueError(f"{where}: {name} is for training, but is in no lighting group.")
        if listed.setdefault(index[name], entry) != entry:
            raise ValueError(f"{where}: {name} is listed before, with other values.")
    if missing:
        raise ValueError(
            f"{path} lists images that are missing from the data:{yale.listing(missing)}"
        )
    train, test = (
        np.array(sorted(i for i, entry in listed.items() if entry[0] == part), int)
        for part in (True, False)
    )
    return _checked(faces, Split(train, test, lighting))


def write(path: Path, faces: Faces, split: Split) -> None:
    with path.open("w", newline="", encoding="utf-8") as stream:
        table = csv.writer(stream)
        table.writerow(["file", "split", "lighting"])
        for part, rows in (("train", split.train), ("test", split.test)):
            table.writerows(
                [faces.names[i], part, (*GROUPS, "other")[split.lighting[i]]] for i in rows
            )


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The table's rows by line number, whatever its separator and whatever stands above it."""
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is over the limit of {MOST_BYTES:,} bytes for a split.")
    table = CsvFile(path, str(path), _COLUMNS)
    header = list(map(key, table.header))
    if not {"file", "split"} <= set(header):
        raise ValueError(f"{path} has no header row with the columns file, split and lighting.")
    if any(header.count(name) > 1 for name in _COLUMNS):
        raise ValueError(f"{path}: a column's name appears twice.")
    rows = [(line, [cell.strip().strip("'") for cell in row]) for line, row in table.rows()]
    return [(line, dict(zip(header, row, strict=True))) for line, row in rows]


def _checked(faces: Faces, split: Split) -> Split:
    if not len(split.train) or not len(split.test):
        raise ValueError(
            "The split needs training and test images. "
            f"It has {len(split.train)} and {len(split.test)}."
        )
    people = faces.people
    if len(strangers := np.setdiff1d(people[split.test], people[split.train])):
        raise ValueError(f"These people have no training image: {', '.join(strangers)}")
    for part, rows, least in (("training", split.train, 1), ("test", split.test, 3)):
        sizes = np.bincount(split.lighting[rows] + 1, minlength=2)[1:]
        if np.sum(sizes >= least) < 2:
            raise ValueError(f"The {part} images need two lighting groups of {least} or more.")
    return split
