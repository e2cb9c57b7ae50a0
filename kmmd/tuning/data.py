"""The rows of a search, whether they come as arrays or as a data set."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from kmmd.engine.inputs.categories import categories
from kmmd.training import batches, datasets
from kmmd.training.datasets import Layout, Parts


class SearchRows(NamedTuple):
    """Training or validation rows, with their groups."""

    x: Any
    y: Any
    groups: Any
    labels: Any  # for a class-conditional penalty, or None
    labelled: np.ndarray  # which rows have a target
    #: Of a data set, the `x` of each batch: they may be padded to different lengths.
    x_by_batch: list[Any] | None = None

    @classmethod
    def of(cls, name: str, given: Any, *, with_labels: bool) -> "SearchRows":
        """Of a data set, the first rows."""
        if datasets.is_dataset(given):
            layout = Layout.FOR_CLASS_PENALTY if with_labels else Layout.FOR_PENALTY
            each = [datasets.parse(name, batch, layout) for batch in datasets.first_batches(given)]
            whole = datasets.joined(each)
            x_by_batch = [parts.x for parts in each]
            return cls(whole.x, whole.y, whole.groups, whole.labels, _labelled(whole), x_by_batch)
        if not isinstance(given, tuple | list) or len(given) not in (3, 4):
            raise ValueError(
                f"`{name}` must be (x, y, groups), (x, y, groups, labels) or a tf.data set. "
                f"Received: {type(given).__name__}"
            )
        x, y, groups, *more = given
        labels = more[0] if more else y if with_labels else None
        return cls(x, y, groups, labels, batches.labelled_rows(y, groups))

    @property
    def ids(self) -> np.ndarray:
        return categories("groups", self.groups, len(self.labelled)).ids

    def as_batches(self, size: int, seed: int) -> Any:
        options = {"labelled": self.labelled, "labels": self.labels, "seed": seed}
        return batches.balanced_batches(self.x, self.y, self.groups, size, **options)

    def inputs(self) -> list[Any]:
        """What the model takes."""
        groups = self.groups if np.asarray(self.groups).dtype.kind in "biuf" else self.ids
        extras = [groups] if self.labels is None else [groups, self.labels]
        return [*(self.x if isinstance(self.x, list) else [self.x]), *extras]

    def predicted_by(self, network: keras.Model, batch_size: int) -> Any:
        """The outputs for all rows, of a network that takes no groups and is used only once."""
        network.run_eagerly = True  # tracing would take longer, and TensorFlow would warn of it
        if self.x_by_batch is None:
            return network.predict(self.x, batch_size, verbose=0)
        return datasets.joined([network.predict_on_batch(x) for x in self.x_by_batch])


def _labelled(batch: Parts) -> np.ndarray:
    """The rows that have a sample weight, at any step if they are sequences."""
    if batch.sample_weight is None:
        return np.ones(len(batch.groups), bool)
    weights = tree.flatten(batch.sample_weight)[0]
    return (weights.reshape(len(weights), -1) > 0).any(axis=1)


def reversed_batches(dataset: Any, teacher: keras.Model) -> Iterator[Any]:
    """Endless batches in which the teacher labels the unlabelled rows, and no others count."""

    def target(prediction: np.ndarray, like: np.ndarray) -> np.ndarray:
        whole = np.array_equal(like, np.round(like))
        if whole and prediction.shape[-1] == 1:
            prediction = prediction > 0.5
        elif whole:
            best = prediction.argmax(axis=-1)
            prediction = np.eye(like.shape[-1])[best] if prediction.shape == like.shape else best
        return prediction.reshape(like.shape).astype(like.dtype)

    for batch in dataset.repeat().as_numpy_iterator():
        parts = datasets.parse("train", batch, Layout.FOR_PENALTY)
        predictions = tree.flatten(teacher.predict_on_batch(parts.x))
        y = [target(*pair) for pair in zip(predictions, tree.flatten(parts.y), strict=True)]
        unlabelled = ~_labelled(parts)
        weight = (unlabelled / max(np.mean(unlabelled), 1e-9)).astype("float32")
        weights = tree.map_structure(
            lambda w, new=weight: new.reshape(w.shape), parts.sample_weight
        )
        yield batch[0], tree.pack_sequence_as(parts.y, y), weights
