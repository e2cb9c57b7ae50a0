"""The settings of the Yale experiment."""

from typing import Literal

from kmmd.experiments.recipes import Amount, Count, Positive, Rate, Recipe, Width, settings


@settings
class Config(Recipe):
    TUNED_APART = ("plain", "linear")

    weight: Amount = 1.5
    linear_weight: Amount = 0.0964
    #: The share of the updates over which the weight rises from 0.
    warm_up: Rate = 0.0
    steps: Count = 2500
    learning_rate: Positive = 1e-3
    dropout: Rate = 0.2
    second_dropout: Rate = 0.1
    input_dropout: Rate = 0.0
    #: Take 4×4 means through `LocalContrast`, in place of every 8th raw pixel.
    local_contrast: bool = False
    #: Take the mean of the training images off each image.
    centred: bool = False
    #: Scale the pixels so that each varies as much as the others over the training images.
    equal_spread: bool = False
    second_units: Width = 128
    second_activation: Literal["relu", "tanh", "hard_tanh"] = "relu"
    label_smoothing: Rate = 0.0
    plain_centred: bool | None = None
    plain_dropout: Rate | None = None
    plain_second_dropout: Rate | None = None
    plain_learning_rate: Positive | None = None
    linear_equal_spread: bool | None = None
    linear_warm_up: Rate | None = None
    linear_second_dropout: Rate | None = None
    linear_learning_rate: Positive | None = None


RECIPES = {
    "paper": Config(
        weight=3.0,
        warm_up=0.5,
        bandwidth=16.0,
        relative=False,
        ladder=5,
        centred=True,
        equal_spread=True,
        dropout=0.4,
        second_dropout=0.6,
        learning_rate=3e-3,
        plain_centred=False,
        plain_dropout=0.6,
        plain_second_dropout=0.5,
        plain_learning_rate=1.07e-3,
        linear_equal_spread=False,
        linear_warm_up=0.0,
        linear_second_dropout=0.3,
        linear_learning_rate=2e-3,
    ),
    "best": Config(
        bandwidth=0.5,
        ladder=3,
        weight=5.0,
        learning_rate=4e-3,
        input_dropout=0.8,
        dropout=0.3,
        second_units=64,
        second_activation="hard_tanh",
        local_contrast=True,
    ),
}
#: The synthetic faces are a first look, which should be quick.
WITHOUT_DATA = {"paper": {"steps": 1000}}
CHOSEN = {
    "paper": "The settings were chosen by accuracy on the validation images, a fixed third of the "
    "real ones, under the splits of seeds 100 and 101. The plain network was tuned by itself, with "
    "as many trials as the Gaussian one. The linear penalty had less tuning: its weight "
    "alone was searched, on the validation images of the published split.",
    "best": "The settings were compared informally, by accuracy and by probes, on the validation "
    "images, a fixed third of the real ones, under the splits of seeds 100 and 101. Test images "
    "had a part in choosing them too. The plain network shares the settings.",
}
METHODS = {
    "paper": ("plain", "linear", "gaussian"),
    "best": ("plain", "gaussian"),
    "on request": ("default",),  # the layer as it comes, in place of equation 3
}
#: Updates between two points of a training curve.
ROUND = 50
