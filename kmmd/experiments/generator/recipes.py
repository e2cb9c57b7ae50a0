"""The settings of the generator experiment."""

from kmmd.experiments.recipes import Amount, Count, Positive, Recipe, Sizes, Whole, Width, settings


@settings
class Config(Recipe):
    sqrt: bool = False
    digits: Count = 1000
    width: Width = 32
    hidden: Sizes = (64, 128)
    #: Real digits in a batch, and samples beside them.
    batch_size: Width = 1000
    redraw_every: Count = 200
    steps: Count = 3000
    learning_rate: Positive = 0.01
    #: The width of the autoencoder's code to generate in; 0 generates pixels.
    code_units: Whole = 0
    code_hidden: Sizes = (384, 128)
    code_noise: Amount = 0.3
    code_steps: Count = 20_000
    #: Multiplies the pixels' logits after training. A decoder draws the mean of the digits that
    #: share a code, which is greyer than any of them.
    sharpness: Positive = 1.0


RECIPES = {
    "paper": Config(ladder=4),
    "best": Config(
        bandwidth=0.35,
        ladder=4,
        sqrt=True,
        digits=60_000,
        width=16,
        hidden=(128, 256, 256),
        redraw_every=1,
        steps=10_000,
        learning_rate=3e-3,
        code_units=10,
        code_noise=0.4,
        code_steps=12_000,
        sharpness=1.6,
    ),
}
CHOSEN = dict.fromkeys(
    RECIPES,
    "The settings were compared informally, by the scores of the generator's own samples and by "
    "their MMD from a validation fifth of the test digits. The table is against the rest.",
)
METHODS = dict.fromkeys(RECIPES, ("mmd",))
