"""What is compared with what: groups, two samples, or the features and a continuous nuisance."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from keras import ops

from kmmd.backend import Tensor
from kmmd.engine import ids, views
from kmmd.engine.bands import pick
from kmmd.engine.batch import Batch, Sample, Work
from kmmd.engine.pair_weights import Membership, PairWeights
from kmmd.engine.scaling import Scaling
from kmmd.engine.terms import LinearTerm
from kmmd.engine.views import Pool
from kmmd.engine.weights import groups, nuisance, two_samples
from kmmd.kernels import Kernel, matrices
from kmmd.kernels.distances import Points, positions, ratio
from kmmd.kernels.matrices import Matrix


class Weigh(Protocol):
    def __call__(self, rows: Membership, *, unbiased: bool) -> PairWeights:
        """`A` for all the rows, or for a block of them."""


class Arrangement(NamedTuple):
    """A batch as one list of rows."""

    views: Sequence[Matrix]
    rows: Membership
    pool: Pool
    weigh: Weigh
    work: Work
    invalid: Tensor  # whether an eager call would have refused the ids or the weights
    #: From a gradient for each of `views` to one for each of the batch's `features()`.
    split: Callable[[list[Tensor]], list[Tensor]] = list
    nuisance: views.View | None = None


class Comparison(Protocol):
    def arrange(self, batch: Batch, wanted: tuple[bool, ...]) -> Arrangement:
        """`wanted` says which of the batch's `features()` need a gradient."""


def _pool_of(rows: Membership) -> Pool:
    share = ratio(ops.sum(rows.mass, axis=1), ops.sum(rows.mass))
    return Pool(share, ops.max(rows.mass, axis=1, keepdims=True) > 0)


@dataclasses.dataclass(frozen=True)
class Groups:
    """Equation 3: each group against the pool, within each class if there are labels."""

    def arrange(self, batch: Batch, wanted: tuple[bool, ...]) -> Arrangement:
        (sample,) = batch.samples
        weight, labels = sample.weight_or_ones(), sample.labels
        members, invalid = ids.whole(sample.groups, weight > 0)
        if sample.weight is not None:
            invalid |= ~ops.all(weight >= 0)
        if labels is not None and len(labels.shape) == 1:
            labels, fractional = ids.whole(labels, weight > 0)
            invalid |= fractional
        elif labels is not None:
            invalid |= ~ops.all(labels >= 0)
        rows = ids.identify(members, labels, weight)
        pool, work = _pool_of(rows), Work(any(wanted), used=sample.used)
        if sample.weight is not None or labels is not None:
            # Equal weights become ones, which add up without rounding.
            rows = rows._replace(mass=ratio(rows.mass, ops.max(rows.mass, axis=0, keepdims=True)))
        return Arrangement(sample.views, rows, pool, groups.weigh, work, invalid)


class _Joining(NamedTuple):
    """Two samples as one list of rows, with the padding of both at its end."""

    leader: Sample
    follower: Sample

    def _sizes(self) -> list[Any]:
        return [ops.shape(sample.views[0].values)[0] for sample in self]

    def joined(self, stacked: Any) -> Any:
        """From nested tensors that hold all of the leader's rows, and then all the follower's."""
        if self.leader.used is None:
            return stacked
        (first, second), used = self._sizes(), self.leader.used
        place = ops.arange(first + second, dtype="int32")
        later = ops.where(place < used + second, place + first - used, place - second)
        return pick(stacked, ops.where(place < used, place, later))

    def parted(self, joined: Tensor) -> tuple[Tensor, Tensor]:
        (first, second), used = self._sizes(), self.leader.used
        if used is None:
            return joined[:first], joined[first:]
        place = ops.arange(first, dtype="int32")
        leading = ops.where(place < used, place, place + second)
        return pick(joined, leading), pick(joined, used + ops.arange(second, dtype="int32"))


@dataclasses.dataclass(frozen=True)
class TwoSamples:
    """Equation 2: one sample against the other."""

    #: Take the mean and an automatic bandwidth from the first sample alone.
    scaled_by_first: bool = False

    def arrange(self, batch: Batch, wanted: tuple[bool, ...]) -> Arrangement:
        given = [sample.weight_or_ones() for sample in batch.samples]
        masses = [ops.where(weight > 0, weight, 0) for weight in given]
        shares = [ratio(mass, ops.sum(mass)) for mass in masses]
        shares = [shares[0], 0 * shares[1]] if self.scaled_by_first else [s / 2 for s in shares]
        masses = [ratio(mass, ops.max(mass)) for mass in masses]

        # The tiled pass can skip the gradient of trailing rows, so the sample that needs one leads.
        second_alone = any(wanted) and not any(wanted[: len(wanted) // 2])
        direction = -1 if second_alone else 1
        leader, follower = batch.samples[::direction]
        joining = _Joining(leader, follower)
        mass, share = (joining.joined(ops.concatenate(x[::direction])) for x in (masses, shares))
        # Rows that set the bandwidth feel the gradient of all the others through it.
        leading = leader.rows if second_alone and self.scaled_by_first else None
        used = None if leader.used is None else leader.rows + follower.rows

        def split(gradients: list[Tensor]) -> list[Tensor]:
            parts = list(zip(*map(joining.parted, gradients), strict=True))
            return [gradient for part in parts[::direction] for gradient in part]

        pairs = zip(leader.views, follower.views, strict=True)
        return Arrangement(
            [joining.joined(matrices.stacked([*pair])) for pair in pairs],
            Membership(ops.cast(positions(mass) >= leader.rows, "int32"), None, mass[:, None]),
            Pool(share, mass[:, None] > 0),
            two_samples.weigh,
            Work(any(wanted), leading, used),
            ~ops.all(ops.concatenate(given) >= 0),
            split,
        )


@dataclasses.dataclass(frozen=True)
class Nuisance:
    """HSIC: the features' kernel against the centred kernel of a continuous nuisance."""

    kernel: Kernel

    def arrange(self, batch: Batch, wanted: tuple[bool, ...]) -> Arrangement:
        (sample,) = batch.samples
        assert sample.nuisance is not None
        weight = sample.weight_or_ones()
        rows = Membership(
            ops.zeros_like(weight, "int32"), None, ops.where(weight > 0, weight, 0)[:, None]
        )
        pool = _pool_of(rows)
        view = views.prepare(sample.nuisance, self.kernel, pool, Scaling.NONE)
        coefficients, terms, points = zip(*view.parts, strict=True)
        # HSIC ignores the nuisance's mean, so a linear kernel is spared the rounding of it.
        points = tuple(
            Points.of(term.centred) if isinstance(term, LinearTerm) else part
            for term, part in zip(terms, points, strict=True)
        )
        kernel = nuisance.NuisanceKernel(coefficients, terms, sample.used)
        return Arrangement(
            sample.views,
            rows._replace(nuisance=points),
            pool,
            functools.partial(nuisance.weigh, kernel),
            Work(any(wanted), used=sample.used),
            ~ops.all(weight >= 0),
            nuisance=view,
        )
