"""Building, training and scoring the models of Table 2."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.experiments import results, training
from kmmd.experiments.autoencoder.recipes import Config
from kmmd.models.autoencoder import Autoencoder

#: Every model is scored at this share of zeroed pixels, whatever it was trained with.
NOISE = 0.3
#: The probes see this many digits, each clean and noisy.
PROBED = 4000


def build(config: Config, method: str, shape: tuple[int, ...], seed: int) -> Autoencoder:
    weight = {"mmd": config.weight, "mmd_dae": config.dae_weight}.get(method)
    model = Autoencoder(
        shape,
        config.units,
        hidden=config.hidden,
        code=config.code,
        noise=config.noise,
        denoise=method.endswith("dae"),
        contraction=config.contraction * (method == "cae"),
        penalty=None if weight is None else config.penalty(weight, standardize=config.standardize),
        seed=seed,
    )
    plain_rate = config.dae_learning_rate if method == "dae" else config.ae_learning_rate
    rate = plain_rate if weight is None else config.learning_rate
    clipping: dict[str, Any] = {"clipnorm": config.clip_norm or None}
    if config.optimizer == "adam":
        optimizer = training.scheduled_adam(rate, config.steps, **clipping)
    else:
        optimizer = keras.optimizers.SGD(rate, config.momentum, **clipping)
    model.compile(optimizer, steps_per_execution=50)
    return model


def train(
    config: Config, method: str, images: np.ndarray, seed: int, checkpoint: Path | None = None
) -> training.Trained:
    return training.fit_images(
        lambda: build(config, method, images.shape[1:], seed),
        images[: config.digits],
        batch_size=config.batch_size,
        steps=config.steps,
        label=f"{method}, seed {seed}",
        checkpoint=checkpoint,
    )


def noisy_copy(images: np.ndarray) -> np.ndarray:
    return images * (np.random.default_rng(0).random(images.shape, "float32") >= NOISE)


def score(
    model: Autoencoder, images: np.ndarray, page: Path | None = None, probed: int = PROBED
) -> dict[str, Any]:
    """The denoising loss, and how well the probes tell clean from noisy codes."""
    noisy, count = noisy_copy(images), min(probed, len(images))
    codes = np.asarray(model.encoder(model.images(np.concatenate([images[:count], noisy[:count]]))))
    # A digit's two copies stay in one fold. Apart, each would pull the other to the wrong side.
    options: dict[str, Any] = {
        "units": np.tile(np.arange(count), 2),
        "max_rows": 2 * PROBED,
        "linear": "svm",
    }
    ids = np.repeat([0, 1], count)
    return {
        **results.leak(codes, ids, page=page, names=("clean", "noisy"), **options),
        "denoising_loss": model.denoising_loss(images, noisy),
    }
