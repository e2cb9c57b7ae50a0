"""What earlier releases stored in searches, runs, checkpoints and result folders.

These steps serve the layers that may not import `jobs/migrations.py`, which opens old estimators.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

#: Goes up whenever a recipe's settings or a search's ranges change.
RECIPES_VERSION = 3
#: The files that a result once had, and no longer has.
FORMER_FILES = ("weights.npz",)
#: The settings that each experiment has gained. Their defaults give the first release's method.
_ADDED_SETTINGS = {
    "amazon": ("within_classes", "plain_dropout", "plain_learning_rate"),
    "autoencoder": ("code", "optimizer", "scoring_noise", "dae_noise", "mmd_dae_noise"),
    "generator": ("sharpness",),
    "yale": (
        *("centred", "second_activation", "label_smoothing", "equal_spread", "warm_up"),
        *("plain_centred", "plain_dropout", "plain_second_dropout", "plain_learning_rate"),
        *("linear_equal_spread", "linear_warm_up", "linear_second_dropout", "linear_learning_rate"),
    ),
}
#: The options that `kmmd.search` has gained, with their defaults.
_ADDED_OPTIONS = {
    "seeds": 1,
    "labels": False,
    "estimator": "biased",
    "objective": "validation",
    "penalty": "gaussian",
}
#: The default range of weights and the estimator of a search that tuned the paper's penalty.
GAUSSIAN_SEARCH = (0.1, 30.0), "biased"


def without_added_settings(experiment: str, recipe: Any) -> Any:
    """The recipe to which a stored run's settings apply, since they may lack the added ones."""
    defaults = type(recipe)()
    added = {name: getattr(defaults, name) for name in _ADDED_SETTINGS[experiment]}
    return dataclasses.replace(recipe, **added)


def without_added_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A search's options, less the added ones at their defaults, which an old folder lacks."""
    return {key: x for key, x in options.items() if (key, x) not in _ADDED_OPTIONS.items()}


def began_on_older_recipe(
    identity: Mapping[str, Any], experiment: str, recipe: str, given: Mapping[str, Any]
) -> bool:
    """Whether the same `kmmd tune` command began a stored search, before its recipe changed."""
    return (
        (identity.get("experiment"), identity.get("recipe")) == (experiment, recipe)
        and identity.get("recipes", 1) < RECIPES_VERSION
        and json.loads(json.dumps(given)).items() <= identity["config"].items()
    )


def searched_gaussian(identity: Mapping[str, Any]) -> bool:
    """Whether a stored search of a user's model tuned the paper's penalty, and so keeps it."""
    return "penalty" not in identity


def knew_two_probes(trials: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a search's stored trials were scored by the linear and the RBF probe alone."""
    return any("objective" in trial and "probes" not in trial for trial in trials)


def with_known_fields(kind: Any, stored: dict[str, Any], **more: Any) -> Any:
    """A dataclass from a checkpoint's values, some of which it may no longer have fields for."""
    names = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in (stored | more).items() if name in names})


def unrecorded_files(folder: Path, about: Mapping[str, Any]) -> list[Path]:
    """The files that kmmd wrote with no record, in a folder with this `columns.json`."""
    is_first_format = about["format"] == 1 and {"classes", "columns"} <= about.keys()
    return [folder / "model.keras"] if is_first_format else []
