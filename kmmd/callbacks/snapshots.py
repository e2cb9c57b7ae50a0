"""What `LeakTarget` remembers: a model's state at one check, and its own progress."""

import dataclasses
import json
import math
from pathlib import Path

import keras
import numpy as np

from kmmd.callbacks.steering import Steering
from kmmd.support.version import FORMAT
from kmmd.training.penalty import penalties


def _network_variables(model: keras.Model) -> list[keras.Variable]:
    theirs = {id(variable) for penalty in penalties(model) for variable in penalty.weights}
    return [variable for variable in model.weights if id(variable) not in theirs]


def _moments(model: keras.Model) -> list[keras.Variable]:
    """The optimizer's memory of past gradients. Its step count and its rates go on."""
    return [variable for variable in model.optimizer.variables if len(variable.shape)]


@dataclasses.dataclass(frozen=True)
class Snapshot:
    values: list[np.ndarray]
    moments: list[np.ndarray] | None = None
    leak: float = math.nan
    loss: float = math.nan
    weights: list[float] = dataclasses.field(default_factory=list)  # of the penalties
    within_noise: bool = False  # whether chance alone could explain the leak

    @classmethod
    def of(cls, model: keras.Model, *, with_optimizer: bool) -> "Snapshot":
        moments = [np.array(v.numpy()) for v in _moments(model)] if with_optimizer else None
        return cls([np.array(v.numpy()) for v in _network_variables(model)], moments)

    def rank(self, max_leak: float) -> tuple[float, ...]:
        """Lower is better. Leaks that meet the target tie, and so do those that may be noise."""
        if self.leak <= max_leak:
            return 0, self.loss
        return (1, self.loss) if self.within_noise else (2, self.leak, self.loss)

    def restore(self, model: keras.Model) -> None:
        for variable, value in zip(_network_variables(model), self.values, strict=True):
            variable.assign(value)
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
    best: Snapshot | None = None

    @staticmethod
    def write(path: Path, progress: "Progress") -> None:
        best, scores = progress.best, ("leak", "loss", "weights", "within_noise")
        state = {
            "format": FORMAT,
            "steerings": [dataclasses.asdict(rule) for rule in progress.steerings],
            "weights": progress.weights,
            "collapses": progress.collapses,
            "best": best and {name: getattr(best, name) for name in scores},
        }
        with path.open("wb") as file:
            np.savez(file, *(best.values if best else []), state=json.dumps(state))

    @classmethod
    def read(cls, path: Path) -> "Progress":
        with np.load(path, allow_pickle=False) as saved:
            state = json.loads(str(saved["state"])) if "state" in saved else {}
            values = [saved[name] for name in saved.files if name.startswith("arr_")]
        if state.get("format") != FORMAT:
            raise ValueError(f"{path} is not a checkpoint of LeakTarget. Name another file.")
        best = state["best"] and Snapshot(values, **state["best"])
        rules = [Steering(**rule) for rule in state["steerings"]]
        return cls(rules, state["weights"], state["collapses"], best)

    def require_fit(self, model: keras.Model, steered: int, path: Path | None) -> None:
        shapes = [tuple(variable.shape) for variable in _network_variables(model)]
        fits = self.best is None or [value.shape for value in self.best.values] == shapes
        if not fits or len(self.steerings) != steered:
            raise ValueError(f"{path} belongs to another model. Name another file.")
