"""The settings of the Amazon experiment."""

from kmmd.experiments.recipes import Amount, Count, Positive, Rate, Recipe, Whole, Width, settings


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
    #: Compare the domains within each class that the network predicts.
    within_classes: bool = False
    plain_dropout: Rate | None = None
    plain_learning_rate: Positive | None = None
    linear_c: Positive = 0.3
    rbf_c: Positive = 2.0
    rbf_gamma: Positive = 1.0
    tca_mu: Positive = 1.0
    tca_c: Positive = 1.0


RECIPES = {
    "paper": Config(
        weight=1.62,
        bandwidth=0.943,
        counts_weight=0.338,
        counts_bandwidth=2.77,
        plain_dropout=0.164,
        plain_learning_rate=0.00223,
        linear_c=0.478,
        rbf_c=6.46,
        rbf_gamma=0.643,
        tca_mu=0.00345,
        tca_c=8.17,
    ),
    "best": Config(
        min_count=10,
        sublinear=True,
        first_units=32,
        second_units=32,
        learning_rate=0.01,
        within_classes=True,
        weight=1.0,
        bandwidth=3.0,
        epochs=2,
        rounds=4,
    ),
}
CHOSEN = {
    "paper": "Each method's own settings come from a search of five trials by reverse validation, "
    "which uses no target label, on four of the tasks. The vocabulary, the number of epochs and "
    "the penalised networks' dropout and learning rate were not searched. They were set "
    "informally, with target accuracies in view.",
    "best": "The settings were compared informally, by target accuracy on the development reviews, "
    "which are in no test part. The network without the penalty shares them.",
}
METHODS = {
    "paper": ("linear_svm", "rbf_svm", "tca", "nn", "nn_mmd_counts", "nn_mmd"),
    "best": ("nn", "nn_mmd"),
}
