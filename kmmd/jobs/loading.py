"""`kmmd.load`."""

import pkgutil
from typing import Any

from kmmd.jobs import migrations
from kmmd.jobs.workflow import folder as folders
from kmmd.jobs.workflow import stored
from kmmd.support import files

_ESTIMATORS = ("InvariantClassifier", "InvariantRegressor", "Eraser", "AdaptiveClassifier")


def load(folder: files.PathLike) -> Any:
    """Open a folder that `hide`, `erase` or `adapt` wrote, in this release or an earlier one.

    It loads no pickle.

    >>> kmmd.load("nowhere")
    Traceback (most recent call last):
    ValueError: nowhere is not a folder that `kmmd hide`, `erase` or `adapt` wrote...

    Args:
        folder: The command's `--output`, or what `save` was given.

    Returns:
        The fitted scikit-learn estimator.

    Raises:
        ValueError: If the folder is no such result, is damaged, or comes from a later release.
    """
    folder = files.local_path(folder)
    about = folders.read_about(folder)
    with folders.reported_as_damaged(folder):
        if about["format"] < 3:
            return migrations.estimator_in(folder, about)
        if about["estimator"] not in _ESTIMATORS:
            raise ValueError(f"{about['estimator']!r} is none of kmmd's estimators")
        model = pkgutil.resolve_name(f"kmmd:{about['estimator']}")()
        model.__setstate__(stored.read(folder / "estimator.npz"))
        return model
