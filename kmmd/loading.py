"""`kmmd.load`."""

from pathlib import Path
from typing import Any

from kmmd.erasing import saving as erasers
from kmmd.support import files
from kmmd.tables import saving


def load(folder: files.PathLike) -> Any:
    """Open a folder that `kmmd hide` or `kmmd erase` wrote, in this release or an earlier one.

    It loads no pickle.

    >>> kmmd.load("nowhere")
    Traceback (most recent call last):
    ValueError: nowhere is not a folder that `kmmd hide` wrote...

    Args:
        folder: The command's `--output`, or what `save` was given.

    Returns:
        A model whose `predict` and `transform` take frames, with their columns by name. A
        classifier also has `predict_proba`, and an eraser `inverse_transform`.

    Raises:
        ValueError: If the folder is no such result, is damaged, or comes from a later release.
    """
    return (erasers.read if erasers.holds_eraser(Path(folder)) else saving.read)(Path(folder))
