"""Batches for the engine. Features come by the name of their argument, for the error messages."""

from typing import Any

from keras import ops

from kmmd.backend import Tensor, keras_private
from kmmd.engine.batch import Batch, Sample
from kmmd.engine.inputs import padding, per_row
from kmmd.engine.inputs.padding import Room
from kmmd.kernels import matrices
from kmmd.support import checks

Named = dict[str, Any]


def named_views(name: str, views: Any) -> Named:
    """A list of views, each under the name `name[i]`."""
    if not isinstance(views, list | tuple) or not views:
        raise ValueError(
            f"`{name}` must be a list with an array for each view. "
            f"Received: {views if isinstance(views, list | tuple) else type(views).__name__}"
        )
    return {f"{name}[{i}]": view for i, view in enumerate(views)}


def grouped(features: Named, groups: Any, labels: Any = None, sample_weight: Any = None) -> Batch:
    """For equation 3."""
    (sample,) = _samples([features], {"sample_weight": sample_weight})
    room = room_of(sample)
    groups, labels = per_row.groups("groups", groups, room), per_row.labels("labels", labels, room)
    return Batch((sample._replace(groups=groups, labels=labels),))


def with_nuisance(features: Named, nuisance: Any, sample_weight: Any = None) -> Batch:
    """For HSIC."""
    (sample,) = _samples([features], {"sample_weight": sample_weight})
    values = per_row.nuisance("nuisance", nuisance, room_of(sample))
    return Batch((sample._replace(nuisance=values),))


def two_samples(first: Named, second: Named, weights: Named) -> Batch:
    """For equation 2. `weights` has an entry for each of the samples."""
    if len(first) != len(second):
        raise ValueError(
            f"Both samples must have the same views. Received: {len(first)} and {len(second)}"
        )
    pairs = list(zip(first, second, strict=True))
    first, second = dict(first), dict(second)
    for x, y in pairs:
        second[y] = checks.matched_columns({x: first[x], y: second[y]})[y]
    samples = _samples([first, second], weights)
    for names, x_view, y_view in zip(pairs, samples[0].views, samples[1].views, strict=True):
        checks.same_width(names, x_view.values.shape[1], y_view.values.shape[1])
    return Batch(tuple(samples))


def targets_and_predictions(y_true: Any, y_pred: Any, sample_weight: Any) -> Batch:
    """For a loss or a metric.

    A mask on the predictions holds for the targets too, and so do the weights of the targets for
    the predictions, unless the two differ in length.
    """
    batch = two_samples(
        {"y_true": _Masked.like(y_true, y_pred)},
        {"y_pred": y_pred},
        {"sample_weight": sample_weight, "": None},
    )
    targets, predictions = batch.samples
    lengths = {sample.known_rows for sample in batch.samples} - {None}
    if targets.weight is None or len(lengths) > 1:
        return batch
    return Batch((targets, predictions._replace(weight=targets.weight)))


def room_of(sample: Sample) -> Room:
    """For further tensors with an entry for each of the sample's rows."""
    values = sample.views[0].values
    return Room(sample.known_rows, None if sample.used is None else len(values), ops.dtype(values))


class _Masked:
    """Features, and the Keras mask that an earlier layer such as `Embedding` has put on them."""

    def __init__(self, values: Any, mask: Tensor | None = None) -> None:
        self.values = values
        self.mask = keras_private.mask_of(values) if mask is None else mask

    @classmethod
    def like(cls, values: Any, other: Any) -> Any:
        mask = keras_private.mask_of(other)
        if mask is None:
            return values
        lengths = {values.shape[0], mask.shape[0]} - {None}
        return cls(values, mask) if len(lengths) <= 1 else values

    def blanked(self, values: Any, room: Room) -> Any:
        """Padded `values`, with zeros at the masked steps of a sequence."""
        if self.mask is None or len(self.mask.shape) == 1:
            return values
        mask = room.pad(self.mask)[(..., *[None] * (len(values.shape) - len(self.mask.shape)))]
        return ops.where(mask, values, ops.zeros_like(values))

    def weight(self, weight: Tensor | None, room: Room) -> Tensor | None:
        """With 0 for the rows that are masked as a whole."""
        if self.mask is None or len(self.mask.shape) > 1:
            return weight
        return ops.cast(room.pad(self.mask), room.dtype) * (1 if weight is None else weight)


def _samples(samples: list[Named], weights: Named) -> list[Sample]:
    """All views get one dtype, and those of a sample must have equally many rows."""
    given = {
        name: x if isinstance(x, _Masked) else _Masked(x)
        for views in samples
        for name, x in views.items()
    }
    arrays = {name: matrices.numbers(name, view.values) for name, view in given.items()}
    rows = {name: matrices.row_count(name, values) for name, values in arrays.items()}
    dtype = matrices.common_dtype(list(arrays.values()))
    rooms = padding.rooms([rows[next(iter(names))] for names in samples], dtype)
    converted = []
    for names, room, (weight_name, weight) in zip(samples, rooms, weights.items(), strict=True):
        views, weight = [], per_row.weight(weight_name, weight, room)
        for name in names:
            checks.same_rows(name, rows[name], room.given)
            values = given[name].blanked(room.pad(arrays[name]), room)
            views.append(matrices.matrix(name, values, dtype))
            weight = given[name].weight(weight, room)
        converted.append(Sample(tuple(views), weight, used=room.used()))
    return converted
