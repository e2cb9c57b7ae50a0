"""What the engine takes. Only the features get a gradient."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from keras import ops, tree

from kmmd.backend import Tensor, backend
from kmmd.kernels.distances import positions
from kmmd.kernels.matrices import Matrix


def map_tensors(function: Callable[[Tensor], Any], nested: Any) -> Any:
    """Apply a function to each tensor in nested tuples, and leave None as it is."""
    return tree.map_structure(function, nested, none_is_leaf=False)


class Sample(NamedTuple):
    """Rows, and all that is known about each of them."""

    views: tuple[Matrix, ...]  # the features of the same rows, such as two layers'
    weight: Tensor | None = None  # 0 leaves a row out
    groups: Tensor | None = None  # ids, or one-hot rows
    labels: Tensor | None = None  # class ids, or a row of probabilities
    nuisance: Matrix | None = None
    used: Tensor | None = None  # if given, the rows past this many are padding, and all zeros

    @property
    def rows(self) -> Tensor:
        return ops.shape(self.views[0].values)[0] if self.used is None else self.used

    @property
    def known_rows(self) -> int | None:
        """`rows` outside the engine, or None if that is known only as the step runs."""
        return self.views[0].values.shape[0] if self.used is None else int(self.used)

    def weight_or_ones(self) -> Tensor:
        if self.weight is not None:
            return self.weight
        values = self.views[0].values
        if self.used is None:
            return ops.ones_like(values[:, 0])
        return ops.cast(positions(values) < self.used, ops.dtype(values))

    def blanked(self) -> "Sample":
        """With zeros for the numbers of the rows that are left out, which may be NaN."""
        kept = self.weight_or_ones() > 0
        for ids in (self.groups, self.labels):
            if ids is not None and len(ids.shape) == 1:
                kept &= ~(ids <= -1)
        if self.groups is not None and len(self.groups.shape) == 2:
            kept &= ops.max(self.groups, axis=1) > 0

        def blank(x: Tensor) -> Tensor:
            return x if len(x.shape) == 1 else ops.where(kept[:, None], x, 0)

        return map_tensors(blank, self._replace(groups=None))._replace(groups=self.groups)

    def with_all_rows(self) -> "Sample":
        """Padded with rows of weight 0, if XLA learns the number of rows only as it runs."""
        if self.views[0].values.shape[0] is not None:
            return self

        def pad(tensor: Tensor) -> Tensor:
            padded = backend.with_all_rows(tensor)
            real = ops.reshape(positions(padded) < self.rows, [-1] + [1] * (len(tensor.shape) - 1))
            return ops.where(real, padded, 0)

        return map_tensors(pad, self._replace(weight=self.weight_or_ones()))


class Batch(NamedTuple):
    samples: tuple[Sample, ...]  # two for equation 2, and else one

    def features(self) -> list[Tensor]:
        """The tensors that get a gradient: each view of each sample."""
        return [view.values for sample in self.samples for view in sample.views]

    def with_features(self, features: Iterable[Tensor | None]) -> "Batch":
        remaining = iter(features)

        def replace(sample: Sample) -> Sample:
            views = (view._replace(values=next(remaining)) for view in sample.views)
            return sample._replace(views=tuple(views))

        return Batch(tuple(map(replace, self.samples)))


class Device(NamedTuple):
    """One of several that share the tiles. Their results add up to the whole."""

    number: Tensor  # from 0
    among: int

    def takes(self, band: Tensor) -> Tensor:
        """Bands are dealt there and back, since each has one tile fewer than the last."""
        turn = band % (2 * self.among)
        return ops.minimum(turn, 2 * self.among - 1 - turn) == self.number


class Work(NamedTuple):
    """What has to be worked out. All else is skipped."""

    gradient: bool
    leading: Tensor | None = None  # if given, only this many rows from the start need a gradient
    used: Tensor | None = None  # if given, the rows past this many are padding
    device: Device | None = None

    def once(self, term: Tensor) -> Tensor:
        """A term that is not dealt out. The first device adds it, and the others add 0."""
        return term if self.device is None else ops.where(self.device.number == 0, term, 0)
