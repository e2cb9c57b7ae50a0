"""Training the generator, and the autoencoder in whose code it may work."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.experiments import training
from kmmd.experiments.generator.recipes import Config
from kmmd.losses import MMDLoss
from kmmd.models.autoencoder import Autoencoder
from kmmd.models.generator import Generator


def train_autoencoder(
    config: Config, images: np.ndarray, seed: int, checkpoint: Path | None = None
) -> Autoencoder | None:
    def build() -> Autoencoder:
        options: dict[str, Any] = {
            "hidden": config.code_hidden,
            "code": "sphere",
            "code_noise": config.code_noise,
        }
        model = Autoencoder(images.shape[1:], config.code_units, seed=seed, **options)
        model.compile(training.scheduled_adam(3e-3, config.code_steps), steps_per_execution=50)
        return model

    if not config.code_units:
        return None
    digits, label = images[: config.digits], f"autoencoder, seed {seed}"
    return training.fit_images(build, digits, 200, config.code_steps, label, checkpoint)


def train(
    config: Config,
    images: np.ndarray,
    autoencoder: Autoencoder | None,
    seed: int,
    checkpoint: Path | None = None,
) -> Generator:
    def build() -> Generator:
        model = Generator(
            images.shape[1:],
            config.width,
            config.hidden,
            samples=config.batch_size,
            redraw_every=config.redraw_every,
            autoencoder=autoencoder,
            seed=seed,
        )
        loss = MMDLoss(config.kernel(), sqrt=config.sqrt)
        # The gradient shrinks with the loss, and Adam's usual long memory would shrink the steps.
        optimizer = training.scheduled_adam(config.learning_rate, config.steps, beta_2=0.98)
        model.compile(optimizer, loss, steps_per_execution=50)
        return model

    digits, label = images[: config.digits], f"mmd, seed {seed}"
    model = training.fit_images(build, digits, config.batch_size, config.steps, label, checkpoint)
    for variable in pixel_layer(model).weights:
        variable.assign(config.sharpness * variable)
    return model


def pixel_layer(model: Generator) -> keras.layers.Dense:
    """The layer that gives the logits of the pixels."""
    return (model.autoencoder.decoder if model.autoencoder else model.network).layers[-2]
