"""Building, training and scoring the models of Table 2."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.svm import LinearSVC

from kmmd.experiments import results, training
from kmmd.experiments.autoencoder.recipes import Config
from kmmd.models.autoencoder import Autoencoder

#: The probes see this many digits, each clean and noisy.
PROBED = 4000


def build(config: Config, method: str, shape: tuple[int, ...], seed: int) -> Autoencoder:
    config = config.for_method(method)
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
) -> Autoencoder:
    return training.fit_images(
        lambda: build(config, method, images.shape[1:], seed),
        images[: config.digits],
        batch_size=config.batch_size,
        steps=config.steps,
        label=f"{method}, seed {seed}",
        checkpoint=checkpoint,
    )


def noisy_copy(images: np.ndarray, noise: float) -> np.ndarray:
    return images * (np.random.default_rng(0).random(images.shape, "float32") >= noise)


def plain_svm(clean: np.ndarray, noisy: np.ndarray) -> float:
    """The paper's measure: the accuracy of a linear SVM on the codes as they are, in three folds.

    The probes rescale each unit first, so they also read a leak that lies in faint units.
    """
    folds = PredefinedSplit(np.tile(np.arange(len(clean)) % 3, 2))
    codes, ids = np.concatenate([clean, noisy]), np.repeat([0, 1], len(clean))
    return float(cross_val_score(LinearSVC(dual=False), codes, ids, cv=folds).mean())


def score(
    model: Autoencoder,
    images: np.ndarray,
    noise: float,
    page: Path | None = None,
    probed: int = PROBED,
) -> dict[str, Any]:
    """The denoising loss and the plain SVM on all images, and the probes on the first `probed`."""
    copies = noisy_copy(images, noise)
    clean, noisy = (np.asarray(model.encoder(model.images(part))) for part in (images, copies))
    if probed:
        count = min(probed, len(images))
        scores = results.leak(
            np.concatenate([clean[:count], noisy[:count]]),
            np.repeat([0, 1], count),
            page=page,
            names=("clean", "noisy"),
            # A digit's copies stay in one fold. Apart, each would pull the other to the wrong side.
            units=np.tile(np.arange(count), 2),
            max_rows=2 * PROBED,
            linear="svm",
        )
    else:
        scores = results.unprobed(np.concatenate([clean, noisy]))
    return {
        "plain_svm": None if scores["collapsed"] else plain_svm(clean, noisy),
        **scores,
        "denoising_loss": model.denoising_loss(images, copies),
    }
