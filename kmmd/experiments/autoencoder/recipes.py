"""The settings of the autoencoder experiment."""

from typing import Literal

from kmmd.experiments.recipes import Amount, Count, Positive, Rate, Recipe, Sizes, Width, settings


@settings
class Config(Recipe):
    TUNED_APART = ("dae", "mmd_dae")

    weight: Amount = 8320.0
    dae_weight: Amount = 300.0
    standardize: bool = False
    contraction: Amount = 0.0517
    #: The share of pixels that are zeroed in training.
    noise: Rate = 0.3
    dae_noise: Rate | None = None
    mmd_dae_noise: Rate | None = None
    #: The share at which every model is scored, whatever it was trained with.
    scoring_noise: Rate = 0.3
    digits: Count = 10_000
    units: Width = 100
    hidden: Sizes = ()
    code: Literal["sigmoid", "sphere"] = "sigmoid"
    #: SGD has a constant rate and `momentum`, and Adam's rate falls along a cosine.
    optimizer: Literal["sgd", "adam"] = "sgd"
    steps: Count = 3000
    batch_size: Width = 100
    #: The rate with a penalty. The AE and the CAE share a rate, and the DAE has its own.
    learning_rate: Positive = 0.02
    ae_learning_rate: Positive = 0.00848
    dae_learning_rate: Positive = 0.0482
    momentum: Rate = 0.9
    #: The longest gradient of a variable, if not 0. A standardised unit can have a huge one.
    clip_norm: Amount = 0.0


RECIPES = {
    "paper": Config(
        bandwidth=5.57,
        relative=False,
        weight=9660.0,
        noise=0.241,
        learning_rate=0.0149,
        dae_weight=691.0,
        mmd_dae_noise=0.248,
        contraction=0.0384,
        ae_learning_rate=0.00847,
        dae_learning_rate=0.0399,
        dae_noise=0.371,
    ),
    "best": Config(
        bandwidth=1.0,
        ladder=3,
        weight=15_000.0,
        standardize=True,
        digits=60_000,
        hidden=(128,),
        units=32,
        code="sphere",
        optimizer="adam",
        batch_size=128,
        learning_rate=6e-3,
        ae_learning_rate=6e-3,
    ),
}
CHOSEN = {
    "paper": "Each model's own settings, with the training noise of those that use any, come from "
    "a search for the lowest denoising loss on held-out training digits: 7 trials for mmd_dae, "
    "and 12 for each of the others.",
    "best": "The settings were compared informally, by the denoising loss and by probes on "
    "held-out training digits. The autoencoder without the penalty shares them.",
}
METHODS = {"paper": ("ae", "dae", "cae", "mmd", "mmd_dae"), "best": ("ae", "mmd")}
