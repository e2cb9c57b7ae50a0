"""The faces, their preprocessing, and the networks that are compared on them."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from kmmd.experiments import training
from kmmd.experiments.datasets import synthetic_faces, yale, yale_splits
from kmmd.experiments.datasets.yale import Faces
from kmmd.experiments.datasets.yale_splits import Split
from kmmd.experiments.job import Job
from kmmd.experiments.yale.recipes import ROUND, Config
from kmmd.models.classifier import classifier
from kmmd.models.preprocessing import LocalContrast


def preprocess(config: Config, pixels: keras.KerasTensor) -> keras.KerasTensor:
    x = layers.Reshape((*yale.SHAPE, 1))(pixels)
    if config.local_contrast:
        x = layers.AveragePooling2D(4)(x)
        x = LocalContrast()(layers.Reshape(x.shape[1:3])(x))
    else:
        x = layers.Rescaling(1 / 255)(layers.MaxPooling2D(1, strides=8)(x))
    return layers.Flatten()(x)


def smoothed_cross_entropy(smoothing: float) -> Any:
    """For class ids, of which a share of the probability is spread over all classes."""

    def loss(ids: Any, probabilities: Any) -> Any:
        wanted = ops.one_hot(ops.reshape(ops.cast(ids, "int32"), [-1]), probabilities.shape[1])
        return keras.losses.categorical_crossentropy(wanted, probabilities, False, smoothing)

    return loss if smoothing else "sparse_categorical_crossentropy"


class Study:
    """The faces as the networks see them, and a compiled network for each method."""

    def __init__(self, job: Job) -> None:
        if job.split and not job.data:
            raise ValueError("--split names real images, so it needs --data too.")
        self.job = job
        self.faces: Faces = yale.load(job.data) if job.data else synthetic_faces.render()
        self.given = yale_splits.read(job.split, self.faces) if job.split else None
        self.everyone = self.faces.people
        self.people = np.unique(self.everyone[self.split(job.seeds[0]).train])
        self.labels = np.searchsorted(self.people, self.everyone)
        self.validation = yale_splits.in_validation(self.faces.names)
        self.pixels = keras.Input(yale.SHAPE, name="pixels")
        self.prepared = preprocess(job.config, self.pixels)
        front = keras.Model(self.pixels, self.prepared)
        self.x = front.predict(self.faces.images, batch_size=256, verbose=0)

    def split(self, seed: int) -> Split:
        return self.given or yale_splits.draw(self.faces, seed)

    def method(self, config: Config, name: str) -> "Method":
        """The plain network is the Gaussian one at a weight of 0, which also logs its MMD."""
        config = config.for_method(name)
        weight = {"plain": 0, "linear": config.linear_weight}.get(name, config.weight)
        penalty = config.penalty(0, kernel="linear" if name == "linear" else config.kernel())
        if name == "default":  # with no kernel named
            penalty = config.penalty(0, kernel=None)
        shape = (self.x.shape[1], (256, config.second_units), len(self.people))
        options: dict[str, Any] = {
            "dropout": (config.input_dropout, config.dropout, config.second_dropout),
            "hidden_activation": config.second_activation,
        }
        rate = keras.optimizers.schedules.CosineDecay(config.learning_rate, config.steps)
        learner = training.Reusable(
            lambda seed: classifier(*shape, seed=seed, **options),
            penalty,
            keras.optimizers.Adam(rate),
            ROUND,
            loss=smoothed_cross_entropy(config.label_smoothing),
        )
        return Method(name, config, weight, learner)


class Method(NamedTuple):
    name: str
    config: Config
    weight: float
    learner: training.Reusable
