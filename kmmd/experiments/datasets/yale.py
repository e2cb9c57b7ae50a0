"""The cropped Extended Yale Face Database B."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from kmmd.experiments.datasets import sources
from kmmd.experiments.datasets.builder import Builder

SHAPE = (192, 168)
NAME = re.compile(r"(?:^|/)yaleB(\d\d)_P00A([+-]\d{3})E([+-]\d\d)\.(?:pgm|png)$", re.IGNORECASE)

_UPPER = {(70, 45), (110, 40), (110, 65)}
_LOWER = {(60, -20), (70, -35), (85, -20), (110, -20)}
_FRONT = {(0, 0), (0, 20), (5, 10), (5, -10), (10, 0), (15, 20), (20, 10), (20, -10), (25, 0)}
_FRONT |= {(35, 15), (50, 0)}
GROUPS = ("front", "lower_left", "lower_right", "upper_left", "upper_right")


class Faces(NamedTuple):
    names: np.ndarray  # sorted, as `file_name` writes them
    images: np.ndarray  # (n, 192, 168) uint8
    fingerprint: str

    @property
    def people(self) -> np.ndarray:
        return np.array([name[:7] for name in self.names])


def file_name(person: int, azimuth: int, elevation: int) -> str:
    return f"yaleB{person:02d}_P00A{azimuth:+04d}E{elevation:+03d}.pgm"


def standard_name(path: str) -> str | None:
    """The image's name as the database spells it, or None if it is no sample."""
    match = NAME.search(path.replace("\\", "/"))
    return file_name(*map(int, match.groups())) if match else None


def lighting_group(name: str) -> int:
    """The index into `GROUPS`, or -1 for a light in none of them."""
    azimuth, elevation = int(name[12:16]), int(name[17:20])
    light, side = (abs(azimuth), elevation), "right" if azimuth > 0 else "left"
    for lights, group in ((_FRONT, "front"), (_UPPER, f"upper_{side}"), (_LOWER, f"lower_{side}")):
        if light in lights:
            return GROUPS.index(group)
    return -1


def listing(problems: list[str]) -> str:
    more = f"\n  and {len(problems) - 20} more" if len(problems) > 20 else ""
    return "".join(f"\n  {problem}" for problem in problems[:20]) + more


def _decode(content: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(content), formats=["PPM", "PNG"]) as image:
        if image.size != SHAPE[::-1]:
            raise ValueError(f"{image.height} rows by {image.width} columns, not 192 by 168")
        if image.mode.startswith(("I", "F")):
            raise ValueError("more than 8 bits for a pixel")
        return np.asarray(image.convert("L"))


class KmmdYaleB(Builder):
    """The faces in a zip file or a folder. Ambient shots and stray files are passed over."""

    PATTERN = NAME

    def features(self) -> dict[str, Any]:
        pixels = tfds.features.Tensor(shape=SHAPE, dtype=np.uint8, encoding="bytes")
        return {"name": tfds.features.Text(), "image": pixels}

    def examples(self, source: Path) -> list[dict[str, Any]]:
        images: dict[str, np.ndarray] = {}
        problems = []
        for path, content in sources.read(source, NAME, 2**23):
            try:
                image = _decode(content)
            except Image.UnidentifiedImageError:
                problems.append(f"{path}: not an image")
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                cut = "truncated" in str(error) or "not large enough" in str(error)
                problems.append(f"{path}: {'cut short' if cut else error}")
            else:
                if not np.array_equal(images.setdefault(str(standard_name(path)), image), image):
                    problems.append(f"{path}: differs from another file of this name")
        if problems:
            raise ValueError(f"These images in {source} cannot be used:{listing(problems)}")
        if not images:
            raise ValueError(f"{source} holds no image named like {file_name(1, 70, -35)}.")
        return [{"name": name, "image": images[name]} for name in sorted(images)]


def load(source: str | Path) -> Faces:
    builder = KmmdYaleB(source)
    rows = builder.rows()
    names = np.array([row["name"] for row in rows]).astype(str)
    return Faces(names, np.stack([row["image"] for row in rows]), builder.fingerprint)
