"""The rows that `LeakTarget` measures on, and what a model's penalties see of them."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from kmmd.backend.keras_private import graph_of
from kmmd.editing import stripping
from kmmd.inputs import categories
from kmmd.training import datasets
from kmmd.training.penalty import Observation, Penalty, penalties

#: A batch holds about this many numbers.
_BATCH_ENTRIES = 200_000


class Seen(NamedTuple):
    """One pass of the model over the rows."""

    predictions: list[np.ndarray]  # one for each output
    calls: dict[Penalty, list[Observation]]  # each with all rows, and all views side by side


class ValidationRows:
    """Arrays or a data set, as the inputs of a model that also takes groups."""

    def __init__(self, model: keras.Model, x: Any, groups: Any, labels: Any) -> None:
        self.groups, self.labels = groups, labels
        #: Whether `inputs` holds the real groups, which the penalties are then called with.
        self.complete = False
        if datasets.is_dataset(x):
            x = self._from_dataset(model, datasets.first_rows(x))
        elif groups is None:
            raise ValueError("`groups` must be given, unless `x` is a tf.data set that holds them.")
        x = _arrays(x)
        self.count = len(tree.flatten(x)[0])
        self.inputs = x if self.complete else self._completed(model, x)

    def _from_dataset(self, model: keras.Model, element: Any) -> Any:
        if not isinstance(element, tuple):
            if self.groups is None:
                raise ValueError("The data set must yield (x, groups), or `groups` must be given.")
            return element
        first, leaves = element[0], len(tree.flatten(element[0]))
        if graph_of(model):
            if self.groups is not None and len(element) == len(stripping.own_inputs(model)):
                return list(element)
            self.complete = leaves == len(model.inputs)
        else:
            self.complete = leaves > 1
        if not self.complete and self.groups is None:
            self.groups = element[1]
            self.labels = element[2] if len(element) > 2 and self.labels is None else self.labels
        return first

    def _completed(self, model: keras.Model, x: Any) -> Any:
        """With zeros for the inputs that only the penalties take, as they are not run."""
        if not graph_of(model):
            zeros = np.zeros(self.count, "int32")
            if isinstance(x, dict):
                return {**x, "groups": zeros, **({} if self.labels is None else {"labels": zeros})}
            return [
                *(x if isinstance(x, list | tuple) else [x]),
                *[zeros] * (1 + (self.labels is not None)),
            ]
        specs, own, given = tree.flatten(model.input), stripping.own_inputs(model), tree.flatten(x)
        if len(given) == len(specs):
            return tree.pack_sequence_as(model.input, given)
        if len(given) != len(own):
            raise ValueError(
                f"`x` must hold the {len(own)} input(s) that the model takes beside the groups. "
                f"Received: {len(given)}"
            )
        flat = [
            given[own.index(i)] if i in own else np.zeros((self.count, *spec.shape[1:]), spec.dtype)
            for i, spec in enumerate(specs)
        ]
        return tree.pack_sequence_as(model.input, flat)

    def run(self, model: keras.Model) -> Seen:
        batches: dict[Penalty, list[list[Observation]]] = {p: [] for p in penalties(model)}
        outputs = []
        entries = sum(part[0].size for part in tree.flatten(self.inputs))
        size = int(np.clip(_BATCH_ENTRIES // entries, 16, 8192))
        for start in range(0, self.count, size):
            batch = tree.map_structure(
                functools.partial(_rows_of, slice(start, start + size)), self.inputs
            )
            with contextlib.ExitStack() as stack:
                for penalty, seen in batches.items():
                    seen.append([])
                    stack.enter_context(penalty.observing(seen[-1].append))
                outputs.append(tree.flatten(model(batch, training=False)))
        calls = {p: list(map(_joined, zip(*seen, strict=True))) for p, seen in batches.items()}
        return Seen([_stacked(parts) for parts in zip(*outputs, strict=True)], calls)

    def as_called(self, calls: Sequence[Observation]) -> tuple[Any, Any]:
        """The groups and the labels: as given, or else as a penalty was called with them."""
        if not self.complete:
            return self.groups, self.labels
        labels = calls[0].labels if self.labels is None else self.labels
        if self.labels is None and labels is not None and labels.ndim == 2 and labels.shape[1] > 1:
            labels = labels.argmax(axis=1)
        if self.groups is not None:
            return self.groups, labels
        nuisance = categories.column("groups", calls[0].nuisance)
        if nuisance.ndim == 2 and not np.isin(nuisance, (0, 1)).all():  # a wide nuisance of HSIC's
            return dict(enumerate(nuisance.T)), labels
        return nuisance, labels


def _rows_of(rows: slice, values: np.ndarray) -> Any:
    return ops.convert_to_tensor(values[rows])


def _arrays(x: Any) -> Any:
    if isinstance(x, dict):
        return {key: _arrays(value) for key, value in x.items()}
    if isinstance(x, list | tuple) and all(hasattr(v, "shape") for v in tree.flatten(x)):
        return list(map(_arrays, x))
    array = np.asarray(x)
    return array.astype(keras.config.floatx()) if array.dtype == "float64" else array


def _stacked(parts: Sequence[Any]) -> np.ndarray:
    joined = np.concatenate([ops.convert_to_numpy(part) for part in parts])
    return (
        joined.astype("float32")
        if joined.dtype.itemsize == 2 and joined.dtype.kind in "fV"
        else joined
    )


def _joined(batches: Sequence[Observation]) -> Observation:
    views = zip(*(tree.flatten(batch.features) for batch in batches), strict=True)
    features = np.hstack([view.reshape(len(view), -1) for view in map(_stacked, views)])
    labels = None if batches[0].labels is None else _stacked([batch.labels for batch in batches])
    return Observation(features, _stacked([batch.nuisance for batch in batches]), labels)
