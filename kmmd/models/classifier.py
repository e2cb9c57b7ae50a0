"""The classifier of sections 3.1 and 3.2."""

import keras
from keras import layers, ops

from kmmd.backend import Tensor, backend
from kmmd.support.registry import register


@register
class QuickDropout(layers.Dropout):
    """Under XLA on a CPU, Keras's random numbers take longer than the rest of a small network."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training:
            return inputs
        seed = self.seed_generator.next()
        dropped = backend.draw("uniform", ops.shape(inputs), seed[0], seed[1]) < self.rate
        return ops.where(dropped, 0, inputs / (1 - self.rate))


def classifier(
    width: int,
    units: tuple[int, int],
    classes: int,
    *,
    dropout: tuple[float, float, float],
    seed: int = 0,
    hidden_activation: str = "relu",
) -> keras.Model:
    """Two ReLU layers and a softmax. The second, `"hidden"`, is the one to penalise.

    >>> kmmd.models.classifier(6, (8, 4), 2, dropout=(0, 0.5, 0)).get_layer("hidden").units
    4

    Args:
        width: The features of an input row.
        units: Those of the two ReLU layers.
        classes: The outputs.
        dropout: The rates on the input and after each ReLU layer.
        seed: That of the first weights and of the dropout.
        hidden_activation: Takes the place of the second ReLU.

    Returns:
        A functional model, not yet compiled.
    """
    x = inputs = keras.Input((width,), name="x")
    stack = zip((*units, classes), ("first", "hidden", "probabilities"), dropout, strict=True)
    for i, (size, name, rate) in enumerate(stack):
        if rate:
            x = QuickDropout(rate, seed=6 * seed + i + 1, name=f"{name}_dropout")(x)
        start = keras.initializers.GlorotUniform(6 * seed + i + 4)
        activation = ("relu", hidden_activation, "softmax")[i]
        x = layers.Dense(size, activation, kernel_initializer=start, name=name)(x)
    return keras.Model(inputs, x, name="classifier")


def with_preprocessing(
    inputs: keras.KerasTensor, x: keras.KerasTensor, network: keras.Model
) -> keras.Model:
    """A trained classifier after the preprocessing from `inputs` to `x`, without its dropout."""
    for layer in network.layers[1:]:
        x = x if isinstance(layer, QuickDropout) else layer(x)
    return keras.Model(inputs, x, name=network.name)
