"""What the engine takes. Only the features get a gradient."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from keras import ops, tree

from kmmd.backend import Tensor, backend
from kmmd.geometry.distances import positions
from kmmd.geometry.matrices import Matrix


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

    @property
    def rows(self) -> Tensor:
        return ops.shape(self.views[0].values)[0]

    def weight_or_ones(self) -> Tensor:
        return ops.ones_like(self.views[0].values[:, 0]) if self.weight is None else self.weight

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


class GradientRows(NamedTuple):
    """Which rows need a gradient. The work for the others is skipped."""

    needed: bool
    leading: Tensor | None = None  # if given, only this many rows from the start need one
