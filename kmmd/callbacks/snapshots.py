"""What `LeakTarget` remembers: a model's state at one check, and its own progress."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.callbacks.steering import Steering
from kmmd.training.penalty import penalties

#: That of the checkpoint. Later fields have defaults, so every release's files have this one.
FORMAT = 1
#: A model is wrecked if it is this much less accurate than another, beyond what it hides better.
WRECKED = 0.03
_REFUTED = 0.3
_PREFIXES = {"best": "arr_", "worthiest": "worthiest_"}


def _network_variables(model: keras.Model) -> list[keras.Variable]:
    theirs = {id(variable) for penalty in penalties(model) for variable in penalty.weights}
    return [variable for variable in model.weights if id(variable) not in theirs]


def _moments(model: keras.Model) -> list[keras.Variable]:
    """The optimizer's memory of past gradients. Its step count and its rates go on."""
    return [variable for variable in model.optimizer.variables if len(variable.shape)]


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
    least_leak: float = 0.0  # the lower end of its interval

    @classmethod
    def of(cls, model: keras.Model, *, with_optimizer: bool) -> "Snapshot":
        moments = [np.array(v.numpy()) for v in _moments(model)] if with_optimizer else None
        return cls([_plain(v.numpy()) for v in _network_variables(model)], moments)

    def rank(self, max_leak: float) -> tuple[float, ...]:
        """Lower is better. Leaks that meet the target tie, and so do those that may be noise."""
        if self.leak <= max_leak:
            return 0, not self.validated, self.loss
        return (1, not self.validated, self.loss) if self.within_noise else (2, self.leak)

    def worth(self, max_leak: float) -> float:
        """The accuracy, less what it would cost to take the excess off the leak.

        Between two groups, a point of leak needs new predictions for half a point of the rows, and
        a network pays about twice that. A leak that refutes the target counts for far more.
        """
        excess = max(self.leak - max_leak, 0)
        return self.accuracy - excess - _REFUTED * (self.least_leak > max_leak)

    def is_held_by(self, model: keras.Model) -> bool:
        now = Snapshot.of(model, with_optimizer=False).values
        return all(map(np.array_equal, now, self.values))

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
    collapses: int = 0
    best: Snapshot | None = None  # by `Snapshot.rank`
    worthiest: Snapshot | None = None  # by `Snapshot.worth`
    #: The accuracy and the leak of each sound epoch of a classifier.
    epochs: list[tuple[float, float]] = dataclasses.field(default_factory=list)

    def consider(self, now: Snapshot, max_leak: float) -> None:
        if self.best is None or now.rank(max_leak) < self.best.rank(max_leak):
            self.best = now
        if now.worth(max_leak) > (self.worthiest.worth(max_leak) if self.worthiest else -math.inf):
            self.worthiest = now
        if not math.isnan(now.accuracy):
            self.epochs.append((now.accuracy, now.leak))

    @property
    def peak_accuracy(self) -> float:
        return max((accuracy for accuracy, _ in self.epochs), default=math.nan)

    def shortfall(self, snapshot: Snapshot, max_leak: float) -> float:
        """How far it is behind the worthiest, where above 1 is wrecked.

        The more there was to hide, the less evenly the accuracy pays for it.
        """
        if self.worthiest is None:
            return 0.0
        good = self.peak_accuracy - WRECKED
        to_hide = max(leak for accuracy, leak in self.epochs if accuracy >= good) - max_leak
        behind = self.worthiest.worth(max_leak) - snapshot.worth(max_leak)
        return behind / max(WRECKED, to_hide / 3)

    def chosen(self, max_leak: float) -> Snapshot | None:
        """The best, unless it only got there by wrecking the model."""
        best, other = self.best, self.worthiest
        return other if best and self.shortfall(best, max_leak) > 1 else best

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
                state[name] = state.get(name) and Snapshot(**{**state[name], "values": values})
        return cls(**{**state, "steerings": [Steering(**rule) for rule in state["steerings"]]})

    def require_fit(self, model: keras.Model, steered: int, path: Path | None) -> None:
        shapes = [tuple(variable.shape) for variable in _network_variables(model)]
        fits = self.best is None or [value.shape for value in self.best.values] == shapes
        if not fits or len(self.steerings) != steered:
            raise ValueError(f"{path} belongs to another model. Name another file.")
