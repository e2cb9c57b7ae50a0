"""The rows of a search, whether they come as arrays or as a data set."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from kmmd.inputs.categories import categories
from kmmd.training import batches, datasets


class Rows(NamedTuple):
    x: Any
    y: Any
    groups: Any
    labels: Any = None  # for a class-conditional penalty
    labelled: Any = None  # which rows have a target

    @classmethod
    def of(cls, name: str, given: Any, *, with_labels: bool) -> "Rows":
        """Of a data set, the first rows."""
        if datasets.is_dataset(given):
            return cls.of_batch(name, datasets.first_rows(given), with_labels=with_labels)
        if not isinstance(given, tuple | list) or len(given) not in (3, 4):
            raise ValueError(
                f"`{name}` must be (x, y, groups), (x, y, groups, labels) or a tf.data set. "
                f"Received: {type(given).__name__}"
            )
        x, y, groups, *labels = given
        return cls(
            x,
            y,
            groups,
            labels[0] if labels else y if with_labels else None,
            batches.labelled_rows(y),
        )

    @classmethod
    def of_batch(cls, name: str, batch: Any, *, with_labels: bool) -> "Rows":
        inputs, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
        x: Any
        if isinstance(inputs, dict) and "groups" in inputs:
            x = {key: value for key, value in inputs.items() if key not in ("groups", "labels")}
            groups, labels = inputs["groups"], inputs.get("labels")
        elif isinstance(inputs, tuple | list) and len(inputs) >= 2 + with_labels and y is not None:
            *parts, groups, labels = inputs if with_labels else (*inputs, None)
            parts = tree.flatten(parts) if isinstance(parts[0], tuple) else parts
            x = parts[0] if len(parts) == 1 else parts
        else:
            raise ValueError(
                f"`{name}` must yield batches ((x, groups), y), with or without sample weights."
            )
        labelled = (
            np.ones(len(groups), bool) if weights is None else tree.flatten(weights)[0].ravel() > 0
        )
        return cls(x, y, groups, labels, labelled)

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


def digest(*parts: Any) -> str:
    """Of arrays, their content. A data set may be endless or random, so of it only the form."""
    found = hashlib.sha256()
    for leaf in tree.flatten(list(parts)):
        if datasets.is_dataset(leaf):
            found.update(f"{leaf.element_spec}{int(leaf.cardinality())}".encode())
            continue
        array = np.ascontiguousarray(leaf)
        if array.dtype.kind in "OT":  # their bytes are pointers
            array = np.array([repr(value) for value in array.ravel().tolist()]).reshape(array.shape)
        found.update(f"{array.shape}{array.dtype}".encode() + array.tobytes())
    return found.hexdigest()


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
        rows = Rows.of_batch("train", batch, with_labels=False)
        said = zip(
            tree.flatten(teacher.predict_on_batch(rows.x)), tree.flatten(rows.y), strict=True
        )
        y = tree.pack_sequence_as(rows.y, [target(*pair) for pair in said])
        weights = (~rows.labelled / max(np.mean(~rows.labelled), 1e-9)).astype("float32")
        yield batch[0], y, tree.map_structure(lambda w, new=weights: new.reshape(w.shape), batch[2])
