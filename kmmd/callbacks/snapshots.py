"""What `LeakTarget` remembers: a model's state at one check, and its own progress."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.callbacks.steering import Steering
from kmmd.support.migrations import with_known_fields
from kmmd.training.penalty import penalties

#: That of the checkpoint. Later fields have defaults, so every release's files have this one.
FORMAT = 1
#: Where no epoch is within the aim, a loss of all the tolerated accuracy weighs as this much leak.
_PRICE = 0.1
_PREFIXES = {"best": "arr_", "average": "average_"}


def _network_variables(model: keras.Model) -> list[keras.Variable]:
    theirs = {id(variable) for penalty in penalties(model) for variable in penalty.weights}
    return [variable for variable in model.weights if id(variable) not in theirs]


def _moments(model: keras.Model) -> list[keras.Variable]:
    """The optimizer's memory of past gradients. Its step count and its rates go on."""
    return [variable for variable in model.optimizer.variables if len(variable.shape)]


def optimizers(model: keras.Model) -> list[keras.Optimizer]:
    """Those that do the work, inside one that scales the loss or that shares out the variables."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return getattr(optimizer, "optimizers", [optimizer])


def is_averaging(model: keras.Model) -> bool:
    return any(optimizer.use_ema for optimizer in optimizers(model))


def _plain(value: np.ndarray) -> np.ndarray:
    """A copy that NumPy can save, which it cannot in bfloat16."""
    return np.array(value, "float32" if value.dtype.name == "bfloat16" else None)


@dataclasses.dataclass(frozen=True)
class Snapshot:
    values: list[np.ndarray]
    moments: list[np.ndarray] | None = None
    leak: float = math.nan
    loss: float = math.nan
    weights: list[float] = dataclasses.field(default_factory=list)  # of the penalties
    within_noise: bool = False  # whether chance alone could explain the leak
    validated: bool = False  # whether the loss is that of validation data
    accuracy: float = math.nan
    is_glimpsed: bool = False  # whether only a brief attack read the leak, which may be larger

    @classmethod
    def of(cls, model: keras.Model, *, with_optimizer: bool = False) -> "Snapshot":
        moments = [np.array(v.numpy()) for v in _moments(model)] if with_optimizer else None
        return cls([_plain(v.numpy()) for v in _network_variables(model)], moments)

    @classmethod
    def shipped(cls, model: keras.Model) -> "Snapshot":
        """What `fit` would end with now: under `use_ema`, the optimizer's own average."""
        latest = cls.of(model)
        if not is_averaging(model):
            return latest
        model.optimizer.finalize_variable_values(model.trainable_weights)
        average = cls.of(model)
        latest.restore(model)
        return average

    @contextlib.contextmanager
    def lent_to(self, model: keras.Model) -> Iterator[None]:
        own = Snapshot.of(model)
        self.restore(model)
        yield
        own.restore(model)

    def moved_towards(self, other: "Snapshot", share: float) -> "Snapshot":
        """A step of a running average. Whole numbers, such as counters, are not averaged."""
        pairs = zip(self.values, other.values, strict=True)
        return Snapshot([a + share * (b - a) if a.dtype.kind == "f" else b for a, b in pairs])

    def is_held_by(self, model: keras.Model) -> bool:
        return all(map(np.array_equal, Snapshot.of(model).values, self.values))

    def restore(self, model: keras.Model) -> None:
        for variable, value in zip(_network_variables(model), self.values, strict=True):
            variable.assign(keras.ops.cast(value, variable.dtype))
        if self.moments is not None:
            # Before its first update, an optimizer may have had no variables yet.
            moments = self.moments or [np.zeros(v.shape, v.dtype) for v in _moments(model)]
            for variable, value in zip(_moments(model), moments, strict=True):
                variable.assign(value)


@dataclasses.dataclass
class Progress:
    steerings: list[Steering]
    weights: list[float] = dataclasses.field(default_factory=list)  # for the next epoch
    is_warming_up: bool = False  # with no penalty, while the task's loss halves in each epoch
    #: The task's loss at the end of that, and the scale of which the weights are multiples.
    first_loss: float | None = None
    scale: float | None = None
    collapses: int = 0
    was_harmed: bool = False  # whether a weight fell because the model was wrecked
    leak: float = math.nan  # at the latest check
    next_check: int = 0  # an epoch
    best: Snapshot | None = None
    #: For continuous features, the running average of the parameters.
    average: Snapshot | None = None
    #: The highest accuracy or R², the penalties' weights then, and how much of it may be lost.
    peak_accuracy: float = -math.inf
    peak_weights: list[float] = dataclasses.field(default_factory=list)
    tolerance: float = 0.05

    @property
    def next_weights(self) -> list[float]:
        return [0.0 if self.is_warming_up else weight for weight in self.weights]

    def follow(self, loss: float, *, wait: bool = False) -> None:
        """Keep the weights the same multiples of the scale, after an epoch with that task loss.

        The scale starts as the loss, and falls with its square root, as the task's gradient does.
        It never rises, or a penalty that does harm would grow. A loss under 0 has no scale.
        """
        loss, before = loss if loss > 0 else self.first_loss or 1.0, self.scale
        if self.first_loss is None or not any(self.next_weights):
            self.is_warming_up &= wait or loss < (self.first_loss or math.inf) / 2
            self.first_loss = self.scale = loss
        self.scale = min(self.scale or loss, math.sqrt(self.first_loss * loss))
        # The weights of a model that was trained before may have been in any units.
        self.weights = [
            weight * self.scale / before if before else max(weight, self.scale)
            for weight in self.weights
        ]

    def is_wrecked(self, snapshot: Snapshot) -> bool:
        return snapshot.accuracy < self.peak_accuracy - self.tolerance

    def consider(self, now: Snapshot, aim: float, max_leak: float) -> None:
        """Keep the better of this and the best so far."""

        def rank(each: Snapshot) -> tuple[float, ...]:
            if each.leak <= aim or each.within_noise:  # such leaks tie, and the task decides
                standing = (0 if each.leak <= aim else 2, not each.validated, each.loss)
            else:
                worth = _PRICE * np.nan_to_num(each.accuracy) / self.tolerance
                standing = (3, each.is_glimpsed, each.leak - worth)
            return self.is_wrecked(each), each.leak > max_leak, *standing

        if now.accuracy > self.peak_accuracy:
            self.peak_accuracy, self.peak_weights = now.accuracy, now.weights
        self.best = min([self.best or now, now], key=rank)

    @staticmethod
    def write(path: Path, progress: "Progress") -> None:
        state, arrays = {**vars(progress), "format": FORMAT}, dict[str, Any]()
        state["steerings"] = [dataclasses.asdict(rule) for rule in progress.steerings]
        for name, prefix in _PREFIXES.items():
            if snapshot := state[name]:
                state[name] = {**vars(snapshot), "values": None}
                arrays |= {f"{prefix}{i}": value for i, value in enumerate(snapshot.values)}
        with path.open("wb") as file:
            np.savez(file, **arrays, state=json.dumps(state))

    @classmethod
    def read(cls, path: Path) -> "Progress":
        with np.load(path, allow_pickle=False) as saved:
            state = json.loads(str(saved["state"])) if "state" in saved else {}
            if state.pop("format", None) != FORMAT:
                raise ValueError(f"{path} is not a checkpoint of LeakTarget. Name another file.")
            for name, prefix in _PREFIXES.items():
                values = [saved[key] for key in saved.files if key.startswith(prefix)]
                fields = state.get(name)
                state[name] = fields and with_known_fields(Snapshot, fields, values=values)
        steerings = [with_known_fields(Steering, rule) for rule in state["steerings"]]
        return with_known_fields(cls, state, steerings=steerings)

    def require_fit(self, model: keras.Model, steered: int, path: Path | None) -> None:
        shapes = [tuple(variable.shape) for variable in _network_variables(model)]
        fits = self.best is None or [value.shape for value in self.best.values] == shapes
        if not fits or len(self.steerings) != steered:
            raise ValueError(f"{path} belongs to another model. Name another file.")
