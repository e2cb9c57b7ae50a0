"""The settings of the Amazon experiment."""

from typing import NamedTuple

from kmmd.experiments.recipes import Amount, Count, Positive, Rate, Recipe, Whole, Width, settings


class Options(NamedTuple):
    tasks: str | None = None
    objective: str | None = None


@settings
class Config(Recipe):
    weight: Amount = 2.0
    counts_weight: Amount = 2.0
    counts_bandwidth: Positive = 1.0
    min_count: Count = 50
    sublinear: bool = False
    first_units: Width = 128
    second_units: Width = 64
    learning_rate: Positive = 0.005
    weight_decay: Amount = 1e-3
    dropout: Rate = 0.5
    input_dropout: Rate = 0.0
    epochs: Count = 8
    #: Epochs that early stopping waits for a lower loss on the source's validation reviews.
    patience: Whole = 2
    #: Rounds of self-training that give the network pseudo-labels for the target.
    rounds: Whole = 0
    linear_c: Positive = 0.3
    rbf_c: Positive = 2.0
    rbf_gamma: Positive = 1.0
    tca_mu: Positive = 1.0
    tca_c: Positive = 1.0


RECIPES = {
    "paper": Config(),
    "best": Config(
        min_count=20,
        sublinear=True,
        first_units=32,
        second_units=32,
        learning_rate=0.01,
        weight=0.338,
        bandwidth=2.77,
        epochs=3,
        rounds=4,
    ),
}
METHODS = {
    "paper": ("linear_svm", "rbf_svm", "tca", "nn", "nn_mmd_counts", "nn_mmd"),
    "best": ("nn", "nn_mmd"),
}
