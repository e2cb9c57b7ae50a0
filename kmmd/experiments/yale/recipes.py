"""The settings of the Yale experiment."""

from pathlib import Path
from typing import NamedTuple

from kmmd.experiments.recipes import Amount, Count, Positive, Rate, Recipe, Width, settings


class Options(NamedTuple):
    split: Path | None = None


@settings
class Config(Recipe):
    weight: Amount = 1.5
    linear_weight: Amount = 0.0964
    steps: Count = 2500
    learning_rate: Positive = 1e-3
    dropout: Rate = 0.2
    second_dropout: Rate = 0.1
    input_dropout: Rate = 0.0
    #: Take 4×4 means through `LocalContrast`, in place of every 8th raw pixel.
    local_contrast: bool = False
    second_units: Width = 128


RECIPES = {
    "paper": Config(bandwidth=8.0, relative=False, ladder=3),
    "best": Config(
        bandwidth=0.5,
        ladder=3,
        weight=5.0,
        steps=1500,
        input_dropout=0.7,
        dropout=0.3,
        second_units=32,
        local_contrast=True,
    ),
}
#: The synthetic faces are a first look, which should be quick.
WITHOUT_DATA = {"paper": {"steps": 1000}}
METHODS = {"paper": ("plain", "linear", "gaussian"), "best": ("plain", "gaussian")}
#: Updates between two points of a training curve.
ROUND = 50
