"""What an experiment is asked for, and what it hands back to the trainer or the tuner."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kmmd.evidence.report import Section, Table
from kmmd.version import __version__


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    recipe: str
    config: Any  # the experiment's `Recipe`
    methods: Sequence[str]
    seeds: Sequence[int]
    output: Path
    data: Path | None = None
    split: Path | None = None
    tasks: str | None = None
    protocol: str = "clean"
    objective: str | None = None

    def store(self, kind: str, fingerprint: str) -> Path:
        """A folder for work that a later run with the same data and settings can take up."""
        identity = [__version__, self.name, fingerprint, self.protocol, vars(self.config)]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
        return self.output / kind / digest.hexdigest()[:16]


class Outcome(NamedTuple):
    title: str
    lead: str
    data: dict[str, Any]
    methods: dict[str, dict[str, Any]]
    table: Table
    sections: list[Section]
    warnings: Sequence[str] = ()
    #: A folder of checkpoints, to delete once the results are in place.
    spent: Path | None = None


class Score(NamedTuple):
    """One trial of a search."""

    objective: float  # higher is better
    task: float
    bias: float
    extra: Mapping[str, float] = {}


class Problem(NamedTuple):
    """What a search needs. `evaluate` takes the values and the share of the full training."""

    space: Mapping[str, tuple[float, float]]
    evaluate: Callable[[dict[str, float], float], Score]
    identity: Mapping[str, Any]  # the data and settings, for which a folder is reserved
    task_name: str
    bias_name: str
