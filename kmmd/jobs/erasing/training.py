"""Training an encoder: the error of its best linear decoder, plus the MMD between the groups.

It is written in NumPy, where a step on one thread gives the same bits on every run. Training would
turn the rounding of a parallel sum into another code.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import linalg

from kmmd.evidence.rows import Rows
from kmmd.jobs.erasing import neighbours
from kmmd.jobs.erasing.autoencoder import Encoder, cell_ids, class_ids

HIDDEN_UNITS, BATCH, LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 256, 768, 0.015, 0.3, 30
#: There is a step for each few training rows, within these limits.
ROWS_FOR_A_STEP, LEAST_STEPS, MOST_STEPS = 7, 200, 1200
#: A smaller group takes no part in the penalty, since a code could only memorise it.
LEAST_IN_GROUP = 10
#: Classes share out a batch in lots of this many rows, and compare this many groups at most.
LOT, MOST_GROUPS = 16, 16
#: A row is moved by this share of the distances among its nearest neighbours, each time that it is
#: drawn. Otherwise the encoder matches the groups on the training rows alone.
JITTER, NEAREST = 0.3, 20
NARROWNESS = 32
#: The leak is that of the worst class. So a class's weight goes with the square of its running MMD
#: over the usual one, within these limits.
EMPHASIS = 0.5, 5

#: The places of some rows of one class in a batch, with a row of this matrix for each group.
Block = np.ndarray
Backward = Callable[[np.ndarray], np.ndarray]


class Trainer:
    """Trains encoders on one set of rows. No width depends on another.

    Args:
        rows: Their features are the encoder's inputs, with a mean variance of about 1.
        wanted: What the code must reconstruct, as principal components.
    """

    def __init__(self, rows: Rows, wanted: np.ndarray, seed: int) -> None:
        self.inputs, self.wanted, self.seed = rows.features, wanted.astype("float32"), seed
        self.members = [_members(rows, groups.ids) for groups in rows.nuisances.values()]
        self.near = neighbours.by_id(self.inputs, cell_ids(rows, finest_groups(rows)), NEAREST)
        self.steps = int(np.clip(len(rows) // ROWS_FOR_A_STEP, LEAST_STEPS, MOST_STEPS))

    def trained(self, components: Encoder, width: int, weight: float) -> Encoder:
        """An encoder behind the `components` that gave the inputs, by AdamW."""
        random, columns = np.random.default_rng(self.seed), self.inputs.shape[1]
        # It starts from the linear map that comes nearest to the best code with no penalty.
        best = self.wanted[:, :width] / self.wanted[:, :width].std(axis=0)
        linear = np.linalg.lstsq(self.inputs, best, rcond=1e-4)[0]
        hidden_kernel, hidden_bias, code_kernel = parameters = [
            random.standard_normal((columns, HIDDEN_UNITS), "float32") / columns**0.5,
            np.zeros(HIDDEN_UNITS, "float32"),
            np.pad(linear / (self.inputs @ linear).std(), [(0, HIDDEN_UNITS), (0, 0)]),
        ]
        moments = [(np.zeros_like(each), np.zeros_like(each)) for each in parameters]
        running = np.full((len(self.members), max(map(len, self.members))), 0.01)
        for step, (x, wanted, blocks, classes) in enumerate(self._batches(random), 1):
            hidden = np.maximum(x @ hidden_kernel + hidden_bias, 0)
            both = np.hstack([x, hidden])
            recent = running[(step - 1) % len(running)]
            levels, is_compared = recent[classes].clip(1e-6), [len(each) > 1 for each in blocks]
            usual = np.average(levels, weights=np.add(is_compared, 1e-9))
            weights = weight * np.clip((levels / usual) ** 2, *EMPHASIS)
            of_code, values = loss_gradient(both @ code_kernel, wanted, blocks, weights)
            recent[classes] += 0.01 * (values - recent[classes])
            of_hidden = of_code @ code_kernel[columns:].T * (hidden > 0)
            gradients = x.T @ of_hidden, of_hidden.sum(axis=0), both.T @ of_code
            rate = LEARNING_RATE * min(step / WARM_UP, 1)
            rate *= float(1 + np.cos(np.pi * step / self.steps)) / 2
            unbiased = (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            for values, gradient, (mean, square) in zip(
                parameters, gradients, moments, strict=True
            ):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient**2 - square)
                values -= rate * (WEIGHT_DECAY * values + unbiased * mean / (square**0.5 + 1e-8))
        layers = hidden_kernel, hidden_bias, code_kernel, np.zeros(width)
        return Encoder(components.centre, components.projection, *layers)

    def _batches(
        self, random: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray, list[Block], list[int]]]:
        """Jittered inputs, their targets, their blocks and the blocks' classes, by nuisance."""
        x, size = self.inputs, min(BATCH, len(self.inputs))
        reach = np.sqrt(np.mean((x - x[self.near[:, NEAREST // 4]]) ** 2, axis=1, keepdims=True))
        noise = random.standard_normal((10 * BATCH, x.shape[1]), "float32")
        for step in range(self.steps):
            by_class = _draw(self.members[step % len(self.members)], size, random)
            drawn = list(by_class.values())
            rows = np.concatenate([each.ravel() for each in drawn])
            places = np.split(np.arange(len(rows)), np.cumsum([each.size for each in drawn[:-1]]))
            first, second = x[self.near[rows, random.integers(NEAREST, size=(2, len(rows)))]]
            jitter = first - second + reach[rows] * random.choice(noise, len(rows))
            blocks = [own.reshape(each.shape) for own, each in zip(places, drawn, strict=True)]
            yield x[rows] + JITTER * jitter, self.wanted[rows], blocks, list(by_class)


def loss_gradient(
    code: np.ndarray, wanted: np.ndarray, blocks: Sequence[Block], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of the best linear decoder's squared error plus the penalty; each block's `mmd`.

    The penalty is the mean over the blocks, by their size, of their weight times their `mmd`. The
    code is whitened within the classes, so that it cannot hide a leak in a unit of small variance.
    Each block is scaled to a mean variance of 1, so that a tight class is looked at as closely.
    """
    white, backward = _whitened(_centred(code))
    wanted = _centred(wanted)
    gradient = backward(wanted @ (wanted.T @ white) * (-2 / len(code) ** 2))
    white, backward = _whitened(np.vstack([_centred(code[block.ravel()]) for block in blocks]))
    of_white, values = np.zeros_like(white), np.zeros(len(blocks))
    for place, block in enumerate(blocks):
        if weights[place] and len(block) > 1:
            spread = np.sqrt(np.mean(white[block] ** 2)) + 1e-12
            points = white[block] / spread
            values[place], pull = mmd(points)
            pull *= weights[place] * block.size / len(code) / spread
            of_white[block] = pull - points * np.mean(pull * points)
    return gradient + backward(of_white), values


def mmd(points: np.ndarray) -> tuple[float, np.ndarray]:
    """The unbiased squared MMD, averaged over all pairs of groups, and its gradient.

    The kernel is `2 / sqrt(1 + NARROWNESS * d² / width)`. Its long tail matches the means and the
    covariances, and its sharp peak the leak that is then left, which lies at short range.

    Args:
        points: Of the shape `(groups, rows, width)`.
    """
    groups, size, width = points.shape
    flat = points.reshape(-1, width)
    squares, ones = np.sum(flat**2, axis=1, keepdims=True), np.ones_like(flat[:, :1])
    # The product of these two is what stands under the kernel's root.
    left = np.hstack([-2 * flat, squares + width / NARROWNESS, ones]) * (NARROWNESS / width)
    right, gradient = np.hstack([flat, ones, squares]), np.empty_like(flat)
    value = -2 / (size - 1)  # takes out each row's pair with itself
    for own in (slice(start, start + size) for start in range(0, len(flat), size)):
        factors = ones * (-2 / (groups * (groups - 1) * size**2))
        factors[own] = 2 / (groups * size * (size - 1))
        inverse = 1 / (left[own] @ right.T)
        kernel = np.sqrt(inverse)
        value += float(np.sum(kernel @ factors))
        sums = (kernel * inverse) @ (factors * right[:, :-1])
        gradient[own] = sums[:, :-1] - sums[:, -1:] * flat[own]
    return 2 * value, gradient.reshape(points.shape) * (4 * NARROWNESS / width)


def finest_groups(rows: Rows) -> np.ndarray:
    """Those of the one nuisance, or the combinations of several."""
    return list(rows.nuisances.values())[-1].ids


def _centred(x: np.ndarray) -> np.ndarray:
    return x - x.mean(axis=0)


def _whitened(x: np.ndarray) -> tuple[np.ndarray, Backward]:
    """Centred rows, whitened, and the chain rule for a loss that no rotation of them changes."""
    covariance = (x.T @ x).astype(float) / len(x)
    covariance += (1e-5 * covariance.diagonal().mean() + 1e-30) * np.eye(len(covariance))
    root = linalg.lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0].astype(x.dtype)
    white = x @ root.T
    return white, lambda gradient: (gradient - white @ (white.T @ gradient / len(x))) @ root


def _members(rows: Rows, groups: np.ndarray) -> list[list[np.ndarray]]:
    """For each class the rows of each group to compare. Any other rows of it come by themselves."""
    every, classes = [], class_ids(rows)
    for own in (np.flatnonzero(classes == each) for each in np.unique(classes)):
        present, sizes = np.unique(rows.take(own).shown(groups[own]), return_counts=True)
        large = present[(present >= 0) & (sizes >= LEAST_IN_GROUP) & (classes[own[0]] >= 0)]
        every += [[own[groups[own] == group] for group in large]]
        every += [[own[~np.isin(groups[own], large)]]]
    return [members for members in every if sum(map(len, members))]


def _draw(
    classes: Sequence[Sequence[np.ndarray]], size: int, random: np.random.Generator
) -> dict[int, np.ndarray]:
    """For each class a matrix of rows, equally many from each group. Rare classes get more."""
    ends = np.cumsum([sum(map(len, members)) ** 0.5 for members in classes])
    lots = np.diff((ends / ends[-1] * max(size // LOT, 1) + random.random()).astype(int), prepend=0)
    drawn = {}
    for place in np.flatnonzero(lots).tolist():
        members = classes[place]
        chosen = random.permutation(len(members))[: min(2 * lots[place], MOST_GROUPS)]
        each = lots[place] * LOT // len(chosen)
        drawn[place] = np.array([random.choice(members[group], each) for group in chosen])
    return drawn
