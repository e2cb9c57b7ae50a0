"""What a model's outputs on the validation rows say of its soundness."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from scipy import special

#: A class with under this part of an even share is rare: a sound model may never name it.
RARE = 0.25
#: Scores that explain under this share of the classes' variance are a constant.
_LEAST_EXPLAINED = 0.005
#: A regression is out of scale if its error is this many times that of its rescaled outputs.
_OUT_OF_SCALE = 1.25


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    outputs: Sequence[np.ndarray]
    #: Of the first output, with a column for each class. None unless the model is a classifier.
    probabilities: np.ndarray | None
    #: The true classes, numbered as those columns, if they are known.
    truth: np.ndarray | None
    #: A regression's true values, in the shape of the first output, if they are known.
    targets: np.ndarray | None = None

    @classmethod
    def of(cls, model: keras.Model, outputs: Sequence[np.ndarray], y: Any) -> Self:
        if _classifies(model, outputs[0]):
            chances = as_probabilities(outputs[0])
            return cls(outputs, chances, None if y is None else classes(y, chances.shape))
        is_known = y is not None and np.size(y) == outputs[0].size
        return cls(outputs, None, None, np.reshape(y, outputs[0].shape) if is_known else None)

    @property
    def is_scored(self) -> bool:
        return self.truth is not None or self.targets is not None

    @property
    def is_constant(self) -> bool:
        """Whether the outputs say the same of every row. Scores of a rare class do not."""
        outputs, found = list(self.outputs), self.probabilities
        if found is not None:
            explained = found.var(axis=0).sum() / (1 + 1e-6 - np.square(found.mean(axis=0)).sum())
            if np.ptp(found.argmax(axis=1)) or explained > _LEAST_EXPLAINED:
                return False
            outputs = outputs[1:]
        columns = [output.astype(float) for output in outputs]
        return all(np.all(np.ptp(x, axis=0) <= 1e-5 * np.abs(x).max(axis=0)) for x in columns)

    @property
    def classes(self) -> np.ndarray | None:
        """The true classes, or else the predicted ones."""
        if self.truth is None and self.probabilities is not None:
            return self.probabilities.argmax(axis=1)
        return self.truth

    @property
    def accuracy(self) -> float:
        """Without the true classes, the one that the model expects. For a regression, its R²."""
        if self.targets is not None:
            error = np.mean(np.square(self.outputs[0] - self.targets.astype(float)))
            return max(float(1 - error / (self.targets.var(axis=0).mean() or math.inf)), 0.0)
        if self.probabilities is None:
            return math.nan
        if self.truth is None:
            return float(self.probabilities.max(axis=1).mean())
        return float(np.mean(self.probabilities.argmax(axis=1) == self.truth))

    @property
    def is_out_of_scale(self) -> bool:
        """Whether a regression has yet to learn its units, so that rescaling would help much."""
        if self.targets is None:
            return False
        y, said = (x.astype(float).reshape(len(x), -1) for x in (self.targets, self.outputs[0]))
        covariances = np.mean((y - y.mean(axis=0)) * (said - said.mean(axis=0)), axis=0)
        least = y.var(axis=0) - covariances**2 / (said.var(axis=0) + 1e-300)
        return bool(np.mean(np.square(y - said)) > _OUT_OF_SCALE * least.mean())

    @property
    def size_ratio(self) -> float:
        """How many times as large as its outputs a regression's targets are, or 1 if unknown."""
        if self.targets is None or not (self.targets.any() and self.outputs[0].any()):
            return 1.0
        y, said = (np.linalg.norm(x.astype(float)) for x in (self.targets, self.outputs[0]))
        return float(y / said)

    @property
    def lost_classes(self) -> list[int]:
        """Those that are not rare, and never the likeliest. Two classes need only be ranked."""
        found = self.probabilities
        if found is None or found.shape[1] == 2:
            return []
        count = found.shape[1]
        shares = found.mean(axis=0)
        if self.truth is not None:
            shares = np.bincount(self.truth, minlength=count) / len(found)
        named = np.bincount(found.argmax(axis=1), minlength=count) > 0
        return np.flatnonzero(~named & (shares >= max(RARE / count, 10 / len(found)))).tolist()


def _classifies(model: keras.Model, output: np.ndarray) -> bool:
    """Whether the loss is that of one class for each row."""
    loss = next(iter(keras.tree.flatten(model.loss)), None)
    name = str(getattr(loss, "name", None) or getattr(loss, "__name__", loss))
    name = name.lower().replace("_", "")
    if ("binary" in name or "bce" in name) and output[0].size > 1:
        return _are_probabilities(output.reshape(len(output), -1))
    return any(word in name for word in ("crossentropy", "hinge", "bce", "cce"))


def as_probabilities(output: np.ndarray) -> np.ndarray:
    """A classifier's output, which may be logits or one column, with a column for each class."""
    output = output.astype(float).reshape(len(output), -1)
    if output.shape[1] == 1:
        chance = special.expit(output) if output.min() < 0 or output.max() > 1 else output
        return np.hstack([1 - chance, chance])
    return output if _are_probabilities(output) else special.softmax(output, axis=1)


def _are_probabilities(output: np.ndarray) -> bool:
    return output.min() >= 0 and np.allclose(output.sum(axis=1), 1, atol=0.02)


def classes(y: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """None unless `y` holds one class for each row, as an id or as a one-hot row."""
    values = np.asarray(y)
    values = values.argmax(axis=1) if values.shape == shape else values.ravel()
    is_class = len(values) == shape[0] and np.isin(values, np.arange(shape[1])).all()
    return values.astype(int) if is_class else None
