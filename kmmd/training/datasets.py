"""Looking into a `tf.data` set: its first batches, and the parts of one element."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

#: This many rows of a data set are read, so it may be endless.
MOST_ROWS = 100_000
MOST_BYTES = 2**30


class Layout(enum.Enum):
    """What the elements of a data set hold, in the words that an error uses."""

    WITH_TARGETS = "(x, y)"
    WITH_GROUPS = "(x, groups) or (x, groups, labels)"
    FOR_PENALTY = "((x, groups), y)"
    FOR_CLASS_PENALTY = "((x, groups, labels), y)"


class Parts(NamedTuple):
    """One element by name. What it lacks is None."""

    x: Any
    y: Any = None
    sample_weight: Any = None
    groups: Any = None
    labels: Any = None


@dataclasses.dataclass(frozen=True)
class TrainingIds:
    """The distinct groups and labels of the training rows, where they are known."""

    groups: list[Any] | None = None
    labels: list[Any] | None = None


def is_dataset(value: Any) -> bool:
    return hasattr(value, "element_spec")


def yields_batches(value: Any) -> bool:
    """Whether `first_batches` can read it."""
    return is_dataset(value) or isinstance(value, keras.utils.PyDataset)


def parse(name: str, element: Any, layout: Layout) -> Parts:
    """The parts of a row, a batch or an `element_spec`.

    Sample weights may follow `y`. Inputs in a dict hold the keys `"groups"` and `"labels"`.

    Args:
        name: The argument that the data set came as, for the error.
        element: What the data set yields.
        layout: What that should hold.
    """
    refusal = ValueError(f"`{name}` must yield {layout.value}. Received: {_outline(element)}")
    if not isinstance(element, tuple) or len(element) not in (2, 3):
        raise refusal
    inputs, second, third = (*element, None)[:3]
    if layout is Layout.WITH_GROUPS:
        return Parts(inputs, groups=second, labels=third)
    parts = Parts(inputs, y=second, sample_weight=third)
    if layout is Layout.WITH_TARGETS:
        return parts
    if isinstance(inputs, dict) and "groups" in inputs:
        x = {key: value for key, value in inputs.items() if key not in ("groups", "labels")}
        return parts._replace(x=x, groups=inputs["groups"], labels=inputs.get("labels"))
    with_labels = layout is Layout.FOR_CLASS_PENALTY
    if not isinstance(inputs, tuple) or len(inputs) < 2 + with_labels:
        raise refusal
    *own, groups, labels = inputs if with_labels else (*inputs, None)
    own = tree.flatten(own) if isinstance(own[0], tuple) else own
    return parts._replace(x=own[0] if len(own) == 1 else own, groups=groups, labels=labels)


def first_batches(dataset: Any) -> list[Any]:
    """Its first batches, each as it came, in NumPy arrays. Strings are objects of type `bytes`."""
    batches, rows, size = [], 0, 0
    is_python = isinstance(dataset, keras.utils.PyDataset)
    numbers = range(dataset.num_batches or MOST_ROWS) if is_python else ()
    for batch in map(dataset.__getitem__, numbers) if is_python else dataset.as_numpy_iterator():
        arrays = tree.flatten(batch)
        if not all(np.ndim(array) for array in arrays):
            raise ValueError("The data set must yield batches. Call .batch on it.")
        batches.append(batch)
        rows, size = rows + len(arrays[0]), size + sum(map(_bytes_in, arrays))
        if rows >= MOST_ROWS or size >= MOST_BYTES:
            break
    if not batches:
        raise ValueError("The data set is empty.")
    return batches


def joined(batches: Sequence[Any]) -> Any:
    """Batches of one structure, end to end. A part that is None stays so.

    Shorter ones are padded at their end with zeros or empty strings, as by `padded_batch`. A model
    that does not mask its padding would notice, so give a model the batches one by one.
    """
    return tree.map_structure(lambda *arrays: _concatenated(arrays), *batches)


def _concatenated(arrays: Sequence[Any]) -> np.ndarray | None:
    if arrays[0] is None:
        return None
    longest = np.max([array.shape for array in arrays], axis=0)[1:]

    def padded(array: np.ndarray) -> np.ndarray:
        if array.shape[1:] == tuple(longest):
            return array
        room = np.full((len(array), *longest), b"" if array.dtype == object else 0, array.dtype)
        room[tuple(map(slice, array.shape))] = array
        return room

    return np.concatenate([padded(array) for array in arrays])


def _bytes_in(array: np.ndarray) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)


def _outline(element: Any) -> Any:
    return tree.map_structure(lambda part: f"shape {getattr(part, 'shape', ())}", element)
