"""The rows that `LeakTarget` measures on, and what a model's penalties see of them."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from kmmd.backend.keras_private import graph_of
from kmmd.editing import stripping, tasks
from kmmd.engine.inputs import categories
from kmmd.support import checks
from kmmd.training import datasets
from kmmd.training.datasets import Layout
from kmmd.training.penalty import Observation, Penalty, penalties

#: A batch holds about this many numbers.
_BATCH_ENTRIES = 200_000


class Seen(NamedTuple):
    """One pass of the model over the rows."""

    predictions: list[np.ndarray]  # one for each output
    calls: dict[Penalty, list[Observation]]  # each with all rows, and all views side by side


class ValidationRows:
    """Arrays or a data set, as the inputs of a model that also takes groups."""

    def __init__(self, model: keras.Model, x: Any, groups: Any, labels: Any, y: Any) -> None:
        #: Whether the batches hold the real groups, which the penalties are then called with.
        self.complete = False
        self._own = functools.cache(stripping.own_inputs)
        #: Then the batches stay raw until they are run, as resized images would fill the memory.
        self._preprocesses = tasks.preprocessor_of(model) is not None
        self._trained_on = getattr(model, "training_ids", datasets.TrainingIds())
        given = datasets.Parts(None)
        if datasets.yields_batches(x):
            parts = [self._parts(model, batch, groups) for batch in datasets.first_batches(x)]
            given = datasets.joined([part._replace(x=None) for part in parts])
            batches = [_arrays(part.x) for part in parts]
        elif groups is None:
            raise ValueError("`groups` must be given, unless `x` is a data set that holds them.")
        elif self._preprocesses:
            batches = _in_batches(tasks.raw_arrays(x), tasks.BATCH_SIZE)
        else:
            batches = _in_batches(_arrays(x))
        self.count = sum(len(tree.flatten(batch)[0]) for batch in batches)
        self.groups = given.groups if groups is None else groups
        self.labels = given.labels if labels is None else labels
        self.y = given.y if y is None else y
        if isinstance(self.y, list | tuple | dict) and len(self.y) != self.count:
            self.y = tree.flatten(self.y)[0]  # that of the first output
        self.batches = [x if self.complete else self._completed(model, x) for x in batches]

    def _parts(self, model: keras.Model, element: Any, groups: Any) -> datasets.Parts:
        if not isinstance(element, tuple):
            if groups is None:
                raise ValueError("The data set must yield (x, groups), or `groups` must be given.")
            return datasets.Parts(element)
        leaves = len(tree.flatten(element[0]))
        if self._preprocesses:
            self.complete = isinstance(element[0], tuple) and leaves > len(model.extra_inputs)
        elif groups is not None and graph_of(model) and len(element) == len(self._own(model)):
            return datasets.Parts(list(element))
        else:
            self.complete = leaves == len(model.inputs) if graph_of(model) else leaves > 1
        with_targets = self.complete or groups is not None
        layout = Layout.WITH_TARGETS if with_targets else Layout.WITH_GROUPS
        return datasets.parse("x", element, layout)

    def _completed(self, model: keras.Model, x: Any) -> Any:
        """With zeros for the inputs that only the penalties take, as they are not run."""
        count = len(tree.flatten(x)[0])
        if not penalties(model):
            return x
        if self._preprocesses:
            specs = {spec.name: spec for spec in model.inputs}
            extras = [specs[name] for name in model.extra_inputs]
            return [x, *(np.zeros((count, *spec.shape[1:]), spec.dtype) for spec in extras)]
        if not graph_of(model):
            zeros = np.zeros(count, "int32")
            if isinstance(x, dict):
                return {**x, "groups": zeros, **({} if self.labels is None else {"labels": zeros})}
            extras = [zeros] if self.labels is None else [zeros, zeros]
            return [*(x if isinstance(x, list | tuple) else [x]), *extras]
        specs, own, given = tree.flatten(model.input), self._own(model), tree.flatten(x)
        if len(given) == len(specs):
            return tree.pack_sequence_as(model.input, given)
        if len(given) != len(own):
            raise ValueError(
                f"`x` must hold the {len(own)} input(s) that the model takes beside the groups. "
                f"Received: {len(given)}"
            )
        flat = [
            given[own.index(i)] if i in own else np.zeros((count, *spec.shape[1:]), spec.dtype)
            for i, spec in enumerate(specs)
        ]
        return tree.pack_sequence_as(model.input, flat)

    def run(self, model: keras.Model) -> Seen:
        batches: dict[Penalty, list[list[Observation]]] = {p: [] for p in penalties(model)}
        outputs = []
        for arrays in self.batches:
            arrays = model.graph_batch(arrays)[0] if self._preprocesses else arrays
            batch = tree.map_structure(_tensor, arrays)
            with contextlib.ExitStack() as stack:
                for penalty, seen in batches.items():
                    seen.append([])
                    stack.enter_context(penalty.observing(seen[-1].append))
                outputs.append(tree.flatten(model(batch, training=False)))
        calls = {p: list(map(_joined, zip(*seen, strict=True))) for p, seen in batches.items()}
        return Seen([_stacked([*map(_by_step, x)]) for x in zip(*outputs, strict=True)], calls)

    def lacking(self, kind: str, names: list[Any]) -> list[str]:
        """The "groups" or "labels" that training has beyond `names`, if those are among them."""
        trained_on = getattr(self._trained_on, kind)
        if trained_on is None or not set(names) <= set(trained_on):
            return []
        noun = "group" if kind == "groups" else "class"
        return [f"the {noun} {each}" for each in trained_on if each not in names]

    def as_matrix(self) -> np.ndarray | None:
        """The widest input, by which copied rows can be told. None if it is not numbers."""
        place = np.argmax([part.size for part in tree.flatten(self.batches[0])])
        rows = datasets.joined([tree.flatten(batch)[place] for batch in self.batches])
        if rows.dtype.kind not in "biuf":
            return None
        rows = rows.reshape(len(rows), -1)
        return rows[:, :: -(-rows.shape[1] // 500)]  # that many pixels tell images apart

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


def _tensor(values: np.ndarray) -> Any:
    return ops.convert_to_tensor(values, "string" if values.dtype.kind in "OUS" else None)


def _by_step(output: Any) -> Any:
    """With a row for each step of a sequence, since batches may differ in length."""
    return ops.reshape(output, (-1, output.shape[-1])) if len(output.shape) > 2 else output


def _in_batches(x: Any, size: int | None = None) -> list[Any]:
    arrays = tree.flatten(x)
    checks.has_rows("x", arrays[0].shape)
    # Flat rows do not swell on their way through a network as images and sequences do.
    are_flat = all(part.dtype.kind == "f" and part.ndim <= 2 for part in arrays)
    room = 16 * _BATCH_ENTRIES if are_flat else _BATCH_ENTRIES
    size = size or int(np.clip(room // sum(np.size(part[0]) for part in arrays), 16, 8192))
    return [
        tree.pack_sequence_as(x, [part[start : start + size] for part in arrays])
        for start in range(0, len(arrays[0]), size)
    ]


def _arrays(x: Any) -> Any:
    if isinstance(x, dict):
        return {key: _arrays(value) for key, value in x.items()}
    if isinstance(x, list | tuple) and all(hasattr(v, "shape") for v in tree.flatten(x)):
        return list(map(_arrays, x))
    array = np.asarray(x)
    return array.astype(keras.config.floatx()) if array.dtype == "float64" else array


def _stacked(parts: Sequence[Any]) -> np.ndarray:
    joined = datasets.joined([ops.convert_to_numpy(part) for part in parts])
    return joined.astype("float32") if joined.dtype.name.endswith("float16") else joined


def _joined(batches: Sequence[Observation]) -> Observation:
    views = zip(*(tree.flatten(batch.features) for batch in batches), strict=True)
    features = np.hstack([view.reshape(len(view), -1) for view in map(_stacked, views)])
    labels = None if batches[0].labels is None else _stacked([batch.labels for batch in batches])
    return Observation(features, _stacked([batch.nuisance for batch in batches]), labels)
